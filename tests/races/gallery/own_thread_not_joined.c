/* A quiet completes only what its thread knows of.
 *
 * Expect: Write by PE 0, thread 1: shmem_long_p in send at
 */
#include "exhibit.h"

#include <pthread.h>

static long data;

static void *send(void *unused)
{
    shmem_long_p(&data, 1, 1); /* here */
    return unused;
}

static void exhibit(int me, bool mended)
{
    pthread_t thread;
    if (me == 0) pthread_create(&thread, NULL, send, NULL);
    if (me == 0 && mended) pthread_join(thread, NULL);
    shmem_barrier_all();
    if (me == 1) use(data); /* here */
    if (me == 0 && !mended) pthread_join(thread, NULL);
}
