/* What Rust cannot do with long double: pass it by value, and compute with it. */
#include <pshmem.h>

#define WEAK_ALIAS(name) extern __typeof__(p##name) name __attribute__((weak, alias("p" #name)))

/* Stamped from the table, with a pointer in place of each value. */
void oneside_shmem_longdouble_p(long double *dest, const long double *value, int pe);
void oneside_shmem_ctx_longdouble_p(shmem_ctx_t ctx, long double *dest, const long double *value, int pe);
void oneside_shmem_longdouble_g(const long double *source, int pe, long double *result);
void oneside_shmem_ctx_longdouble_g(shmem_ctx_t ctx, const long double *source, int pe, long double *result);

void pshmem_longdouble_p(long double *dest, long double value, int pe)
{
    oneside_shmem_longdouble_p(dest, &value, pe);
}
WEAK_ALIAS(shmem_longdouble_p);

void pshmem_ctx_longdouble_p(shmem_ctx_t ctx, long double *dest, long double value, int pe)
{
    oneside_shmem_ctx_longdouble_p(ctx, dest, &value, pe);
}
WEAK_ALIAS(shmem_ctx_longdouble_p);

long double pshmem_longdouble_g(const long double *source, int pe)
{
    long double result;
    oneside_shmem_longdouble_g(source, pe, &result);
    return result;
}
WEAK_ALIAS(shmem_longdouble_g);

long double pshmem_ctx_longdouble_g(shmem_ctx_t ctx, const long double *source, int pe)
{
    long double result;
    oneside_shmem_ctx_longdouble_g(ctx, source, pe, &result);
    return result;
}
WEAK_ALIAS(shmem_ctx_longdouble_g);

/* A reduction's kernel. out may equal a or b. */
#define KERNEL(name, type, expression)                                      \
    void oneside_##name(type *out, const type *a, const type *b, size_t n) \
    {                                                                       \
        for (size_t i = 0; i < n; i++)                                      \
            out[i] = (expression);                                          \
    }

/* min and max are as for the other floating types: NaN if either is, and -0 is less than +0. */
#define KERNELS(name, type)                                            \
    static type name##_extreme(type a, type b, int greatest)           \
    {                                                                  \
        if (__builtin_isunordered(a, b))                               \
            return a + b;                                              \
        int a_is_less = a == b ? __builtin_signbit((double)a) != 0 : a < b; \
        return a_is_less == greatest ? b : a;                          \
    }                                                                  \
    KERNEL(name##_sum, type, a[i] + b[i])                              \
    KERNEL(name##_prod, type, a[i] * b[i])                             \
    KERNEL(name##_min, type, name##_extreme(a[i], b[i], 0))            \
    KERNEL(name##_max, type, name##_extreme(a[i], b[i], 1))

KERNELS(longdouble, long double)

/* Fortran's REAL*16. */
#ifdef __SIZEOF_FLOAT128__
KERNELS(quad, __float128)
#else
KERNELS(quad, long double)
#endif
