/* A broadcast orders only its root before the others.
 *
 * Expect: no barrier, lock or flag orders the put at
 */
#include "exhibit.h"

static long data, from, to;

static void exhibit(int me, bool mended)
{
    if (me == 0) shmem_long_p(&data, 1, 1); /* here */
    shmem_quiet();
    shmem_long_broadcast(SHMEM_TEAM_WORLD, &to, &from, 1, mended ? 0 : 1);
    if (me == 2) use(shmem_long_g(&data, 1)); /* here */
}
