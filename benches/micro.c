/* Microbenchmarks for any OpenSHMEM 1.4 or later.
 *
 *   oshcc -O2 micro.c -o micro && oshrun -n 2 ./micro [-t MILLISECONDS] [ROW...]
 *
 * Point-to-point rows run from PE 0 to the last PE while the others wait. A figure is the median of five
 * samples of at least MILLISECONDS each, timed on PE 0. Every sample's data is checked, outside the timing.
 * Collectives take their active-set forms, as 1.4 has no teams.
 */
#define _POSIX_C_SOURCE 200809L

#include <shmem.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
enum { SAMPLES = 5, DEFAULT_MS = 5, MAX_WORDS = 1 << 19, RATE_SLOTS = 512, STRIDE = 4 };

static int me, npes, last;

/* Before each sample `source` holds pattern(me, i), and the rest is zero. */
static long *source, *dest, *counter, *lock;

/* Consecutive collectives take turns with these. */
static long *psyncs[2], *works[2];

/* No byte is zero at either end, so a transfer that is short shows. */
static long pattern(int pe, size_t i)
{
    return (1L << 56) + ((long)pe << 32) + (long)i * 2 + 1;
}

/* ---- Rows. Each does `n` operations on `words` longs, and has a check that every PE runs afterwards. ----
 */

static void put(long n, size_t words)
{
    for (long i = 0; i < n; i++) {
        shmem_putmem(dest, source, words * sizeof(long), last);
        shmem_quiet();
    }
}

static void put_stream(long n, size_t words)
{
    for (long i = 0; i < n; i++)
        shmem_putmem_nbi(dest, source, words * sizeof(long), last);
}

static void get(long n, size_t words)
{
    for (long i = 0; i < n; i++)
        shmem_getmem(dest, source, words * sizeof(long), last);
}

static void get_stream(long n, size_t words)
{
    for (long i = 0; i < n; i++)
        shmem_getmem_nbi(dest, source, words * sizeof(long), last);
}

static bool holds(const long *block, int from, size_t first, size_t words, size_t stride)
{
    for (size_t i = 0; i < words; i++)
        if (block[i * stride] != pattern(from, first + i))
            return false;
    return true;
}

static bool was_put(long n, size_t words)
{
    (void)n;
    return me != last || holds(dest, 0, 0, words, 1);
}

static bool was_got(long n, size_t words)
{
    (void)n;
    return me != 0 || holds(dest, last, 0, words, 1);
}

static void put_rate(long n, size_t words)
{
    (void)words;
    long *to = dest;
    const long *from = source;
    int pe = last;
    for (size_t i = 0; i < (size_t)n; i++)
        shmem_long_p(&to[i % RATE_SLOTS], from[i % RATE_SLOTS], pe);
}

static bool filled_slots(long n, size_t words)
{
    (void)words;
    return was_put(n, n < RATE_SLOTS ? (size_t)n : RATE_SLOTS);
}

static void strided_put(long n, size_t words)
{
    for (long i = 0; i < n; i++) {
        shmem_long_iput(dest, source, STRIDE, 1, words, last);
        shmem_quiet();
    }
}

static bool was_spread(long n, size_t words)
{
    (void)n;
    return me != last || holds(dest, 0, 0, words, STRIDE);
}

static void strided_get(long n, size_t words)
{
    for (long i = 0; i < n; i++)
        shmem_long_iget(dest, source, 1, STRIDE, words, last);
}

static bool was_gathered(long n, size_t words)
{
    (void)n;
    for (size_t i = 0; me == 0 && i < words; i++)
        if (dest[i] != pattern(last, i * STRIDE))
            return false;
    return true;
}

/* Rows whose check is that the last PE's counter reached n. */
#define COUNTING_ROW(name, ...)            \
    static void name(long n, size_t words) \
    {                                      \
        (void)words;                       \
        for (long i = 0; i < n; i++) {     \
            __VA_ARGS__;                   \
        }                                  \
    }

/* clang-format off */
COUNTING_ROW(add_rate, shmem_long_atomic_add(counter, 1, last))
COUNTING_ROW(fetch_add, shmem_long_atomic_fetch_add(counter, 1, last))
COUNTING_ROW(compare_swap, shmem_long_atomic_compare_swap(counter, i, i + 1, last))
COUNTING_ROW(barrier, shmem_barrier_all(); ++*counter)
COUNTING_ROW(allocate, void *block = shmem_malloc(4096); *counter += block != NULL; shmem_free(block))
COUNTING_ROW(ping_pong,
             if (me == 0) shmem_long_atomic_set(counter, i + 1, last);
             if (me == 0 || me == last) shmem_long_wait_until(counter, SHMEM_CMP_EQ, i + 1);
             if (me == last && me != 0) shmem_long_atomic_set(counter, i + 1, 0))
COUNTING_ROW(take_lock,
             if (i % npes != me) continue;
             shmem_set_lock(lock);
             shmem_long_p(counter, shmem_long_g(counter, last) + 1, last);
             shmem_clear_lock(lock))
/* clang-format on */

static bool counted(long n, size_t words)
{
    (void)words;
    return me != last || *counter == n;
}

/* No PE leaves a reduction or an alltoall before all have entered it, so two pSyncs are enough. */
static void reduce(long n, size_t words)
{
    for (long i = 0; i < n; i++)
        shmem_long_max_to_all(dest, source, (int)words, 0, 0, npes, works[i % 2], psyncs[i % 2]);
}

static bool was_reduced(long n, size_t words)
{
    (void)n;
    return holds(dest, last, 0, words, 1);
}

/* A root can run ahead, so a sync must come before a pSync is used again. */
static void broadcast(long n, size_t words)
{
    for (long i = 0; i < n; i++) {
        shmem_broadcast64(dest, source, words, 0, 0, 0, npes, psyncs[0]);
        shmem_sync_all();
    }
}

static bool was_broadcast(long n, size_t words)
{
    (void)n;
    return me == 0 || holds(dest, 0, 0, words, 1);
}

static size_t share(size_t words)
{
    return (words + npes - 1) / npes;
}

static void alltoall(long n, size_t words)
{
    for (long i = 0; i < n; i++)
        shmem_alltoall64(dest, source, share(words), 0, 0, npes, psyncs[i % 2]);
}

static bool was_exchanged(long n, size_t words)
{
    (void)n;
    for (int pe = 0; pe < npes; pe++)
        if (!holds(dest + pe * share(words), pe, me * share(words), share(words), 1))
            return false;
    return true;
}

/* Sizes in bytes, ended by 0. */
static const size_t one_word[] = {8, 0}, strided_sizes[] = {512, 32768, 0},
                    all_sizes[] = {8, 64, 512, 4096, 32768, 262144, MAX_WORDS * sizeof(long), 0},
                    collective_sizes[] = {8, 256, 8192, 1048576, 0};

static const struct row {
    const char *name;
    void (*run)(long n, size_t words);
    bool (*check)(long n, size_t words);
    bool everyone;
    const size_t *sizes; /* NULL where the row moves no data */
    const char *operation;
} rows[] = {
    {"put", put, was_put, false, all_sizes, "a put and a quiet"},
    {"get", get, was_got, false, all_sizes, "a blocking get"},
    {"put_stream", put_stream, was_put, false, all_sizes, "a non-blocking put, with one quiet for all"},
    {"get_stream", get_stream, was_got, false, all_sizes, "a non-blocking get, with one quiet for all"},
    {"put_rate", put_rate, filled_slots, false, one_word, "a shmem_long_p, with one quiet for all"},
    {"ping_pong", ping_pong, counted, true, one_word, "a round trip of atomic_set and wait_until"},
    {"add_rate", add_rate, counted, false, one_word, "an atomic add, with one quiet for all"},
    {"fetch_add", fetch_add, counted, false, one_word, "a fetching add"},
    {"compare_swap", compare_swap, counted, false, one_word, "a compare-and-swap"},
    {"strided_put", strided_put, was_spread, false, strided_sizes, "an iput of longs and a quiet"},
    {"strided_get", strided_get, was_gathered, false, strided_sizes, "an iget of longs"},
    {"barrier", barrier, counted, true, NULL, "a barrier_all"},
    {"reduce", reduce, was_reduced, true, collective_sizes, "a maximum of longs"},
    {"broadcast", broadcast, was_broadcast, true, collective_sizes, "a broadcast and a sync_all"},
    {"alltoall", alltoall, was_exchanged, true, collective_sizes,
     "an alltoall of that many bytes per sender"},
    {"lock", take_lock, counted, true, NULL, "a get and a put under a lock that all PEs want"},
    {"malloc", allocate, counted, true, NULL, "a shmem_malloc and a shmem_free"},
};

/* ---- Measuring ---- */

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* The longs that any row may touch for a given size. */
static size_t extent(size_t words)
{
    return (words <= MAX_WORDS / STRIDE ? words * STRIDE : MAX_WORDS) + RATE_SLOTS + npes;
}

/* Collective. Returns PE 0's time in seconds, so that all PEs decide alike. */
static double sample(const struct row *row, long n, size_t words)
{
    static double elapsed;
    memset(dest, 0, extent(words) * sizeof *dest);
    *counter = 0;
    shmem_barrier_all();
    double start = now();
    if (row->everyone || me == 0)
        row->run(n, words);
    if (row->everyone)
        shmem_barrier_all();
    else
        shmem_quiet();
    elapsed = now() - start;
    shmem_barrier_all();
    if (!row->check(n, words)) {
        fprintf(stderr, "micro: PE %d has wrong data after %s of %zu bytes\n", me, row->name,
                words * sizeof(long));
        shmem_global_exit(1);
    }
    return shmem_double_g(&elapsed, 0);
}

static int ascending(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static void measure(const struct row *row, size_t bytes, double least)
{
    size_t words = bytes / sizeof(long);
    long n = 1;
    /* The first call pays for page faults and connections. */
    sample(row, n, words);
    while (sample(row, n, words) < least)
        n *= 2;
    double times[SAMPLES];
    for (int i = 0; i < SAMPLES; i++)
        times[i] = sample(row, n, words) / (double)n;
    qsort(times, SAMPLES, sizeof *times, ascending);
    double time = times[SAMPLES / 2];
    if (me == 0) {
        printf("%-14s %9zu %13.1f %11.4f %11.1f\n", row->name, bytes, time * 1e9, 1e-6 / time,
               bytes * 1e-6 / time);
        fflush(stdout);
    }
}

static long *symmetric(size_t words, long fill)
{
    long *block = shmem_malloc(words * sizeof *block);
    if (!block) {
        fprintf(stderr, "micro: the heap is too small; raise SHMEM_SYMMETRIC_SIZE\n");
        shmem_global_exit(1);
    }
    for (size_t i = 0; i < words; i++)
        block[i] = fill;
    return block;
}

static void run(const bool *chosen, long milliseconds)
{
    source = symmetric(extent(MAX_WORDS), 0);
    dest = symmetric(extent(MAX_WORDS), 0);
    /* Each on a cache line of its own. */
    counter = symmetric(32, 0) + 16;
    lock = symmetric(32, 0) + 16;
    for (int i = 0; i < 2; i++) {
        psyncs[i] = symmetric(SHMEM_SYNC_SIZE, SHMEM_SYNC_VALUE);
        works[i] = symmetric(MAX_WORDS / 2 + 1 + SHMEM_REDUCE_MIN_WRKDATA_SIZE, 0);
    }
    for (size_t i = 0; i < extent(MAX_WORDS); i++)
        source[i] = pattern(me, i);

    char library[SHMEM_MAX_NAME_LEN];
    shmem_info_get_name(library);
    if (me == 0)
        printf("# %s, %d PEs\n%-14s %9s %13s %11s %11s\n", library, npes, "# row", "bytes", "ns/op", "Mop/s",
               "MB/s");
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (chosen[i] && !rows[i].sizes)
            measure(&rows[i], 0, milliseconds * 1e-3);
        for (const size_t *size = rows[i].sizes; chosen[i] && size && *size; size++)
            measure(&rows[i], *size, milliseconds * 1e-3);
    }
}

/* Returns false for a bad command line. */
static bool parse(int argc, char **argv, bool *chosen, long *milliseconds)
{
    int first = 1;
    if (argc > 2 && strcmp(argv[1], "-t") == 0) {
        char *end;
        *milliseconds = strtol(argv[2], &end, 10);
        if (*end || *milliseconds <= 0)
            return false;
        first = 3;
    }
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        chosen[i] = first == argc;
    for (int arg = first; arg < argc; arg++) {
        size_t i = 0;
        while (i < COUNT_OF(rows) && strcmp(argv[arg], rows[i].name) != 0)
            i++;
        if (i == COUNT_OF(rows))
            return false;
        chosen[i] = true;
    }
    return true;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--list") == 0) {
        for (size_t i = 0; i < COUNT_OF(rows); i++)
            printf("%-14s %s\n", rows[i].name, rows[i].operation);
        return 0;
    }
    shmem_init();
    me = shmem_my_pe();
    npes = shmem_n_pes();
    last = npes - 1;
    bool chosen[COUNT_OF(rows)];
    long milliseconds = DEFAULT_MS;
    bool valid = parse(argc, argv, chosen, &milliseconds);
    if (valid)
        run(chosen, milliseconds);
    else if (me == 0)
        fprintf(stderr, "usage: micro [-t MILLISECONDS] [ROW...], or micro --list for the rows\n");
    shmem_finalize();
    return valid ? 0 : 2;
}
