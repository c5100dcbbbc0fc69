/* Each PE asks for what it needs itself.
 *
 * Expect: PE 2: shmem_malloc (88 bytes)
 * Expect: : shmem_malloc (80 bytes)
 */
#include <shmem.h>

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    shmem_malloc(me == 2 ? 88 : 80); /* here */
    shmem_finalize();
    return 0;
}
