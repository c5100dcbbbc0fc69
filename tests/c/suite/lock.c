/* Distributed locks. */
#include "suite.h"

/* The update is a get and a put with no quiet, so it is safe only if the lock excludes and completes it. */
CASE(lock_excludes)
{
    enum { ROUNDS = 4 };
    for (enum segment segment = HEAP; segment <= BSS; segment++) {
        long *lock = CARVE_IN(segment, long, 1), *count = CARVE(long, 1);
        for (int round = 0; round < ROUNDS; round++) {
            if (round % 2 == 0 || shmem_test_lock(lock) != 0)
                shmem_set_lock(lock);
            long seen = shmem_long_g(count, npes - 1);
            if (round == 0)
                nap_us(100);
            shmem_long_p(count, seen + 1, npes - 1);
            shmem_clear_lock(lock);
        }
        shmem_barrier_all();
        CHECK_EQ(shmem_long_g(count, npes - 1), ROUNDS * npes);
    }
}

CASE(lock_test)
{
    long *locks = CARVE(long, 2);
    int *winners = CARVE(int, 1);
    bool won = shmem_test_lock(&locks[0]) == 0;
    shmem_int_atomic_add(winners, won, 0);
    shmem_barrier_all();
    CHECK_EQ(shmem_int_g(winners, 0), 1);
    if (!won)
        CHECK_EQ(shmem_test_lock(&locks[0]), 1);
    if (me == npes - 1) {
        CHECK_EQ(shmem_test_lock(&locks[1]), 0);
        shmem_clear_lock(&locks[1]);
    }
    shmem_barrier_all();
    if (won)
        shmem_clear_lock(&locks[0]);
    shmem_barrier_all();
    if (me == npes - 1) {
        CHECK_EQ(shmem_test_lock(&locks[0]), 0);
        shmem_clear_lock(&locks[0]);
    }
}

/* Up to three PEs queue behind PE 0, `gap` apart. PE 0 then releases and at once asks again, as the last. */
static bool granted_in_order(int round, long gap)
{
    long *lock = CARVE(long, 1);
    int *next = CARVE(int, 1), *wrong = CARVE(int, 2), waiters = npes < 4 ? npes - 1 : 3;
    if (me == 0)
        shmem_set_lock(lock);
    shmem_barrier_all();
    if (me <= waiters) {
        int place = me == 0 ? waiters : (waiters - me + round) % waiters;
        nap_us(place * gap);
        if (me == 0)
            shmem_clear_lock(lock);
        shmem_set_lock(lock);
        wrong[0] = shmem_int_atomic_fetch_inc(next, 0) != place;
        shmem_clear_lock(lock);
    }
    CHECK_OK(shmem_int_sum_reduce(SHMEM_TEAM_WORLD, &wrong[1], &wrong[0], 1));
    return wrong[1] == 0;
}

/* Arrival cannot be observed, only spaced out. A busy machine needs wider gaps; an unfair lock fails at all.
 */
CASE(lock_grants_in_arrival_order)
{
    int streak = 0;
    for (long gap = 2000; streak < 3 && gap < 3000000;) {
        if (granted_in_order(streak, gap))
            streak++;
        else
            streak = 0, gap *= 3;
    }
    CHECK_EQ(streak, 3);
}
