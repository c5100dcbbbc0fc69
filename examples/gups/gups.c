/* HPCC RandomAccess: XORs a stream of random numbers into a table that is spread over all PEs.
 *
 *   oshcc -O2 gups.c -o gups && oshrun -n 4 ./gups [log2 of the table's size in words]
 *
 * The default of 22 is a table of 32 MiB. With 27 it is 1 GiB, and measures memory rather than the caches.
 * The updates are atomic, so unlike HPCC this tolerates no wrong word.
 */
#define _POSIX_C_SOURCE 200809L

#include <inttypes.h>
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { DEFAULT_LOG_SIZE = 22, MAX_LOG_SIZE = 48, UPDATES_PER_WORD = 4 };

/* The stream is the powers of x modulo x^64 + x^2 + x + 1, over GF(2). */
static uint64_t next(uint64_t value)
{
    return value << 1 ^ (value >> 63 ? 7 : 0);
}

static uint64_t multiply(uint64_t a, uint64_t b)
{
    uint64_t product = 0;
    for (int bit = 63; bit >= 0; bit--)
        product = next(product) ^ (b >> bit & 1 ? a : 0);
    return product;
}

/* The stream's value after that many steps, by squaring. */
static uint64_t jump(uint64_t steps)
{
    uint64_t value = 1;
    for (uint64_t power = 2; steps; steps >>= 1, power = multiply(power, power))
        if (steps & 1)
            value = multiply(value, power);
    return value;
}

/* PE p holds words p * block and up, so the last PEs may hold fewer than `block`, or none. */
struct table {
    uint64_t size, block;
    uint64_t first, count; /* this PE's words */
    uint64_t *words;
};

static uint64_t min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* Each PE takes a stretch of the stream in proportion to its words. */
static void update(const struct table *table)
{
    uint64_t value = jump(UPDATES_PER_WORD * table->first);
    for (uint64_t i = 0; i < UPDATES_PER_WORD * table->count; i++) {
        value = next(value);
        uint64_t index = value & (table->size - 1);
        shmem_uint64_atomic_xor(&table->words[index % table->block], value, (int)(index / table->block));
    }
}

/* Undoes the updates to this PE's words from the whole stream, with neither the library nor `jump`, so that
 * a fault in those cannot cancel itself. Returns how many words are not back at their first value. */
static uint64_t count_wrong_words(const struct table *table)
{
    uint64_t value = 1, wrong = 0;
    for (uint64_t i = 0; i < UPDATES_PER_WORD * table->size; i++) {
        value = next(value);
        uint64_t offset = (value & (table->size - 1)) - table->first;
        if (offset < table->count)
            table->words[offset] ^= value;
    }
    for (uint64_t i = 0; i < table->count; i++)
        wrong += table->words[i] != table->first + i;
    return wrong;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Returns -1 for a bad command line. */
static int parse_log_size(int argc, char **argv)
{
    if (argc == 1)
        return DEFAULT_LOG_SIZE;
    char *end;
    long log_size = strtol(argv[1], &end, 10);
    return argc == 2 && end != argv[1] && !*end && log_size >= 0 && log_size <= MAX_LOG_SIZE ? (int)log_size
                                                                                             : -1;
}

static int run(int log_size, int me, int npes)
{
    static uint64_t errors;
    struct table table = {.size = UINT64_C(1) << log_size};
    table.block = (table.size + npes - 1) / npes;
    table.first = min(me * table.block, table.size);
    table.count = min(table.block, table.size - table.first);
    table.words = shmem_malloc(table.block * sizeof *table.words);
    if (!table.words) {
        if (me == 0)
            fprintf(stderr, "gups: no room for 2^%d words; raise SHMEM_SYMMETRIC_SIZE\n", log_size);
        return 1;
    }
    for (uint64_t i = 0; i < table.count; i++)
        table.words[i] = table.first + i;

    shmem_barrier_all();
    double start = now();
    update(&table);
    shmem_barrier_all();
    double elapsed = now() - start;

    shmem_uint64_atomic_add(&errors, count_wrong_words(&table), 0);
    shmem_barrier_all();
    if (me == 0) {
        uint64_t updates = UPDATES_PER_WORD * table.size;
        printf("RandomAccess: %" PRIu64 " updates to 2^%d words on %d PEs in %.3f s\n", updates, log_size,
               npes, elapsed);
        printf("GUP/s: %.4g\n", (double)updates / elapsed * 1e-9);
        printf("errors: %" PRIu64 "\n", errors);
    }
    shmem_free(table.words);
    return errors != 0;
}

int main(int argc, char **argv)
{
    shmem_init();
    int me = shmem_my_pe(), log_size = parse_log_size(argc, argv), status = 2;
    if (log_size >= 0)
        status = run(log_size, me, shmem_n_pes());
    else if (me == 0)
        fprintf(stderr, "usage: gups [log2 of the table's size in words: 0 to %d, default %d]\n",
                MAX_LOG_SIZE, DEFAULT_LOG_SIZE);
    /* A launcher may end the other PEs as soon as one exits with a failure. */
    fflush(stdout);
    shmem_finalize();
    return status;
}
