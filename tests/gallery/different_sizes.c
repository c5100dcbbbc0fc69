/* The PEs disagree on the length of a reduction.
 *
 * Expect: PE 0: shmem_int_max_reduce (4 elements of 4 bytes)
 * Expect: : shmem_int_max_reduce (3 elements of 4 bytes)
 */
#include <shmem.h>

static int values[4];

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    shmem_int_max_reduce(SHMEM_TEAM_WORLD, values, values, me == 0 ? 4 : 3); /* here */
    shmem_finalize();
    return 0;
}
