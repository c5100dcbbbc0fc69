/* Strided puts may interleave, but not meet.
 *
 * Expect: offset 48 of the variable data
 */
#include "exhibit.h"

static long data[16];

static void exhibit(int me, bool mended)
{
    long source[4] = {0};
    if (me == 0) shmem_long_iput(&data[0], source, 2, 1, 4, 1); /* here */
    if (me == 2) shmem_long_iput(&data[mended ? 1 : 6], source, 4, 1, 2, 1); /* here */
}
