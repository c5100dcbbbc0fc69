/* A sync completes nothing.
 *
 * Expect: has no quiet between the put at
 * Expect: and the shmem_sync_all at
 * Expect: offset 8 of a block of 80 bytes on PE 1, allocated at
 */
#include "exhibit.h"

static long *block;

static void exhibit(int me, bool mended)
{
    block = shmem_malloc(10 * sizeof *block);
    if (me == 0) shmem_long_p(&block[1], 1, 1); /* here */
    if (mended) shmem_quiet();
    shmem_sync_all();
    if (me == 2) use(shmem_long_g(&block[1], 1)); /* here */
}
