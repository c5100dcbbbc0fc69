/* The sets of PEs that collectives are tried on: teams and active sets. */
#ifndef SUITE_GROUP_H
#define SUITE_GROUP_H

#include "suite.h"

struct group {
    const char *name;
    shmem_team_t team; /* SHMEM_TEAM_INVALID for an active set */
    int rank, size;
    int start, log_stride; /* `start` is the world's number for rank 0, in a team too */
};

#define IS_ACTIVE_SET(group) ((group)->team == SHMEM_TEAM_INVALID)
#define ACTIVE_SET(group) (group)->start, (group)->log_stride, (group)->size

struct group team_group(const char *name, shmem_team_t team);
struct group world_active_set(void);

/* Collective over the world. Calls `body` for each way to divide the world, with this PE's share, so every
 * PE makes the same number of calls and `body` may reset the arena. */
void for_each_group(void (*body)(const struct group *));

/* Payloads in bytes, on both sides of the sizes at which algorithms change. */
enum { PAYLOADS = 10 };
extern const size_t payloads[PAYLOADS];

/* Now and then holds one member back, so that the others run ahead. Members must have carved alike. */
void straggle(const struct group *group);

/* Runs `call` with a fresh `psync` of that many words, which it must restore and not overrun. */
_Static_assert(SHMEM_SYNC_VALUE == 0, "carved memory serves as pSync");
#define WITH_PSYNC(words, call)                          \
    do {                                                 \
        long *psync = CARVE(long, words);                \
        call;                                            \
        CHECK_ZERO(psync, ((words) + 1) * sizeof(long)); \
    } while (0)

/* A pWrk for reducing `count` elements. */
#define CARVE_WORK(T, count) CARVE(T, (count) / 2 + 1 + SHMEM_REDUCE_MIN_WRKDATA_SIZE)

#endif
