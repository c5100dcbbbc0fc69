/* The last element of the column is outside the matrix.
 *
 * Expect: PE 0: shmem_int_iput: dest on PE 1, 4 runs of 4 bytes, 16 bytes apart
 * Expect: ends 4 bytes past its block of 64 bytes
 */
#include <shmem.h>

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    int *matrix = shmem_calloc(4 * 4, sizeof *matrix), column[4] = {0};
    if (me == 0) shmem_int_iput(&matrix[4], column, 4, 1, 4, 1); /* here */
    shmem_finalize();
    return 0;
}
