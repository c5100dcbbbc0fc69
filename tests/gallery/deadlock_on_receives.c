/* Every PE receives before it sends.
 *
 * Expect: deadlock
 * Expect: PEs 0-2: shmemx_recv at
 */
#include <shmemx.h>

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    long value = me;
    shmemx_recv(&value, sizeof value, 0, SHMEMX_ANY_PE, NULL); /* here */
    shmemx_send(&value, sizeof value, 0, (me + 1) % shmem_n_pes());
    shmem_finalize();
    return 0;
}
