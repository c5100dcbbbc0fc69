/* What puts and gets promise beyond moving contiguous bytes. */
#include "suite.h"

static size_t span(struct shape shape, ptrdiff_t stride)
{
    return ((shape.nblocks - 1) * stride + shape.bsize) * shape.size;
}

static void strided(bool put, void *dest, const void *source, struct shape s)
{
    if (s.bsize == 1 && s.size == 1)
        (put ? shmem_iput8 : shmem_iget8)(dest, source, s.dst, s.sst, s.nblocks, right);
    else if (s.bsize == 1)
        (put ? shmem_iput64 : shmem_iget64)(dest, source, s.dst, s.sst, s.nblocks, right);
    else if (s.size == 1)
        (put ? shmem_ibput8 : shmem_ibget8)(dest, source, s.dst, s.sst, s.bsize, s.nblocks, right);
    else
        (put ? shmem_ibput64 : shmem_ibget64)(dest, source, s.dst, s.sst, s.bsize, s.nblocks, right);
}

CASE(rma_strided_shapes)
{
    static const struct shape shapes[] = {
        {8, 1, 1, 1, 100}, {8, 1, 5, 1, 100},   {8, 5, 1, 1, 100},     {8, 2, 3, 1, 1500},
        {1, 3, 2, 1, 257}, {8, 999, 777, 1, 1}, {8, 1025, 513, 1, 5},  {8, 4, 4, 4, 50},
        {8, 4, 9, 4, 50},  {8, 9, 4, 4, 50},    {1, 301, 277, 259, 9}, {8, 3000, 2500, 2100, 3},
    };
    for (enum segment segment = 0; segment < SEGMENTS; segment++) {
        const void *source = carve_noise(segment, 64 * KIB);
        void *put_to[COUNT_OF(shapes)];
        shmem_barrier_all();
        for (size_t i = 0; i < COUNT_OF(shapes); i++) {
            note("get, %s, shape %zu", segment_names[segment], i);
            put_to[i] = carve_in(segment, span(shapes[i], shapes[i].dst));
            strided(true, put_to[i], noise(me), shapes[i]);
            char *got = calloc(span(shapes[i], shapes[i].dst) + 32, 1);
            strided(false, got + 16, source, shapes[i]);
            CHECK_BLOCKS(got + 16, noise(right), shapes[i]);
            free(got);
        }
        shmem_barrier_all();
        for (size_t i = 0; i < COUNT_OF(shapes); i++) {
            note("put, %s, shape %zu", segment_names[segment], i);
            CHECK_BLOCKS(put_to[i], noise(left), shapes[i]);
        }
    }
}

CASE(rma_zero_length)
{
    long *block = carve_noise(HEAP, 64), local = 7;
    shmem_barrier_all();
    long *remotes[] = {NULL, block}, *locals[] = {NULL, &local};
    for (int i = 0; i < 4; i++) {
        long *there = remotes[i / 2], *here = locals[i % 2];
        shmem_putmem(there, here, 0, right);
        shmem_getmem(here, there, 0, right);
        shmem_long_put_nbi(there, here, 0, right);
        shmem_long_get_nbi(here, there, 0, right);
        shmem_long_iput(there, here, 2, 2, 0, right);
        shmem_long_iget(here, there, 2, 2, 0, right);
        shmem_long_ibput(there, here, 2, 2, 1, 0, right);
        shmem_long_ibget(here, there, 2, 2, 1, 0, right);
    }
    shmem_long_ibput(block, &local, 2, 2, 0, 3, right);
    shmem_long_ibget(&local, block, 2, 2, 0, 3, right);
    shmem_barrier_all();
    CHECK_LANDED(block, noise(me), 64);
    CHECK_EQ(local, 7);
}

CASE(rma_blocking_put_frees_its_source)
{
    static const size_t sizes[] = {8, 100, 4 * KIB, 300 * KIB};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        size_t bytes = sizes[i];
        char *plain = CARVE(char, bytes), *signalled = CARVE(char, bytes), *spread = CARVE(char, 2 * bytes);
        /* Symmetric, so that the compiler cannot drop the stores that spoil it. */
        char *source = CARVE(char, bytes);
        shmem_putmem(plain, memcpy(source, noise(1), bytes), bytes, right);
        shmem_putmem_signal(signalled, memcpy(source, noise(2), bytes), bytes, CARVE(uint64_t, 1), 1,
                            SHMEM_SIGNAL_SET, right);
        shmem_ibput8(spread, memcpy(source, noise(3), bytes), bytes, bytes / 2, bytes / 2, 2, right);
        memset(source, 0, bytes);
        shmem_barrier_all();
        note("%zu bytes", bytes);
        CHECK_LANDED(plain, noise(1), bytes);
        CHECK_LANDED(signalled, noise(2), bytes);
        CHECK_BLOCKS(spread, noise(3), ((struct shape){1, bytes, bytes / 2, bytes / 2, 2}));
    }
}

CASE(rma_every_pair)
{
    int *inbox = CARVE(int, npes), *copies = CARVE(int, npes);
    for (int pe = 0; pe < npes; pe++)
        shmem_int_p(&inbox[me], 1 + me * npes + pe, pe);
    shmem_barrier_all();
    for (int pe = 0; pe < npes; pe++)
        shmem_int_get_nbi(&copies[pe], &inbox[me], 1, pe);
    shmem_quiet();
    for (int pe = 0; pe < npes; pe++) {
        CHECK_EQ(inbox[pe], 1 + pe * npes + me);
        CHECK_EQ(copies[pe], 1 + me * npes + pe);
    }
}

/* Like operations that follow each other may travel as one. Each must keep its own size, place and turn. */
CASE(rma_runs_of_gets_and_atomics)
{
    enum { COUNT = 1500, SPAN = 4096, WIDEST = 100, CELLS = 5 };
    static const size_t sizes[] = {8, 3, WIDEST};
    static char got[COUNT * WIDEST];
    const char *sources[] = {carve_noise(0, SPAN + WIDEST), carve_noise(1, SPAN + WIDEST)};
    uint32_t *narrow = CARVE(uint32_t, CELLS), narrow_sums[CELLS] = {0};
    uint64_t *wide = CARVE(uint64_t, CELLS), wide_sums[CELLS] = {0};
    shmem_barrier_all();
    /* Upwards, downwards, and in an order that has no stride. */
    static const size_t steps[] = {1, COUNT - 1, 7 * 7 * 11};
    for (size_t pass = 0; pass < COUNT_OF(steps); pass++) {
        memset(got, 0, sizeof got);
        for (int checks = 0; checks < 2; checks++) {
            for (size_t i = 0; i < COUNT; i++) {
                size_t size = sizes[i * COUNT_OF(sizes) / COUNT], from = i * 37 % SPAN;
                char *to = got + i * steps[pass] % COUNT * WIDEST;
                if (checks)
                    CHECK_BYTES(to, (const char *)noise(right) + from, size);
                else
                    shmem_getmem_nbi(to, sources[i / 130 % 2] + from, size, right);
            }
            shmem_quiet();
        }
    }
    for (uint64_t i = 0; i < COUNT; i++) {
        uint64_t value = i * 0x9e3779b97f4a7c15, cell = i % CELLS;
        if (i % 10 == 0)
            shmem_fence();
        if (i / 10 % 4 == 0)
            shmem_uint64_atomic_add(&wide[cell], value, right), wide_sums[cell] += value;
        else if (i / 10 % 4 == 1)
            shmem_uint64_atomic_xor(&wide[cell], value, right), wide_sums[cell] ^= value;
        else if (i / 10 % 4 == 2)
            shmem_uint32_atomic_xor(&narrow[cell], value, right), narrow_sums[cell] ^= value;
        else
            shmem_uint32_atomic_add(&narrow[cell], value, right), narrow_sums[cell] += value;
    }
    shmem_barrier_all();
    CHECK_BYTES(wide, wide_sums, sizeof wide_sums);
    CHECK_BYTES(narrow, narrow_sums, sizeof narrow_sums);
}

/* PEs write neighbouring bytes of one word, which a read-modify-write of the word would lose. */
CASE(rma_neighbouring_bytes)
{
    enum { ROUNDS = 64 };
    char *bytes = CARVE(char, ROUNDS *npes);
    for (int i = me; i < ROUNDS * npes; i += npes)
        shmem_char_p(&bytes[i], noise(0)[i], 0);
    shmem_barrier_all();
    if (me == 0)
        CHECK_LANDED(bytes, noise(0), ROUNDS * npes);
}

long exported_global = 41;

CASE(rma_initialised_and_const_statics)
{
    static long initialised[] = {11, 22, 33};
    static const long constants[] = {44, 55, 66};
    long got[3];
    shmem_long_get(got, initialised, 3, right);
    CHECK_BYTES(got, ((long[]){11, 22, 33}), sizeof got);
    shmem_long_get(got, constants, 3, right);
    CHECK_BYTES(got, constants, sizeof got);
    shmem_long_iget(got, constants, 1, 2, 2, right);
    CHECK_EQ(got[1], 66);
    CHECK_EQ(shmem_long_g(&constants[1], right), 55);
    CHECK_EQ(shmem_long_atomic_fetch(&constants[0], right), 44);
    CHECK_EQ(shmem_long_g(&exported_global, right), 41);

    /* A constant that holds a pointer lies in another segment: it is relocated, then protected. */
    static const struct {
        const void *pointer;
        long value;
    } relocated = {&exported_global, 77};
    CHECK_EQ(shmem_long_g(&relocated.value, right), 77);

    shmem_barrier_all();
    shmem_long_put(initialised, constants, 2, right);
    shmem_long_p(&exported_global, me, right);
    shmem_barrier_all();
    CHECK_BYTES(initialised, ((long[]){44, 55, 33}), sizeof initialised);
    CHECK_EQ(exported_global, left);
}
