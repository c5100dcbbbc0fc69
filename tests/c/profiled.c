/* Makes traffic that the profiler's tests know by heart, and then ends as its first argument says. */
#include "common.h"

#include <pthread.h>
#include <shmem.h>
#include <signal.h>

enum { THREADS = 4, ADDS = 500 };

static char buffer[4096], source[4096];
static long counter, one = 1, total, arrived;
static uint64_t flag;

static void *add(void *pe)
{
    for (int i = 0; i < ADDS; i++) {
        shmem_long_atomic_add(&counter, 1, *(int *)pe);
    }
    return NULL;
}

static void traffic(int me, int next)
{
    for (int i = 0; i <= me; i++) {
        shmem_putmem(buffer, source, 1000, next);
    }
    shmem_putmem_signal(buffer + 1000, source, 24, &flag, 1, SHMEM_SIGNAL_ADD, next);
    shmem_getmem(buffer + 2048, source, 100, next);
    shmem_long_p(&total, 0, me);

    shmem_pcontrol(0);
    shmem_putmem(buffer, source, 777, next);
    shmem_barrier_all();
    shmem_pcontrol(1);

    pthread_t threads[THREADS];
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < THREADS; i++) {
            REQUIRE(pthread_create(&threads[i], NULL, add, &next) == 0);
        }
        for (int i = 0; i < THREADS; i++) {
            REQUIRE(pthread_join(threads[i], NULL) == 0);
        }
    }
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &total, &one, 1);
    shmem_barrier_all();
}

int main(int argc, char **argv)
{
    const char *ending = argc > 1 ? argv[1] : "finish";
    int provided;
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided);
    int me = shmem_my_pe(), pes = shmem_n_pes();
    puts("running");
    REQUIRE(chdir("/") == 0);
    traffic(me, (me + 1) % pes);

    if (same(ending, "again")) {
        shmem_finalize();
        shmem_init();
        traffic(me, (me + 1) % pes);
    } else if (same(ending, "late")) {
        nap_us(me == 1 ? 1000000 : 0);
        shmem_barrier_all();
    } else if (same(ending, "many")) {
        for (int i = 0; i < 300; i++) {
            shmem_sync_all();
        }
    } else if (!same(ending, "finish")) {
        /* PE 1 fails once the others are through with their traffic. */
        shmem_long_atomic_inc(&arrived, 1);
        shmem_long_wait_until(&arrived, SHMEM_CMP_EQ, me == 1 ? pes : -1);
        if (same(ending, "kill")) {
            raise(SIGKILL);
        } else if (same(ending, "exit")) {
            shmem_global_exit(7);
        }
        shmem_long_wait_until(&arrived, -5, 0);
    }
    shmem_finalize();
    return 0;
}
