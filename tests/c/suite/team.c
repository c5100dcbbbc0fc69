/* Splitting, querying and destroying teams. */
#include "suite.h"

static shmem_team_t split(shmem_team_t parent, int start, int stride, int size)
{
    shmem_team_t team = SHMEM_TEAM_WORLD;
    CHECK_OK(shmem_team_split_strided(parent, start, stride, size, NULL, 0, &team));
    return team;
}

/* Collective over the team: it must hold the world's PEs start, start + stride, ..., and work at once. */
static void check_members(shmem_team_t team, int start, int stride, int size)
{
    int rank = -1, sum = 0, *sums = CARVE(int, 2);
    note("start %d, stride %d, size %d", start, stride, size);
    for (int i = 0; i < size; i++) {
        if (start + i * stride == me)
            rank = i;
        sum += start + i * stride + 1;
    }
    CHECK_EQ(shmem_team_my_pe(team), rank);
    CHECK_EQ(team == SHMEM_TEAM_INVALID, rank < 0);
    if (rank < 0)
        return;

    CHECK_EQ(shmem_team_n_pes(team), size);
    int members = 0;
    for (int pe = 0; pe < npes; pe++) {
        int index = shmem_team_translate_pe(SHMEM_TEAM_WORLD, pe, team);
        if (index == -1)
            continue;
        members++;
        CHECK_EQ(start + index * stride, pe);
        CHECK_EQ(shmem_team_translate_pe(team, index, SHMEM_TEAM_WORLD), pe);
    }
    CHECK_EQ(members, size);
    sums[0] = me + 1;
    CHECK_OK(shmem_int_sum_reduce(team, &sums[1], &sums[0], 1));
    CHECK_EQ(sums[1], sum);
}

CASE(team_predefined)
{
    static shmem_team_t world = SHMEM_TEAM_WORLD, shared = SHMEM_TEAM_SHARED, invalid = SHMEM_TEAM_INVALID;
    check_members(world, 0, 1, npes);
    CHECK_EQ(shmem_team_translate_pe(shared, shmem_team_my_pe(shared), world), me);
    CHECK(shmem_team_n_pes(shared) >= 1 && shmem_team_n_pes(shared) <= npes);

    shmem_team_config_t config;
    CHECK_EQ(shmem_team_my_pe(invalid), -1);
    CHECK_EQ(shmem_team_n_pes(invalid), -1);
    CHECK_EQ(shmem_team_translate_pe(invalid, 0, world), -1);
    CHECK_EQ(shmem_team_translate_pe(world, 0, invalid), -1);
    CHECK(shmem_team_get_config(invalid, SHMEM_TEAM_NUM_CONTEXTS, &config) != 0);
    shmem_team_destroy(invalid);
}

CASE(team_split_strided)
{
    int last = npes - 1;
    const int triplets[][3] = {
        {0, 1, npes},     {0, 2, (npes + 1) / 2},     {npes / 2, 1, npes - npes / 2},
        {last, -1, npes}, {last, -3, (npes + 2) / 3}, {last, 0, 1},
        {0, npes + 5, 1},
    };
    for (size_t i = 0; i < COUNT_OF(triplets); i++) {
        const int *t = triplets[i];
        shmem_team_t team = split(SHMEM_TEAM_WORLD, t[0], t[1], t[2]);
        check_members(team, t[0], t[1], t[2]);
        shmem_team_destroy(team);
    }
}

/* Each level keeps every other PE, reversed, and outlives its parent. */
CASE(team_nested)
{
    shmem_team_t team = split(SHMEM_TEAM_WORLD, 0, 1, npes);
    int start = 0, stride = 1, size = npes;
    do {
        int half = (size + 1) / 2;
        shmem_team_t child = split(team, size - 1, -2, half);
        if (child != SHMEM_TEAM_INVALID)
            CHECK_EQ(shmem_team_translate_pe(child, 0, team), size - 1);
        shmem_team_destroy(team);
        team = child;
        start += (size - 1) * stride, stride *= -2, size = half;
        check_members(team, start, stride, size);
    } while (team != SHMEM_TEAM_INVALID && size > 1);
    shmem_team_destroy(team);
}

CASE(team_split_2d)
{
    const int ranges[] = {1, 2, 3, npes, npes + 4};
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        shmem_team_t row, column;
        CHECK_OK(shmem_team_split_2d(SHMEM_TEAM_WORLD, ranges[i], NULL, 0, &row, NULL, 0, &column));
        int width = ranges[i] < npes ? ranges[i] : npes, x = me % width, first = me - x;
        check_members(row, first, 1, first + width <= npes ? width : npes - first);
        check_members(column, x, width, (npes - x + width - 1) / width);
        shmem_team_destroy(row);
        shmem_team_destroy(column);
    }
}

CASE(team_split_failures)
{
    const int triplets[][3] = {{npes, 1, 1}, {-1, 1, 1}, {0, 1, npes + 1}, {0, -1, 2}, {0, 0, 2}, {0, 1, 0}};
    shmem_team_t team, other;
    for (size_t i = 0; i < COUNT_OF(triplets); i++) {
        const int *t = triplets[i];
        note("start %d, stride %d, size %d", t[0], t[1], t[2]);
        team = SHMEM_TEAM_WORLD;
        CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, t[0], t[1], t[2], NULL, 0, &team) != 0);
        CHECK(team == SHMEM_TEAM_INVALID);
    }
    note("invalid parent");
    team = SHMEM_TEAM_WORLD;
    CHECK(shmem_team_split_strided(SHMEM_TEAM_INVALID, 0, 1, 1, NULL, 0, &team) != 0);
    CHECK(team == SHMEM_TEAM_INVALID);
    team = other = SHMEM_TEAM_WORLD;
    CHECK(shmem_team_split_2d(SHMEM_TEAM_INVALID, 1, NULL, 0, &team, NULL, 0, &other) != 0);
    CHECK(team == SHMEM_TEAM_INVALID && other == SHMEM_TEAM_INVALID);
    check_members(SHMEM_TEAM_WORLD, 0, 1, npes);
}

CASE(team_config)
{
    shmem_team_config_t x = {.num_contexts = 3}, y = {.num_contexts = 5}, got = {.num_contexts = -1};
    shmem_team_t row, column;
    long mask = SHMEM_TEAM_NUM_CONTEXTS;
    CHECK_OK(shmem_team_split_2d(SHMEM_TEAM_WORLD, 2, &x, mask, &row, &y, mask, &column));
    CHECK_OK(shmem_team_get_config(row, 0, NULL));
    CHECK_OK(shmem_team_get_config(row, 0, &got));
    CHECK_EQ(got.num_contexts, -1);
    CHECK_OK(shmem_team_get_config(row, mask, &got));
    CHECK_EQ(got.num_contexts, 3);
    CHECK_OK(shmem_team_get_config(column, mask, &got));
    CHECK_EQ(got.num_contexts, 5);
    shmem_team_destroy(row);
    shmem_team_destroy(column);
}

/* PE 0 holds teams that the others know nothing of, so their books differ when they next split together. */
CASE(team_after_uneven_splits)
{
    shmem_team_t alone = split(SHMEM_TEAM_WORLD, 0, 1, 1), extra[5];
    for (size_t i = 0; i < COUNT_OF(extra); i++)
        extra[i] = me == 0 ? split(alone, 0, 1, 1) : SHMEM_TEAM_INVALID;
    shmem_team_t all = split(SHMEM_TEAM_WORLD, 0, 1, npes);
    check_members(all, 0, 1, npes);
    for (size_t i = 0; i < COUNT_OF(extra); i++) {
        check_members(extra[i], 0, 1, 1);
        shmem_team_destroy(extra[i]);
    }
    shmem_team_destroy(all);
    shmem_team_destroy(alone);
}

/* A split of the world costs round trips, so most of the many teams come from the shared team. */
static shmem_team_t nth_team(int n)
{
    shmem_team_t parent = full || n % 25 == 0 ? SHMEM_TEAM_WORLD : SHMEM_TEAM_SHARED;
    return split(parent, 0, 1, shmem_team_n_pes(parent));
}

static void check_works(shmem_team_t team, int n)
{
    int *sums = CARVE(int, 2);
    sums[0] = n + 1;
    note("team %d", n);
    CHECK_OK(shmem_int_sum_reduce(team, &sums[1], &sums[0], 1));
    CHECK_EQ(sums[1], (n + 1) * shmem_team_n_pes(team));
}

CASE(team_thousand_at_once)
{
    shmem_team_t teams[1000];
    for (int n = 0; n < 1000; n++)
        teams[n] = nth_team(n);
    for (int n = 999; n >= 0; n -= 9)
        check_works(teams[n], n);
    for (int n = 0; n < 1000; n++)
        shmem_team_destroy(teams[n * 7 % 1000]);
}

/* A new team may get the scratch space of one that a slower PE has only just left. */
CASE(team_thousands_in_turn)
{
    for (int n = 0; n < 2000; n++) {
        shmem_team_t team = nth_team(n);
        if (n % 25 < 3)
            check_works(team, n);
        shmem_team_destroy(team);
    }
}
