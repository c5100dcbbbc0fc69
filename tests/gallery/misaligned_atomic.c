/* The word starts in the middle of another.
 *
 * Expect: PE 0: shmem_long_atomic_add:
 * Expect: is not aligned to 8 bytes
 */
#include <shmem.h>

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    char *bytes = shmem_calloc(64, 1);
    if (me == 0) shmem_long_atomic_add((long *)(bytes + 4), 1, 1); /* here */
    shmem_finalize();
    return 0;
}
