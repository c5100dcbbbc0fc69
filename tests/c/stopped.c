/* PE 0 works on PE 1 while all of that PE's threads are stopped: `stopped SECONDS OPERATIONS`.
 * It prints whether that was done without the target, or only after the target was resumed at the time limit.
 *
 * rma: puts and gets. all: atomics, locks and signals too. issue: only the calls that must never wait.
 */
#include "common.h"

#include <glob.h>
#include <shmem.h>
#include <shmemx.h>
#include <signal.h>

enum { WORDS = 1 << 17, ROUNDS = 100 };

static int target;
static volatile sig_atomic_t resumed;

static void resume(int signal)
{
    (void)signal;
    resumed = 1;
    kill(target, SIGCONT);
}

static int is_stopped(void)
{
    char pattern[64], state = 'T';
    glob_t threads;
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/stat", target);
    REQUIRE(glob(pattern, 0, NULL, &threads) == 0);
    for (size_t i = 0; i < threads.gl_pathc && state == 'T'; i++) {
        FILE *file = fopen(threads.gl_pathv[i], "r");
        REQUIRE(file && fscanf(file, "%*[^)]) %c", &state) == 1 && fclose(file) == 0);
    }
    globfree(&threads);
    return state == 'T';
}

static void put_and_get(long *remote, size_t count, long value)
{
    static long out[WORDS], back[WORDS];
    for (size_t i = 0; i < count; i++)
        out[i] = value + (long)i;
    shmem_long_put(remote, out, count, 1);
    shmem_quiet();
    shmem_long_get(back, remote, count, 1);
    REQUIRE(memcmp(out, back, count * sizeof *out) == 0);
}

static uint64_t word, flag;
static long locks[4];

static void update(long *remote, uint64_t round)
{
    REQUIRE(shmem_uint64_atomic_fetch_add(&word, 1, 1) == 2 * round);
    shmem_fence();
    shmem_uint64_atomic_inc(&word, 1);
    shmem_long_put_signal(remote + 1, locks, 1, &flag, round << 40, SHMEM_SIGNAL_SET, 1);
    shmem_fence();
    shmem_signal_add(&flag, 1, 1);
    shmem_quiet();
    REQUIRE(shmem_uint64_atomic_fetch(&flag, 1) == (round << 40) + 1);
    /* Locks have their homes on every PE in turn. */
    shmem_set_lock(&locks[round % 4]);
    shmem_clear_lock(&locks[round % 4]);
}

static void issue(long *remote, shmem_ctx_t counting)
{
    static const long out[WORDS] = {ROUNDS - 1};
    for (uint64_t round = 0; round < ROUNDS; round++) {
        shmem_long_put_signal_nbi(remote, out, WORDS >> round % 18, &flag, round << round % 50, SHMEM_SIGNAL_SET, 1);
        if (round % 3 == 0)
            shmem_fence();
    }
    for (int round = 0; round < 10; round++)
        shmem_ctx_long_put_nbi(counting, remote, out, 1, 1);
    REQUIRE(shmemx_counter_read(shmemx_ctx_counter(counting, SHMEMX_COUNT_WRITES)) == 0);
}

int main(int argc, char **argv)
{
    shmem_init();
    long *block = shmem_malloc(WORDS * sizeof *block);
    shmem_ctx_t counting;
    REQUIRE(block && argc == 3 && shmem_n_pes() == 2 && shmem_ctx_create(SHMEMX_CTX_COUNTING, &counting) == 0);
    int only_issues = strcmp(argv[2], "issue") == 0;
    if (shmem_my_pe() == 1)
        shmem_int_p(&target, getpid(), 0);
    else
        put_and_get(block, WORDS, 0); /* It takes both sides to make a connection. */
    shmem_barrier_all();
    if (shmem_my_pe() == 0) {
        /* Lets the target's last acknowledgements go. */
        nap_us(200000);
        REQUIRE(kill(target, SIGSTOP) == 0);
        while (!is_stopped())
            nap_us(1000);
        signal(SIGALRM, resume);
        alarm(atoi(argv[1]));
        for (long round = 0; round < ROUNDS && !only_issues; round++) {
            put_and_get(block, round % 10 ? 1 : WORDS, round);
            if (strcmp(argv[2], "all") == 0)
                update(block, round);
        }
        if (only_issues)
            issue(block, counting);
        puts(resumed ? "with the target" : "without the target");
        resume(0);
        if (only_issues)
            REQUIRE(shmemx_counter_wait(shmemx_ctx_counter(counting, SHMEMX_COUNT_WRITES), 10) == SHMEMX_OK);
    }
    shmem_barrier_all();
    REQUIRE(shmem_my_pe() == 0 || *block == ROUNDS - 1);
    REQUIRE(shmem_my_pe() == 0 || !only_issues || flag == (uint64_t)(ROUNDS - 1) << (ROUNDS - 1) % 50);
    shmem_finalize();
    return 0;
}
