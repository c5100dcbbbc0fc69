/* Every atomic routine, once each, on a word of its own. */
#include "forms.h"

/* Added to a SAMPLE, it carries between bytes but overflows no signed type. */
#define OPERAND(T, pe) ((T)(0x0f1e2d3c4b5a6978u + (pe)))

/* The call sees `word`, `old` for a fetched value, its `operand`, and `theirs`, which the word holds.
 * `after` gives the word's final value from `before` and the `operand` that the left neighbour sent. */
#define ATOMIC(T, fetches, after, call)                          \
    do {                                                         \
        T *word = CARVE(T, 3) + 1, *old = CARVE(T, 2);           \
        T before = SAMPLE(T, me), theirs = SAMPLE(T, right);     \
        T operand = OPERAND(T, phase == ISSUE ? me : left);      \
        (void)operand;                                           \
        if (phase == PREPARE)                                    \
            *word = before;                                      \
        if (phase == ISSUE)                                      \
            call;                                                \
        if (phase == VERIFY) {                                   \
            note("%s", #call);                                   \
            CHECK_EQ(*word, (T)(after));                         \
            CHECK_EQ(*old, fetches ? theirs : 0);                \
            CHECK(word[-1] == 0 && word[1] == 0 && old[1] == 0); \
        }                                                        \
    } while (0)

#define UPDATE(F, N, T, op, after, ...) ATOMIC(T, false, after, ON_RIGHT(F, N, op, , __VA_ARGS__))
#define FETCH(F, N, T, op, after, ...) ATOMIC(T, true, after, *old = ON_RIGHT(F, N, op, , __VA_ARGS__))
#define FETCH_AND_NBI(F, N, T, op, after, ...) \
    FETCH(F, N, T, op, after, __VA_ARGS__);    \
    ATOMIC(T, true, after, ON_RIGHT(F, N, op, _nbi, old, __VA_ARGS__))

#define EXTENDED(F, N, T)                                              \
    PHASED_PART(amo_forms_extended, F, N)                              \
    {                                                                  \
        FETCH_AND_NBI(F, N, T, atomic_fetch, before, (const T *)word); \
        UPDATE(F, N, T, atomic_set, operand, word, operand);           \
        FETCH_AND_NBI(F, N, T, atomic_swap, operand, word, operand);   \
    }
ALL_FORMS(EXTENDED_AMO_TYPES, EXTENDED)

/* Differs from `theirs` in one high bit only. */
#define NEAR_MISS(T) ((T)(theirs ^ (T)1 << (8 * sizeof(T) - 2)))

#define STANDARD(F, N, T)                                                                 \
    PHASED_PART(amo_forms_standard, F, N)                                                 \
    {                                                                                     \
        UPDATE(F, N, T, atomic_inc, before + 1, word);                                    \
        UPDATE(F, N, T, atomic_add, before + operand, word, operand);                     \
        FETCH_AND_NBI(F, N, T, atomic_fetch_inc, before + 1, word);                       \
        FETCH_AND_NBI(F, N, T, atomic_fetch_add, before + operand, word, operand);        \
        FETCH_AND_NBI(F, N, T, atomic_compare_swap, operand, word, theirs, operand);      \
        FETCH_AND_NBI(F, N, T, atomic_compare_swap, before, word, NEAR_MISS(T), operand); \
    }
ALL_FORMS(STANDARD_AMO_TYPES, STANDARD)

#define BITWISE_OP(F, N, T, name, op)                                 \
    UPDATE(F, N, T, atomic_##name, before op operand, word, operand); \
    FETCH_AND_NBI(F, N, T, atomic_fetch_##name, before op operand, word, operand)

#define BITWISE(F, N, T)                 \
    PHASED_PART(amo_forms_bitwise, F, N) \
    {                                    \
        BITWISE_OP(F, N, T, and, &);     \
        BITWISE_OP(F, N, T, or, |);      \
        BITWISE_OP(F, N, T, xor, ^);     \
    }
ALL_FORMS(BITWISE_AMO_TYPES, BITWISE)

#define OLD_EXTENDED(F, N, T)                           \
    PHASED_PART(amo_forms_old_extended, F, N)           \
    {                                                   \
        FETCH(F, N, T, fetch, before, (const T *)word); \
        UPDATE(F, N, T, set, operand, word, operand);   \
        FETCH(F, N, T, swap, operand, word, operand);   \
    }
PLAIN_FORMS(OLD_AMO_TYPES, OLD_EXTENDED)
PLAIN_FORMS(FLOAT_AMO_TYPES, OLD_EXTENDED)

#define OLD_STANDARD(F, N, T)                                       \
    PHASED_PART(amo_forms_old_standard, F, N)                       \
    {                                                               \
        UPDATE(F, N, T, inc, before + 1, word);                     \
        UPDATE(F, N, T, add, before + operand, word, operand);      \
        FETCH(F, N, T, finc, before + 1, word);                     \
        FETCH(F, N, T, fadd, before + operand, word, operand);      \
        FETCH(F, N, T, cswap, operand, word, theirs, operand);      \
        FETCH(F, N, T, cswap, before, word, NEAR_MISS(T), operand); \
    }
PLAIN_FORMS(OLD_AMO_TYPES, OLD_STANDARD)
