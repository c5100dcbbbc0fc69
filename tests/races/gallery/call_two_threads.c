/* A quiet completes only what its thread knows of, whatever the threads use to tell each other.
 *
 * Expect: shmem_long_p in send at
 */
#include "exhibit.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

static long data, flag;
static atomic_bool has_begun, has_sent;

static void *send(void *unused)
{
    has_begun = true;
    shmem_long_p(&data, 1, 1); /* here */
    has_sent = true;
    return unused;
}

static void exhibit(int me, bool mended)
{
    for (long round = 1; round <= 30; round++) {
        pthread_t thread;
        has_begun = has_sent = false;
        if (me == 0) {
            pthread_create(&thread, NULL, send, NULL);
            while (!(mended ? has_sent : has_begun)) usleep(100);
            usleep(2000);
            shmem_quiet();
            shmem_long_p(&flag, round, 2);
            pthread_join(thread, NULL);
        } else if (me == 2) {
            shmem_long_wait_until(&flag, SHMEM_CMP_EQ, round);
            use(shmem_long_g(&data, 1)); /* here */
        }
        shmem_barrier_all();
    }
}
