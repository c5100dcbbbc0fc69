/* Two long puts share one byte.
 *
 * Expect: offset 1048576 of the variable data
 */
#include "exhibit.h"

#define HALF (1 << 20)
static char data[2 * HALF], source[HALF + 1];

static void exhibit(int me, bool mended)
{
    if (me == 0) shmem_putmem_nbi(data, source, HALF + !mended, 1); /* here */
    if (me == 2) shmem_putmem(data + HALF, source, HALF, 1); /* here */
}
