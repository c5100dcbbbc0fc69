/* Correct programs that come close to one of the checker's findings. The argument chooses one. */
#include "common.h"

#include <pthread.h>
#include <shmemx.h>

/* Longer than the checker takes to find a deadlock. */
#define LONG_US 1200000

static int me;
static long flag, answer, data[4];
static uint64_t arrived;

static void slow_pe(void)
{
    if (me == 1)
        nap_us(LONG_US);
    shmem_barrier_all();
}

static void *set_flag_late(void *unused)
{
    nap_us(LONG_US);
    __atomic_store_n(&flag, 1, __ATOMIC_RELEASE);
    return unused;
}

/* Only a thread that never calls the library keeps the job alive. */
static void slow_thread(void)
{
    if (me != 1)
        return;
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, set_flag_late, NULL) == 0);
    shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
    pthread_join(thread, NULL);
}

static void handle_late(shmemx_am_token_t token, const void *payload, size_t size, int pe, void *unused)
{
    (void)token, (void)payload, (void)size, (void)pe;
    set_flag_late(unused);
}

/* Only a handler, on the library's thread, keeps the job alive. */
static void slow_handler(void)
{
    shmemx_am_register(0, handle_late, NULL);
    shmem_barrier_all();
    if (me == 0)
        shmemx_am_request(0, NULL, 0, 1);
    if (me == 1)
        shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
}

/* The flag is stored through a pointer, which the first try asks for only after its fence. */
static void pointer(void)
{
    for (long try = 1; try <= 200; try++) {
        if (me == 0) {
            shmem_long_p(data, try, 1);
            shmem_fence();
            long *theirs = shmem_ptr(&flag, 1);
            if (theirs != NULL)
                __atomic_store_n(theirs, try, __ATOMIC_RELEASE);
            if (theirs == NULL)
                shmem_long_atomic_set(&flag, try, 1);
            shmem_long_wait_until(&answer, SHMEM_CMP_EQ, try);
        } else if (me == 1) {
            shmem_long_wait_until(&flag, SHMEM_CMP_EQ, try);
            REQUIRE(data[0] == try);
            shmem_long_atomic_set(&answer, try, 0);
        }
    }
}

/* The target's answer proves that the source has been read. */
static void source_reused_after_answer(void)
{
    static long source;
    for (long try = 1; try <= 200; try++) {
        if (me == 0) {
            source = try;
            shmem_long_put_signal_nbi(data, &source, 1, &arrived, (uint64_t)try, SHMEM_SIGNAL_SET, 1);
            shmem_long_wait_until(&answer, SHMEM_CMP_EQ, try);
        } else if (me == 1) {
            shmem_signal_wait_until(&arrived, SHMEM_CMP_EQ, (uint64_t)try);
            REQUIRE(data[0] == try);
            shmem_long_atomic_set(&answer, try, 0);
        }
    }
}

/* Neither PE calls the library while it waits, so only the timer can deliver. */
static void unaided(void)
{
    if (me == 0)
        shmem_long_atomic_set(&flag, 1, 1);
    while (me < 2 && __atomic_load_n(&flag, __ATOMIC_ACQUIRE) == 0)
        nap_us(100);
    if (me == 1)
        shmem_long_atomic_set(&flag, 1, 0);
}

static void allowed_overlap(void)
{
    data[0] = me + 7;
    shmem_long_broadcast(SHMEM_TEAM_WORLD, data, data, 1, 0);
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, data, data, 1);
    shmem_long_iput(&data[1], &data[0], 2, 2, 2, me);
    shmem_quiet();
    REQUIRE(data[1] == 7 * shmem_n_pes());
}

static void equivalent_calls(void)
{
    if (me == 0)
        shmem_sync_all();
    if (me != 0)
        shmem_team_sync(SHMEM_TEAM_WORLD);
}

/* For a heap of 1 MiB. */
static void full_heap(void)
{
    for (int round = 0; round < 4; round++) {
        void *blocks[4];
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            REQUIRE((blocks[i] = shmem_malloc(MIB / 4)) != NULL);
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            shmem_free(blocks[i]);
    }
}

int main(int argc, char **argv)
{
#define CASE(name)  \
    {               \
#name, name \
    }
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {CASE(slow_pe),
                 CASE(slow_thread),
                 CASE(slow_handler),
                 CASE(pointer),
                 CASE(source_reused_after_answer),
                 CASE(unaided),
                 CASE(allowed_overlap),
                 CASE(equivalent_calls),
                 CASE(full_heap)};
    size_t chosen = 0;
    while (chosen < COUNT_OF(cases) && !(argc == 2 && same(argv[1], cases[chosen].name)))
        chosen++;
    REQUIRE(chosen < COUNT_OF(cases));
    shmem_init();
    me = shmem_my_pe();
    cases[chosen].run();
    shmem_finalize();
    return 0;
}
