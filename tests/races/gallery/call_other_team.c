/* A team's sync orders only its own PEs.
 *
 * Expect: no barrier, lock or flag orders
 */
#include "exhibit.h"

static long data;

static void exhibit(int me, bool mended)
{
    shmem_team_t team;
    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, mended ? 2 : 1, 2, NULL, 0, &team);
    if (me == 0) shmem_long_p(&data, 1, 1); /* here */
    shmem_quiet();
    if (team != SHMEM_TEAM_INVALID) shmem_team_sync(team);
    if (me == 2) use(shmem_long_g(&data, 1)); /* here */
}
