/* Statics too large for the small code model. With -mcmodel=medium they lie in segments of their own. */
#include "resident.h"

#include <shmem.h>

#define LAST(array) (&(array)[COUNT_OF(array) - 1])

static long huge[4 * GIB / sizeof(long)];
static long initialised[MIB] = {[0] = 11, [MIB / 2] = 22, [MIB - 1] = 33};
static long small = 44;

int main(void)
{
    huge[GIB / sizeof(long)] = 55;
    shmem_init();
    int me = shmem_my_pe(), npes = shmem_n_pes(), right = (me + 1) % npes;
    REQUIRE(shmem_long_g(&initialised[0], right) == 11);
    REQUIRE(shmem_long_g(&initialised[MIB / 2], right) == 22);
    REQUIRE(shmem_long_g(LAST(initialised), right) == 33);
    REQUIRE(shmem_long_g(&small, right) == 44);
    REQUIRE(shmem_long_g(&huge[GIB / sizeof(long)], right) == 55);
    shmem_barrier_all();

    long *targets[] = {huge, &huge[COUNT_OF(huge) / 2 + 1], LAST(huge), LAST(initialised), &small};
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        shmem_long_p(targets[i], right + 100, right);
    shmem_barrier_all();
    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        const long *direct = shmem_ptr(targets[i], right);
        REQUIRE(*targets[i] == me + 100);
        REQUIRE(direct && *direct == right + 100);
    }
    REQUIRE(resident_bytes() < 256 * MIB);
    shmem_finalize();
    printf("PE %d of %d\n", me, npes);
    return 0;
}
