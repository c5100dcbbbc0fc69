/* PE 0 waits for three arrivals, of which there are two.
 *
 * Expect: look for the call that one of them has skipped
 * Expect: PE 0: shmem_long_wait_until (until 0x
 * Expect:  == 3; it is 2) at
 * Expect: PEs 1-2: shmem_barrier_all at
 */
#include <shmem.h>

static long arrivals;

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    if (me != 0) shmem_long_atomic_inc(&arrivals, 0);
    if (me == 0) shmem_long_wait_until(&arrivals, SHMEM_CMP_EQ, 3); /* here */
    shmem_barrier_all(); /* here */
    shmem_finalize();
    return 0;
}
