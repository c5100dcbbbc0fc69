/* Only the thread that was in the sync knows that the put is over.
 *
 * Expect: Read by PE 1, thread 1: load
 */
#include "exhibit.h"

static long data;

static void exhibit(int me, bool mended)
{
    if (me == 0) shmem_long_p(&data, 1, 1); /* here */
#pragma omp parallel num_threads(2)
    {
#pragma omp master
        shmem_barrier_all();
        if (mended) {
#pragma omp barrier
        }
        if (me == 1) use(data); /* here */
    }
}
