/* An all-to-all may not work in place.
 *
 * Expect: shmem_long_alltoall: dest, 24 bytes at
 * Expect: overlaps source, 24 bytes at
 */
#include <shmem.h>

static long values[3];

int main(void)
{
    shmem_init();
    shmem_long_alltoall(SHMEM_TEAM_WORLD, values, values, 1); /* here */
    shmem_finalize();
    return 0;
}
