/* A volatile flag is no race, but it needs its fence too.
 *
 * Expect: Read by PE 1, thread 0: load in exhibit at
 * Expect: PE 0 has no fence between the put at
 */
#include "exhibit.h"

static long data;
static volatile long flag;

static void exhibit(int me, bool mended)
{
    if (me == 0) {
        shmem_long_p(&data, 1, 1); /* here */
        if (mended) shmem_fence();
        shmem_long_p((long *)&flag, 1, 1);
    } else if (me == 1) {
        while (!flag) {}
        use(data); /* here */
    }
}
