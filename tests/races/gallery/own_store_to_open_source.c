/* A put's source is changed before the quiet.
 *
 * Expect: the source of shmem_long_put_nbi
 * Expect: PE 0 has no quiet between
 */
#include "exhibit.h"

static long data[64];

static void exhibit(int me, bool mended)
{
    long source[64] = {0};
    if (me != 0) return;
    shmem_long_put_nbi(data, source, 64, 1); /* here */
    if (mended) shmem_quiet();
    for (int i = 63; i >= 0; i -= 3) source[i] = i; /* here */
    shmem_quiet();
}
