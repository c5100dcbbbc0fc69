/* Starting and stopping the library: `lifecycle hello | again | atexit`. */
#include "common.h"

#include <shmem.h>

static int initialized(void)
{
    int answer = -1;
    shmem_query_initialized(&answer);
    return answer;
}

/* Uses the heap, a static, a team and a context, and leaves them all for finalize to free. */
static void work(int round)
{
    static long visits;
    int me = shmem_my_pe(), npes = shmem_n_pes(), right = (me + 1) % npes;
    long *block = shmem_calloc(40 * MIB, 1);
    shmem_team_t team;
    shmem_ctx_t ctx;
    REQUIRE(block && block[0] == 0 && block[1] == 0);
    REQUIRE(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, npes, NULL, 0, &team) == 0);
    REQUIRE(shmem_ctx_create(0, &ctx) == 0);
    shmem_barrier_all();

    shmem_ctx_long_p(ctx, &block[0], round + 1, right);
    shmem_ctx_long_atomic_inc(ctx, &visits, right);
    shmem_ctx_quiet(ctx);
    shmem_barrier_all();
    REQUIRE(visits == round + 1);
    REQUIRE(shmem_long_sum_reduce(team, &block[1], &block[0], 1) == 0);
    REQUIRE(block[1] == (round + 1) * npes);
}

int main(int argc, char **argv)
{
    if (argc == 2 && same(argv[1], "atexit")) {
        REQUIRE(atexit(shmem_finalize) == 0);
        shmem_init();
        printf("PE %d\n", shmem_my_pe());
        return 0;
    }
    REQUIRE(argc == 2 && (same(argv[1], "hello") || same(argv[1], "again")));
    int rounds = same(argv[1], "again") ? 4 : 1, me = -1, npes = -1;
    for (int round = 0; round < rounds; round++) {
        int provided = -1;
        REQUIRE(!initialized());
        if (round % 2)
            REQUIRE(shmem_init_thread(SHMEM_THREAD_FUNNELED, &provided) == 0 &&
                    provided >= SHMEM_THREAD_FUNNELED);
        else
            shmem_init();
        REQUIRE(initialized());
        REQUIRE(round == 0 || (me == shmem_my_pe() && npes == shmem_n_pes()));
        me = shmem_my_pe();
        npes = shmem_n_pes();
        work(round);
        shmem_finalize();
    }
    REQUIRE(!initialized());
    printf("PE %d of %d\n", me, npes);
    return 0;
}
