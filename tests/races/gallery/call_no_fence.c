/* The flag may overtake its data, which PE 1 passes on.
 *
 * Expect: PE 0 has no fence between the put at
 * Expect: and the flag at
 * Expect: the source of shmem_long_put
 */
#include "exhibit.h"

static long data, copy, flag;

static void exhibit(int me, bool mended)
{
    if (me == 0) {
        shmem_long_p(&data, 1, 1); /* here */
        if (mended) shmem_fence();
        shmem_long_p(&flag, 1, 1);
    } else if (me == 1) {
        shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
        shmem_long_put(&copy, &data, 1, 2); /* here */
    }
}
