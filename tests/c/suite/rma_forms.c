/* Every put and get routine, once each: all types, sizes, generics and context forms. */
#include "forms.h"

enum { COUNT = 3, DST = 4, SST = 3, BSIZE = 2, SPAN = COUNT * DST };

/* Runs `call` with a `dest` of its own, which must end up with the data of PE `from`. */
#define TRANSFER(T, from, dst, sst, bsize, call)                                                  \
    do {                                                                                          \
        T *dest = CARVE(T, SPAN);                                                                 \
        if (phase == ISSUE)                                                                       \
            call;                                                                                 \
        if (phase == VERIFY) {                                                                    \
            note("%s", #call);                                                                    \
            CHECK_BLOCKS(dest, noise(from), ((struct shape){sizeof(T), dst, sst, bsize, COUNT})); \
        }                                                                                         \
    } while (0)

static const void *source_for(enum phase phase, size_t size)
{
    return phase == PREPARE ? carve_noise(HEAP, SPAN * size) : carve_in(HEAP, SPAN * size);
}

#define CONTIGUOUS(F, N, T)                                                                            \
    PHASED_PART(rma_forms_contiguous, F, N)                                                            \
    {                                                                                                  \
        const T *source = source_for(phase, sizeof(T));                                                \
        uint64_t *sig = CARVE(uint64_t, 2);                                                            \
        TRANSFER(T, left, 1, 1, 1, ON_RIGHT(F, N, put, , dest, source, COUNT));                        \
        TRANSFER(T, left, 1, 1, 1, ON_RIGHT(F, N, put, _nbi, dest, source, COUNT));                    \
        TRANSFER(T, right, 1, 1, 1, ON_RIGHT(F, N, get, , dest, source, COUNT));                       \
        TRANSFER(T, right, 1, 1, 1, ON_RIGHT(F, N, get, _nbi, dest, source, COUNT));                   \
        TRANSFER(T, left, 1, 1, 1,                                                                     \
                 ON_RIGHT(F, N, put, _signal, dest, source, COUNT, sig, 5, SHMEM_SIGNAL_SET));         \
        TRANSFER(T, left, 1, 1, 1,                                                                     \
                 ON_RIGHT(F, N, put, _signal_nbi, dest, source, COUNT, sig + 1, 7, SHMEM_SIGNAL_ADD)); \
        if (phase == PREPARE)                                                                          \
            sig[0] = sig[1] = 100;                                                                     \
        if (phase == VERIFY) {                                                                         \
            CHECK_EQ(sig[0], 5);                                                                       \
            CHECK_EQ(sig[1], 107);                                                                     \
        }                                                                                              \
    }
ALL_FORMS(RMA_TYPES, CONTIGUOUS)
SIZED_FORMS(CONTIGUOUS)
CONTIGUOUS(sized, mem, char)
CONTIGUOUS(sized_ctx, mem, char)

#define STRIDED(F, N, T)                                                                                    \
    PHASED_PART(rma_forms_strided, F, N)                                                                    \
    {                                                                                                       \
        const T *source = source_for(phase, sizeof(T));                                                     \
        TRANSFER(T, left, DST, SST, 1, ON_RIGHT(F, N, iput, , dest, source, DST, SST, COUNT));              \
        TRANSFER(T, right, DST, SST, 1, ON_RIGHT(F, N, iget, , dest, source, DST, SST, COUNT));             \
        TRANSFER(T, left, DST, SST, BSIZE, ON_RIGHT(F, N, ibput, , dest, source, DST, SST, BSIZE, COUNT));  \
        TRANSFER(T, right, DST, SST, BSIZE, ON_RIGHT(F, N, ibget, , dest, source, DST, SST, BSIZE, COUNT)); \
    }
ALL_FORMS(RMA_TYPES, STRIDED)
SIZED_FORMS(STRIDED)

#define ELEMENT(F, N, T)                                                        \
    PHASED_PART(rma_forms_element, F, N)                                        \
    {                                                                           \
        T *source = CARVE(T, 1), *dest = CARVE(T, 1);                           \
        if (phase == PREPARE)                                                   \
            *source = SAMPLE(T, me);                                            \
        if (phase == ISSUE) {                                                   \
            ON_RIGHT(F, N, p, , dest, SAMPLE(T, me + 1));                       \
            CHECK_EQ(ON_RIGHT(F, N, g, , (const T *)source), SAMPLE(T, right)); \
        }                                                                       \
        if (phase == VERIFY) {                                                  \
            CHECK_EQ(*dest, SAMPLE(T, left + 1));                               \
            CHECK_ZERO(dest + 1, 8);                                            \
        }                                                                       \
    }
ALL_FORMS(RMA_TYPES, ELEMENT)
