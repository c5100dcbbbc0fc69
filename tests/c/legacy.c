/* A program as they were written before OpenSHMEM 1.2: the mpp/ header, start_pes and no finalize. */
#include "common.h"

#include <mpp/shmem.h>
#include <mpp/shmemx.h>

#if SHMEM_MAJOR_VERSION != 1 || SHMEM_MINOR_VERSION != 6 || _SHMEM_MAJOR_VERSION != 1 || \
    _SHMEM_MINOR_VERSION != 6
#error "the version macros must work in #if"
#endif

#define SAME_AS_CURRENT(name) _Static_assert(_SHMEM_##name == SHMEM_##name, #name)
SAME_AS_CURRENT(MAX_NAME_LEN);
SAME_AS_CURRENT(SYNC_VALUE);
SAME_AS_CURRENT(BARRIER_SYNC_SIZE);
SAME_AS_CURRENT(BCAST_SYNC_SIZE);
SAME_AS_CURRENT(COLLECT_SYNC_SIZE);
SAME_AS_CURRENT(REDUCE_SYNC_SIZE);
SAME_AS_CURRENT(REDUCE_MIN_WRKDATA_SIZE);
SAME_AS_CURRENT(CMP_EQ);
SAME_AS_CURRENT(CMP_NE);
SAME_AS_CURRENT(CMP_GT);
SAME_AS_CURRENT(CMP_GE);
SAME_AS_CURRENT(CMP_LT);
SAME_AS_CURRENT(CMP_LE);

#define FITS_ANY_PSYNC(name) _Static_assert(SHMEM_##name##_SYNC_SIZE <= SHMEM_SYNC_SIZE, #name)
FITS_ANY_PSYNC(BARRIER);
FITS_ANY_PSYNC(BCAST);
FITS_ANY_PSYNC(COLLECT);
FITS_ANY_PSYNC(REDUCE);
FITS_ANY_PSYNC(ALLTOALL);
FITS_ANY_PSYNC(ALLTOALLS);

static long number;

int main(int argc, char **argv)
{
    /* Registered first, so it runs after the library has finalized by itself. */
    if (argc > 1 && same(argv[1], "atexit"))
        REQUIRE(atexit(shmem_finalize) == 0);
    REQUIRE(same(_SHMEM_VENDOR_STRING, SHMEM_VENDOR_STRING));
    start_pes(0);
    start_pes(0);
    number = _my_pe() + 1;
    shmem_barrier_all();

    /* The others have returned by now. Finalizing at exit is collective, so their memory is still there. */
    if (_my_pe() == 0) {
        long sum = 0;
        nap_us(100000);
        for (int pe = 0; pe < _num_pes(); pe++)
            sum += shmem_long_g(&number, pe);
        printf("sum %ld\n", sum);
    }
    return 0;
}
