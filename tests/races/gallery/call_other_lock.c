/* Two locks exclude nothing. The race is reported once, however often it comes.
 *
 * Expect: no barrier, lock or flag orders the put at
 */
#include "exhibit.h"

static long locks[3], data;

static void exhibit(int me, bool mended)
{
    for (int round = 0; round < 20; round++) {
        shmem_set_lock(&locks[mended ? 0 : me]);
        shmem_long_p(&data, me, 1); /* here */
        shmem_clear_lock(&locks[mended ? 0 : me]);
    }
}
