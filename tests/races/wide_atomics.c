/* Each operation on sixteen bytes gives its value, and one thread's put is handed to another through them. */
#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <shmem.h>

__extension__ typedef unsigned __int128 wide;

static const wide HIGH = (wide)1 << 100;
static wide word;
static long data;

static void *send(void *unused)
{
    shmem_long_p(&data, 7, (shmem_my_pe() + 1) % shmem_n_pes());
    __atomic_store_n(&word, HIGH, __ATOMIC_RELEASE);
    return unused;
}

int main(void)
{
    int provided;
    pthread_t thread;
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided);
    pthread_create(&thread, NULL, send, NULL);
    while (__atomic_load_n(&word, __ATOMIC_ACQUIRE) != HIGH) sched_yield();
    shmem_barrier_all();
    assert(data == 7);
    pthread_join(thread, NULL);

    wide expected = 1;
    assert(__atomic_fetch_sub(&word, 1, __ATOMIC_SEQ_CST) == HIGH);
    assert(__atomic_fetch_add(&word, 4, __ATOMIC_SEQ_CST) == HIGH - 1);
    assert(__atomic_fetch_and(&word, HIGH + 6, __ATOMIC_SEQ_CST) == HIGH + 3);
    assert(__atomic_fetch_or(&word, 8, __ATOMIC_SEQ_CST) == HIGH + 2);
    assert(__atomic_fetch_xor(&word, 9, __ATOMIC_SEQ_CST) == HIGH + 10);
    assert(__atomic_fetch_nand(&word, HIGH, __ATOMIC_SEQ_CST) == HIGH + 3);
    assert(!__atomic_compare_exchange_n(&word, &expected, 5, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST) && expected == ~HIGH);
    assert(__atomic_compare_exchange_n(&word, &expected, 5, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
    assert(__atomic_exchange_n(&word, 0, __ATOMIC_SEQ_CST) == 5);
    shmem_finalize();
    return 0;
}
