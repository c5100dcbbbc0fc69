/* What only a network can do or suffer: `network MODE`, on two PEs or more. */
#include "common.h"
#include "resident.h"

#include <pthread.h>
#include <shmem.h>
#include <signal.h>

enum { TIMES = 10, CONTEXTS = 1000, THREADS = 8 };

static int me, next;
static uint64_t signal_word;
static long counter;

/* PE 0 makes TIMES calls of one kind, among allocations that must register nothing. */
static void verbs(const char *kind)
{
    static char local[64 * KIB];
    for (int i = 0; i < TIMES; i++) {
        char *block = shmem_malloc(MIB);
        if (me == 0 && same(kind, "put"))
            shmem_putmem(block, local, sizeof local, 1);
        if (me == 0 && same(kind, "small_put"))
            shmem_char_p(block, 1, 1);
        if (me == 0 && same(kind, "strided_put"))
            shmem_char_ibput(block, local, 40 * KIB, 20 * KIB, 20 * KIB, 3, 1);
        if (me == 0 && same(kind, "get"))
            shmem_getmem(local, block, sizeof local, 1);
        if (me == 0 && same(kind, "small_get"))
            shmem_getmem(local, block, 8, 1);
        if (me == 0 && same(kind, "signal"))
            shmem_putmem_signal(block, local, 4 * KIB, &signal_word, 1, SHMEM_SIGNAL_ADD, 1);
        if (me == 0 && same(kind, "small_signal"))
            shmem_putmem_signal(block, local, 8, &signal_word, 1, SHMEM_SIGNAL_ADD, 1);
        if (me == 0 && same(kind, "wide_signal"))
            shmem_putmem_signal(block, local, sizeof local, &signal_word, UINT64_MAX, SHMEM_SIGNAL_SET, 1);
        if (me == 0 && same(kind, "atomic"))
            shmem_long_atomic_fetch_inc(&counter, 1);
        shmem_free(block);
    }
    int adds = same(kind, "signal") || same(kind, "small_signal");
    REQUIRE(me != 1 || signal_word == (adds ? TIMES : same(kind, "wide_signal") ? UINT64_MAX : 0));
}

static void *use_contexts(void *block)
{
    static const char local[4 * KIB];
    shmem_ctx_t contexts[CONTEXTS / THREADS];
    for (size_t i = 0; i < COUNT_OF(contexts); i++) {
        REQUIRE(shmem_ctx_create(SHMEM_CTX_PRIVATE, &contexts[i]) == 0);
        shmem_ctx_putmem_nbi(contexts[i], (char *)block + i * sizeof local, local, sizeof local, next);
        shmem_ctx_long_atomic_inc(contexts[i], &counter, next);
    }
    for (size_t i = 0; i < COUNT_OF(contexts); i++)
        shmem_ctx_destroy(contexts[i]);
    return NULL;
}

static void contexts(void)
{
    pthread_t threads[THREADS];
    char *blocks = shmem_malloc(THREADS * MIB);
    for (int i = 0; i < THREADS; i++)
        REQUIRE(pthread_create(&threads[i], NULL, use_contexts, blocks + i * MIB) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    shmem_barrier_all();
    REQUIRE(counter == CONTEXTS);
}

/* One put of more than 4 GiB. Only marked pages of the private source are ever made resident. */
static void huge(void)
{
    const size_t size = 4 * GIB + 12345, step = 64 * MIB - 1;
    unsigned char *block = shmem_malloc(size + 1);
    REQUIRE(block);
    if (me == 0) {
        unsigned char *source = calloc(size, 1);
        REQUIRE(source);
        for (size_t at = 0; at < size; at += step)
            source[at] = 1 + at / step;
        source[size - 1] = 255;
        shmem_putmem(block, source, size, 1);
    }
    shmem_barrier_all();
    for (size_t at = 0; me == 1 && at < size; at += step)
        REQUIRE(block[at] == 1 + at / step && block[at + 1] == 0);
    REQUIRE(me != 1 || (block[size - 1] == 255 && block[size] == 0));
}

/* 200 MB of commands go to a PE that sleeps, and that is first stopped altogether. */
static void flood(void)
{
    enum { PUTS = 400000 };
    static struct {
        long words[64];
    } cell;
    static int process;
    process = getpid();
    shmem_barrier_all();
    size_t before = resident_bytes();
    if (me == 0) {
        char wake[64];
        int target = shmem_int_g(&process, 1);
        snprintf(wake, sizeof wake, "(sleep 1; kill -CONT %d) &", target);
        REQUIRE(kill(target, SIGSTOP) == 0 && system(wake) == 0);
        for (long i = 1; i <= PUTS; i++) {
            cell.words[0] = i;
            shmem_putmem(&cell, &cell, sizeof cell, 1);
        }
        shmem_fence();
        shmem_long_p(&counter, 1, 1);
    } else if (me == 1) {
        while (!*(volatile long *)&counter)
            nap_us(10000);
    }
    REQUIRE(resident_bytes() < before + 32 * MIB);
    shmem_barrier_all();
}

/* PE 1 goes quiet, while the others only wait or keep asking it. */
static void silence(const char *how)
{
    for (int pe = 0; pe < shmem_n_pes(); pe++)
        shmem_long_atomic_fetch(&counter, pe);
    shmem_barrier_all();
    if (me == 1 && same(how, "compute")) {
        for (double end = seconds(CLOCK_MONOTONIC) + 5; seconds(CLOCK_MONOTONIC) < end;) {
        }
    } else if (me == 1 && same(how, "cut")) {
        REQUIRE(system("ip link set lo down") == 0);
    } else if (me == 1) {
        raise(SIGSTOP);
    } else if (same(how, "stop_while_asked")) {
        for (long value = 0; !value;)
            value = shmem_long_g(&counter, 1);
    }
    shmem_barrier_all();
    shmem_barrier_all();
}

static void handler(int number)
{
    (void)number;
}

static void note_handlers(void (*handlers[32])(int))
{
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        REQUIRE(sigaction(number, NULL, &action) == 0);
        handlers[number] = action.sa_handler;
    }
}

int main(int argc, char **argv)
{
    void (*before[32])(int) = {0}, (*after[32])(int) = {0};
    REQUIRE(argc >= 2);
    signal(SIGINT, handler);
    note_handlers(before);
    shmem_init();
    me = shmem_my_pe(), next = (me + 1) % shmem_n_pes();
    shmem_long_atomic_fetch(&counter, next);
    note_handlers(after);
    REQUIRE(memcmp(before, after, sizeof before) == 0);
    shmem_barrier_all();

    if (same(argv[1], "verbs"))
        verbs(argv[2]);
    else if (same(argv[1], "contexts"))
        contexts();
    else if (same(argv[1], "huge"))
        huge();
    else if (same(argv[1], "flood"))
        flood();
    else if (same(argv[1], "silence"))
        silence(argv[2]);
    else if (same(argv[1], "raise") && me == 1)
        raise(atoi(argv[2]));
    shmem_finalize();
    return 0;
}
