/* Threads that share plain memory, ordered only by the library: sanitized [race|leak|exit]. */
#include "common.h"

#include <pthread.h>
#include <shmem.h>
#include <shmemx.h>

enum { THREADS = 3, ROUNDS = 10, WORDS = 600 };

struct padded {
    char tag;
    long value;
};

static int me, next;
static long lock, turn, spin, answer, inbox[THREADS][WORDS];
static uint64_t arrived[THREADS];
static struct padded records[THREADS][WORDS];
/* Only this PE's threads touch these. */
static long under_lock, in_turn, under_spin, by_way_of_a_peer, shared_source[WORDS];

static void transfer(shmem_ctx_t ctx, int thread)
{
    long *block = malloc(WORDS * sizeof *block);
    struct padded *own = malloc(WORDS * sizeof *own);
    for (int i = 0; i < WORDS; i++) {
        block[i] = own[i].value = me + i;
        own[i].tag = 1;
    }
    shmem_ctx_putmem(ctx, records[thread], own, sizeof *own, next);
    shmem_ctx_fence(ctx);
    shmem_ctx_putmem(ctx, records[thread], own, WORDS * sizeof *own, next);
    shmem_ctx_long_put_signal_nbi(ctx, inbox[thread], block, WORDS, &arrived[thread], 1, SHMEM_SIGNAL_SET, next);
    shmem_ctx_quiet(ctx);
    free(block);
    free(own);

    shmem_signal_wait_until(&arrived[thread], SHMEM_CMP_EQ, 1);
    REQUIRE(inbox[thread][WORDS - 1] == inbox[thread][0] + WORDS - 1);
    block = malloc(WORDS * sizeof *block);
    shmem_ctx_long_get_nbi(ctx, block, inbox[thread], WORDS, next);
    shmem_ctx_quiet(ctx);
    REQUIRE(block[WORDS - 1] == me + WORDS - 1);
    free(block);
}

static void *work(void *argument)
{
    int thread = (int)(long)argument;
    shmem_ctx_t ctx;
    REQUIRE(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx) == 0);
    transfer(thread ? ctx : SHMEM_CTX_DEFAULT, thread);
    for (int round = 0; round < ROUNDS; round++) {
        shmem_set_lock(&lock);
        under_lock++;
        shmem_clear_lock(&lock);

        while (shmem_long_atomic_compare_swap(&spin, 0, 1, me) != 0)
            sched_yield();
        under_spin++;
        shmem_long_atomic_set(&spin, 0, me);

        while (!shmem_long_test(&turn, SHMEM_CMP_EQ, round * THREADS + thread))
            sched_yield();
        in_turn++;
        shmem_long_atomic_inc(&turn, me);
    }
    shmem_ctx_destroy(ctx);
    return NULL;
}

/* PE 0's main thread writes and tells PE 1, which tells this one. */
static void *hear_back(void *unused)
{
    shmem_long_wait_until(&answer, SHMEM_CMP_EQ, 1);
    REQUIRE(by_way_of_a_peer == 7);
    return unused;
}

static void *put_shared_source(void *unused)
{
    shmem_long_put(inbox[0], shared_source, WORDS, next);
    shmem_quiet();
    return unused;
}

int main(int argc, char **argv)
{
    int provided;
    pthread_t threads[THREADS];
    const char *flaw = argc > 1 ? argv[1] : "";
    REQUIRE(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided) == 0 && shmem_n_pes() == 2);
    me = shmem_my_pe();
    next = 1 - me;

    for (long thread = 0; thread < THREADS; thread++)
        REQUIRE(pthread_create(&threads[thread], NULL, work, (void *)thread) == 0);
    for (int thread = 0; thread < THREADS; thread++)
        pthread_join(threads[thread], NULL);
    REQUIRE(under_lock == THREADS * ROUNDS && in_turn == under_lock && under_spin == under_lock);

    if (me == 0) {
        REQUIRE(pthread_create(&threads[0], NULL, hear_back, NULL) == 0);
        by_way_of_a_peer = 7;
        shmem_long_atomic_set(&answer, 1, 1);
        pthread_join(threads[0], NULL);
    } else {
        shmem_long_wait_until(&answer, SHMEM_CMP_EQ, 1);
        shmem_long_atomic_set(&answer, 1, 0);
    }

    long *sums = shmem_calloc(2, sizeof *sums);
    sums[0] = records[1][WORDS - 1].value;
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &sums[1], sums, 1);
    REQUIRE(sums[1] == 2 * WORDS - 1);
    shmem_free(sums);

    if (same(flaw, "race")) {
        REQUIRE(pthread_create(&threads[0], NULL, put_shared_source, NULL) == 0);
        shared_source[3] = 1;
        pthread_join(threads[0], NULL);
    }
    for (int i = 0; i < 10 && same(flaw, "leak"); i++)
        *(char *volatile *)&argv[1] = malloc(123);
    if (same(flaw, "exit")) {
        if (me == 0)
            shmem_global_exit(3);
        shmem_barrier_all();
    }
    shmem_finalize();
    printf("PE %d is done\n", me);
    return 0;
}
