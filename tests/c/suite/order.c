/* Ordering and completion: fence, quiet, pe_quiet and sessions. */
#include "suite.h"

enum kind { SMALL_PUT, LARGE_PUT, ATOMIC, STRIDED_PUT, SIGNAL, KINDS };
static const char *const kind_names[KINDS] = {"small put", "large put", "atomic", "strided put", "signal"};

enum { LARGE = 10000 };

/* Sources for non-blocking puts. The values fit one byte, so a waiter cannot see half of one. */
static uint64_t ones[LARGE], twos[LARGE];

static size_t words_of(enum kind kind)
{
    return kind == LARGE_PUT ? LARGE : 1;
}

/* Writes the words that end just before `end`. The last is the one most likely to be overtaken. */
static void write_as(enum kind kind, shmem_ctx_t ctx, uint64_t *end, const uint64_t *source, int pe)
{
    if (kind == SMALL_PUT)
        shmem_ctx_uint64_p(ctx, end - 1, *source, pe);
    else if (kind == LARGE_PUT)
        shmem_ctx_uint64_put_nbi(ctx, end - LARGE, source, LARGE, pe);
    else if (kind == ATOMIC)
        shmem_ctx_uint64_atomic_set(ctx, end - 1, *source, pe);
    else if (kind == STRIDED_PUT)
        shmem_ctx_uint64_iput(ctx, end - 3, source, 2, 1, 2, pe);
    else
        shmem_ctx_uint64_put_signal_nbi(ctx, end - 3, source, 1, end - 1, *source, SHMEM_SIGNAL_SET, pe);
}

static uint64_t *carve_end(size_t words)
{
    return CARVE(uint64_t, words + 2) + words + 2;
}

/* For each pairing, what follows the fence must neither be seen before what precedes it, nor lose to it. */
static void fence_every_pairing(shmem_ctx_t ctx, int pe)
{
    uint64_t *contested[KINDS * KINDS];
    for (int i = 0; i < LARGE; i++)
        ones[i] = 1, twos[i] = 2;

    for (int i = 0; i < KINDS * KINDS; i++) {
        enum kind first = i / KINDS, second = i % KINDS;
        note("%s, then %s", kind_names[first], kind_names[second]);
        uint64_t *payload = carve_end(words_of(first)), *flag = carve_end(words_of(second));
        contested[i] = carve_end(words_of(first) + words_of(second));
        write_as(first, ctx, contested[i], ones, pe);
        write_as(first, ctx, payload, ones, pe);
        if (ctx == SHMEM_CTX_DEFAULT)
            shmem_fence();
        else
            shmem_ctx_fence(ctx);
        write_as(second, ctx, flag, twos, pe);
        write_as(second, ctx, contested[i], twos, pe);

        shmem_uint64_wait_until(flag - 1, SHMEM_CMP_EQ, 2);
        CHECK_BYTES(payload - words_of(first), ones, words_of(first) * sizeof *ones);
    }
    shmem_ctx_quiet(ctx);
    shmem_sync_all();
    for (int i = 0; i < KINDS * KINDS; i++) {
        note("%s, then %s", kind_names[i / KINDS], kind_names[i % KINDS]);
        CHECK_EQ(contested[i][-1], 2);
    }
}

CASE(order_fence_default_context)
{
    fence_every_pairing(SHMEM_CTX_DEFAULT, right);
}

CASE(order_fence_in_session)
{
    shmem_ctx_session_config_t config = {.total_ops = 100};
    shmem_ctx_session_start(mirror, SHMEM_CTX_SESSION_BATCH, &config, SHMEM_CTX_SESSION_TOTAL_OPS);
    fence_every_pairing(mirror, MIRRORED(right));
    shmem_ctx_session_stop(mirror);
}

/* Starts one of each kind of operation, calls `complete`, and checks that all are done. */
static void check_completes(shmem_ctx_t ctx, int pe, void (*complete)(shmem_ctx_t, int pe))
{
    enum { BYTES = 70000 };
    char *source = carve_noise(HEAP, BYTES), *put = CARVE(char, BYTES), *got = CARVE(char, BYTES);
    long *words = CARVE(long, 3), fetched = -1;
    shmem_sync_all();
    shmem_ctx_putmem_nbi(ctx, put, source, BYTES, pe);
    shmem_ctx_getmem_nbi(ctx, got, source, BYTES, pe);
    shmem_ctx_long_p(ctx, &words[0], 5, pe);
    shmem_ctx_long_atomic_add(ctx, &words[1], 6, pe);
    shmem_ctx_long_atomic_fetch_add_nbi(ctx, &fetched, &words[2], 7, pe);
    complete(ctx, pe);
    CHECK_EQ(fetched, 0);
    CHECK_LANDED(got, noise(right), BYTES);
    shmem_sync_all();
    CHECK_LANDED(put, noise(left), BYTES);
    CHECK_LANDED(words, ((long[]){5, 6, 7}), 3 * sizeof *words);
}

#define COMPLETES(name, context, target, ...)        \
    static void by_##name(shmem_ctx_t ctx, int pe)   \
    {                                                \
        (void)ctx, (void)pe;                         \
        __VA_ARGS__;                                 \
    }                                                \
    CASE(order_##name##_completes)                   \
    {                                                \
        check_completes(context, target, by_##name); \
    }

static shmem_ctx_t new_context(void)
{
    shmem_ctx_t ctx;
    CHECK_OK(shmem_ctx_create(0, &ctx));
    return ctx;
}

COMPLETES(quiet, SHMEM_CTX_DEFAULT, right, shmem_quiet())
COMPLETES(barrier, SHMEM_CTX_DEFAULT, right, shmem_barrier_all())
COMPLETES(pe_quiet, SHMEM_CTX_DEFAULT, right, shmem_pe_quiet(NULL, 0), shmem_pe_quiet((int[]){me, pe}, 2))
COMPLETES(ctx_quiet, mirror, MIRRORED(right), shmem_ctx_quiet(ctx))
COMPLETES(ctx_pe_quiet, mirror, MIRRORED(right), shmem_ctx_pe_quiet(ctx, &pe, 1))
COMPLETES(ctx_destroy, new_context(), right, shmem_ctx_destroy(ctx))

/* After a quiet the data is visible to a third PE, which learns of it by another path. */
CASE(order_quiet_is_visible_to_all)
{
    enum { ROUNDS = 10, BYTES = 3000 };
    char got[BYTES];
    for (int round = 0; round < ROUNDS; round++) {
        char *data = CARVE(char, BYTES);
        int *flag = CARVE(int, 1);
        shmem_putmem_nbi(data, noise(me + round), BYTES, right);
        shmem_quiet();
        shmem_int_atomic_set(flag, 1, left);
        shmem_int_wait_until(flag, SHMEM_CMP_EQ, 1);
        shmem_getmem(got, data, BYTES, (right + 1) % npes);
        CHECK_BYTES(got, noise(right + round), BYTES);
    }
}

CASE(order_session_loses_nothing)
{
    enum { OPS = 3000 };
    char *bytes = CARVE(char, OPS);
    long *count = CARVE(long, 1);
    shmem_ctx_t ctx = SHMEM_CTX_DEFAULT;
    shmem_ctx_session_config_t too_few = {.total_ops = 10};
    shmem_ctx_session_start(ctx, 0, &too_few, 0);
    shmem_ctx_session_start(ctx, SHMEM_CTX_SESSION_BATCH, &too_few, SHMEM_CTX_SESSION_TOTAL_OPS);
    for (int i = 0; i < OPS; i++) {
        shmem_char_p(&bytes[i], noise(me)[i], right);
        shmem_long_atomic_inc(count, right);
    }
    shmem_ctx_session_stop(ctx);
    shmem_ctx_session_stop(ctx);
    shmem_barrier_all();
    CHECK_LANDED(bytes, noise(left), OPS);
    CHECK_EQ(*count, OPS);
}
