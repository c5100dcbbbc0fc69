/* One PE takes the lock, and another gives it up.
 *
 * Expect: PE 1: shmem_clear_lock:
 * Expect: is not held by this PE
 */
#include <shmem.h>

static long lock;

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    if (me == 0) shmem_set_lock(&lock);
    shmem_barrier_all();
    if (me == 1) shmem_clear_lock(&lock); /* here */
    shmem_finalize();
    return 0;
}
