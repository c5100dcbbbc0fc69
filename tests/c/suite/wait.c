/* Waiting and testing, in every form and type. */
#include "forms.h"

static const int comparisons[] = {SHMEM_CMP_EQ, SHMEM_CMP_NE, SHMEM_CMP_GT,
                                  SHMEM_CMP_GE, SHMEM_CMP_LT, SHMEM_CMP_LE};

/* Every comparison between values whose order depends on the type's sign and on its highest bytes. */
#define COMPARISONS(F, N, T)                                                     \
    PART(wait_forms_comparisons, F, N)                                           \
    {                                                                            \
        const T values[] = {(T)-1, 1, (T)((T)1 << (8 * sizeof(T) - 2) | 1)};     \
        T *ivar = CARVE(T, 2);                                                   \
        ivar[1] = 7;                                                             \
        for (int i = 0; i < 9; i++) {                                            \
            T a = *ivar = values[i / 3], b = values[i % 3];                      \
            const int holds[] = {a == b, a != b, a > b, a >= b, a < b, a <= b};  \
            for (size_t c = 0; c < COUNT_OF(comparisons); c++) {                 \
                note("values %d and %d, comparison %zu", i / 3, i % 3, c);       \
                CHECK_EQ(CALL(F, N, test, , ivar, comparisons[c], b), holds[c]); \
                if (holds[c])                                                    \
                    CALL(F, N, wait_until, , ivar, comparisons[c], b);           \
            }                                                                    \
        }                                                                        \
    }
#define SHORT_TYPES(X, F) X(F, short, short) X(F, ushort, unsigned short)
PLAIN_FORMS(STANDARD_AMO_TYPES, COMPARISONS)
PLAIN_FORMS(SHORT_TYPES, COMPARISONS)

enum { COUNT = 4 };

/* Of the four variables, 1 and 3 meet the condition. Any nonzero status excludes. */
static const int only_met[COUNT] = {1, 0, -1, 0}, only_unmet[COUNT] = {0, 1, 0, 2},
                 only_last[COUNT] = {1, 1, 1, 0}, nothing[COUNT] = {1, 1, 1, 1};

static void check_both_found(size_t found, const size_t *indices)
{
    CHECK_EQ(found, 2);
    CHECK((indices[0] == 1 && indices[1] == 3) || (indices[0] == 3 && indices[1] == 1));
}

/* V is empty or _vector, and `value` one value or an array to match. */
#define ON_SET(F, N, op, V, value, ...) CALL(F, N, op, V, ivars, __VA_ARGS__, SHMEM_CMP_EQ, value)
#define CHECK_SETS(F, N, V, value)                                               \
    do {                                                                         \
        size_t at[COUNT] = {0};                                                  \
        ON_SET(F, N, wait_until_all, V, value, COUNT, only_met);                 \
        CHECK(ivars[1] != 0 && ivars[3] != 0);                                   \
        ON_SET(F, N, wait_until_all, V, value, COUNT, nothing);                  \
        ON_SET(F, N, wait_until_all, V, value, 0, NULL);                         \
        CHECK_EQ(ON_SET(F, N, test_all, V, value, COUNT, NULL), 0);              \
        CHECK_EQ(ON_SET(F, N, test_all, V, value, COUNT, only_met), 1);          \
        CHECK_EQ(ON_SET(F, N, test_all, V, value, COUNT, nothing), 1);           \
        CHECK_EQ(ON_SET(F, N, test_all, V, value, 0, NULL), 1);                  \
        CHECK_EQ(ON_SET(F, N, test_any, V, value, COUNT, only_unmet), SIZE_MAX); \
        CHECK_EQ(ON_SET(F, N, test_some, V, value, COUNT, at, only_unmet), 0);   \
        CHECK_ANY_AND_SOME(F, N, test, V, value);                                \
        CHECK_ANY_AND_SOME(F, N, wait_until, V, value);                          \
    } while (0)

#define CHECK_ANY_AND_SOME(F, N, verb, V, value)                                \
    CHECK_EQ(ON_SET(F, N, verb##_any, V, value, 3, NULL), 1);                   \
    CHECK_EQ(ON_SET(F, N, verb##_any, V, value, COUNT, only_last), 3);          \
    CHECK_EQ(ON_SET(F, N, verb##_any, V, value, COUNT, nothing), SIZE_MAX);     \
    CHECK_EQ(ON_SET(F, N, verb##_any, V, value, 0, NULL), SIZE_MAX);            \
    check_both_found(ON_SET(F, N, verb##_some, V, value, COUNT, at, NULL), at); \
    CHECK_EQ(ON_SET(F, N, verb##_some, V, value, COUNT, at, only_last), 1);     \
    CHECK_EQ(at[0], 3);                                                         \
    CHECK_EQ(ON_SET(F, N, verb##_some, V, value, COUNT, at, nothing), 0);       \
    CHECK_EQ(ON_SET(F, N, verb##_some, V, value, 0, at, NULL), 0)

#define SETS(F, N, T)                                                                   \
    PART(wait_forms_sets, F, N)                                                         \
    {                                                                                   \
        const T each[COUNT] = {SAMPLE(T, 3), SAMPLE(T, 1), SAMPLE(T, 1), SAMPLE(T, 3)}; \
        T *ivars = CARVE(T, COUNT);                                                     \
        shmem_##N##_atomic_set(&ivars[1], each[1], right);                              \
        shmem_##N##_atomic_set(&ivars[3], each[1], right);                              \
        CHECK_SETS(F, N, , each[1]);                                                    \
        ivars = CARVE(T, COUNT);                                                        \
        shmem_##N##_atomic_set(&ivars[1], each[1], right);                              \
        shmem_##N##_atomic_set(&ivars[3], each[3], right);                              \
        CHECK_SETS(F, N, _vector, each);                                                \
    }
PLAIN_FORMS(STANDARD_AMO_TYPES, SETS)

/* PE 0 starts each round late, so the others must block, and each passes the news on. */
#define RELAY(T, wait)                                \
    do {                                              \
        T *ivar = CARVE(T, 2) + 1;                    \
        if (me == 0) {                                \
            nap_us(200);                              \
            shmem_p(ivar, (T)1, right);               \
        }                                             \
        if (me < 3) {                                 \
            wait;                                     \
            CHECK_EQ(*ivar, 1);                       \
        }                                             \
        if (me == 1 || me == 2)                       \
            shmem_p(ivar, (T)1, me == 2 ? 0 : right); \
    } while (0)

#define OLD_WAIT(F, N, T) RELAY(T, shmem_##N##_wait(ivar, 0));

CASE(wait_blocks_until_met)
{
    size_t at[2];
    const long one = 1;
    RELAY(long, shmem_long_wait_until(ivar, SHMEM_CMP_GT, 0));
    RELAY(long, shmem_long_wait_until_all(ivar, 1, NULL, SHMEM_CMP_GE, 1));
    RELAY(long, shmem_long_wait_until_all_vector(ivar, 1, NULL, SHMEM_CMP_EQ, &one));
    RELAY(long, CHECK_EQ(shmem_long_wait_until_any(ivar - 1, 2, NULL, SHMEM_CMP_NE, 0), 1));
    RELAY(long, CHECK_EQ(shmem_long_wait_until_any_vector(ivar, 1, NULL, SHMEM_CMP_EQ, &one), 0));
    RELAY(long, CHECK_EQ(shmem_long_wait_until_some(ivar - 1, 2, at, NULL, SHMEM_CMP_NE, 0), 1));
    RELAY(long, CHECK_EQ(shmem_long_wait_until_some_vector(ivar, 1, at, NULL, SHMEM_CMP_EQ, &one), 1));
    RELAY(long, (shmem_wait_until)(ivar, _SHMEM_CMP_EQ, 1));
    RELAY(long, shmem_wait(ivar, 0));
    OLD_INTEGER_TYPES(OLD_WAIT, typed)
}

/* Two sets are polled in turn, which defeats one shared cursor that merely counts calls. */
CASE(wait_any_is_fair)
{
    enum { SIZE = 6, ALL = (1 << SIZE) - 1 };
    int *sets[] = {CARVE(int, SIZE), CARVE(int, SIZE)};
    const int zeros[SIZE] = {0};
#define CHECK_FAIR(routine, value)                                                \
    do {                                                                          \
        unsigned seen[2] = {0};                                                   \
        for (int i = 0; i < 2000; i++) {                                          \
            size_t index = routine(sets[i % 2], SIZE, NULL, SHMEM_CMP_EQ, value); \
            CHECK(index < SIZE);                                                  \
            seen[i % 2] |= 1u << index;                                           \
        }                                                                         \
        CHECK_EQ(seen[0] & seen[1], ALL);                                         \
    } while (0)
    CHECK_FAIR(shmem_int_test_any, 0);
    CHECK_FAIR(shmem_int_wait_until_any, 0);
    CHECK_FAIR(shmem_int_test_any_vector, zeros);
    CHECK_FAIR(shmem_int_wait_until_any_vector, zeros);
}
