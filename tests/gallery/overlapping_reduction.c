/* A reduction may work in place, but not shifted.
 *
 * Expect: shmem_long_sum_reduce: dest, 32 bytes at
 * Expect: overlaps source, 32 bytes at
 */
#include <shmem.h>

static long values[5];

int main(void)
{
    shmem_init();
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &values[1], &values[0], 4); /* here */
    shmem_finalize();
    return 0;
}
