/* A fence orders nothing between two targets.
 *
 * Expect: PE 0 has no quiet between the put at
 * Expect: a fence completes nothing
 */
#include "exhibit.h"

static long data, flag;

static void exhibit(int me, bool mended)
{
    if (me == 0) {
        shmem_long_p(&data, 1, 1); /* here */
        if (mended) shmem_pe_quiet((int[]){1}, 1);
        shmem_fence();
        shmem_long_atomic_set(&flag, 1, 2);
    } else if (me == 2) {
        while (!shmem_long_test(&flag, SHMEM_CMP_EQ, 1)) {}
        use(shmem_long_g(&data, 1)); /* here */
    }
}
