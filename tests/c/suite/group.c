#include "group.h"

const size_t payloads[PAYLOADS] = {0, 1, 40, 248, 256, 257, 264, 4000, 100003, MIB + 24};

struct group team_group(const char *name, shmem_team_t team)
{
    int start = shmem_team_translate_pe(team, 0, SHMEM_TEAM_WORLD);
    return (struct group){name, team, shmem_team_my_pe(team), shmem_team_n_pes(team), start, 0};
}

struct group world_active_set(void)
{
    return (struct group){"world active set", SHMEM_TEAM_INVALID, me, npes, 0, 0};
}

/* PE 0 alone, and the rest reversed: an odd size where the world's is a power of two. */
static shmem_team_t head_or_tail(void)
{
    shmem_team_t head, tail = SHMEM_TEAM_INVALID;
    CHECK_OK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 1, NULL, 0, &head));
    if (npes > 1)
        CHECK_OK(shmem_team_split_strided(SHMEM_TEAM_WORLD, npes - 1, -1, npes - 1, NULL, 0, &tail));
    return me == 0 ? head : tail;
}

void for_each_group(void (*body)(const struct group *))
{
    shmem_team_t part = head_or_tail();
    const struct group groups[] = {
        team_group("world", SHMEM_TEAM_WORLD),
        team_group("shared team", SHMEM_TEAM_SHARED),
        team_group("sub-team", part),
        {"odd or even active set", SHMEM_TEAM_INVALID, me / 2, (npes - me % 2 + 1) / 2, me % 2, 1},
    };
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        note("%s", groups[i].name);
        body(&groups[i]);
        arena_reset();
    }
    shmem_team_destroy(part);
}

void straggle(const struct group *group)
{
    unsigned salt = arena_salt();
    if (salt % 3 == 0 && (int)(salt / 3 % group->size) == group->rank)
        nap_us(200);
}
