/* The context is used after its end.
 *
 * Expect: PE 0: shmem_ctx_long_p:
 * Expect: destroyed
 */
#include <shmem.h>

static long dest;

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    shmem_ctx_t context;
    shmem_ctx_create(0, &context);
    shmem_ctx_destroy(context);
    if (me == 0) shmem_ctx_long_p(context, &dest, 1, 1); /* here */
    shmem_finalize();
    return 0;
}
