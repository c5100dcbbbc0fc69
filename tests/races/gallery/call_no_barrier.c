/* One PE puts what another gets.
 *
 * Expect: no barrier, lock or flag orders the put at
 * Expect: offset 16 of the variable data (32 bytes) on PE 1
 * Expect: Write by PE 0, thread 0: shmem_long_p in exhibit at
 * Expect: Read by PE 2, thread 0: shmem_long_g in exhibit at
 */
#include "exhibit.h"

static long data[4];

static void exhibit(int me, bool mended)
{
    if (me == 0) shmem_long_p(&data[2], 1, 1); /* here */
    if (mended) shmem_barrier_all();
    if (me == 2) use(shmem_long_g(&data[2], 1)); /* here */
}
