/* The team is used after its end.
 *
 * Expect: PE 0: shmem_team_sync:
 * Expect: destroyed
 */
#include <shmem.h>

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    shmem_team_t team;
    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, shmem_n_pes(), NULL, 0, &team);
    shmem_team_destroy(team);
    if (me == 0) shmem_team_sync(team); /* here */
    shmem_finalize();
    return 0;
}
