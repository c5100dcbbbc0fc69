/* Puts and gets of every power of two up to 1 MiB, at every misalignment, with guards.
 *
 * Source offset, target offset and extra length each run from 0 to 6. Transfers travel in batches that
 * share one completion.
 */
#include "suite.h"

enum { SKEWS = 7, COMBINATIONS = SKEWS * SKEWS * SKEWS, LOG_LARGEST = 20, LAYOUTS = 2 * SEGMENTS };
#define WINDOW (MIB + 4 * KIB)

struct transfer {
    size_t bytes, source_offset, dest_offset;
};

struct sweep {
    bool put, private;
    enum segment segment;
    const unsigned char *source;
    unsigned char *window;
    size_t filled, pending;
    struct transfer batch[4096];
};

/* The full set is cheap when small. Otherwise seven combinations show each value of each skew, and at the
 * largest sizes the layouts share those seven out. */
static bool sampled(int layout, int log, int source_skew, int dest_skew, int extra)
{
    if (full || (log <= 8 && layout / 2 == HEAP))
        return true;
    if (dest_skew != (2 * source_skew + log) % SKEWS || extra != (3 * source_skew + 2 * log) % SKEWS)
        return false;
    return log <= 14 || (source_skew + log) % LAYOUTS == layout;
}

static void settle(struct sweep *sweep)
{
    if (sweep->put)
        shmem_barrier_all();
    else
        shmem_quiet();
    for (size_t i = 0; i < sweep->pending; i++) {
        struct transfer t = sweep->batch[i];
        note("%s, %s local buffer, %zu bytes from +%zu to +%zu", segment_names[sweep->segment],
             sweep->private ? "private" : "symmetric", t.bytes, t.source_offset, t.dest_offset % 64);
        const unsigned char *expected = noise(sweep->put ? left : right) + t.source_offset;
        CHECK_LANDED(sweep->window + t.dest_offset, expected, t.bytes);
    }
    memset(sweep->window, 0, sweep->filled);
    sweep->filled = sweep->pending = 0;
    if (sweep->put)
        shmem_barrier_all();
}

static void issue(struct sweep *sweep, size_t bytes, int source_skew, int dest_skew)
{
    size_t room = 64 + (bytes + SKEWS + 63) / 64 * 64;
    if (sweep->filled + room + 64 > WINDOW || sweep->pending == COUNT_OF(sweep->batch))
        settle(sweep);
    struct transfer t = {bytes, source_skew, sweep->filled + 64 + dest_skew};
    sweep->batch[sweep->pending++] = t;
    sweep->filled += room;

    /* Each blocking get costs a round trip, so few are. */
    bool blocking = sweep->put ? (source_skew + dest_skew) % 2 : source_skew == 3 && sweep->pending % 16 == 1;
    void (*move)(void *, const void *, size_t, int) = sweep->put
                                                          ? (blocking ? shmem_putmem : shmem_putmem_nbi)
                                                          : (blocking ? shmem_getmem : shmem_getmem_nbi);
    move(sweep->window + t.dest_offset, sweep->source + t.source_offset, bytes, right);
}

static void sweep_layout(bool put, int layout)
{
    struct sweep sweep = {.put = put, .private = layout % 2, .segment = layout / 2};
    unsigned char *private_window = sweep.private && !put ? calloc(WINDOW, 1) : NULL;
    sweep.source = sweep.private && put ? noise(me) : carve_noise(sweep.segment, MIB + 2 * SKEWS);
    sweep.window = private_window ? private_window : carve_in(sweep.segment, WINDOW);
    shmem_barrier_all();

    for (int log = 0; log <= LOG_LARGEST; log++) {
        for (int i = 0; i < COMBINATIONS; i++) {
            int source_skew = i % SKEWS, dest_skew = i / SKEWS % SKEWS, extra = i / (SKEWS * SKEWS);
            if (sampled(layout, log, source_skew, dest_skew, extra))
                issue(&sweep, ((size_t)1 << log) + extra, source_skew, dest_skew);
        }
    }
    settle(&sweep);
    free(private_window);
    arena_reset();
}

CASE(rma_sizes_put)
{
    for (int layout = 0; layout < LAYOUTS; layout++)
        sweep_layout(true, layout);
}

CASE(rma_sizes_get)
{
    for (int layout = 0; layout < LAYOUTS; layout++)
        sweep_layout(false, layout);
}
