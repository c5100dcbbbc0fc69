/* A sync completes no put. Any argument mends it.
 *
 * Expect: stale data at try
 */
#include <shmem.h>
#include <stdio.h>

static long data;

int main(int argc, char **argv)
{
    int mended = argc > 1 && argv[1][0] != 0;
    shmem_init();
    int me = shmem_my_pe();
    for (long try = 1; try <= 300; try++) {
        shmem_long_p(&data, try, (me + 1) % shmem_n_pes());
        if (mended) shmem_quiet();
        shmem_sync_all();
        if (data != try) {
            printf("stale data at try %ld\n", try);
            shmem_global_exit(1);
        }
        shmem_sync_all();
    }
    shmem_finalize();
    return 0;
}
