/* The calls that -fsanitize=thread puts before each load and store, and in place of each atomic. */
#include "detector.h"

#define RUNS 1024
#define KEYS 4096

static const struct detector absent;
const struct detector *detector = &absent;
IN_EACH_THREAD bool in_handler;
static bool no_granules[1 << 16];
/* inline.h tests them too. */
const bool *granules __asm__("oneside_races_granules") = no_granules;

/* They suit no access, and stand in until the detector has given a thread its own. */
static struct run no_runs[RUNS];
THREAD_LOCAL struct run *runs = no_runs;

/* Relaxed atomics order a thread with others only together with fences. */
THREAD_LOCAL bool uses_fences;
THREAD_LOCAL uintptr_t last_relaxed, last_relaxed_size;

__attribute__((constructor(101))) void __tsan_init(void)
{
    detector = shmemx_races_entry_v1();
    granules = detector->granules;
}

uintptr_t fresh_key(void)
{
    static uintptr_t keys[KEYS], taken;
    return (uintptr_t)&keys[__atomic_fetch_add(&taken, 1, __ATOMIC_RELAXED) % KEYS];
}

static inline __attribute__((always_inline)) void plain(uintptr_t address, size_t size, int writes, uintptr_t pc)
{
    if (__builtin_expect(!granules[(uint16_t)(address >> 16)], 1))
        return;
    struct run *run = &runs[pc / 4 % RUNS];
    if (__builtin_expect(run->pc == pc, 1)) {
        if (__builtin_expect(address == run->next, 1)) {
            run->next += run->stride;
            return;
        }
        if (address == run->next - run->stride ||
            (run->stride == size && address - run->start < run->next - run->start))
            return;
    }
    if (is_watched(address) && may_tell())
        detector->word(&runs, address, size, writes, pc);
}

static inline void atomic(const volatile void *word, size_t size, enum flag_use use, int order, uintptr_t pc)
{
    if ((order & 0xff) != __ATOMIC_RELAXED || uses_fences || is_symmetric((uintptr_t)word)) {
        flag(word, size, use, pc);
        return;
    }
    if (use == HAS_LOADED)
        last_relaxed = (uintptr_t)word, last_relaxed_size = size;
    touch((const void *)word, size, use == WILL_STORE, pc);
}

void __tsan_atomic_thread_fence(int order)
{
    (void)order;
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (!uses_fences && last_relaxed)
        flag((void *)last_relaxed, last_relaxed_size, HAS_LOADED, CALLER);
    uses_fences = true;
}

void __tsan_atomic_signal_fence(int order)
{
    (void)order;
}

#define ACCESSES(prefix, size) \
    void __tsan_##prefix##read##size(void *at) { plain((uintptr_t)at, size, 0, CALLER); } \
    void __tsan_##prefix##write##size(void *at) { plain((uintptr_t)at, size, 1, CALLER); } \
    void __tsan_##prefix##read_write##size(void *at) { plain((uintptr_t)at, size, 1, CALLER); } \
    void __tsan_##prefix##volatile_read##size(void *at) { flag(at, size, WILL_LOAD, CALLER); } \
    void __tsan_##prefix##volatile_write##size(void *at) { flag(at, size, WILL_STORE, CALLER); }
#define SIZE(size) ACCESSES(, size) ACCESSES(unaligned_, size)

SIZE(1)
SIZE(2)
SIZE(4)
SIZE(8)
SIZE(16)

void __tsan_read_range(void *start, size_t len)
{
    touch(start, len, 0, CALLER);
}

void __tsan_write_range(void *start, size_t len)
{
    touch(start, len, 1, CALLER);
}

void __tsan_vptr_read(void **at)
{
    plain((uintptr_t)at, sizeof *at, 0, CALLER);
}

void __tsan_vptr_update(void **at, void *value)
{
    plain((uintptr_t)at, sizeof *at, *at != value, CALLER);
}

/* Programs that see __SANITIZE_THREAD__ describe their own synchronisation with these. */
void __tsan_release(void *key)
{
    release((uintptr_t)key);
}

void __tsan_acquire(void *key)
{
    acquire((uintptr_t)key);
}

/* A report's stack is unwound when it is needed. */
void __tsan_func_entry(void *caller)
{
    (void)caller;
}

void __tsan_func_exit(void) {}
void __tsan_ignore_thread_begin(void) {}
void __tsan_ignore_thread_end(void) {}

/* A write is told before it is made and a load after, so whoever sees a value finds its record. */
#define UPDATE(bits, name, builtin) \
    uint##bits##_t __tsan_atomic##bits##_##name(volatile uint##bits##_t *at, uint##bits##_t value, int order) \
    { \
        atomic(at, sizeof *at, WILL_STORE, order, CALLER); \
        value = builtin(at, value, __ATOMIC_SEQ_CST); \
        atomic(at, sizeof *at, HAS_LOADED, order, CALLER); \
        return value; \
    }

#define COMPARE(bits, name) \
    int __tsan_atomic##bits##_compare_exchange_##name(volatile uint##bits##_t *at, uint##bits##_t *expected, \
                                                      uint##bits##_t value, int order, int on_failure) \
    { \
        uint##bits##_t wanted = *expected; \
        *expected = compare##bits(at, wanted, value, order | on_failure, CALLER); \
        return *expected == wanted; \
    }

#define ATOMICS(bits) \
    uint##bits##_t __tsan_atomic##bits##_load(const volatile uint##bits##_t *at, int order) \
    { \
        uint##bits##_t value = __atomic_load_n(at, __ATOMIC_SEQ_CST); \
        atomic(at, sizeof *at, HAS_LOADED, order, CALLER); \
        return value; \
    } \
    void __tsan_atomic##bits##_store(volatile uint##bits##_t *at, uint##bits##_t value, int order) \
    { \
        atomic(at, sizeof *at, WILL_STORE, order, CALLER); \
        __atomic_store_n(at, value, __ATOMIC_SEQ_CST); \
    } \
    static uint##bits##_t compare##bits(volatile uint##bits##_t *at, uint##bits##_t expected, uint##bits##_t value, \
                                        int order, uintptr_t pc) \
    { \
        uint##bits##_t seen = __atomic_load_n(at, __ATOMIC_SEQ_CST); \
        if (seen == expected) { \
            atomic(at, sizeof *at, WILL_STORE, order, pc); \
            __atomic_compare_exchange_n(at, &seen, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST); \
        } \
        atomic(at, sizeof *at, HAS_LOADED, order, pc); \
        return seen; \
    } \
    uint##bits##_t __tsan_atomic##bits##_compare_exchange_val(volatile uint##bits##_t *at, uint##bits##_t expected, \
                                                              uint##bits##_t value, int order, int on_failure) \
    { \
        return compare##bits(at, expected, value, order | on_failure, CALLER); \
    } \
    COMPARE(bits, strong) \
    COMPARE(bits, weak) \
    UPDATE(bits, exchange, __atomic_exchange_n) \
    UPDATE(bits, fetch_add, __atomic_fetch_add) \
    UPDATE(bits, fetch_sub, __atomic_fetch_sub) \
    UPDATE(bits, fetch_and, __atomic_fetch_and) \
    UPDATE(bits, fetch_or, __atomic_fetch_or) \
    UPDATE(bits, fetch_xor, __atomic_fetch_xor) \
    UPDATE(bits, fetch_nand, __atomic_fetch_nand)

ATOMICS(8)
ATOMICS(16)
ATOMICS(32)
ATOMICS(64)

/* Sixteen bytes have only a compare-and-swap, unless the program links libatomic. So a load needs
 * writable memory. */
__extension__ typedef unsigned __int128 uint128_t;

#ifdef __x86_64__
__attribute__((target("cx16")))
#endif
static uint128_t swap_if(volatile uint128_t *at, uint128_t expected, uint128_t value)
{
    return __sync_val_compare_and_swap(at, expected, value);
}

uint128_t __tsan_atomic128_load(volatile uint128_t *at, int order)
{
    uint128_t value = swap_if(at, 0, 0);
    atomic(at, sizeof *at, HAS_LOADED, order, CALLER);
    return value;
}

static uint128_t compare128(volatile uint128_t *at, uint128_t expected, uint128_t value, int order, uintptr_t pc)
{
    uint128_t seen = swap_if(at, 0, 0);
    if (seen == expected) {
        atomic(at, sizeof *at, WILL_STORE, order, pc);
        seen = swap_if(at, expected, value);
    }
    atomic(at, sizeof *at, HAS_LOADED, order, pc);
    return seen;
}

uint128_t __tsan_atomic128_compare_exchange_val(volatile uint128_t *at, uint128_t expected, uint128_t value, int order,
                                                int on_failure)
{
    return compare128(at, expected, value, order | on_failure, CALLER);
}

#define SWAP_IN(result) \
    atomic(at, sizeof *at, WILL_STORE, order, CALLER); \
    uint128_t old = 0; \
    for (uint128_t seen; (seen = swap_if(at, old, result)) != old;) \
        old = seen;

#define WIDE_UPDATE(name, result) \
    uint128_t __tsan_atomic128_##name(volatile uint128_t *at, uint128_t value, int order) \
    { \
        SWAP_IN(result) \
        atomic(at, sizeof *at, HAS_LOADED, order, CALLER); \
        return old; \
    }

void __tsan_atomic128_store(volatile uint128_t *at, uint128_t value, int order)
{
    SWAP_IN(value)
}

COMPARE(128, strong)
COMPARE(128, weak)
WIDE_UPDATE(exchange, value)
WIDE_UPDATE(fetch_add, old + value)
WIDE_UPDATE(fetch_sub, old - value)
WIDE_UPDATE(fetch_and, old & value)
WIDE_UPDATE(fetch_or, old | value)
WIDE_UPDATE(fetch_xor, old ^ value)
WIDE_UPDATE(fetch_nand, ~(old & value))
