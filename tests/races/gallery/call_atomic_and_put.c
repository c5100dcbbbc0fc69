/* An atomic does not exclude a put.
 *
 * Expect: Atomic write by PE 0
 * Expect: an atomic excludes only other atomics
 */
#include "exhibit.h"

static long sum;

static void exhibit(int me, bool mended)
{
    if (me == 0) shmem_long_atomic_add(&sum, 1, 1); /* here */
    if (me == 2 && mended) shmem_long_atomic_set(&sum, 0, 1);
    if (me == 2 && !mended) shmem_long_p(&sum, 0, 1); /* here */
}
