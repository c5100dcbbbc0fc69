/* A signal vouches only for its own payload.
 *
 * Expect: PE 0 has no fence between the put at
 */
#include "exhibit.h"

static long first, second;
static uint64_t arrived;

static void exhibit(int me, bool mended)
{
    long one = 1;
    if (me == 0) {
        shmem_long_put(&first, &one, 1, 1); /* here */
        if (mended) shmem_fence();
        shmem_long_put_signal(&second, &one, 1, &arrived, 1, SHMEM_SIGNAL_SET, 1);
    } else if (me == 1) {
        shmem_signal_wait_until(&arrived, SHMEM_CMP_EQ, 1);
        use(shmem_long_g(&second, 1));
        use(shmem_long_g(&first, 1)); /* here */
    }
}
