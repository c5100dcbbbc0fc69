/* A get's buffer is copied before the quiet.
 *
 * Expect: PE 0 has no quiet between the shmem_getmem_nbi at
 */
#include "exhibit.h"

#include <string.h>

static char data[16];

static void exhibit(int me, bool mended)
{
    char buffer[16], copy[16];
    if (me != 0) return;
    shmem_getmem_nbi(buffer, data, sizeof data, 1); /* here */
    if (mended) shmem_quiet();
    memcpy(copy, buffer, sizeof copy); /* here */
    shmem_quiet();
    use(copy[0]);
}
