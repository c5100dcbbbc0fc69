/* The root sends an integer, and the others expect a double.
 *
 * Expect: PE 0: shmem_long_broadcast (
 * Expect: : shmem_double_broadcast (
 */
#include <shmem.h>

static long whole;
static double real;

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    if (me == 0) shmem_long_broadcast(SHMEM_TEAM_WORLD, &whole, &whole, 1, 0); /* here */
    if (me != 0) shmem_double_broadcast(SHMEM_TEAM_WORLD, &real, &real, 1, 0); /* here */
    shmem_finalize();
    return 0;
}
