/* SHMEM_THREAD_MULTIPLE. The arena is not thread-safe, so cases carve before they start threads. */
#include "suite.h"

#include <pthread.h>

enum { THREADS = 8, ROUNDS = 100 };

static void (*thread_body)(int id);
static long *words;

static void *enter(void *id)
{
    note("thread %d", (int)(intptr_t)id);
    thread_body((int)(intptr_t)id);
    return NULL;
}

static void run_threads(int count, void (*body)(int id))
{
    pthread_t threads[THREADS];
    thread_body = body;
    for (intptr_t id = 0; id < count; id++)
        CHECK_OK(pthread_create(&threads[id], NULL, enter, (void *)id));
    for (int id = 0; id < count; id++)
        CHECK_OK(pthread_join(threads[id], NULL));
}

/* Word 0 is a counter for all threads, and each has a row of its own after it. */
static void traffic(shmem_ctx_t ctx, int id)
{
    long *row = words + 1 + id * ROUNDS, back[ROUNDS];
    for (int i = 0; i < ROUNDS; i++) {
        shmem_ctx_long_p(ctx, &row[i], (me * THREADS + id) * ROUNDS + i, right);
        shmem_ctx_long_atomic_inc(ctx, words, right);
    }
    shmem_ctx_quiet(ctx);
    shmem_ctx_long_get(ctx, back, row, ROUNDS, right);
    for (int i = 0; i < ROUNDS; i++)
        CHECK_EQ(back[i], (me * THREADS + id) * ROUNDS + i);
}

static void check_traffic(void (*body)(int id))
{
    words = CARVE(long, 1 + THREADS * ROUNDS);
    run_threads(THREADS, body);
    shmem_sync_all();
    CHECK_EQ(words[0], THREADS * ROUNDS);
}

static void on_private_context(int id)
{
    shmem_ctx_t ctx;
    CHECK_OK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx));
    traffic(ctx, id);
    shmem_ctx_destroy(ctx);
}

CASE(thread_private_contexts)
{
    check_traffic(on_private_context);
}

static shmem_ctx_t shared_context;

static void on_shared_context(int id)
{
    traffic(shared_context, id);
}

CASE(thread_shared_contexts)
{
    shared_context = SHMEM_CTX_DEFAULT;
    check_traffic(on_shared_context);
    CHECK_OK(shmem_ctx_create(0, &shared_context));
    check_traffic(on_shared_context);
    shmem_ctx_destroy(shared_context);
}

static void put_and_leave(int id)
{
    shmem_long_p(&words[id], id + 1, right);
}

CASE(thread_quiet_covers_other_threads)
{
    words = CARVE(long, THREADS);
    run_threads(THREADS, put_and_leave);
    shmem_quiet();
    shmem_sync_all();
    for (int id = 0; id < THREADS; id++)
        CHECK_EQ(words[id], id + 1);
}

enum { TEAM_ROUNDS = 6, TEAM_WORDS = 3 };
static shmem_team_t teams[THREADS];

static void collectives_on_own_team(int id)
{
    for (int round = 0; round < TEAM_ROUNDS; round++) {
        long *own = words + (id * TEAM_ROUNDS + round) * TEAM_WORDS, value = id * 100 + round;
        own[0] = value + me;
        CHECK_OK(shmem_long_sum_reduce(teams[id], &own[1], own, 1));
        CHECK_EQ(own[1], npes * value + npes * (npes - 1) / 2);
        CHECK_OK(shmem_long_broadcast(teams[id], &own[2], own, 1, round % npes));
        CHECK_EQ(own[2], value + round % npes);
    }
}

CASE(thread_collectives_on_different_teams)
{
    words = CARVE(long, THREADS *TEAM_ROUNDS *TEAM_WORDS);
    for (int id = 0; id < THREADS; id++)
        CHECK_OK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, npes, NULL, 0, &teams[id]));
    run_threads(THREADS, collectives_on_own_team);
    for (int id = 0; id < THREADS; id++)
        shmem_team_destroy(teams[id]);
}

enum { FLAG, LOCK, COUNTER, BLOCKED_WORDS };

/* On PE 0 three threads block: in a wait, on a lock and in a barrier. Only its fourth can release them. */
static void block_or_release(int id)
{
    if (id == 0) {
        shmem_long_wait_until(&words[FLAG], SHMEM_CMP_EQ, 1);
    } else if (id == 1) {
        shmem_set_lock(&words[LOCK]);
        shmem_clear_lock(&words[LOCK]);
    } else if (id == 2) {
        shmem_barrier_all();
    } else {
        nap_us(3000);
        for (int i = 0; i < 5; i++)
            CHECK_EQ(shmem_long_atomic_fetch_inc(&words[COUNTER], right), i);
        for (int pe = 0; pe < npes; pe++)
            shmem_long_atomic_set(&words[FLAG], 1, pe);
        shmem_quiet();
    }
}

CASE(thread_blocked_holds_up_no_other)
{
    words = CARVE(long, BLOCKED_WORDS);
    if (me == 1)
        shmem_set_lock(&words[LOCK]);
    shmem_barrier_all();
    if (me == 0) {
        run_threads(4, block_or_release);
        return;
    }
    shmem_long_wait_until(&words[FLAG], SHMEM_CMP_EQ, 1);
    if (me == 1)
        shmem_clear_lock(&words[LOCK]);
    shmem_barrier_all();
}
