/* Nothing orders the two values of the flag, so the first can land last. Then PE 1 waits for ever.
 *
 * Expect: deadlock
 * Expect: look for a missing fence or quiet first, with `oshrun --races`
 */
#include <shmem.h>

static long flag;

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    for (long try = 1; try <= 100; try++) {
        if (me == 0) {
            shmem_long_p(&flag, -try, 1);
            shmem_long_p(&flag, try, 1);
        }
        shmem_barrier_all();
        if (me == 1) shmem_long_wait_until(&flag, SHMEM_CMP_EQ, try); /* here */
        shmem_barrier_all(); /* here */
    }
    shmem_finalize();
    return 0;
}
