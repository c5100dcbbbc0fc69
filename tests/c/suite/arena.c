/* Symmetric memory for cases, in each kind of segment, and data to fill it with.
 *
 * Whatever has not been carved is zero on every PE. So a new block is ready as the target of a put or a
 * collective at once, with no barrier.
 */
#include "suite.h"

enum { LINE = 64, SEEDS = 8191 };
#define HEAP_BYTES (16 * MIB)
#define STATIC_BYTES (5 * MIB / 2)

const char *const segment_names[SEGMENTS] = {"heap", ".bss", ".data"};

static _Alignas(LINE) unsigned char in_bss[STATIC_BYTES];
static _Alignas(LINE) unsigned char in_data[STATIC_BYTES] __attribute__((section(".data")));

static struct arena {
    unsigned char *base;
    size_t capacity, used, dirty;
} arenas[SEGMENTS] = {
    [HEAP] = {.capacity = HEAP_BYTES},
    [BSS] = {.base = in_bss, .capacity = STATIC_BYTES},
    [DATA] = {.base = in_data, .capacity = STATIC_BYTES},
};

static void *heap_block;
static uint64_t *noise_words;

void arena_open(void)
{
    size_t bytes = NOISE_BYTES + SEEDS * LINE;
    noise_words = aligned_alloc(LINE, bytes);
    CHECK(noise_words);
    uint64_t state = 1;
    for (size_t i = 0; i < bytes / sizeof state; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        noise_words[i] = (state ^ state >> 29) | 0x0101010101010101u;
    }

    heap_block = shmem_calloc(HEAP_BYTES + LINE, 1);
    CHECK(heap_block);
    arenas[HEAP].base = (unsigned char *)heap_block + -(uintptr_t)heap_block % LINE;
}

void arena_close(void)
{
    shmem_free(heap_block);
    free(noise_words);
}

void *carve_in(enum segment segment, size_t bytes)
{
    struct arena *arena = &arenas[segment];
    size_t start = arena->used + LINE;
    arena->used = start + (bytes + LINE - 1) / LINE * LINE;
    CHECK(arena->used + LINE <= arena->capacity);
    if (arena->dirty < arena->used)
        arena->dirty = arena->used;
    return arena->base + start;
}

unsigned arena_salt(void)
{
    return (unsigned)(arenas[HEAP].used / LINE * 2654435761u) >> 16;
}

void arena_rewind(void)
{
    for (int i = 0; i < SEGMENTS; i++)
        arenas[i].used = 0;
}

void arena_reset(void)
{
    shmem_ctx_quiet(mirror);
    shmem_barrier_all();
    for (int i = 0; i < SEGMENTS; i++) {
        memset(arenas[i].base, 0, arenas[i].dirty);
        arenas[i].dirty = 0;
    }
    arena_rewind();
    shmem_barrier_all();
}

const unsigned char *noise(unsigned seed)
{
    return (const unsigned char *)noise_words + seed % SEEDS * LINE;
}

void *carve_noise(enum segment segment, size_t bytes)
{
    return memcpy(carve_in(segment, bytes), noise(me), bytes);
}
