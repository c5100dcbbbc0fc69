/* Long streams of non-fetching atomics all over a large table, which the library may hold back for a moment.
 * However a stream ends, all of it must land, and before whatever has to follow it. */
#include "common.h"

#include <pthread.h>
#include <shmem.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>

enum { CELLS = 4 << 20, UPDATES = 20000, THREADS = 3 };

static long *table, *last, expected, sent;
static uint64_t signal_word;
static int right;

/* It ends with an update of `last`, which the queue then holds. */
static void stream(shmem_ctx_t context)
{
    static _Thread_local uint64_t state = 88172645463325252u;
    for (int i = 0; i < UPDATES; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        shmem_ctx_long_atomic_add(context, &table[(state >> 32) % CELLS], 1, right);
    }
    shmem_ctx_long_atomic_inc(context, last, right);
    __atomic_add_fetch(&expected, 1, __ATOMIC_RELAXED);
}

static void *stream_and_exit(void *context)
{
    stream(*(shmem_ctx_t *)context);
    return NULL;
}

static void require_landed(void)
{
    long sum = 0;
    REQUIRE(*(volatile long *)last == expected);
    for (long i = 0; i < CELLS; i++)
        sum += table[i];
    REQUIRE(sum == expected * UPDATES);
    shmem_barrier_all();
}

static void spin_outside_the_library(void)
{
    while (__atomic_load_n(last, __ATOMIC_ACQUIRE) != expected) {
    }
}

/* A child has a copy of what its parent holds back. */
static void fork_after_a_stream(void)
{
    int status;
    stream(SHMEM_CTX_DEFAULT);
    pid_t child = fork();
    if (child == 0)
        stream(SHMEM_CTX_DEFAULT), _exit(0);
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
    expected++;
    shmem_barrier_all();
    require_landed();
}

static long interruptions, told;

static void tell_and_quiet(int unused)
{
    (void)unused;
    shmem_long_atomic_inc(&told, right), shmem_quiet();
    __atomic_add_fetch(&interruptions, 1, __ATOMIC_RELAXED);
}

static void interrupt_streams(void)
{
    REQUIRE(sigaction(SIGALRM, &(struct sigaction){.sa_handler = tell_and_quiet}, NULL) == 0);
    REQUIRE(setitimer(ITIMER_REAL, &(struct itimerval){{0, 300}, {0, 300}}, NULL) == 0);
    for (int i = 0; i < 30; i++)
        stream(SHMEM_CTX_DEFAULT);
    signal(SIGALRM, SIG_IGN);
    shmem_barrier_all();
    REQUIRE(shmem_long_g(&told, right) == interruptions);
    require_landed();
}

int main(void)
{
    shmem_ctx_t standard = SHMEM_CTX_DEFAULT, own;
    pthread_t threads[THREADS];
    shmem_init();
    right = (shmem_my_pe() + 1) % shmem_n_pes();
    table = shmem_calloc(CELLS + 1, sizeof *table), last = table + CELLS;
    volatile long *theirs = shmem_ptr(last, right);
    for (int round = 1; round <= 3; round++) {
        stream(standard), shmem_quiet();
        REQUIRE(*theirs == expected);
        stream(standard), shmem_pe_quiet(&right, 1);
        REQUIRE(*theirs == expected);
        stream(standard);
        REQUIRE(shmem_long_atomic_fetch(last, right) == expected);
        stream(standard);
        REQUIRE(shmem_long_g(last, right) == expected);
        stream(standard), shmem_long_atomic_set(last, expected, right), shmem_barrier_all();
        require_landed();

        stream(standard), shmem_fence(), *(volatile long *)shmem_ptr(&sent, right) = round;
        while (*(volatile long *)&sent != round) {
        }
        require_landed();
        stream(standard), shmem_signal_set(&signal_word, round, right);
        shmem_signal_wait_until(&signal_word, SHMEM_CMP_EQ, round);
        require_landed();
        stream(standard), shmem_long_wait_until(last, SHMEM_CMP_EQ, expected);
        require_landed();
        stream(standard), spin_outside_the_library();
        require_landed();
        /* The stream is over, so this one is alone. */
        shmem_long_atomic_add(last, 1, right);
        REQUIRE(*theirs == expected + 1);
        shmem_long_atomic_add(last, -1, right), shmem_barrier_all();

        REQUIRE(shmem_ctx_create(0, &own) == 0);
        REQUIRE(!pthread_create(threads, NULL, stream_and_exit, &own) && !pthread_join(threads[0], NULL));
        spin_outside_the_library();
        require_landed();
        for (int i = 0; i < THREADS; i++)
            REQUIRE(!pthread_create(&threads[i], NULL, stream_and_exit, &own));
        for (int i = 0; i < THREADS; i++)
            REQUIRE(!pthread_join(threads[i], NULL));
        shmem_ctx_destroy(own);
        REQUIRE(*theirs == expected);
        shmem_sync_all();
        require_landed();
    }
    fork_after_a_stream();
    interrupt_streams();
    shmem_finalize();
    puts("ok");
    return 0;
}
