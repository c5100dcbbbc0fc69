/* A put to oneself is no memmove.
 *
 * Expect: PE 1: shmem_long_put: dest, 32 bytes at
 * Expect: overlaps source, 32 bytes at
 */
#include <shmem.h>

static long values[5];

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    if (me == 1) shmem_long_put(&values[1], &values[0], 4, me); /* here */
    shmem_finalize();
    return 0;
}
