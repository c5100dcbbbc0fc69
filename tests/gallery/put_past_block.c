/* The put is one element too long.
 *
 * Expect: PE 0: shmem_long_put: dest on PE 1, 88 bytes at
 * Expect: ends 8 bytes past its block of 80 bytes
 */
#include <shmem.h>

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    long *block = shmem_malloc(10 * sizeof *block), source[11] = {0};
    if (me == 0) shmem_long_put(block, source, 11, 1); /* here */
    shmem_finalize();
    return 0;
}
