/* Only one PE allocates.
 *
 * Expect: is in a different collective
 * Expect: PE 1: shmem_malloc (80 bytes) at
 * Expect: : shmem_barrier_all at
 */
#include <shmem.h>

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    if (me == 1) shmem_malloc(80); /* here */
    shmem_barrier_all(); /* here */
    shmem_finalize();
    return 0;
}
