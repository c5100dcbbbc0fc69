/* The names of other libraries. Every function among them is called, and one of each kind of macro. */
#include "common.h"

#include <shmem-compat.h>
#include <shmemx.h>

static int me, npes, left, right;

#define SIGNED(X) X(int, int) X(long, long) X(longlong, long long)
#define AMO_TYPES(X)                                                                                   \
    SIGNED(X) X(uint, unsigned) X(ulong, unsigned long) X(ulonglong, unsigned long long) X(int32, int32_t) \
    X(int64, int64_t) X(uint32, uint32_t) X(uint64, uint64_t) X(size, size_t) X(ptrdiff, ptrdiff_t)
#define RMA_TYPES(X)                                                                                     \
    AMO_TYPES(X) X(float, float) X(double, double) X(longdouble, long double) X(char, char)              \
    X(schar, signed char) X(short, short) X(uchar, unsigned char) X(ushort, unsigned short) X(int8, int8_t) \
    X(int16, int16_t) X(uint8, uint8_t) X(uint16, uint16_t)

#define BITWISE(name, type, op, symbol)                                                       \
    {                                                                                         \
        static type word;                                                                     \
        type expected = word = -0x5a5a, operand = -0x0ff1, old;                               \
        shmem_barrier_all();                                                                  \
        for (int form = 0; form < 6; form++, expected = expected symbol operand, operand *= 3) { \
            old = expected;                                                                   \
            if (form == 0)                                                                    \
                shmem_##name##_atomic_##op(&word, operand, right);                            \
            else if (form == 1)                                                               \
                shmem_ctx_##name##_atomic_##op(SHMEM_CTX_DEFAULT, &word, operand, right);     \
            else if (form == 2)                                                               \
                old = shmem_##name##_atomic_fetch_##op(&word, operand, right);                \
            else if (form == 3)                                                               \
                old = shmem_ctx_##name##_atomic_fetch_##op(SHMEM_CTX_DEFAULT, &word, operand, right); \
            else if (form == 4)                                                               \
                shmem_##name##_atomic_fetch_##op##_nbi(&old, &word, operand, right);          \
            else                                                                              \
                shmem_ctx_##name##_atomic_fetch_##op##_nbi(SHMEM_CTX_DEFAULT, &old, &word, operand, right); \
            shmem_quiet();                                                                    \
            REQUIRE(old == expected && shmem_atomic_fetch(&word, right) == (expected symbol operand)); \
        }                                                                                     \
        REQUIRE(shmem_atomic_fetch_##op(&word, operand, right) == expected);                  \
    }
#define ALL_BITWISE(name, type) BITWISE(name, type, and, &) BITWISE(name, type, or, |) BITWISE(name, type, xor, ^)

#define REDUCE(name, type, op, symbol)                                   \
    {                                                                    \
        static type result, mine;                                        \
        type expected = -3;                                              \
        for (int pe = 1; pe < npes; pe++)                                \
            expected = expected symbol(-3 - 5 * pe);                     \
        mine = -3 - 5 * me;                                              \
        shmem_##name##_##op##_reduce(SHMEM_TEAM_WORLD, &result, &mine, 1); \
        REQUIRE(result == expected);                                     \
    }
#define ALL_REDUCE(name, type) REDUCE(name, type, and, &) REDUCE(name, type, or, |) REDUCE(name, type, xor, ^)

static void open_mpi(void)
{
    SIGNED(ALL_BITWISE)
    SIGNED(ALL_REDUCE)
    ALL_REDUCE(short, short)

    static long sync[SHMEM_REDUCE_SYNC_SIZE];
    static int16_t one = 1, sum, work[SHMEM_REDUCE_MIN_WRKDATA_SIZE];
    shmem_int16_sum_to_all(&sum, &one, 1, 0, 0, npes, work, sync);
    REQUIRE(sum == npes && my_pe() == me && num_pes() == npes);

    int64_t *word = shmemx_malloc_with_hint(sizeof *word, SHMEM_HINT_NEAR_NIC_MEM);
    *word = 0;
    shmem_barrier_all();
    shmem_set_cache_inv();
    shmem_set_cache_line_inv(word);
    REQUIRE(shmemx_int64_cswap(word, 0, INT64_MIN, right) == 0);
    shmemx_int64_wait(word, 0);
    shmem_udcflush();
    shmem_udcflush_line(word);
    shmem_clear_cache_line_inv(word);
    shmem_clear_cache_inv();
    REQUIRE(shmemx_int64_g(word, me) == INT64_MIN);
}

/* Each moves two elements, between buffers of three. */
#define TRANSFER(put, get, put_signal, width)                                         \
    {                                                                                 \
        static _Alignas(16) char source[3 * width], box[2][3 * width];                \
        static uint64_t flag;                                                         \
        _Alignas(16) char got[3 * width] = {0}, wanted[3 * width] = {0};              \
        memset(source, me + 1, sizeof source);                                        \
        shmem_barrier_all();                                                          \
        put((void *)box[0], (void *)source, 2, right, NULL);                          \
        get((void *)got, (void *)source, 2, left);                                    \
        put_signal((void *)box[1], (void *)source, 2, &flag, 9, right);               \
        shmem_barrier_all();                                                          \
        memset(wanted, left + 1, 2 * width);                                          \
        REQUIRE(!memcmp(box[0], wanted, sizeof wanted) && !memcmp(got, wanted, sizeof wanted)); \
        REQUIRE(!memcmp(box[1], wanted, sizeof wanted) && flag == 9);                 \
    }
#define TYPED(name, type) TRANSFER(shmem_##name##_put_nb, shmemx_##name##_get_nb, shmemx_##name##_put_signal, sizeof(type))
#define SIZED(name, width) TRANSFER(shmemx_put##name##_nb, shmem_get##name##_nb, shmemx_put##name##_signal, width)

#define ATOMICS(name, type)                                       \
    {                                                             \
        static type words[6] = {1, 2, 3, 4, 5, 6};                \
        type old[4];                                              \
        shmem_##name##_swap_nb(&old[0], &words[0], 9, right, NULL); \
        shmem_##name##_cswap_nb(&old[1], &words[1], 2, 9, right, NULL); \
        shmem_##name##_fadd_nb(&old[2], &words[2], 6, right, NULL); \
        shmem_##name##_finc_nb(&old[3], &words[3], right, NULL);  \
        shmem_##name##_add_nb(&words[4], 4, right, NULL);         \
        shmem_##name##_inc_nb(&words[5], right, NULL);            \
        shmem_barrier_all();                                      \
        REQUIRE(!memcmp(old, (type[]){1, 2, 3, 4}, sizeof old));  \
        REQUIRE(!memcmp(words, (type[]){9, 9, 9, 5, 9, 7}, sizeof words)); \
    }

static void cray(void)
{
    RMA_TYPES(TYPED)
    SIZED(8, 1) SIZED(16, 2) SIZED(32, 4) SIZED(64, 8) SIZED(128, 16) SIZED(mem, 1)
    AMO_TYPES(ATOMICS)

    static long answer = 42;
    long got[3] = {0};
    void *handle = NULL;
    shmem_thread_register();
    shmem_long_get_nb(&got[0], &answer, 1, right, &handle);
    shmem_wait_nb(handle);
    REQUIRE(got[0] == 42);
    shmem_long_get_nb(&got[1], &answer, 1, right, NULL);
    shmem_thread_fence();
    shmem_thread_quiet();
    REQUIRE(got[1] == 42);
    shmem_long_get_nb(&got[2], &answer, 1, right, NULL);
    shmemx_local_complete();
    REQUIRE(got[2] == 42);
    shmem_thread_unregister();

    REQUIRE(shmem_local_npes() == shmem_team_n_pes(SHMEMX_TEAM_NODE));
    REQUIRE(shmem_local_ptr(&answer, sizeof answer, right) == shmem_ptr(&answer, right));
    REQUIRE(shmem_local_ptr(&answer, 64 * GIB, me) == NULL && shmem_local_ptr(got, 1, me) == NULL);
}

static uint64_t thread_number(void)
{
    return 0;
}

static void sandia(void)
{
    char host[256];
    REQUIRE(gethostname(host, sizeof host) == 0 && same(host, shmemx_nodename()));
    double before = seconds(CLOCK_MONOTONIC), now = shmemx_wtime();
    REQUIRE(before <= now && now <= seconds(CLOCK_MONOTONIC));
    shmemx_register_gettid(thread_number);

    static uint64_t flag;
    static int blocks[5];
    shmemx_ctx_int_ibput(SHMEM_CTX_DEFAULT, blocks, (int[]){1, 2, 3, 4}, 3, 2, 2, 2, right);
    shmem_fence();
    shmemx_signal_add(&flag, 1, right);
    shmem_signal_wait_until(&flag, SHMEM_CMP_EQ, 1);
    REQUIRE(!memcmp(blocks, (int[]){1, 2, 0, 3, 4}, sizeof blocks));
}

int main(void)
{
    REQUIRE(shmemx_init_thread(SHMEM_THREAD_SINGLE) == SHMEM_THREAD_MULTIPLE);
    me = shmem_my_pe(), npes = shmem_n_pes(), left = (me + npes - 1) % npes, right = (me + 1) % npes;
    open_mpi();
    cray();
    sandia();
    printf("PE %d passed\n", me);
    shmem_finalize();
    return 0;
}
