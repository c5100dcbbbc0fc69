/* Two sections are not ordered, whichever threads run them.
 *
 * Expect: of PE 0 do not synchronise between
 */
#include "exhibit.h"

static long data;

static void exhibit(int me, bool mended)
{
    long buffer = 0;
    if (me != 0) return;
#pragma omp parallel sections num_threads(2)
    {
#pragma omp section
        shmem_long_get(&buffer, &data, 1, 1); /* here */
#pragma omp section
        if (!mended) use(buffer); /* here */
    }
    use(buffer);
}
