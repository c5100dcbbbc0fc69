/* One PE's return from a collective says nothing of another's.
 *
 * Expect: the destination of shmem_long_sum_reduce
 */
#include "exhibit.h"

static long part, sum;

static void exhibit(int me, bool mended)
{
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &sum, &part, 1); /* here */
    if (mended) shmem_sync_all();
    if (me == 0) use(shmem_long_g(&sum, 1)); /* here */
}
