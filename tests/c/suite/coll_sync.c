/* Barriers and syncs: nobody leaves before all have entered, and barriers also complete puts. */
#include "group.h"

enum { ROUNDS = 12 };

/* Each member writes to the next, in a different order each round, then `meet`s the rest. */
static void check_meets(const struct group *group, bool quiets,
                        void (*meet)(const struct group *, long *psync))
{
    int *inbox = CARVE(int, ROUNDS);
    /* Barrier and sync may reuse their pSync at once. */
    long *psync = CARVE(long, SHMEM_BARRIER_SYNC_SIZE);
    for (int round = 0; round < ROUNDS; round++) {
        int rank = (group->rank + round + 1) % group->size;
        int pe = IS_ACTIVE_SET(group) ? group->start + (rank << group->log_stride)
                                      : shmem_team_translate_pe(group->team, rank, SHMEM_TEAM_WORLD);
        if (round % 2 && round / 2 % group->size == group->rank)
            nap_us(200);
        shmem_int_p(&inbox[round], round + 1, pe);
        if (!quiets)
            shmem_quiet();
        meet(group, psync);
        CHECK_EQ(inbox[round], round + 1);
    }
    CHECK_ZERO(psync, (SHMEM_BARRIER_SYNC_SIZE + 1) * sizeof *psync);
}

#define MEETING(name, call)                                  \
    static void name(const struct group *group, long *psync) \
    {                                                        \
        (void)group, (void)psync;                            \
        call;                                                \
    }
MEETING(barrier_all, shmem_barrier_all())
MEETING(sync_all, shmem_sync_all())
MEETING(team_sync, CHECK_OK(shmem_team_sync(group->team)))
MEETING(generic_team_sync, CHECK_OK(shmem_sync(group->team)))
MEETING(set_barrier, shmem_barrier(ACTIVE_SET(group), psync))
MEETING(set_sync, (shmem_sync)(ACTIVE_SET(group), psync))
MEETING(generic_set_sync, shmem_sync(group->start, group->log_stride, group->size, psync))

static void meet_in_every_way(const struct group *group)
{
    if (IS_ACTIVE_SET(group)) {
        check_meets(group, true, set_barrier);
        check_meets(group, false, set_sync);
        check_meets(group, false, generic_set_sync);
    } else {
        check_meets(group, false, team_sync);
        check_meets(group, false, generic_team_sync);
    }
}

CASE(coll_sync_groups)
{
    for_each_group(meet_in_every_way);
}

CASE(coll_sync_all)
{
    struct group world = world_active_set();
    check_meets(&world, true, barrier_all);
    check_meets(&world, false, sync_all);
    check_meets(&world, true, set_barrier);
}
