/* A get's buffer is passed on before the quiet.
 *
 * Expect: the destination of shmem_long_get_nbi
 * Expect: private memory at
 * Expect: PE 0 has no quiet between the shmem_long_get_nbi at
 */
#include "exhibit.h"

static long data, copy;

static void exhibit(int me, bool mended)
{
    long buffer;
    if (me != 0) return;
    shmem_long_get_nbi(&buffer, &data, 1, 1); /* here */
    if (mended) shmem_quiet();
    shmem_long_put(&copy, &buffer, 1, 2); /* here */
    shmem_quiet();
}
