/* The index is one too high, where the next block would start.
 *
 * Expect: PE 1: shmem_long_g: source on PE 2, 8 bytes at
 * Expect: ends 8 bytes past its block of 64 bytes
 */
#include <shmem.h>

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    long *block = shmem_calloc(8, sizeof *block), *next = shmem_calloc(8, sizeof *next);
    if (me == 1) next[0] = shmem_long_g(&block[8], 2); /* here */
    shmem_finalize();
    return 0;
}
