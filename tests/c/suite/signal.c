/* Put-with-signal and the signal routines. */
#include "suite.h"

static const size_t sizes[] = {0, 8, 203, 5000, 150 * KIB};

/* Small values may travel in a completion's few bits of data; the others cannot. */
static const uint64_t values[] = {1, 0xffff, 0x100000000, 0x8123456789abcdef, UINT64_MAX};

CASE(signal_shows_its_payload)
{
    unsigned round = 0;
    for (int layout = 0; layout < 4; layout++) {
        enum segment data_in = layout / 2 ? BSS : HEAP, signal_in = layout % 2 ? DATA : HEAP;
        for (size_t i = 0; i < 4 * COUNT_OF(sizes); i++, round++) {
            size_t bytes = sizes[i / 4];
            int op = i % 2 ? SHMEM_SIGNAL_ADD : SHMEM_SIGNAL_SET;
            uint64_t value = values[(round + layout) % COUNT_OF(values)];
            char *dest = carve_in(data_in, bytes);
            uint64_t *sig = CARVE_IN(signal_in, uint64_t, 1);
            note("%zu bytes to %s, signal in %s, variant %zu", bytes, segment_names[data_in],
                 segment_names[signal_in], i % 4);
            (i / 2 % 2 ? shmem_putmem_signal_nbi : shmem_putmem_signal)(dest, noise(me + round), bytes, sig,
                                                                        value, op, right);
            CHECK_EQ(shmem_signal_wait_until(sig, SHMEM_CMP_NE, 0), value);
            CHECK_LANDED(dest, noise(left + round), bytes);
        }
    }
}

CASE(signal_with_null_payload)
{
    uint64_t *sig = CARVE(uint64_t, 1);
    shmem_putmem_signal(NULL, NULL, 0, sig, 2, SHMEM_SIGNAL_ADD, right);
    shmem_long_put_signal_nbi(NULL, NULL, 0, sig, 3, SHMEM_SIGNAL_ADD, right);
    CHECK_EQ(shmem_signal_wait_until(sig, SHMEM_CMP_GE, 5), 5);
}

CASE(signal_adds_from_every_pe)
{
    enum { ROUNDS = 50, BYTES = 24 };
    const uint64_t step = 0x100000001;
    char *inbox = CARVE(char, npes *ROUNDS *BYTES);
    uint64_t *sig = CARVE(uint64_t, 1), total = 2 * step * npes * ROUNDS;
    for (int i = 0; i < ROUNDS; i++) {
        size_t at = (me * ROUNDS + i) * BYTES;
        shmem_putmem_signal_nbi(inbox + at, noise(0) + at, BYTES, sig, step, SHMEM_SIGNAL_ADD, 0);
        shmem_signal_add(sig, step, 0);
    }
    if (me == 0) {
        CHECK_EQ(shmem_signal_wait_until(sig, SHMEM_CMP_GE, total), total);
        CHECK_LANDED(inbox, noise(0), npes * ROUNDS * BYTES);
    }
}

/* A sync completes nothing, so only the quiet can have applied the signal. */
CASE(signal_is_applied_by_quiet)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        char *dest = CARVE(char, sizes[i]);
        uint64_t *sig = CARVE(uint64_t, 1);
        note("%zu bytes", sizes[i]);
        shmem_putmem_signal_nbi(dest, noise(me), sizes[i], sig, i + 1, SHMEM_SIGNAL_SET, right);
        shmem_quiet();
        CHECK_EQ(shmem_uint64_g(sig, right), i + 1);
        shmem_sync_all();
        CHECK_EQ(*sig, i + 1);
        CHECK_LANDED(dest, noise(left), sizes[i]);
    }
}

CASE(signal_set_and_add_forms)
{
    enum { FORMS = 4 };
    uint64_t *set = CARVE(uint64_t, FORMS), *add = CARVE(uint64_t, FORMS), value = values[3];
    for (int i = 0; i < FORMS; i++)
        set[i] = add[i] = 10;
    shmem_barrier_all();
#define EACH_FORM(op, words)                                           \
    (shmem_signal_##op)(&words[0], value + me, right);                 \
    shmem_signal_##op(&words[1], value + me, right);                   \
    shmem_signal_##op(mirror, &words[2], value + me, MIRRORED(right)); \
    shmem_ctx_signal_##op(mirror, &words[3], value + me, MIRRORED(right))
    EACH_FORM(set, set);
    EACH_FORM(add, add);
    for (int i = 0; i < FORMS; i++) {
        note("form %d", i);
        CHECK_EQ(shmem_signal_wait_until(&set[i], SHMEM_CMP_GT, 10), value + left);
        CHECK_EQ(shmem_signal_wait_until(&add[i], SHMEM_CMP_GT, 10), value + left + 10);
        CHECK_EQ(shmem_signal_fetch(&set[i]), value + left);
    }
}
