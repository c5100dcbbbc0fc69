/* The collectives that move data: broadcast, collect, fcollect, alltoall and alltoalls.
 *
 * No call is followed by a sync. A source is filled just before its call and spoilt just after it, which
 * catches a peer that reads it too early or too late.
 */
#include "forms.h"
#include "group.h"

enum kind { BROADCAST, COLLECT, FCOLLECT, ALLTOALL, ALLTOALLS, KINDS };
static const char *const kind_names[KINDS] = {"broadcast", "collect", "fcollect", "alltoall", "alltoalls"};

enum { DST = 2, SST = 3 };

struct exchange {
    enum kind kind;
    const struct group *group;
    enum segment segment;
    size_t size, count; /* of an element, and of elements per block */
    int root;
    bool in_place;
    /* Set by `begin`. */
    void *dest, *source;
    size_t mine, source_bytes;
    unsigned salt;
};

/* In a collect every third PE gives nothing, and the others differ. */
static size_t count_of(const struct exchange *x, int rank)
{
    if (x->kind != COLLECT || x->count == 0)
        return x->count;
    return (rank + x->salt) % 3 == 0 && x->group->size > 1 ? 0 : x->count + rank % 2;
}

static const void *block(const struct exchange *x, int from, int to)
{
    return noise(x->salt + x->group->start + from * 67 + (x->kind >= ALLTOALL ? to : 0));
}

static struct exchange begin(struct exchange x)
{
    const struct group *group = x.group;
    note("%s on %s, %zu elements of %zu bytes, root %d", kind_names[x.kind], group->name, x.count, x.size,
         x.root);
    size_t sources = x.kind >= ALLTOALL ? group->size : 1, dests = x.kind == BROADCAST ? 1 : group->size;
    size_t dst = x.kind == ALLTOALLS ? DST : 1, sst = x.kind == ALLTOALLS ? SST : 1;
    x.source_bytes = sources * (x.count + 1) * sst * x.size;
    x.source = carve_in(x.segment, x.source_bytes);
    x.dest = x.in_place ? x.source : carve_in(x.segment, dests * (x.count + 1) * dst * x.size);
    x.salt = arena_salt();
    x.mine = count_of(&x, group->rank);

    straggle(group);
    /* In place, the other PEs' source is a dest, which the root may already have written. */
    if (x.in_place && group->rank != x.root)
        return x;
    size_t bytes = x.mine * sst * x.size;
    for (size_t to = 0; to < sources; to++)
        memcpy((char *)x.source + to * bytes, block(&x, group->rank, to), bytes);
    return x;
}

static void finish(const struct exchange *x)
{
    const struct group *group = x->group;
    if (!x->in_place)
        memset(x->source, 0xfe, x->source_bytes);
    if (x->kind == BROADCAST) {
        bool skipped = IS_ACTIVE_SET(group) && group->rank == x->root && !x->in_place;
        CHECK_LANDED(x->dest, block(x, x->root, 0), skipped ? 0 : x->count * x->size);
        return;
    }
    const char *dest = x->dest;
    for (int from = 0; from < group->size; from++) {
        size_t count = count_of(x, from);
        if (x->kind == ALLTOALLS) {
            const char *source = block(x, from, group->rank);
            for (size_t i = 0; i < count; i++, dest += DST * x->size, source += SST * x->size) {
                CHECK_BYTES(dest, source, x->size);
                CHECK_ZERO(dest + x->size, (DST - 1) * x->size);
            }
        } else {
            CHECK_BYTES(dest, block(x, from, group->rank), count * x->size);
            dest += count * x->size;
        }
    }
    CHECK_ZERO(dest, 8);
}

/* Each defines `name`, which runs an exchange through the routines for one type or size. */
#define TEAM_RUNNER(name, F, N, T)                                                                      \
    static void name(struct exchange plan)                                                              \
    {                                                                                                   \
        plan.size = sizeof(T);                                                                          \
        struct exchange x = begin(plan);                                                                \
        shmem_team_t team = x.group->team;                                                              \
        T *dest = x.dest;                                                                               \
        const T *source = x.source;                                                                     \
        CHECK_OK(x.kind == BROADCAST  ? CALL(F, N, broadcast, , team, dest, source, x.mine, x.root)     \
                 : x.kind == COLLECT  ? CALL(F, N, collect, , team, dest, source, x.mine)               \
                 : x.kind == FCOLLECT ? CALL(F, N, fcollect, , team, dest, source, x.mine)              \
                 : x.kind == ALLTOALL ? CALL(F, N, alltoall, , team, dest, source, x.mine)              \
                                      : CALL(F, N, alltoalls, , team, dest, source, DST, SST, x.mine)); \
        finish(&x);                                                                                     \
    }

#define ON_ACTIVE_SET(routine, SIZE, ...) \
    WITH_PSYNC(SHMEM_##SIZE##_SYNC_SIZE, routine(x.dest, x.source, __VA_ARGS__, ACTIVE_SET(x.group), psync))

#define ACTIVE_SET_RUNNER(name, bits)                                          \
    static void name(struct exchange plan)                                     \
    {                                                                          \
        plan.size = bits / 8;                                                  \
        struct exchange x = begin(plan);                                       \
        if (x.kind == BROADCAST)                                               \
            ON_ACTIVE_SET(shmem_broadcast##bits, BCAST, x.mine, x.root);       \
        else if (x.kind == COLLECT)                                            \
            ON_ACTIVE_SET(shmem_collect##bits, COLLECT, x.mine);               \
        else if (x.kind == FCOLLECT)                                           \
            ON_ACTIVE_SET(shmem_fcollect##bits, COLLECT, x.mine);              \
        else if (x.kind == ALLTOALL)                                           \
            ON_ACTIVE_SET(shmem_alltoall##bits, ALLTOALL, x.mine);             \
        else                                                                   \
            ON_ACTIVE_SET(shmem_alltoalls##bits, ALLTOALLS, DST, SST, x.mine); \
        finish(&x);                                                            \
    }

static void run_each_kind(void (*run)(struct exchange), struct group group, enum segment segment)
{
    for (enum kind kind = 0; kind < KINDS; kind++)
        run((struct exchange){kind, &group, segment, .count = 2, .root = group.size - 1});
}

#define TEAM_FORM(F, N, T)                                                         \
    TEAM_RUNNER(run_##F##_##N, F, N, T)                                            \
    PART(coll_move_forms, F, N)                                                    \
    {                                                                              \
        run_each_kind(run_##F##_##N, team_group("world", SHMEM_TEAM_WORLD), HEAP); \
    }
PLAIN_FORMS(RMA_TYPES, TEAM_FORM)
TEAM_FORM(sized, mem, char)

#define ACTIVE_SET_FORM(bits)                                       \
    ACTIVE_SET_RUNNER(run_active_##bits, bits)                      \
    PART(coll_move_forms, active, bits)                             \
    {                                                               \
        run_each_kind(run_active_##bits, world_active_set(), HEAP); \
    }
ACTIVE_SET_FORM(32)
ACTIVE_SET_FORM(64)

/* Runs the plan with blocks of at least `bytes`. Strided elements go one by one, so they are wide and fewer.
 */
static void run_bytes(struct exchange plan, size_t bytes)
{
    bool active = IS_ACTIVE_SET(plan.group), strided = plan.kind == ALLTOALLS;
    size_t per_element = strided ? 8 * SST : active ? 4 : 1;
    plan.count = (bytes + per_element - 1) / per_element;
    (active ? (strided ? run_active_64 : run_active_32) : (strided ? run_typed_uint64 : run_sized_mem))(plan);
}

static void every_size(const struct group *group)
{
    for (int i = 0; i < PAYLOADS; i++) {
        /* A large payload is the total, so that memory does not grow with the square of the PE count. */
        bool large = payloads[i] > 4 * KIB;
        for (enum kind kind = 0; kind < KINDS; kind++) {
            size_t bytes = large && kind != BROADCAST ? payloads[i] / group->size : payloads[i];
            run_bytes((struct exchange){kind, group, .root = i % group->size}, bytes);
            if (payloads[i] > MIB)
                arena_reset();
        }
        if (large && payloads[i] <= MIB)
            arena_reset();
    }
}

CASE(coll_move_sizes)
{
    for_each_group(every_size);
}

CASE(coll_move_statics)
{
    for (enum segment segment = BSS; segment < SEGMENTS; segment++) {
        struct group world = team_group("world", SHMEM_TEAM_WORLD);
        run_each_kind(run_active_64, world_active_set(), segment);
        for (enum kind kind = 0; kind < KINDS; kind++)
            run_bytes((struct exchange){kind, &world, .segment = segment}, 40 * KIB / npes);
    }
}

static void every_root(const struct group *group)
{
    for (int root = 0; root < group->size; root++) {
        run_bytes((struct exchange){BROADCAST, group, .root = root}, 24);
        run_bytes((struct exchange){BROADCAST, group, .root = root}, 5000);
    }
}

CASE(coll_move_every_root)
{
    for_each_group(every_root);
}

/* A root waits for nobody, so it can get many broadcasts ahead of a late PE. */
static void root_runs_ahead(const struct group *group)
{
    if (group->rank == group->size - 1)
        nap_us(2000);
    for (int i = 0; i < 40; i++)
        run_bytes((struct exchange){BROADCAST, group, .root = 0}, 8);
}

CASE(coll_move_root_runs_ahead)
{
    for_each_group(root_runs_ahead);
}

static void broadcast_in_place(const struct group *group)
{
    for (int i = 0; i < PAYLOADS; i++)
        run_bytes((struct exchange){BROADCAST, group, .root = i % group->size, .in_place = true},
                  payloads[i]);
}

CASE(lenient_broadcast_in_place)
{
    for_each_group(broadcast_in_place);
}

CASE(coll_move_null_when_empty)
{
    shmem_team_t world = SHMEM_TEAM_WORLD;
    CHECK_OK(shmem_broadcastmem(world, NULL, NULL, 0, 0));
    CHECK_OK(shmem_collectmem(world, NULL, NULL, 0));
    CHECK_OK(shmem_fcollectmem(world, NULL, NULL, 0));
    CHECK_OK(shmem_alltoallmem(world, NULL, NULL, 0));
    CHECK_OK(shmem_alltoallsmem(world, NULL, NULL, 1, 1, 0));
}
