/* The standard's type tables, and the forms in which one routine can be called.
 *
 * A table calls X(F, N, T) for each type name N and C type T, passing the form F through.
 */
#ifndef SUITE_FORMS_H
#define SUITE_FORMS_H

#include "suite.h"

/* Thousands of calls that each run once: optimising them would only triple the time to build. */
#ifndef __clang__
#pragma GCC optimize("O0")
#endif

/* clang-format off */
#define OLD_AMO_TYPES(X, F) X(F, int, int) X(F, long, long) X(F, longlong, long long)
#define OLD_INTEGER_TYPES(X, F) X(F, short, short) OLD_AMO_TYPES(X, F)
#define FLOAT_AMO_TYPES(X, F) X(F, float, float) X(F, double, double)
#define FLOAT_TYPES(X, F) FLOAT_AMO_TYPES(X, F) X(F, longdouble, long double)
#define COMPLEX_TYPES(X, F) X(F, complexf, float _Complex) X(F, complexd, double _Complex)

#define BITWISE_AMO_TYPES(X, F)                                                             \
    X(F, uint, unsigned) X(F, ulong, unsigned long) X(F, ulonglong, unsigned long long)     \
    X(F, int32, int32_t) X(F, int64, int64_t) X(F, uint32, uint32_t) X(F, uint64, uint64_t)
#define STANDARD_AMO_TYPES(X, F) \
    OLD_AMO_TYPES(X, F) BITWISE_AMO_TYPES(X, F) X(F, size, size_t) X(F, ptrdiff, ptrdiff_t)
#define EXTENDED_AMO_TYPES(X, F) STANDARD_AMO_TYPES(X, F) FLOAT_AMO_TYPES(X, F)

#define NARROW_BITWISE_TYPES(X, F)                                                      \
    X(F, uchar, unsigned char) X(F, ushort, unsigned short)                             \
    X(F, int8, int8_t) X(F, int16, int16_t) X(F, uint8, uint8_t) X(F, uint16, uint16_t)
#define BITWISE_REDUCE_TYPES(X, F) BITWISE_AMO_TYPES(X, F) NARROW_BITWISE_TYPES(X, F) X(F, size, size_t)
#define RMA_TYPES(X, F)                                                   \
    STANDARD_AMO_TYPES(X, F) FLOAT_TYPES(X, F) NARROW_BITWISE_TYPES(X, F) \
    X(F, char, char) X(F, schar, signed char) X(F, short, short)

#define RMA_SIZES(X, F) \
    X(F, 8, uint8_t) X(F, 16, uint16_t) X(F, 32, uint32_t) X(F, 64, uint64_t) X(F, 128, unsigned __int128)
/* clang-format on */

/* CALL(typed, int, put, _nbi, ...) is shmem_int_put_nbi(...). A size goes before the suffix. */
#define CALL(F, N, op, suffix, ...) CALL_##F(N, op, suffix, __VA_ARGS__)
#define CALL_typed(N, op, suffix, ...) shmem_##N##_##op##suffix(__VA_ARGS__)
#define CALL_generic(N, op, suffix, ...) shmem_##op##suffix(__VA_ARGS__)
#define CALL_sized(N, op, suffix, ...) shmem_##op##N##suffix(__VA_ARGS__)
#define CALL_typed_ctx(N, op, suffix, ...) shmem_ctx_##N##_##op##suffix(mirror, __VA_ARGS__)
#define CALL_generic_ctx(N, op, suffix, ...) shmem_##op##suffix(mirror, __VA_ARGS__)
#define CALL_sized_ctx(N, op, suffix, ...) shmem_ctx_##op##N##suffix(mirror, __VA_ARGS__)

/* Appends the right neighbour's number, as the form's context counts. */
#define ON_RIGHT(F, N, op, suffix, ...) CALL(F, N, op, suffix, __VA_ARGS__, RIGHT_##F)
#define RIGHT_typed right
#define RIGHT_generic right
#define RIGHT_sized right
#define RIGHT_typed_ctx MIRRORED(right)
#define RIGHT_generic_ctx MIRRORED(right)
#define RIGHT_sized_ctx MIRRORED(right)

#define PLAIN_FORMS(TABLE, X) TABLE(X, typed) TABLE(X, generic)
#define ALL_FORMS(TABLE, X) PLAIN_FORMS(TABLE, X) TABLE(X, typed_ctx) TABLE(X, generic_ctx)
#define SIZED_FORMS(X) RMA_SIZES(X, sized) RMA_SIZES(X, sized_ctx)

/* A value that needs every byte of T, and is negative where T is a signed integer. */
#define SAMPLE(T, k) ((T)((T)0.5 != 0 ? (T)((k) + 1.0L / 3) : (T)(0x8182838485868788u + (k) % 64)))

#endif
