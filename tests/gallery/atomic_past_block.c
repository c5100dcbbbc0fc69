/* There is a counter for each PE but the last.
 *
 * Expect: PE 2: shmem_int_atomic_inc:
 * Expect: on PE 0, 4 bytes at
 * Expect: ends 4 bytes past its block of 8 bytes
 */
#include <shmem.h>

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    int *counters = shmem_calloc(2, sizeof *counters);
    shmem_int_atomic_inc(&counters[me], 0); /* here */
    shmem_finalize();
    return 0;
}
