/* OpenMP threads with a private context each. `openmp overrun` also writes past a private block. */
#include "common.h"

#include <omp.h>
#include <shmem.h>

enum { THREADS = 4, TIMES = 1000 };

static long tickets, cells[THREADS];

int main(int argc, char **argv)
{
    int provided;
    REQUIRE(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided) == 0 && provided == SHMEM_THREAD_MULTIPLE);
    int me = shmem_my_pe(), npes = shmem_n_pes();
    long *block = shmem_calloc(THREADS, sizeof *block);

#pragma omp parallel for num_threads(THREADS)
    for (int thread = 0; thread < THREADS; thread++) {
        shmem_ctx_t ctx;
        REQUIRE(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx) == 0);
        for (long i = 1; i <= TIMES; i++) {
            shmem_ctx_long_atomic_inc(ctx, &tickets, 0);
            shmem_ctx_long_p(ctx, &cells[thread], i, (me + 1) % npes);
            shmem_ctx_fence(ctx);
        }
        shmem_ctx_long_p(ctx, &block[thread], omp_get_num_threads(), (me + 1) % npes);
        shmem_ctx_destroy(ctx);
    }
    shmem_barrier_all();
    for (int thread = 0; thread < THREADS; thread++)
        REQUIRE(cells[thread] == TIMES && block[thread] == THREADS);
    REQUIRE(me != 0 || tickets == (long)npes * THREADS * TIMES);

    if (argc == 2 && same(argv[1], "overrun")) {
        long *volatile small = malloc(sizeof *small);
        shmem_long_get(small, block, 2, me);
        free(small);
    }
    shmem_finalize();
    printf("PE %d is done\n", me);
    return 0;
}
