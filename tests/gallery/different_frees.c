/* The PEs free their blocks in different orders.
 *
 * Expect: PE 0: shmem_free (the block of 8 bytes
 * Expect: : shmem_free (the block of 16 bytes
 */
#include <shmem.h>

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    void *first = shmem_malloc(8), *second = shmem_malloc(16);
    shmem_free(me == 0 ? first : second); /* here */
    shmem_finalize();
    return 0;
}
