/*
 * Collectives on teams that span nodes, in whatever order the launcher placed the PEs.
 *
 *     levels check              checks the results on teams of several strides
 *     levels KIND BYTES TIMES   repeats one call on all PEs, and prints the microseconds that it took
 */
#include "common.h"

#include <shmem.h>

enum { ROOM = 4 << 20, UNTOUCHED = -7 };

struct buffers {
    long *dest, *source;
};

static long value(int rank, size_t at)
{
    return (long)((rank + 1) * 1000003L * (rank + 5) + at * (rank + 3));
}

static void prepare(struct buffers b, int rank, size_t read, size_t written)
{
    REQUIRE(read <= ROOM / sizeof(long) && written < ROOM / sizeof(long));
    for (size_t at = 0; at <= written; at++)
        b.dest[at] = UNTOUCHED;
    for (size_t at = 0; at < read; at++)
        b.source[at] = value(rank, at);
}

static void scan(shmem_team_t team, struct buffers b, size_t count, int inclusive)
{
    int me = shmem_team_my_pe(team);
    prepare(b, me, count, count);
    REQUIRE((inclusive ? shmem_long_sum_inscan : shmem_long_sum_exscan)(team, b.dest, b.source, count) == 0);
    for (size_t at = 0; at < count; at++) {
        long sum = 0;
        for (int rank = 0; rank < me + inclusive; rank++)
            sum += value(rank, at);
        REQUIRE(b.dest[at] == sum);
    }
    REQUIRE(b.dest[count] == UNTOUCHED);
}

static void alltoall(shmem_team_t team, struct buffers b, size_t count, size_t dest_stride, size_t source_stride)
{
    size_t me = shmem_team_my_pe(team), total = count * shmem_team_n_pes(team);
    prepare(b, me, total * source_stride, total * dest_stride);
    REQUIRE(shmem_long_alltoalls(team, b.dest, b.source, dest_stride, source_stride, count) == 0);
    for (size_t at = 0; at <= total * dest_stride; at++) {
        size_t element = at / dest_stride;
        int is_written = at % dest_stride == 0 && element < total;
        REQUIRE(b.dest[at] ==
                (is_written ? value(element / count, (me * count + element % count) * source_stride) : UNTOUCHED));
    }
}

/* Rank r brings `count` elements, and `step` more for each of r % 3. */
static void collect(shmem_team_t team, struct buffers b, size_t count, size_t step)
{
    int me = shmem_team_my_pe(team), size = shmem_team_n_pes(team);
    size_t own = count + me % 3 * step;
    prepare(b, me, own, (count + 2 * step) * size);
    REQUIRE((step ? shmem_long_collect : shmem_long_fcollect)(team, b.dest, b.source, own) == 0);
    for (int rank = 0; rank < size; rank++)
        for (size_t at = 0; at < count + rank % 3 * step; at++)
            REQUIRE(*b.dest++ == value(rank, at));
    REQUIRE(*b.dest == UNTOUCHED);
}

static void check_team(shmem_team_t team, struct buffers b)
{
    static const size_t scans[] = {0, 1, 40, 40000}, runs[] = {0, 1, 1000, 1500};
    static const size_t collects[][2] = {{0, 0}, {1, 0}, {50, 0}, {17000, 0}, {0, 1}, {30, 7}, {0, 9000}};
    for (size_t i = 0; i < COUNT_OF(scans); i++)
        for (int inclusive = 0; inclusive < 2; inclusive++) {
            scan(team, b, scans[i], inclusive);
            scan(team, (struct buffers){b.dest, b.dest}, scans[i], inclusive);
        }
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        alltoall(team, b, runs[i], 1, 1);
        alltoall(team, b, runs[i], 2, 3);
    }
    for (size_t i = 0; i < COUNT_OF(collects); i++)
        collect(team, b, collects[i][0], collects[i][1]);
}

static void check(void)
{
    struct buffers heap = {shmem_malloc(ROOM), shmem_malloc(ROOM)};
    static long dest[ROOM / sizeof(long)], source[ROOM / sizeof(long)];
    int npes = shmem_n_pes();
    const int teams[][3] = {{0, 1, npes}, {npes - 1, -1, npes}, {1, 1, npes - 2}, {npes - 1, -3, (npes + 2) / 3}};
    for (size_t i = 0; i < COUNT_OF(teams); i++) {
        shmem_team_t team;
        REQUIRE(shmem_team_split_strided(SHMEM_TEAM_WORLD, teams[i][0], teams[i][1], teams[i][2], NULL, 0, &team) == 0);
        if (team != SHMEM_TEAM_INVALID)
            check_team(team, i % 2 ? (struct buffers){dest, source} : heap);
    }
}

static void call(const char *kind, char *dest, const char *source, size_t bytes)
{
    shmem_team_t world = SHMEM_TEAM_WORLD;
    if (same(kind, "scan"))
        shmem_long_sum_inscan(world, (long *)dest, (const long *)source, bytes / sizeof(long));
    else if (same(kind, "alltoall"))
        shmem_alltoallmem(world, dest, source, bytes);
    else if (same(kind, "fcollect"))
        shmem_fcollectmem(world, dest, source, bytes);
    else {
        REQUIRE(same(kind, "collect"));
        shmem_collectmem(world, dest, source, bytes - shmem_my_pe() % 2);
    }
}

static void repeat(const char *kind, size_t bytes, int times)
{
    char *dest = shmem_calloc(shmem_n_pes(), bytes), *source = shmem_calloc(shmem_n_pes(), bytes);
    call(kind, dest, source, bytes);
    shmem_barrier_all();
    double start = seconds(CLOCK_MONOTONIC);
    for (int i = 0; i < times; i++)
        call(kind, dest, source, bytes);
    shmem_barrier_all();
    if (shmem_my_pe() == 0 && times > 0)
        printf("%.1f\n", (seconds(CLOCK_MONOTONIC) - start) * 1e6 / times);
}

int main(int argc, char **argv)
{
    shmem_init();
    REQUIRE(argc == 4 || (argc == 2 && same(argv[1], "check")));
    if (argc == 2)
        check();
    else
        repeat(argv[1], strtoul(argv[2], NULL, 10), atoi(argv[3]));
    shmem_finalize();
    return 0;
}
