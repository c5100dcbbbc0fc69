/* Nor does it exclude an atomic of another type.
 *
 * Expect: these are signed 64-bit and floating-point 64-bit
 */
#include "exhibit.h"

static long word;

static void exhibit(int me, bool mended)
{
    if (me == 0) shmem_long_atomic_set(&word, 1, 1); /* here */
    if (mended) shmem_barrier_all();
    if (me == 2) shmem_double_atomic_set((double *)&word, 1, 1); /* here */
}
