/* The symmetric heap's allocators. */
#include "suite.h"

/* Collective: the whole block can be written remotely, straight after it was allocated. */
static void check_usable(void *block, size_t bytes)
{
    CHECK(block);
    CHECK_EQ((uintptr_t)block % _Alignof(max_align_t), 0);
    shmem_putmem(block, noise(me), bytes, right);
    shmem_barrier_all();
    CHECK_BYTES(block, noise(left), bytes);
}

CASE(heap_blocks_are_disjoint)
{
    static const size_t sizes[] = {1, 7, 16, 100, 4096, 4097, 70000, 3, 33};
    char *blocks[COUNT_OF(sizes)];
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        CHECK(blocks[i] = shmem_malloc(sizes[i]));
    for (size_t i = 1; i < COUNT_OF(sizes); i += 3)
        shmem_free(blocks[i]);
    for (size_t i = 1; i < COUNT_OF(sizes); i += 3)
        CHECK(blocks[i] = shmem_malloc(sizes[i]));
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        shmem_putmem(blocks[i], noise(me + i), sizes[i], right);
    shmem_barrier_all();
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        CHECK_BYTES(blocks[i], noise(left + i), sizes[i]);
        shmem_free(blocks[i]);
    }
}

/* Neighbours stay allocated, since zeroing whole pages could reach into them. */
CASE(heap_calloc_zeroes_reused_memory)
{
    static const size_t sizes[] = {24, 5000, 300 * KIB + 8, 2 * MIB - 40};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        note("%zu bytes", sizes[i]);
        char *before = shmem_malloc(40), *block = shmem_malloc(sizes[i]), *after = shmem_malloc(40);
        check_usable(before, 40);
        check_usable(block, sizes[i]);
        check_usable(after, 40);
        shmem_free(block);
        CHECK(block = shmem_calloc(sizes[i] / 8, 8));
        /* Must not be wiped by a peer that is slower to zero its block. */
        shmem_char_p(block, 1, right);
        shmem_barrier_all();
        CHECK_EQ(block[0], 1);
        CHECK_ZERO(block + 1, sizes[i] - 1);
        CHECK_BYTES(before, noise(left), 40);
        CHECK_BYTES(after, noise(left), 40);
        shmem_free(before);
        shmem_free(block);
        shmem_free(after);
    }
}

CASE(heap_align)
{
    static const size_t alignments[] = {16, 64, 4 * KIB, 64 * KIB, 2 * MIB, 4 * MIB, 16 * MIB};
    void *misaligner = shmem_align(sizeof(void *), 24);
    CHECK(misaligner);
    for (size_t i = 0; i < COUNT_OF(alignments); i++) {
        note("alignment %zu", alignments[i]);
        void *block = shmem_align(alignments[i], 100);
        check_usable(block, 100);
        CHECK_EQ((uintptr_t)block % alignments[i], 0);
        shmem_free(block);
    }
    shmem_free(misaligner);
}

CASE(heap_realloc_keeps_contents)
{
    static const size_t sizes[] = {100, 120, 90000, 50, 400000, 400000};
    void *block = NULL, *obstacles[COUNT_OF(sizes)];
    for (size_t i = 0, kept = 0; i < COUNT_OF(sizes); kept = sizes[i++]) {
        note("%zu to %zu bytes", kept, sizes[i]);
        CHECK(block = shmem_realloc(block, sizes[i]));
        CHECK_BYTES(block, noise(left), kept < sizes[i] ? kept : sizes[i]);
        obstacles[i] = shmem_malloc(64);
        check_usable(block, sizes[i]);
    }
    CHECK(shmem_realloc(block, 0) == NULL);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        shmem_free(obstacles[i]);
}

CASE(heap_hints)
{
    for (int i = 0; i < 4; i++) {
        long hints = (i & 1 ? SHMEM_MALLOC_ATOMICS_REMOTE : 0) | (i & 2 ? SHMEM_MALLOC_SIGNAL_REMOTE : 0);
        uint64_t *word = shmem_malloc_with_hints(sizeof *word, hints);
        CHECK(word);
        if (i & 2)
            shmem_signal_set(word, me + 1, right);
        else
            shmem_uint64_atomic_set(word, me + 1, right);
        shmem_barrier_all();
        CHECK_EQ(*word, left + 1);
        shmem_free(word);
    }
}

CASE(heap_old_names)
{
    void *block = shmalloc(100), *aligned = shmemalign(512, 100);
    check_usable(block, 100);
    check_usable(aligned, 100);
    CHECK_EQ((uintptr_t)aligned % 512, 0);
    CHECK(block = shrealloc(block, 9000));
    CHECK_BYTES(block, noise(left), 100);
    shfree(block);
    shfree(aligned);
}

/* These have no barrier, so one PE can call them alone. */
CASE(heap_zero_size_is_local)
{
    if (me != 0)
        return;
    CHECK(shmem_malloc(0) == NULL);
    CHECK(shmem_calloc(0, 8) == NULL);
    CHECK(shmem_calloc(8, 0) == NULL);
    CHECK(shmem_align(64, 0) == NULL);
    CHECK(shmem_malloc_with_hints(0, 0) == NULL);
    shmem_free(NULL);
}

CASE(heap_refuses_too_much)
{
    /* Volatile, or the compiler would refuse the calls itself. */
    static const volatile size_t sizes[] = {(size_t)1 << 56, SIZE_MAX / 2 + 2, SIZE_MAX - 7, SIZE_MAX};
    void *block = shmem_malloc(100);
    check_usable(block, 100);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        note("%zu bytes", sizes[i]);
        CHECK(shmem_malloc(sizes[i]) == NULL);
        CHECK(shmem_calloc(sizes[i], 2) == NULL);
        CHECK(shmem_align(4096, sizes[i]) == NULL);
        CHECK(shmem_realloc(block, sizes[i]) == NULL);
    }
    CHECK_BYTES(block, noise(left), 100);
    shmem_free(block);
}
