/* The pointer outlives its block, whose place a new one would take.
 *
 * Expect: PE 0: shmem_long_p: dest on PE 1
 * Expect: is in a freed block of 80 bytes
 */
#include <shmem.h>

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    long *old = shmem_malloc(10 * sizeof *old);
    shmem_long_p(old, 1, me);
    shmem_free(old);
    long *new = shmem_malloc(10 * sizeof *new);
    if (me == 0) shmem_long_p(old, 2, 1); /* here */
    shmem_free(new);
    shmem_finalize();
    return 0;
}
