/* The buffer is reused while the put still has it.
 *
 * Expect: PE 0: shmem_quiet: the source of a non-blocking put to PE 1 changed
 * Expect: was 0x01 and is 0x02
 */
#include <shmem.h>

static char dest;

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    if (me == 0) {
        char buffer = 1;
        shmem_char_put_nbi(&dest, &buffer, 1, 1);
        buffer = 2;
        shmem_quiet(); /* here */
    }
    shmem_finalize();
    return 0;
}
