/* A barrier quiets only the default context. Any argument mends it.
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
    shmem_ctx_t context;
    shmem_ctx_create(0, &context);
    for (long try = 1; try <= 300; try++) {
        shmem_ctx_long_p(context, &data, try, (me + 1) % shmem_n_pes());
        if (mended) shmem_ctx_quiet(context);
        shmem_barrier_all();
        if (data != try) {
            printf("stale data at try %ld\n", try);
            shmem_global_exit(1);
        }
        shmem_barrier_all();
    }
    shmem_finalize();
    return 0;
}
