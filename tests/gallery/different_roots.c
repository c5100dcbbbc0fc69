/* Two PEs each take themselves for the root.
 *
 * Expect: PE 1: shmem_long_broadcast (1 elements of 8 bytes, root 1)
 * Expect: root 0)
 */
#include <shmem.h>

static long dest, source;

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    shmem_long_broadcast(SHMEM_TEAM_WORLD, &dest, &source, 1, me == 1); /* here */
    shmem_finalize();
    return 0;
}
