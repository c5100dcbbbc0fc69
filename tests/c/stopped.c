/* PE 0 puts to and gets from PE 1 while all of that PE's threads are stopped: `stopped SECONDS`.
 * It prints whether that was done without the target, or only after the target was resumed at the time limit.
 */
#include "common.h"

#include <glob.h>
#include <shmem.h>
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

int main(int argc, char **argv)
{
    shmem_init();
    long *block = shmem_malloc(WORDS * sizeof *block);
    REQUIRE(block && argc == 2 && shmem_n_pes() == 2);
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
        for (long round = 0; round < ROUNDS; round++)
            put_and_get(block, round % 10 ? 1 : WORDS, round);
        puts(resumed ? "with the target" : "without the target");
        resume(0);
    }
    shmem_barrier_all();
    REQUIRE(shmem_my_pe() == 0 || *block == ROUNDS - 1);
    shmem_finalize();
    return 0;
}
