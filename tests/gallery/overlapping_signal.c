/* The signal is the last word of the payload.
 *
 * Expect: PE 0: shmem_uint64_put_signal: dest, 32 bytes at
 * Expect: overlaps the signal, 8 bytes at
 * Expect: on PE 1
 */
#include <shmem.h>

static uint64_t slot[4];

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    uint64_t source[4] = {0};
    if (me == 0) shmem_uint64_put_signal(slot, source, 4, &slot[3], 1, SHMEM_SIGNAL_SET, 1); /* here */
    shmem_finalize();
    return 0;
}
