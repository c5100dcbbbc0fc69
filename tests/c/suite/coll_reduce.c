/* Reductions and scans at every size, on every group, in place and not, with no sync between calls. */
#include "group.h"

enum kind { REDUCE, INSCAN, EXSCAN, KINDS };
static const char *const kind_names[KINDS] = {"reduce", "inscan", "exscan"};

static void sum(const struct group *group, enum kind kind, long *dest, const long *source, size_t count)
{
    if (IS_ACTIVE_SET(group))
        WITH_PSYNC(SHMEM_REDUCE_SYNC_SIZE, shmem_long_sum_to_all(dest, source, count, ACTIVE_SET(group),
                                                                 CARVE_WORK(long, count), psync));
    else if (kind == REDUCE)
        CHECK_OK(shmem_long_sum_reduce(group->team, dest, source, count));
    else
        CHECK_OK((kind == INSCAN ? shmem_long_sum_inscan : shmem_long_sum_exscan)(group->team, dest, source,
                                                                                  count));
}

/* Rank r gives (r + 1) * (i + base), so the sum over the first k ranks has a closed form. */
static void check_sum(const struct group *group, enum kind kind, long *dest, long *source, size_t count,
                      long base)
{
    note("%s on %s, %zu elements%s", kind_names[kind], group->name, count,
         dest == source ? ", in place" : "");
    for (size_t i = 0; i < count; i++)
        source[i] = (group->rank + 1) * (i + base);
    sum(group, kind, dest, source, count);
    if (dest != source)
        memset(source, 0xfe, count * sizeof *source);

    long ranks = kind == REDUCE ? group->size : group->rank + (kind == INSCAN),
         weight = ranks * (ranks + 1) / 2;
    for (long i = 0; i < (long)count; i++)
        if (dest[i] != weight * (i + base))
            CHECK_EQ(dest[i], weight * (i + base));
    CHECK_ZERO(dest + count, 8);
}

static void fresh_sum(const struct group *group, enum kind kind, enum segment segment, size_t count,
                      bool in_place)
{
    long *source = CARVE_IN(segment, long, count), *dest = in_place ? source : CARVE_IN(segment, long, count);
    straggle(group);
    check_sum(group, kind, dest, source, count, 1 + group->start + arena_salt());
}

static void every_size(const struct group *group)
{
    for (int i = 0; i < PAYLOADS; i++) {
        for (enum kind kind = 0; kind < (IS_ACTIVE_SET(group) ? INSCAN : KINDS); kind++) {
            size_t count = (payloads[i] + sizeof(long) - 1) / sizeof(long);
            fresh_sum(group, kind, HEAP, count, false);
            fresh_sum(group, kind, HEAP, count, true);
            if (payloads[i] > 4 * KIB)
                arena_reset();
        }
    }
}

CASE(coll_reduce_sizes)
{
    for_each_group(every_size);
}

CASE(coll_reduce_statics)
{
    struct group world = team_group("world", SHMEM_TEAM_WORLD);
    for (enum kind kind = 0; kind < KINDS; kind++) {
        fresh_sum(&world, kind, BSS, 3, false);
        fresh_sum(&world, kind, BSS, 5000, true);
        fresh_sum(&world, kind, DATA, 5000, false);
    }
}

/* Two dests are enough: a PE leaves a reduction only after all have entered it, done with the one before. */
CASE(coll_reduce_reuses_buffers)
{
    struct group world = team_group("world", SHMEM_TEAM_WORLD);
    static const size_t counts[] = {1, 1000};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        long *source = CARVE(long, counts[i]), *dests[] = {CARVE(long, counts[i]), CARVE(long, counts[i])};
        for (int round = 0; round < 25; round++)
            check_sum(&world, REDUCE, dests[round % 2], source, counts[i], round + 1);
    }
}

CASE(coll_reduce_null_when_empty)
{
    struct group world = team_group("world", SHMEM_TEAM_WORLD);
    for (enum kind kind = 0; kind < KINDS; kind++)
        sum(&world, kind, NULL, NULL, 0);
}

/* Magnitudes differ widely, so the rounding depends on the order of the additions. */
static double uneven(int pe, size_t i)
{
    const unsigned char *random = noise(pe) + 2 * i;
    return (double)(1ul << random[0] % 40) / (random[1] + 2);
}

/* Programs branch on a reduced value, such as a residual, and hang if the PEs disagree in the last bit. */
CASE(coll_reduce_floats_agree_bitwise)
{
    static const size_t counts[] = {1, 7, 32, 33, 600, 15000};
    for (size_t c = 0; c < COUNT_OF(counts); c++) {
        size_t count = counts[c];
        double *source = CARVE(double, count), *dest = CARVE(double, count), *first = CARVE(double, count);
        note("%zu elements", count);
        for (size_t i = 0; i < count; i++)
            source[i] = uneven(me, i);
        CHECK_OK(shmem_double_sum_reduce(SHMEM_TEAM_WORLD, dest, source, count));
        CHECK_OK(shmem_double_broadcast(SHMEM_TEAM_WORLD, first, dest, count, 0));
        CHECK_BYTES(dest, first, count * sizeof *dest);
        for (size_t i = me; i < count; i += npes) {
            double expected = 0;
            for (int pe = 0; pe < npes; pe++)
                expected += uneven(pe, i);
            CHECK(dest[i] > expected * (1 - 1e-12) && dest[i] < expected * (1 + 1e-12));
        }
    }
}
