/* Every reduction and scan routine, once each, against the same fold done locally. */
#include "forms.h"
#include "group.h"

#include <complex.h>

enum { COUNT = 5 };

/* At most four PEs give an element anything but the identity, so that no type overflows or rounds. */
static bool gives(int pe, int i)
{
    return (pe + i) % ((npes + 3) / 4) == 0;
}

static uint64_t bits(int pe, int i)
{
    return ((const uint64_t *)noise(pe))[i] >> 1 ^ (uint64_t)(pe + i) << 63;
}

/* A real type drops the imaginary part. */
#define TERM_sum(T, pe, i) (gives(pe, i) ? (T)((T)((pe + 2 * i) % 7 - 3) + (T)I) : (T)0)
#define TERM_prod(T, pe, i) (gives(pe, i) ? (T)((T)((pe / 2 + i) % 2 + 2) + (T)I) : (T)1)
#define TERM_max(T, pe, i) ((T)(int64_t)bits(pe, i))
#define TERM_min TERM_max
#define TERM_and(T, pe, i) (gives(pe, i) ? (T)bits(pe, i) : (T)-1)
#define TERM_or(T, pe, i) (gives(pe, i) ? (T)bits(pe, i) : (T)0)
#define TERM_xor TERM_max

#define FOLD_sum(a, b) (a + b)
#define FOLD_prod(a, b) (a * b)
#define FOLD_max(a, b) (a > b ? a : b)
#define FOLD_min(a, b) (a < b ? a : b)
#define FOLD_and(a, b) (a & b)
#define FOLD_or(a, b) (a | b)
#define FOLD_xor(a, b) (a ^ b)

/* After `call`, `dest` must be the fold over the first `pes` PEs. */
#define FOLDS(T, op, pes, call)                                   \
    do {                                                          \
        T *source = CARVE(T, COUNT), *dest = CARVE(T, COUNT);     \
        for (int i = 0; i < COUNT; i++)                           \
            source[i] = TERM_##op(T, me, i);                      \
        note("%s over %d PEs", #op, pes);                         \
        call;                                                     \
        for (int i = 0; i < COUNT; i++) {                         \
            T expected = 0;                                       \
            for (int pe = 0; pe < (pes); pe++) {                  \
                T term = TERM_##op(T, pe, i);                     \
                expected = pe ? FOLD_##op(expected, term) : term; \
            }                                                     \
            CHECK_EQ(dest[i], expected);                          \
        }                                                         \
        CHECK_ZERO(dest + COUNT, 8);                              \
    } while (0)

#define ON_WORLD(F, N, T, op, suffix, pes) \
    FOLDS(T, op, pes, CHECK_OK(CALL(F, N, op, suffix, SHMEM_TEAM_WORLD, dest, source, COUNT)))
#define REDUCE(F, N, T, op) ON_WORLD(F, N, T, op, _reduce, npes)
#define TO_ALL(F, N, T, op)                  \
    FOLDS(T, op, npes,                       \
          WITH_PSYNC(SHMEM_REDUCE_SYNC_SIZE, \
                     CALL(F, N, op, _to_all, dest, source, COUNT, 0, 0, npes, CARVE_WORK(T, COUNT), psync)))

/* clang-format off */
#define BITWISE(RUN, F, N, T) RUN(F, N, T, and); RUN(F, N, T, or); RUN(F, N, T, xor)
#define ORDERED(RUN, F, N, T) RUN(F, N, T, max); RUN(F, N, T, min)
#define ARITHMETIC(RUN, F, N, T) RUN(F, N, T, sum); RUN(F, N, T, prod)

#define TEAM_BITWISE(F, N, T) PART(coll_reduce_forms_bitwise, F, N) { BITWISE(REDUCE, F, N, T); }
#define TEAM_ORDERED(F, N, T) PART(coll_reduce_forms_ordered, F, N) { ORDERED(REDUCE, F, N, T); }
#define TEAM_ARITHMETIC(F, N, T)                 \
    PART(coll_reduce_forms_arithmetic, F, N)     \
    {                                            \
        ARITHMETIC(REDUCE, F, N, T);             \
        ON_WORLD(F, N, T, sum, _inscan, me + 1); \
        ON_WORLD(F, N, T, sum, _exscan, me);     \
    }
PLAIN_FORMS(BITWISE_REDUCE_TYPES, TEAM_BITWISE)
PLAIN_FORMS(RMA_TYPES, TEAM_ORDERED)
PLAIN_FORMS(RMA_TYPES, TEAM_ARITHMETIC)
PLAIN_FORMS(COMPLEX_TYPES, TEAM_ARITHMETIC)

#define OLD_BITWISE(F, N, T) PART(coll_reduce_forms_old_bitwise, F, N) { BITWISE(TO_ALL, F, N, T); }
#define OLD_ORDERED(F, N, T) PART(coll_reduce_forms_old_ordered, F, N) { ORDERED(TO_ALL, F, N, T); }
#define OLD_ARITHMETIC(F, N, T) PART(coll_reduce_forms_old_arithmetic, F, N) { ARITHMETIC(TO_ALL, F, N, T); }
#define OLD_REAL_TYPES(X, F) OLD_INTEGER_TYPES(X, F) FLOAT_TYPES(X, F)
OLD_INTEGER_TYPES(OLD_BITWISE, typed)
OLD_REAL_TYPES(OLD_ORDERED, typed)
OLD_REAL_TYPES(OLD_ARITHMETIC, typed)
COMPLEX_TYPES(OLD_ARITHMETIC, typed)
/* clang-format on */
