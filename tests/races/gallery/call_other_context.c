/* A barrier completes only the default context.
 *
 * Expect: and the shmem_barrier_all at
 * Expect: on the context of the former
 */
#include "exhibit.h"

static long data;

static void exhibit(int me, bool mended)
{
    shmem_ctx_t context;
    shmem_ctx_create(0, &context);
    if (me == 0) shmem_p(context, &data, 1, 1); /* here */
    if (mended) shmem_ctx_quiet(context);
    shmem_barrier_all();
    if (me == 2) use(shmem_long_g(&data, 1)); /* here */
    shmem_ctx_destroy(context);
}
