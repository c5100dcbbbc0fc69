/* What an instrumented program has of the race detector. tools/src/races/instrumentation.rs has the same layouts.
 *
 * Each executable or library that `oshcc --races` links gets its own hidden copy of this folder's code, so none of
 * it can stand in for ThreadSanitizer's in another. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The accesses of one instruction, as far as they are a stride apart. */
struct run {
    uintptr_t pc, start, next, stride, rest;
};

struct window {
    uintptr_t start, len;
};

enum flag_use { WILL_LOAD, HAS_LOADED, WILL_STORE };

/* The key that a thread acquires first, if nothing else says where it came from. */
#define SPAWN 1

/* A key is an address, a pthread_t, or one of `fresh_key`. */
struct detector {
    struct window heap, statics, peers, private;
    /* False for each 64 KiB of addresses, modulo 4 GiB, in which nothing is watched. */
    const bool *granules;
    bool is_on;
    void (*word)(struct run **cache, uintptr_t address, size_t size, int writes, uintptr_t pc);
    void (*range)(uintptr_t address, size_t len, int writes, uintptr_t pc);
    void (*flag)(uintptr_t address, size_t size, enum flag_use use, uintptr_t pc);
    void (*release)(uintptr_t key);
    void (*acquire)(uintptr_t key);
    void (*forget)(uintptr_t address, size_t len);
    void (*threads_begin)(void);
};

__attribute__((visibility("default"))) const struct detector *shmemx_races_entry_v1(void);

extern __attribute__((visibility("hidden"))) const struct detector *detector __asm__("oneside_races_detector");

#define CALLER ((uintptr_t)__builtin_return_address(0))
#define IN_EACH_THREAD __thread __attribute__((tls_model("initial-exec")))
#define THREAD_LOCAL static IN_EACH_THREAD

/* Whether this thread is in one of the program's signal handlers. */
extern __attribute__((visibility("hidden"))) IN_EACH_THREAD bool in_handler __asm__("oneside_races_in_handler");

/* The linker sends the program's calls of `name` here, and ours of `__real_name` to it. */
#define WRAP(result, name, parameters) \
    __attribute__((visibility("default"))) result __real_##name parameters; \
    result __wrap_##name parameters

static inline bool may_tell(void)
{
    return detector->is_on && !in_handler;
}

static inline bool is_symmetric(uintptr_t address)
{
    return address - detector->heap.start < detector->heap.len ||
           address - detector->statics.start < detector->statics.len ||
           address - detector->peers.start < detector->peers.len;
}

static inline bool is_watched(uintptr_t address)
{
    return is_symmetric(address) || address - detector->private.start < detector->private.len;
}

static inline void touch(const void *start, size_t len, int writes, uintptr_t pc)
{
    uintptr_t address = (uintptr_t)start;
    if (may_tell() && len > 0 &&
        (is_watched(address) || detector->private.start - address < len))
        detector->range(address, len, writes, pc);
}

static inline void flag(const volatile void *word, size_t size, enum flag_use use, uintptr_t pc)
{
    if (is_watched((uintptr_t)word) && may_tell())
        detector->flag((uintptr_t)word, size, use, pc);
}

static inline void release(uintptr_t key)
{
    if (may_tell())
        detector->release(key);
}

static inline void acquire(uintptr_t key)
{
    if (may_tell())
        detector->acquire(key);
}

static inline void forget(const void *start, size_t len)
{
    if (may_tell())
        detector->forget((uintptr_t)start, len);
}

static inline void threads_begin(void)
{
    if (may_tell())
        detector->threads_begin();
}

/* A key, and the seven after it, for something that has no lasting address. Keys come round again, which bounds
 * their memory and can only add order. */
__attribute__((visibility("hidden"))) uintptr_t fresh_key(void) __asm__("oneside_races_fresh_key");
