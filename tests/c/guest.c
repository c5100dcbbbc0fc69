/* The library as a guest in the process: `guest CASE`. Each case prints "ok" on descriptor 99 if that is open, or else on stdout. */
#include "common.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <shmemx.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>

static long word, never, *const fixed = &word, *plain = &word;
static const struct {
    const char *name;
    size_t (*measure)(const char *);
} table[] = {{"one", strlen}, {"two", strlen}, {"three", strlen}};
static int me, npes, right;

static void start(void)
{
    shmem_init();
    me = shmem_my_pe(), npes = shmem_n_pes(), right = (me + 1) % npes;
}

/* While another thread makes a connection, a placeholder that refuses reads and writes holds each number. */
static void require_stdio_closed(void)
{
    double deadline = seconds(CLOCK_MONOTONIC) + 10;
    for (int fd = 0, flags; fd <= 2; fd++)
        while ((flags = fcntl(fd, F_GETFL)) != -1 || errno != EBADF)
            if (!(flags & O_PATH) || seconds(CLOCK_MONOTONIC) > deadline)
                _exit(90 + fd);
}

/* A new context connects to every PE afresh. */
static void talk_to_all(void)
{
    shmem_ctx_t context;
    REQUIRE(shmem_ctx_create(SHMEM_CTX_PRIVATE, &context) == 0);
    static char block[64 * KIB];
    for (int pe = 0; pe < npes; pe++) {
        shmem_ctx_putmem(context, block + KIB * 32, block, KIB * 32, pe);
        shmem_long_atomic_inc(&word, pe);
    }
    shmem_ctx_quiet(context);
    shmem_barrier_all();
}

/* They were closed before the library was loaded, or are closed now. */
static void closed_stdio(void)
{
    start();
    shmem_barrier_all();
    if (fcntl(1, F_GETFD) != -1)
        close(0), close(1), close(2);
    talk_to_all();
    require_stdio_closed();
    shmem_finalize();
    require_stdio_closed();
    REQUIRE(word == npes);
}

static void few_descriptors(void)
{
    start();
    talk_to_all();
    REQUIRE(open("/dev/null", O_RDONLY) >= 0);
    shmem_finalize();
}

static void *late_thread(void *finalizes)
{
    nap_us(300000);
    if (finalizes)
        shmem_finalize();
    else if (me == 1)
        nap_us(500000);
    puts("ok");
    return NULL;
}

static void ignore(int signal)
{
    (void)signal;
}

static void main_thread_exits(int finalizes)
{
    pthread_t thread;
    signal(SIGUSR1, ignore);
    start();
    REQUIRE(pthread_create(&thread, NULL, late_thread, finalizes ? &word : NULL) == 0);
    pthread_exit(NULL);
}

/* The program's only thread waits in an init, where the threads that it starts are the library's. */
static void *init_again(void *unused)
{
    nap_us(me == 1 ? 500000 : 0);
    shmem_init();
    shmem_finalize();
    puts("ok");
    return unused;
}

static void pthread_exit_and_init(void)
{
    pthread_t thread;
    start();
    shmem_finalize();
    REQUIRE(pthread_create(&thread, NULL, init_again, NULL) == 0);
    pthread_exit(NULL);
}

static void *get_for_ever(void *unused)
{
    for (;; pthread_testcancel())
        shmem_long_atomic_fetch(&word, right);
    return unused;
}

static void *wait_for_ever(void *any)
{
    if (any)
        shmem_long_wait_until_any(&never, 1, NULL, SHMEM_CMP_NE, 0);
    else
        shmem_long_wait_until(&never, SHMEM_CMP_NE, 0);
    return NULL;
}

static void cancel(void)
{
    start();
    for (int round = 0; round < 12; round++) {
        pthread_t thread;
        void *result;
        REQUIRE(!pthread_create(&thread, NULL, round % 3 ? wait_for_ever : get_for_ever, round % 2 ? &word : NULL));
        nap_us(2000 * round);
        REQUIRE(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
        talk_to_all();
    }
    shmem_finalize();
}

static void *call_while_cancelled(void *finished)
{
    static long lock, sync[SHMEM_SYNC_SIZE];
    shmem_team_t team;
    shmem_ctx_t context;
    pthread_cancel(pthread_self());
    start();
    long *block = shmem_realloc(shmem_calloc(8, MIB), 16 * MIB);
    /* The refusal is told on stderr. */
    REQUIRE(block && !shmem_malloc(SIZE_MAX / 2));
    REQUIRE(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, npes, NULL, 0, &team) == 0);
    REQUIRE(shmem_team_create_ctx(team, SHMEM_CTX_PRIVATE, &context) == 0);
    shmem_ctx_getmem(context, block, block + MIB, MIB, right);
    shmem_long_sum_reduce(team, block, block, 4096);
    shmem_set_lock(&lock);
    shmem_long_atomic_fetch_inc(&word, right);
    shmem_clear_lock(&lock);
    shmem_barrier(0, 0, npes, sync);
    shmem_ctx_destroy(context);
    shmem_team_destroy(team);
    shmem_free(block);
    shmem_finalize();
    return finished;
}

static void cancel_pending(void)
{
    pthread_t thread;
    void *result;
    REQUIRE(pthread_create(&thread, NULL, call_while_cancelled, &word) == 0);
    REQUIRE(pthread_join(thread, &result) == 0 && result == &word);
}

static void environment(void)
{
    size_t count = 0;
    while (environ[count++]) {
    }
    char **before = memcpy(calloc(count, sizeof *before), environ, count * sizeof *before);
    start();
    talk_to_all();
    shmem_finalize();
    REQUIRE(memcmp(before, environ, count * sizeof *before) == 0);
    free(before);
}

static void relocated_constants(void)
{
    static const char *names[3];
    start();
    for (int i = 0; i < 3; i++)
        names[i] = table[i].name;
    shmem_barrier_all();
    const char *from_const[3], *from_plain[3];
    shmem_getmem(from_plain, names, sizeof names, right);
    shmem_iget64(from_const, &table[0].name, 1, 2, 3, right);
    REQUIRE(memcmp(from_const, from_plain, sizeof names) == 0);
    long theirs = shmem_long_g((const long *)&plain, right);
    REQUIRE(shmem_long_g((const long *)&fixed, right) == theirs);
    REQUIRE(shmem_long_atomic_fetch((const long *)&fixed, right) == theirs);
    const long *direct = shmem_ptr(&fixed, right);
    REQUIRE((!direct || *direct == theirs) && shmem_ptr(&fixed, me) == &fixed);
    shmem_finalize();
}

#define EXTREMES(type, name)                                                                   \
    for (size_t count = 1; count <= 100000; count *= 300)                                      \
        for (int holder = 0; holder < npes; holder++) {                                        \
            type *in = shmem_malloc(6 * count * sizeof *in), *max = in + 2 * count;            \
            type *min = max + 2 * count;                                                       \
            for (size_t i = 0; i < count; i++)                                                 \
                in[i] = me == holder ? NAN : me, in[count + i] = me == holder ? 0.0 : -0.0;    \
            shmem_##name##_max_reduce(SHMEM_TEAM_WORLD, max, in, 2 * count);                   \
            shmem_##name##_min_reduce(SHMEM_TEAM_WORLD, min, in, 2 * count);                   \
            for (size_t i = 0; i < count; i++)                                                 \
                REQUIRE(isnan(max[i]) && isnan(min[i]) && !signbit(max[count + i]) &&          \
                        signbit(min[count + i]));                                              \
            shmem_free(in);                                                                    \
        }

static void extremes(void)
{
    start();
    EXTREMES(float, float)
    EXTREMES(double, double)
    EXTREMES(long double, longdouble)
    shmem_finalize();
}

static void require_small(void)
{
    struct rusage use;
    REQUIRE(getrusage(RUSAGE_SELF, &use) == 0 && use.ru_maxrss < 64 << 10);
}

static void locked_pages(void)
{
    start();
    char *block = shmem_malloc(256 * MIB);
    block[5 * MIB] = block[100 * MIB] = 1;
    REQUIRE(mlock(block + 5 * MIB, 1) == 0);
    shmem_free(block);
    REQUIRE(shmem_calloc(256, MIB) == block && block[5 * MIB] == 0 && block[100 * MIB] == 0);
    shmem_finalize();
    require_small();
}

static int is_resident(void *page)
{
    unsigned char state;
    return mincore(page, 1, &state) == 0 && state & 1;
}

static void *fresh_page(void)
{
    return mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void lock_all(void)
{
    void *early = fresh_page();
    start();
    REQUIRE(!is_resident(early) && mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
    REQUIRE(is_resident(early) && is_resident(fresh_page()));
    talk_to_all();
    shmem_finalize();
    require_small();
}

static void lock_all_first(void)
{
    REQUIRE(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
    start();
    talk_to_all();
    shmem_finalize();
    require_small();
}

/* So many that a cost per lock which grew with their number would outlast the job's time. */
static void many_locks(void)
{
    enum { LOCKS = 1000000 };
    start();
    long *locks = shmem_calloc(LOCKS, sizeof *locks);
    for (int i = me; i < LOCKS; i += npes)
        shmem_set_lock(&locks[i]);
    for (int i = 0; i < 1000; i++)
        shmem_free(shmem_malloc(8));
    for (int i = me; i < LOCKS; i += npes)
        shmem_clear_lock(&locks[i]);
    shmem_finalize();
}

long *early, *grown;

static void crash(void)
{
    start();
    early = shmem_malloc(8);
    shmem_free(shmem_malloc(GIB));
    grown = shmem_realloc(shmem_malloc(8), 5 * MIB);
    *early = 4242, grown[5 * MIB / 8 - 1] = 4343;
    abort();
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    FILE *out = fcntl(99, F_GETFD) == -1 ? stdout : fdopen(99, "w");
#define CASE(name)            \
    if (same(argv[1], #name)) \
        return name(), fputs("ok\n", out) < 0;
    CASE(closed_stdio) CASE(few_descriptors) CASE(cancel) CASE(relocated_constants) CASE(extremes)
    CASE(locked_pages) CASE(many_locks) CASE(crash) CASE(cancel_pending) CASE(environment)
    CASE(lock_all) CASE(lock_all_first) CASE(pthread_exit_and_init)
    if (same(argv[1], "finalize_twice")) {
        start(), shmem_finalize(), shmem_finalize();
        return puts("ok") < 0;
    }
    REQUIRE(strncmp(argv[1], "pthread_exit", 12) == 0);
    main_thread_exits(same(argv[1], "pthread_exit_and_finalize"));
}
