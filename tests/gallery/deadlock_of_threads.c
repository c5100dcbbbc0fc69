/* Each PE keeps a lock that its second thread needs before it can answer.
 *
 * Expect: deadlock
 * Expect: PE 2: shmem_set_lock (the lock at 0x
 * Expect: PE 2: shmem_int_wait_until (until 0x
 */
#include <pthread.h>
#include <shmem.h>

static long locks[3];
static int answered;

static void *answer(void *unused)
{
    shmem_set_lock(&locks[shmem_my_pe()]); /* here */
    shmem_int_atomic_set(&answered, 1, shmem_my_pe());
    return unused;
}

int main(void)
{
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &(int){0});
    int me = shmem_my_pe();
    pthread_t thread;
    shmem_set_lock(&locks[me]);
    pthread_create(&thread, NULL, answer, NULL);
    shmem_int_wait_until(&answered, SHMEM_CMP_NE, 0); /* here */
    shmem_finalize();
    return 0;
}
