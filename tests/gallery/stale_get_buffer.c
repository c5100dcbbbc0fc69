/* Neither a fence nor a sync completes a non-blocking get. Any argument mends it.
 *
 * Expect: stale data at try 1
 */
#include <shmem.h>
#include <stdio.h>

static long data, copy;

int main(int argc, char **argv)
{
    int mended = argc > 1 && argv[1][0] != 0;
    shmem_init();
    int me = shmem_my_pe();
    for (long try = 1; try <= 300; try++) {
        data = try;
        shmem_sync_all();
        shmem_long_get_nbi(&copy, &data, 1, (me + 1) % shmem_n_pes());
        if (mended) shmem_quiet();
        shmem_fence();
        shmem_sync_all();
        if (copy != try) {
            printf("stale data at try %ld\n", try);
            shmem_global_exit(1);
        }
    }
    shmem_finalize();
    return 0;
}
