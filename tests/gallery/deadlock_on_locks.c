/* Two PEs take two locks in opposite orders.
 *
 * Expect: deadlock
 * Expect: PE 0: shmem_set_lock (the lock at 0x
 * Expect: PE 1: shmem_set_lock (the lock at 0x
 * Expect: PE 2: shmem_finalize
 */
#include <shmem.h>

static long locks[2];

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    if (me < 2) shmem_set_lock(&locks[me]);
    shmem_barrier_all();
    if (me < 2) shmem_set_lock(&locks[1 - me]); /* here */
    shmem_finalize();
    return 0;
}
