/* What it costs a thread to issue a small put or an atomic add to a far PE, alone and beside another thread.
 *
 *   oshcc -O2 -pthread threads.c -o threads && SHMEM_TRANSPORT=ofi oshrun -n 2 --bind-to none ./threads
 *
 * The threads of PE 0 start each burst together, and then quiet. A figure is the median of the bursts' times, so it
 * has the waits for locks and cache lines, and not those for the target.
 */
#define _GNU_SOURCE

#include <pthread.h>
#include <shmem.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MOST_THREADS = 2, BURSTS = 1000 };
/* Where each add is a packet, more would wait for the window. */
enum { BURST = 48 };

static long cells[MOST_THREADS][BURST];
static double spent[MOST_THREADS * BURSTS];
static int threads, is_private, adds;
static atomic_int arrivals;
static pthread_barrier_t rested;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void *issue(void *argument)
{
    long index = (long)argument;
    shmem_ctx_t ctx = SHMEM_CTX_DEFAULT;
    if (is_private && shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx) != 0)
        shmem_global_exit(1);
    shmem_ctx_long_p(ctx, &cells[index][BURST - 1], 0, 1);
    shmem_ctx_quiet(ctx);
    for (int burst = 0; burst < BURSTS; burst++) {
        pthread_barrier_wait(&rested);
        /* The first of a burst leaves alone, where the others are batched. */
        shmem_ctx_long_p(ctx, &cells[index][0], 0, 1);
        for (arrivals++; arrivals < threads * (burst + 1);)
            continue;
        double start = now();
        for (int cell = 0; cell < BURST; cell++)
            if (adds)
                shmem_ctx_long_atomic_add(ctx, &cells[index][cell], 1, 1);
            else
                shmem_ctx_long_p(ctx, &cells[index][cell], burst + 1, 1);
        spent[index * BURSTS + burst] = (now() - start) / BURST;
        pthread_barrier_wait(&rested);
        shmem_ctx_quiet(ctx);
    }
    if (shmem_ctx_long_g(ctx, &cells[index][BURST - 1], 1) != BURSTS)
        shmem_global_exit(1);
    if (is_private)
        shmem_ctx_destroy(ctx);
    return NULL;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(void)
{
    pthread_t ids[MOST_THREADS];
    arrivals = 0;
    pthread_barrier_init(&rested, NULL, threads);
    for (long index = 0; index < threads; index++)
        pthread_create(&ids[index], NULL, issue, (void *)index);
    for (int index = 0; index < threads; index++)
        pthread_join(ids[index], NULL);
    pthread_barrier_destroy(&rested);
    qsort(spent, threads * BURSTS, sizeof *spent, ascending);
    printf("%s %-8s %d %8.1f ns\n", adds ? "add" : "put", is_private ? "private" : "shared", threads,
           spent[threads * BURSTS / 2]);
}

int main(void)
{
    int provided;
    if (shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided) != 0 || provided != SHMEM_THREAD_MULTIPLE)
        return 1;
    if (shmem_my_pe() == 0)
        for (adds = 0; adds < 2; adds++)
            for (is_private = 0; is_private < 2; is_private++)
                for (threads = 1; threads <= MOST_THREADS; threads++)
                    measure();
    shmem_finalize();
    return 0;
}
