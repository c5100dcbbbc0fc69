/* PE 1 leaves without shmem_finalize: `departure STATUS WHAT`, where WHAT is what the others do. */
#include "common.h"

#include <pthread.h>
#include <shmem.h>
#include <signal.h>

static long never, turn, lock, cell = 7, psync[SHMEM_SYNC_SIZE];
static int me, status;

static void *set_late(void *unused)
{
    nap_us(1500000);
    shmem_long_atomic_set(&turn, 1, me);
    return unused;
}

static void *idle(void *mutex)
{
    pthread_mutex_lock(mutex);
    return NULL;
}

static void on_alarm(int signal)
{
    (void)signal;
    exit(status);
}

static void use_the_library(void)
{
    shmem_barrier_all();
    shmem_finalize();
}

/* These need nothing more of PE 1, however long they take. */
static int finish_alone(const char *what)
{
    pthread_t thread;
    if (same(what, "compute") || same(what, "finalize") || same(what, "masked")) {
        nap_us(1500000);
        REQUIRE(shmem_long_g(&cell, 1) == 7);
    } else if (same(what, "converse")) {
        /* PEs 0 and 2 wait for each other in turn. */
        for (long round = 1; round <= 10; round++) {
            if (me == 2)
                shmem_long_wait_until(&turn, SHMEM_CMP_EQ, round);
            nap_us(75000);
            shmem_long_atomic_set(&turn, round, 2 - me);
            if (me == 0)
                shmem_long_wait_until(&turn, SHMEM_CMP_EQ, round);
        }
    } else if (same(what, "own_thread")) {
        REQUIRE(pthread_create(&thread, NULL, set_late, NULL) == 0);
        shmem_long_wait_until(&turn, SHMEM_CMP_EQ, 1);
        REQUIRE(pthread_join(thread, NULL) == 0);
    } else if (!same(what, "handler")) {
        return 0;
    }
    if (same(what, "finalize"))
        shmem_finalize();
    return 1;
}

static void wait_for_the_lost(const char *what, shmem_team_t team)
{
    static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER;
    pthread_t thread;
    /* A collective is known to need it even while PE 0 is at work. */
    if (me == 0 && (same(what, "barrier") || same(what, "broadcast") || same(what, "team")))
        nap_us(600000000);
    /* No PE waits for it, so only its being in a handler ends the job. */
    if (same(what, "signal"))
        nap_us(600000000);
    if (same(what, "barrier"))
        shmem_barrier_all();
    if (same(what, "broadcast"))
        shmem_long_broadcast(SHMEM_TEAM_WORLD, &cell, &cell, 1, 1);
    if (same(what, "team"))
        shmem_team_sync(team);
    if (same(what, "active_set"))
        shmem_barrier(0, 0, 3, psync);
    if (same(what, "lock"))
        shmem_set_lock(&lock);
    if (same(what, "idle_thread")) {
        pthread_mutex_lock(&held);
        REQUIRE(pthread_create(&thread, NULL, idle, &held) == 0);
    }
    while (same(what, "poll") && !(me ? shmem_long_test(&never, SHMEM_CMP_NE, 0) : shmem_long_atomic_fetch(&never, me))) {
    }
    shmem_long_wait_until(&never, SHMEM_CMP_NE, 0);
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 3);
    const char *what = argv[2];
    status = atoi(argv[1]);
    setvbuf(stdout, NULL, _IOFBF, BUFSIZ);
    if (same(what, "handler"))
        REQUIRE(atexit(use_the_library) == 0);
    shmem_init();
    me = shmem_my_pe();
    shmem_team_t team;
    REQUIRE(shmem_team_split_strided(SHMEM_TEAM_WORLD, 1, 1, 2, NULL, 0, &team) == 0);
    if (me == 1)
        shmem_set_lock(&lock);
    shmem_barrier_all();
    printf("PE %d began\n", me);
    if (me == 1 && same(what, "signal")) {
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_NODEFER}, NULL);
        ualarm(100000, 0);
        shmem_long_wait_until(&never, SHMEM_CMP_NE, 0);
    }
    if (same(what, "masked")) {
        /* As a program does that takes its signals in sigsuspend. */
        signal(SIGALRM, on_alarm);
        sighold(SIGALRM);
    }
    if (me == 1)
        return status;
    if (!finish_alone(what))
        wait_for_the_lost(what, team);
    printf("PE %d finished\n", me);
    return 0;
}
