/* `dest` has room for only one PE's elements.
 *
 * Expect: shmem_long_fcollect: dest on PE
 * Expect: ends 32 bytes past its block of 16 bytes
 */
#include <shmem.h>

static long source[2];

int main(void)
{
    shmem_init();
    long *dest = shmem_malloc(2 * sizeof *dest);
    shmem_long_fcollect(SHMEM_TEAM_WORLD, dest, source, 2); /* here */
    shmem_finalize();
    return 0;
}
