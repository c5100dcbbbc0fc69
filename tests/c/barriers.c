/* Puts that only a barrier completes: `barriers SCENARIO`. */
#include "common.h"

#include <shmem.h>
#include <signal.h>

enum { COUNTED = 1000, CHECKED = 60, SHORT = 1 << 11, LONG = 1 << 14, BACKLOG = 12 };

static long *words;
static int me, npes;

/* Each PE puts to both of its neighbours. */
static void ring(int puts)
{
    for (long round = 1; round <= COUNTED; round++) {
        long *pair = &words[2 * round];
        if (puts) {
            shmem_long_p(&pair[0], round, (me + 1) % npes);
            shmem_long_p(&pair[1], round, (me + npes - 1) % npes);
        }
        shmem_barrier_all();
        REQUIRE(!puts || (pair[0] == round && pair[1] == round));
    }
}

/* One PE's put is late, as it is behind others. Every PE then reads it, in each way in turn. */
static void third_parties(void)
{
    static long back[LONG];
    shmem_ctx_t own;
    REQUIRE(shmem_ctx_create(SHMEM_CTX_PRIVATE, &own) == 0);
    for (long round = 1; round <= CHECKED; round++) {
        int source = round % npes, target = (source + 1 + round / npes % (npes - 1)) % npes;
        for (int i = 0; me == source && i < BACKLOG; i++)
            shmem_long_put(&words[LONG], back, SHORT, target);
        if (me == source)
            shmem_long_p(&words[round], round, target);
        shmem_barrier_all();
        int way = round / 7 + me;
        shmem_ctx_t ctx = way % 2 ? own : SHMEM_CTX_DEFAULT;
        shmem_ctx_long_get(ctx, back, words, way / 2 % 2 ? LONG : round + 1, target);
        REQUIRE(back[round] == round);
        shmem_sync_all();
    }
}

/* Nothing tells PE 0 that PE 1 has left the barrier, and still a long put needs no answer. */
static void stopped(void)
{
    static long out[LONG];
    static uint64_t flag;
    out[0] = out[LONG - 1] = 7;
    if (me == 0)
        shmem_long_put(words, out, LONG, 1);
    shmem_barrier_all();
    if (me == 1)
        shmem_long_p(&words[1], getpid(), 0);
    shmem_barrier_all();
    if (me == 0) {
        REQUIRE(kill(words[1], SIGSTOP) == 0);
        out[0] = out[LONG - 1] = 8;
        shmem_long_put(words, out, LONG, 1);
        shmem_long_put_signal(&words[LONG], out, LONG, &flag, 1, SHMEM_SIGNAL_SET, 1);
        REQUIRE(kill(words[1], SIGCONT) == 0);
    } else {
        shmem_signal_wait_until(&flag, SHMEM_CMP_EQ, 1);
        REQUIRE(words[LONG] == 8 && words[2 * LONG - 1] == 8);
    }
    shmem_barrier_all();
    REQUIRE(me == 0 || (words[0] == 8 && words[LONG - 1] == 8));
}

int main(int argc, char **argv)
{
    shmem_init();
    me = shmem_my_pe(), npes = shmem_n_pes();
    words = shmem_calloc(2 * LONG, sizeof *words);
    REQUIRE(argc == 2 && words);
    if (same(argv[1], "third_parties"))
        third_parties();
    else if (same(argv[1], "stopped"))
        stopped();
    else
        ring(same(argv[1], "ring"));
    shmem_finalize();
    return 0;
}
