/* Wrong calls that the library must refuse: `misuse NAME all | last`, or `misuse --list`.
 *
 * Either every PE errs, or only the last. Just before it does, a PE prints what the message must name:
 * "<PE> <function> <value>". The list marks the calls that all PEs must make.
 */
#include "common.h"

#include <shmem.h>
#include <stdarg.h>

static int me = -1, npes;
static long word, words[8], psync[SHMEM_SYNC_SIZE], *block;
static uint64_t sig;
static const long constant = 1;

/* Volatile, or the compiler would refuse some of the calls itself. */
static volatile size_t overflowing = SIZE_MAX / 8 + 2, vast = (size_t)1 << 44;

__attribute__((format(printf, 2, 3))) static void expect(const char *function, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("%d %s ", me, function);
    vprintf(format, arguments);
    va_end(arguments);
    puts("");
    fflush(stdout);
}

#define REFUSED(format, value, function, ...) (expect(#function, format, value), (void)function(__VA_ARGS__))
#define BAD_INT(value, ...) REFUSED("%d", value, __VA_ARGS__)
#define BAD_SIZE(value, ...) REFUSED("%zu", value, __VA_ARGS__)
#define BAD_ADDRESS(value, ...) REFUSED("%p", (const void *)(value), __VA_ARGS__)
#define BAD_STATE(text, ...) REFUSED("%s", text, __VA_ARGS__)

static shmem_team_t team_of_one(void)
{
    shmem_team_t row, column;
    shmem_team_config_t config = {.num_contexts = 1};
    REQUIRE(shmem_team_split_2d(SHMEM_TEAM_WORLD, 1, &config, SHMEM_TEAM_NUM_CONTEXTS, &row, NULL, 0,
                                &column) == 0);
    return row;
}

static shmem_ctx_t context_on(shmem_team_t team)
{
    shmem_ctx_t ctx;
    REQUIRE(shmem_team_create_ctx(team, 0, &ctx) == 0);
    return ctx;
}

/* clang-format off */
/* `local` is on the stack, `private` from malloc and `block` from shmem_malloc. */
#define LOCAL_MISUSES(X)                                                                                      \
    X(pe_too_large, BAD_INT(npes, shmem_long_p, &word, 1, npes))                                              \
    X(pe_negative, BAD_INT(-7, shmem_getmem, &local, &word, 8, -7))                                           \
    X(pe_in_old_name, BAD_INT(4321, shmem_long_fadd, &word, 1, 4321))                                         \
    X(pe_in_signal, BAD_INT(4321, shmem_put64_signal_nbi, &word, &local, 1, &sig, 1, SHMEM_SIGNAL_SET, 4321)) \
    X(put_to_stack, BAD_ADDRESS(&local, shmem_long_put, &local, &word, 1, 0))                                 \
    X(get_from_malloc, BAD_ADDRESS(private, shmem_long_get_nbi, &local, private, 1, 0))                       \
    X(atomic_on_stack, BAD_ADDRESS(&local, shmem_long_atomic_inc, &local, 0))                                 \
    X(signal_on_stack, BAD_ADDRESS(&local, shmem_putmem_signal, &word, words, 8, (uint64_t *)&local, 1,       \
                                   SHMEM_SIGNAL_SET, 0))                                                      \
    X(lock_on_stack, BAD_ADDRESS(&local, shmem_set_lock, &local))                                             \
    X(put_to_null, BAD_STATE("0x0", shmem_long_p, NULL, 1, 0))                                                \
    X(put_to_const, BAD_ADDRESS(&constant, shmem_long_p, (long *)&constant, 2, 0))                            \
    X(count_overflows, BAD_SIZE(overflowing, shmem_long_put, block, words, overflowing, 0))                   \
    X(put_leaves_heap, BAD_SIZE(vast, shmem_putmem, block, words, vast, 0))                                   \
    X(get_leaves_statics, BAD_SIZE(GIB, shmem_getmem, block, words, GIB, 0))                                  \
    X(stride_leaves_heap, BAD_SIZE(vast, shmem_long_iput, block, words, vast, 1, 2, 0))                       \
    X(stride_overflows, BAD_SIZE(overflowing, shmem_long_ibget, words, block, 2, overflowing, 2, 2, 0))       \
    X(misaligned_atomic, BAD_ADDRESS(odd, shmem_long_atomic_fetch_add, odd, 1, 0))                            \
    X(bad_cmp_in_wait, BAD_INT(4321, shmem_long_wait_until, &word, 4321, 0))                                  \
    X(bad_cmp_in_test, BAD_INT(4321, shmem_long_test_any, words, 8, NULL, 4321, 0))                           \
    X(bad_sig_op, BAD_INT(4321, shmem_putmem_signal, &word, &local, 8, &sig, 1, 4321, 0))                     \
    X(destroyed_context, shmem_ctx_t ctx = context_on(SHMEM_TEAM_WORLD); shmem_ctx_destroy(ctx);              \
      BAD_STATE("context", shmem_ctx_long_p, ctx, &word, 1, 0))                                               \
    X(invalid_context, BAD_STATE("SHMEM_CTX_INVALID", shmem_ctx_long_p, SHMEM_CTX_INVALID, &word, 1, 0))

#define COLLECTIVE_MISUSES(X)                                                                                 \
    X(pe_outside_team, shmem_ctx_t ctx = context_on(team_of_one());                                           \
      BAD_INT(npes - 1, shmem_ctx_long_p, ctx, &word, 1, npes - 1))                                           \
    X(double_free, shmem_free(block); BAD_ADDRESS(block, shmem_free, block))                                  \
    X(free_of_malloc, BAD_ADDRESS(private, shfree, private))                                                  \
    X(free_inside_block, BAD_ADDRESS(block + 2, shmem_free, block + 2))                                       \
    X(realloc_of_static, BAD_ADDRESS(words, shmem_realloc, words, 100))                                       \
    X(bad_root, BAD_INT(4321, shmem_long_broadcast, SHMEM_TEAM_WORLD, block, words, 1, 4321))                 \
    X(bad_root_in_set, BAD_INT(-7, shmem_broadcast64, block, words, 1, -7, 0, 0, npes, psync))                \
    X(active_set_too_large, BAD_INT(4321, shmem_barrier, 0, 0, 4321, psync))                                  \
    X(active_set_negative, BAD_INT(-7, shmem_fcollect64, block, words, 1, -7, 0, npes, psync))                \
    X(reduce_to_stack, BAD_ADDRESS(&local, shmem_long_sum_reduce, SHMEM_TEAM_WORLD, &local, &word, 1))        \
    X(reduce_overflows, BAD_SIZE(overflowing, shmem_long_sum_reduce, SHMEM_TEAM_WORLD, block, block,          \
                                 overflowing))                                                                \
    X(destroyed_team, shmem_team_t team = team_of_one(); shmem_team_destroy(team);                            \
      BAD_STATE("team", shmem_team_sync, team))                                                               \
    X(after_finalize, shmem_finalize(); BAD_STATE("shmem_init", shmem_long_p, &word, 1, 0))                   \
    X(malloc_after_finalize, shmem_finalize(); BAD_STATE("shmem_init", shmem_malloc, 8))

#define EARLY_MISUSES(X)                                               \
    X(before_init, BAD_STATE("shmem_init", shmem_long_p, &word, 1, 0)) \
    X(barrier_before_init, expect("shmem_barrier_all", "shmem_init"); shmem_barrier_all())
/* clang-format on */

#define LIST_LOCAL(name, ...) puts(#name " local");
#define LIST_COLLECTIVE(name, ...) puts(#name " collective");
#define COMMIT(name, ...)       \
    if (same(argv[1], #name)) { \
        __VA_ARGS__;            \
        _exit(0);               \
    }

int main(int argc, char **argv)
{
    if (argc == 2 && same(argv[1], "--list")) {
        LOCAL_MISUSES(LIST_LOCAL)
        COLLECTIVE_MISUSES(LIST_COLLECTIVE)
        EARLY_MISUSES(LIST_COLLECTIVE)
        return 0;
    }
    REQUIRE(argc == 3);
    EARLY_MISUSES(COMMIT)

    shmem_init();
    me = shmem_my_pe();
    npes = shmem_n_pes();
    block = shmem_malloc(1024);
    long local = 0, *private = calloc(1, sizeof *private), *odd = (long *)((char *)block + 4);
    if (same(argv[2], "all") || me == npes - 1) {
        LOCAL_MISUSES(COMMIT)
        COLLECTIVE_MISUSES(COMMIT)
        REQUIRE(!"no such misuse");
    }
    shmem_finalize();
    return 0;
}
