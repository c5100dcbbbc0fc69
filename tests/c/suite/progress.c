/* Operations finish without help from the target, and without further calls by the origin.
 * A library that needs either hangs here. */
#include "suite.h"

#include <sched.h>

/* Makes no call to the library. */
static void spin_until(const volatile long *flag, long value)
{
    while (*flag != value)
        sched_yield();
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
}

CASE(progress_target_is_passive)
{
    enum { BYTES = 200000 };
    int target = npes - 1;
    for (enum segment segment = HEAP; segment <= BSS; segment++) {
        char *data = carve_in(segment, BYTES), *back = CARVE(char, BYTES);
        long *flag = CARVE_IN(segment, long, 1), *counter = CARVE_IN(segment, long, 1);
        uint64_t *sig = CARVE_IN(segment, uint64_t, 1);
        if (me == 0) {
            /* Long enough for the target to have left the library. */
            nap_us(2000);
            shmem_putmem_signal(data, noise(0), BYTES, sig, 9, SHMEM_SIGNAL_ADD, target);
            shmem_long_atomic_add(counter, 5, target);
            shmem_quiet();
            shmem_getmem(back, data, BYTES, target);
            CHECK_LANDED(back, noise(0), BYTES);
            CHECK_EQ(shmem_long_atomic_fetch_inc(counter, target), 5);
            shmem_long_p(flag, 1, target);
            shmem_quiet();
        }
        if (me == target) {
            spin_until(flag, 1);
            CHECK_LANDED(data, noise(0), BYTES);
            CHECK_EQ(*sig, 9);
            CHECK_EQ(*counter, 6);
        }
        shmem_barrier_all();
    }
}

/* The first and last PE take turns. Neither calls quiet. */
static void ping_pong(void (*send)(long *flag, long value, int pe), void (*await)(long *flag, long value))
{
    long *ping = CARVE(long, 1), *pong = CARVE_IN(BSS, long, 1);
    for (long round = 1; round <= 5; round++) {
        if (me == 0) {
            /* The last round comes after the waiter has gone to sleep. */
            nap_us(round == 5 ? 5000 : 0);
            send(ping, round, npes - 1);
        }
        if (me == npes - 1) {
            await(ping, round);
            send(pong, round, 0);
        }
        if (me == 0)
            await(pong, round);
    }
    if (me == 0)
        CHECK_EQ(*pong, 5);
}

#define AWAIT(name, ...)                     \
    static void name(long *flag, long value) \
    {                                        \
        __VA_ARGS__;                         \
    }
AWAIT(by_spinning, spin_until(flag, value))
AWAIT(by_waiting, shmem_long_wait_until(flag, SHMEM_CMP_EQ, value))
AWAIT(by_testing, while (!shmem_long_test(flag, SHMEM_CMP_EQ, value)) sched_yield())
AWAIT(by_fetching, while (shmem_long_atomic_fetch(flag, me) != value) sched_yield())

static void put_nbi(long *flag, long value, int pe)
{
    static const long values[] = {0, 1, 2, 3, 4, 5};
    shmem_long_put_nbi(flag, &values[value], 1, pe);
}

CASE(lenient_put_arrives_unaided)
{
    ping_pong(shmem_long_p, by_spinning);
    ping_pong(put_nbi, by_spinning);
    ping_pong(shmem_long_atomic_set, by_spinning);
}

CASE(lenient_plain_put_wakes_wait)
{
    ping_pong(shmem_long_p, by_waiting);
    ping_pong(put_nbi, by_waiting);
}

CASE(progress_polling_oneself)
{
    ping_pong(shmem_long_atomic_set, by_testing);
    ping_pong(shmem_long_atomic_set, by_fetching);
}

CASE(lenient_store_through_pointer_wakes_wait)
{
    long *flag = CARVE(long, 1);
    int rank = shmem_team_my_pe(SHMEM_TEAM_SHARED), last = shmem_team_n_pes(SHMEM_TEAM_SHARED) - 1;
    if (rank == 0) {
        nap_us(5000);
        *(volatile long *)shmem_team_ptr(SHMEM_TEAM_SHARED, flag, last) = 1;
    }
    if (rank == last) {
        shmem_long_wait_until(flag, SHMEM_CMP_NE, 0);
        CHECK_EQ(*flag, 1);
    }
}
