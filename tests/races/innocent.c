/* What correct programs really do. None of it is a race, and all of it must give the right values. */
#define _GNU_SOURCE
#include <assert.h>
#include <pthread.h>
#include <setjmp.h>
#include <shmem.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <threads.h>

#define ROUNDS 30

static int me, next, previous;

static void flags_by_put(void)
{
    static long data[8], flag, answer;
    for (long round = 1; round <= ROUNDS; round++) {
        long source[8] = {round};
        shmem_long_put_nbi(data, source, 8, next);
        shmem_fence();
        shmem_long_p(&flag, 1, next);
        shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
        assert(data[0] == round);
        flag = 0;
        shmem_long_p(&answer, round, previous);
        while (shmem_long_test(&answer, SHMEM_CMP_NE, round)) {}
    }
}

/* The answer proves that the payload has landed, so neither it nor its source needs a fence. */
static void signals_with_answers(void)
{
    static long slots[ROUNDS];
    static uint64_t filled, emptied;
    long source[ROUNDS];
    for (uint64_t pass = 1; pass <= 2; pass++) {
        for (int i = 0; i < ROUNDS; i++) {
            source[i] = pass + i;
            shmem_long_put_signal_nbi(&slots[i], &source[i], 1, &filled, 1, SHMEM_SIGNAL_ADD, next);
        }
        shmem_signal_wait_until(&filled, SHMEM_CMP_GE, pass * ROUNDS);
        for (int i = 0; i < ROUNDS; i++) assert(slots[i] == (long)pass + i);
        shmem_signal_set(&emptied, pass, previous);
        while (shmem_signal_fetch(&emptied) != pass) {}
    }
}

static void flags_by_load(void)
{
    static long data, copy;
    static volatile long flag;
    static atomic_long answer;
    for (long round = 1; round <= ROUNDS; round++) {
        shmem_long_p(&data, round, next);
        shmem_fence();
        shmem_long_p((long *)&flag, round, next);
        while (flag != round) {}
        assert(data == round);
        shmem_long_put(&copy, &data, 1, me);
        shmem_quiet();
        shmem_long_p((long *)&answer, round, previous);
        while (atomic_load_explicit(&answer, memory_order_acquire) != round) {}
    }
}

/* No call of the target's takes these in: neither a lone one, nor more than its queue holds. */
static void signals_by_load(void)
{
    static volatile uint64_t count;
    uint64_t total = 0;
    for (int burst = 1; burst <= 4096; burst *= 64) {
        for (int i = 0; i < burst; i++) shmem_signal_add((uint64_t *)&count, 1, next);
        total += burst;
        while (count < total) {}
    }
}

/* Even without the rebuild. */
static void turns_by_load(void)
{
    static long data;
    static volatile long flag, answer;
    for (long round = 1; round <= ROUNDS; round++) {
        if (me == 0) {
            shmem_long_p(&data, round, 1);
            shmem_fence();
            shmem_long_p((long *)&flag, round, 1);
            while (answer != round) {}
        } else if (me == 1) {
            while (flag != round) {}
            assert(data == round);
            shmem_long_p((long *)&answer, round, 0);
        }
    }
}

static void constants(void)
{
    static long variable;
    static long *const address = &variable;
    long *theirs = NULL;
    shmem_getmem(&theirs, &address, sizeof address, next);
    assert(theirs);
}

static void lock_of_atomics(void)
{
    static long owner, count;
    for (int round = 0; round < ROUNDS; round++) {
        while (shmem_long_atomic_compare_swap(&owner, 0, 1, 0) != 0) {}
        shmem_long_p(&count, shmem_long_g(&count, 1) + 1, 1);
        shmem_quiet();
        shmem_long_atomic_set(&owner, 0, 0);
    }
    shmem_barrier_all();
    assert(me != 1 || count == ROUNDS * shmem_n_pes());
}

static void pointers(void)
{
    long *block = shmem_calloc(2, sizeof *block), *theirs = shmem_ptr(block, next);
    if (theirs) {
        theirs[0] = 7;
        atomic_store((atomic_long *)&theirs[1], 1);
    } else {
        shmem_long_put_signal(block, &(long){7}, 1, (uint64_t *)&block[1], 1, SHMEM_SIGNAL_SET, next);
    }
    shmem_long_wait_until(&block[1], SHMEM_CMP_EQ, 1);
    assert(block[0] == 7);
    shmem_free(block);
}

static void collectives_back_to_back(void)
{
    static long part, sum;
    for (long round = 0; round < ROUNDS; round++) {
        part = round;
        shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &sum, &part, 1);
        assert(sum == round * shmem_n_pes());
    }
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t barrier;
static long total;

static void *add_one(void *unused)
{
    long *buffer = malloc(sizeof *buffer);
    pthread_barrier_wait(&barrier);
    pthread_mutex_lock(&mutex);
    shmem_long_get(buffer, &total, 1, next);
    ++*buffer;
    shmem_long_put(&total, buffer, 1, next);
    shmem_quiet();
    pthread_mutex_unlock(&mutex);
    free(buffer);
    return unused;
}

static void posix_threads(void)
{
    pthread_t threads[3];
    pthread_barrier_init(&barrier, NULL, 3);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, add_one, NULL);
        for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    }
    shmem_barrier_all();
    assert(total == 3 * ROUNDS);
}

static void step(void)
{
    static long steps;
    shmem_long_p(&steps, shmem_long_g(&steps, next) + 1, next);
    shmem_quiet();
}

static long setting;

static void choose_setting(void)
{
    setting = 5;
}

static int publish_setting(void *copy)
{
    static once_flag once = ONCE_FLAG_INIT;
    call_once(&once, choose_setting);
    shmem_long_put(copy, &setting, 1, next);
    shmem_quiet();
    return 0;
}

static void c11_threads(void)
{
    static long copies[3];
    thrd_t threads[3];
    for (int i = 0; i < 3; i++) thrd_create(&threads[i], publish_setting, &copies[i]);
    for (int i = 0; i < 3; i++) thrd_join(threads[i], NULL);
    shmem_barrier_all();
    assert(copies[0] + copies[1] + copies[2] == 15);
}

static void openmp(void)
{
    long order = 0;
#pragma omp parallel num_threads(3)
    {
#pragma omp critical
        step();
#pragma omp barrier
#pragma omp single
        step();
#pragma omp sections
        {
#pragma omp section
            step();
        }
#pragma omp for ordered schedule(dynamic)
        for (int i = 0; i < 6; i++) {
#pragma omp ordered
            step();
        }
#pragma omp single
        {
            for (long i = 0; i < 4; i++) {
#pragma omp task depend(inout : order) firstprivate(i)
                step(), assert(order++ == i);
            }
#pragma omp taskwait
            step();
#pragma omp taskgroup
            {
#pragma omp task
                step();
            }
#pragma omp taskloop num_tasks(2)
            for (int i = 0; i < 4; i++)
                if (i == 3) step();
#pragma omp task
            step();
        }
#pragma omp master
        step();
    }
    step();
    assert(order == 4);
}

static volatile sig_atomic_t ticks;
static sigjmp_buf landing;

static void tick(int number)
{
    ticks += number == SIGALRM;
}

static void jump(int number, siginfo_t *info, void *context)
{
    assert(info->si_signo == number && context);
    siglongjmp(landing, 1);
}

/* A handler may interrupt the allocator, or the detector. After a jump out of one, flags are seen again. */
static void handlers(void)
{
    static long count;
    signal(SIGALRM, tick);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    while (ticks < 200) {
        void *volatile block = malloc(5000);
        free(block);
        if (ticks % 2) shmem_long_atomic_fetch_inc(&count, next);
    }
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    assert(signal(SIGALRM, SIG_IGN) == tick);

    struct sigaction action = {.sa_sigaction = jump, .sa_flags = SA_SIGINFO}, old;
    sigaction(SIGUSR1, &action, &old);
    if (!sigsetjmp(landing, 1)) raise(SIGUSR1), abort();
    action.sa_sigaction = NULL;
    assert(sigaction(SIGUSR1, &old, &action) == 0 && action.sa_sigaction == jump);
}

static long peak_kib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

/* With no barrier or quiet to forget anything at. A record of each step would take 3 MiB and more. */
static void long_run(void)
{
    static long halo[64], count;
    static uint64_t filled, emptied;
    long source[64] = {0}, early = 0;
    for (uint64_t round = 1; round <= 4000; round++) {
        shmem_long_atomic_inc(&count, next);
        shmem_long_put_signal(halo, source, 64, &filled, round, SHMEM_SIGNAL_SET, next);
        shmem_signal_wait_until(&filled, SHMEM_CMP_EQ, round);
        memcpy(source, halo, sizeof halo);
        shmem_signal_set(&emptied, round, previous);
        shmem_signal_wait_until(&emptied, SHMEM_CMP_EQ, round);
        early = round == 500 ? peak_kib() : early;
    }
    assert(peak_kib() - early < 1024);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"flags_by_put", flags_by_put}, {"signals", signals_with_answers}, {"flags_by_load", flags_by_load},
                 {"lock", lock_of_atomics},      {"pointers", pointers},            {"sums", collectives_back_to_back},
                 {"pthreads", posix_threads},    {"openmp", openmp},                {"long_run", long_run},
                 {"turns", turns_by_load},       {"constants", constants},          {"handlers", handlers},
                 {"signals_by_load", signals_by_load}, {"c11", c11_threads}};
    int provided, ran = 0;
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided);
    me = shmem_my_pe(), next = (me + 1) % shmem_n_pes(), previous = (me + shmem_n_pes() - 1) % shmem_n_pes();
    for (int word = 1; word < argc; word++)
        for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
            if (strcmp(argv[word], cases[i].name) == 0) cases[i].run(), ran++, shmem_barrier_all();
    shmem_finalize();
    return ran != argc - 1;
}
