/* Nothing orders the flag behind the data. Any argument mends it.
 *
 * Expect: stale data at try
 */
#include <shmem.h>
#include <stdio.h>

static long data, flag, answer;

int main(int argc, char **argv)
{
    int mended = argc > 1 && argv[1][0] != 0;
    shmem_init();
    int me = shmem_my_pe();
    for (long try = 1; try <= 300; try++) {
        if (me == 0) {
            shmem_long_p(&data, try, 1);
            if (mended) shmem_fence();
            shmem_long_atomic_set(&flag, try, 1);
            shmem_long_wait_until(&answer, SHMEM_CMP_EQ, try);
        } else if (me == 1) {
            shmem_long_wait_until(&flag, SHMEM_CMP_EQ, try);
            if (data != try) {
                printf("stale data at try %ld\n", try);
                shmem_global_exit(1);
            }
            shmem_long_atomic_set(&answer, try, 0);
        }
    }
    shmem_finalize();
    return 0;
}
