/* PE 0 allocates nothing to issue operations on a far PE 1. */
#include "common.h"

#include <dlfcn.h>
#include <shmem.h>

enum { BURST = 16, ROUNDS = 40, LONG = 1024 };

static long words[LONG], sum;
static uint64_t flag;
static _Thread_local int counts, allocations;

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);

/* A provider's allocations are its own affair. */
static void note(void *caller)
{
    Dl_info object;
    if (counts && dladdr(caller, &object) && strstr(object.dli_fname, "libshmem"))
        allocations++;
}

void *malloc(size_t size) { return note(__builtin_return_address(0)), __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return note(__builtin_return_address(0)), __libc_calloc(count, size); }
void *realloc(void *block, size_t size) { return note(__builtin_return_address(0)), __libc_realloc(block, size); }

/* Buffers grow in the first rounds, and whenever a timer cuts a burst in a new way. So one clean round is proof. */
#define ALLOCATES_NOTHING(operation)                                    \
    do {                                                                \
        int fewest = 1;                                                 \
        for (int round = 0; round < ROUNDS && fewest > 0; round++) {    \
            counts = 1, allocations = 0;                                \
            for (int i = 0; i < BURST; i++)                             \
                operation;                                              \
            counts = 0;                                                 \
            fewest = allocations;                                       \
            shmem_ctx_quiet(ctx);                                       \
        }                                                               \
        REQUIRE(fewest == 0 && #operation[0]);                          \
    } while (0)

static void allocations_on(shmem_ctx_t ctx)
{
    long got[BURST], local[LONG] = {0};
    ALLOCATES_NOTHING(shmem_ctx_long_p(ctx, words, i, 1));
    ALLOCATES_NOTHING(shmem_ctx_long_put(ctx, words, local, LONG, 1));
    ALLOCATES_NOTHING(shmem_ctx_long_put_nbi(ctx, words, local, LONG, 1));
    ALLOCATES_NOTHING(shmem_ctx_long_iput(ctx, words, local, 2, 2, 4, 1));
    ALLOCATES_NOTHING((shmem_ctx_fence(ctx), shmem_ctx_long_p(ctx, words, i, 1)));
    ALLOCATES_NOTHING(got[i] = shmem_ctx_long_g(ctx, words, 1));
    ALLOCATES_NOTHING(shmem_ctx_long_get(ctx, local, words, LONG, 1));
    ALLOCATES_NOTHING(shmem_ctx_long_get_nbi(ctx, &got[i], words, 1, 1));
    ALLOCATES_NOTHING(shmem_ctx_long_atomic_add(ctx, &sum, 1, 1));
    ALLOCATES_NOTHING(shmem_ctx_long_atomic_fetch_add(ctx, &sum, 1, 1));
    ALLOCATES_NOTHING(shmem_ctx_long_atomic_fetch_add_nbi(ctx, &got[i], &sum, 1, 1));
    ALLOCATES_NOTHING(shmem_ctx_long_put_signal(ctx, words, local, 1, &flag, 1, SHMEM_SIGNAL_ADD, 1));
    ALLOCATES_NOTHING(shmem_ctx_long_put_signal_nbi(ctx, words, local, 1, &flag, 1ul << 60, SHMEM_SIGNAL_SET, 1));
}

static void allocations_of_each(void)
{
    shmem_ctx_t own;
    counts = 1;
    REQUIRE(shmem_ctx_create(SHMEM_CTX_PRIVATE, &own) == 0);
    counts = 0;
    REQUIRE(allocations > 0);
    allocations_on(SHMEM_CTX_DEFAULT);
    allocations_on(own);
}

int main(void)
{
    shmem_init();
    if (shmem_my_pe() == 0)
        allocations_of_each();
    shmem_finalize();
    return 0;
}
