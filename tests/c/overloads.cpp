// The C++ overloads that stand in for C11's generics.
#include "common.h"

#include <shmem.h>

namespace
{

int me, npes, left, right;

template <typename T> struct Block {
    T *const at;
    explicit Block(size_t count) : at(static_cast<T *>(shmem_calloc(count, sizeof(T))))
    {
    }
    ~Block()
    {
        shmem_free(at);
    }
};

// `ctx` is empty or one context, here and below.
template <typename T, typename... Ctx> void rma(Ctx... ctx)
{
    Block<T> block(7);
    Block<uint64_t> signal(1);
    T *remote = block.at, back[5] = {};
    const T mine = T(me + 1);
    shmem_p(ctx..., remote, mine, right);
    shmem_put(ctx..., remote + 1, &mine, 1, right);
    shmem_put_nbi(ctx..., remote + 2, &mine, 1, right);
    shmem_iput(ctx..., remote + 3, &mine, 1, 1, 1, right);
    shmem_ibput(ctx..., remote + 4, &mine, 1, 1, 1, 1, right);
    shmem_put_signal(ctx..., remote + 5, &mine, 1, signal.at, 1, SHMEM_SIGNAL_ADD, right);
    shmem_put_signal_nbi(ctx..., remote + 6, &mine, 1, signal.at, 1, SHMEM_SIGNAL_ADD, right);
    shmem_signal_add(ctx..., signal.at, 1, right);
    shmem_barrier_all();
    REQUIRE(*signal.at == 3);
    for (int i = 0; i < 7; i++)
        REQUIRE(remote[i] == T(left + 1));

    back[0] = shmem_g(ctx..., remote, right);
    shmem_get(ctx..., back + 1, remote, 1, right);
    shmem_get_nbi(ctx..., back + 2, remote, 1, right);
    shmem_iget(ctx..., back + 3, remote, 1, 1, 1, right);
    shmem_ibget(ctx..., back + 4, remote, 1, 1, 1, 1, right);
    shmem_barrier_all();
    for (T value : back)
        REQUIRE(value == mine);
    shmem_signal_set(ctx..., signal.at, 9, right);
    REQUIRE(shmem_signal_wait_until(signal.at, SHMEM_CMP_GT, 3) == 9);
}

template <typename T, typename... Ctx> void atomics(Ctx... ctx)
{
    Block<T> block(1);
    T *word = block.at, old = 0;
    // Each step must leave this value in the word.
#define STEP(after, op, ...)                       \
    shmem_atomic_##op(ctx..., __VA_ARGS__, right); \
    shmem_quiet();                                 \
    REQUIRE(shmem_atomic_fetch(ctx..., word, right) == after)
    STEP(5, set, word, T(5));
    STEP(6, inc, word);
    STEP(8, add, word, T(2));
    STEP(9, fetch_inc, word);
    STEP(10, fetch_inc_nbi, &old, word);
    STEP(12, fetch_add, word, T(2));
    STEP(14, fetch_add_nbi, &old, word, T(2));
    STEP(1, swap, word, T(1));
    STEP(2, swap_nbi, &old, word, T(2));
    STEP(3, compare_swap, word, T(2), T(3));
    STEP(4, compare_swap_nbi, &old, word, T(3), T(4));
    STEP(5, or, word, T(5));
    STEP(7, fetch_or, word, T(3));
    STEP(15, fetch_or_nbi, &old, word, T(9));
    STEP(14, and, word, T(30));
    STEP(12, fetch_and, word, T(13));
    STEP(8, fetch_and_nbi, &old, word, T(9));
    STEP(1, xor, word, T(9));
    STEP(2, fetch_xor, word, T(3));
    STEP(4, fetch_xor_nbi, &old, word, T(6));
    STEP(4, fetch_nbi, &old, word);
    REQUIRE(old == 4);
}

template <typename T> void waits()
{
    Block<T> block(2);
    T *ivars = block.at;
    const T one = 1, each[] = {0, 1};
    const int eq = SHMEM_CMP_EQ;
    size_t at[2];
    shmem_atomic_set(ivars + 1, one, right);
    shmem_wait_until(ivars + 1, eq, one);
    shmem_wait_until_all(ivars + 1, 1, nullptr, eq, one);
    shmem_wait_until_all_vector(ivars, 2, nullptr, eq, each);
    REQUIRE(shmem_wait_until_any(ivars, 2, nullptr, eq, one) == 1);
    REQUIRE(shmem_wait_until_any_vector(ivars, 2, nullptr, eq, each) < 2);
    REQUIRE(shmem_wait_until_some(ivars, 2, at, nullptr, eq, one) == 1);
    REQUIRE(shmem_wait_until_some_vector(ivars, 2, at, nullptr, eq, each) == 2);
    REQUIRE(shmem_test(ivars, eq, one) == 0);
    REQUIRE(shmem_test_all(ivars, 2, nullptr, eq, one) == 0);
    REQUIRE(shmem_test_all_vector(ivars, 2, nullptr, eq, each) == 1);
    REQUIRE(shmem_test_any(ivars, 2, nullptr, eq, one) == 1);
    REQUIRE(shmem_test_any_vector(ivars, 2, nullptr, eq, each) < 2);
    REQUIRE(shmem_test_some(ivars, 2, at, nullptr, eq, one) == 1);
    REQUIRE(shmem_test_some_vector(ivars, 2, at, nullptr, eq, each) == 2);
}

template <typename T> void collectives()
{
    Block<T> source(npes), dest(npes);
    for (int pe = 0; pe < npes; pe++)
        source.at[pe] = T(me + 1);
        // The expected values are those of three PEs.
#define GIVES(index, value, op, ...)                                             \
    dest.at[index] = 77;                                                         \
    REQUIRE(shmem_sync(SHMEM_TEAM_WORLD) == 0);                                  \
    REQUIRE(shmem_##op(SHMEM_TEAM_WORLD, dest.at, source.at, __VA_ARGS__) == 0); \
    REQUIRE(dest.at[index] == T(value))
    GIVES(0, 2, broadcast, 1, 1);
    GIVES(2, 3, collect, 1);
    GIVES(2, 3, fcollect, 1);
    GIVES(2, 3, alltoall, 1);
    GIVES(2, 3, alltoalls, 1, 1, 1);
    GIVES(0, 0, and_reduce, 1);
    GIVES(0, 3, or_reduce, 1);
    GIVES(0, 0, xor_reduce, 1);
    GIVES(0, 3, max_reduce, 1);
    GIVES(0, 1, min_reduce, 1);
    GIVES(0, 6, sum_reduce, 1);
    GIVES(0, 6, prod_reduce, 1);
    GIVES(0, (me + 1) * (me + 2) / 2, sum_inscan, 1);
    GIVES(0, me * (me + 1) / 2, sum_exscan, 1);
}

#define FOR_TYPES(name, ...)                    \
    template <typename... T> void name()        \
    {                                           \
        int in_order[] = {(__VA_ARGS__, 0)...}; \
        (void)in_order;                         \
    }
FOR_TYPES(rma_for, rma<T>(), rma<T>(SHMEM_CTX_DEFAULT))
FOR_TYPES(atomics_for, atomics<T>(), atomics<T>(SHMEM_CTX_DEFAULT), waits<T>())
FOR_TYPES(collectives_for, collectives<T>())

} // namespace

int main()
{
    shmem_init();
    me = shmem_my_pe();
    npes = shmem_n_pes();
    left = (me + npes - 1) % npes;
    right = (me + 1) % npes;
    REQUIRE(npes == 3);
    rma_for<char, signed char, short, int, long, long long, unsigned char, unsigned short, unsigned,
            unsigned long, unsigned long long, float, double, long double>();
    atomics_for<int32_t, int64_t, unsigned, unsigned long, unsigned long long>();
    collectives_for<int8_t, unsigned short, int32_t, size_t>();
    shmem_finalize();
    printf("PE %d of %d\n", me, npes);
    return 0;
}
