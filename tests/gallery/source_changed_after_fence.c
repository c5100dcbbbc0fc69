/* A fence does not give the buffer back.
 *
 * Expect: PE 0: shmem_quiet: the source of a non-blocking put to PE 1 changed
 */
#include <shmem.h>

static long dest;

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    for (long try = 0; me == 0 && try < 300; try++) {
        long buffer = try;
        shmem_long_put_nbi(&dest, &buffer, 1, 1);
        shmem_fence();
        buffer = -1;
        shmem_quiet(); /* here */
    }
    shmem_finalize();
    return 0;
}
