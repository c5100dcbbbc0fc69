/* Random operations of every kind, checked against a sequential model.
 *
 *   oshcc -O2 soak.c -o soak && oshrun -n 4 ./soak OPERATIONS SEED
 *
 * OPERATIONS is the total over all PEs. Each PE has a plot of its own on every PE, and a private model of it,
 * to which it applies each operation at once. It calls fence or quiet only where the standard demands one, or
 * the dice do. Whatever it fetches must equal the model. All PEs also add to one contended counter.
 */
#include <inttypes.h>
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    WORDS = 1 << 17,
    GRAIN = 8,
    LARGEST = 1 << 15,
    CELLS = 1024,
    STAGE = 4 * LARGEST,
    ROUND = 25000,
    MAIL = 1 << 14,
};

struct plot {
    uint64_t words[WORDS], cells[CELLS], signal;
};

/* The last fence or quiet before which a grain of words, or a cell, was touched. */
struct history {
    uint32_t written_fence, written_quiet, read_quiet;
};

struct model {
    struct plot plot;
    struct history grains[WORDS / GRAIN], cells[CELLS];
};

static int me, npes;
static uint64_t seed, dice, done;
static uint32_t fences = 1, quiets = 1;
static shmem_ctx_t ctx;

/* Symmetric: this PE's plot, at the same address on every PE. */
static struct plot *mine;
static uint64_t mail[MAIL], mail_signal, counter, totals[2], sums[2];

static struct model *models;
/* Never changes, so it is a safe source for non-blocking puts. It is the same on every PE. */
static uint64_t pool[4 * LARGEST];
/* What non-blocking fetches bring, and what they should. */
static uint64_t staged[STAGE], wanted[STAGE];
static size_t staged_count;

/* SplitMix64. */
static uint64_t roll(void)
{
    uint64_t z = dice += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

static size_t below(size_t limit)
{
    return roll() % limit;
}

static void compare(const char *what, const uint64_t *got, const uint64_t *model, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (got[i] != model[i]) {
            fprintf(stderr,
                    "soak: seed %" PRIu64 ", PE %d, operation %" PRIu64 ": word %zu of %s is %" PRIx64
                    ", not %" PRIx64 "\n",
                    seed, me, done, i, what, got[i], model[i]);
            shmem_global_exit(1);
        }
    }
}

static void fence(void)
{
    shmem_ctx_fence(ctx);
    fences++;
}

static void quiet(void)
{
    shmem_ctx_quiet(ctx);
    compare("the non-blocking fetches", staged, wanted, staged_count);
    staged_count = 0;
    fences++;
    quiets++;
}

/* Orders an operation on the entries from `first` to `last` behind those that it conflicts with. */
static void order(struct history *first, struct history *last, int writes)
{
    for (struct history *each = first; each <= last; each++) {
        if (writes ? each->read_quiet == quiets : each->written_quiet == quiets)
            quiet();
        else if (writes && each->written_fence == fences)
            fence();
    }
    for (struct history *each = first; each <= last; each++) {
        if (writes)
            *each = (struct history){fences, quiets, each->read_quiet};
        else
            each->read_quiet = quiets;
    }
}

/* Mostly small, with enough of every size to reach commands, single writes and stripes. */
static size_t some_words(void)
{
    size_t kind = below(1000);
    return 1 + below(kind < 960 ? 8 : kind < 990 ? 256 : kind < 998 ? 2048 : LARGEST);
}

static void transfer(int pe, int is_put)
{
    struct model *model = &models[pe];
    size_t kind = below(100), block = some_words(), blocks = 1, stride = block;
    if (kind < (is_put ? 10u : 2u)) {
        blocks = 2 + below(6);
        block = block > LARGEST / 16 ? LARGEST / 16 : block;
        stride = block + below(block + 1);
    }
    size_t span = (blocks - 1) * stride + block, at = below(WORDS - span);
    if (!is_put && staged_count + blocks * block > STAGE)
        quiet();
    order(&model->grains[at / GRAIN], &model->grains[(at + span - 1) / GRAIN], is_put);
    uint64_t *remote = &mine->words[at], *from = &pool[below(2 * LARGEST)];
    uint64_t *to = &staged[staged_count], *want = &wanted[staged_count];
    for (size_t b = 0; b < blocks; b++) {
        uint64_t *modelled = &model->plot.words[at + b * stride];
        memcpy(is_put ? modelled : want + b * block, is_put ? from + b * block : modelled, block * 8);
    }

    if (!is_put) {
        staged_count += blocks * block;
        if (blocks > 1)
            shmem_ctx_uint64_ibget(ctx, to, remote, block, stride, block, blocks, pe);
        else if (kind < 6)
            shmem_ctx_uint64_get(ctx, to, remote, block, pe);
        else
            shmem_ctx_uint64_get_nbi(ctx, to, remote, block, pe);
        if (kind < 6)
            compare("a get", to, want, blocks * block);
    } else if (blocks > 1) {
        shmem_ctx_uint64_ibput(ctx, remote, from, stride, block, block, blocks, pe);
    } else if (kind < 20) {
        (kind % 2 ? shmem_ctx_uint64_put_signal : shmem_ctx_uint64_put_signal_nbi)(
            ctx, remote, from, block, &mine->signal, kind, SHMEM_SIGNAL_ADD, pe);
        model->plot.signal += kind;
    } else if (block == 1) {
        shmem_ctx_uint64_p(ctx, remote, *from, pe);
    } else {
        (kind % 2 ? shmem_ctx_uint64_put : shmem_ctx_uint64_put_nbi)(ctx, remote, from, block, pe);
    }
}

static void atomic(int pe)
{
    size_t at = below(CELLS), kind = below(100);
    uint64_t *remote = &mine->cells[at], *cell = &models[pe].plot.cells[at], operand = roll(), old = *cell, got;
    struct history *history = &models[pe].cells[at];
    if (staged_count == STAGE)
        quiet();
    order(history, history, 1);
    if (kind < 4) {
        uint64_t guess = old ^ (operand & 1);
        got = kind == 0   ? shmem_ctx_uint64_atomic_fetch_add(ctx, remote, operand, pe)
              : kind == 1 ? shmem_ctx_uint64_atomic_swap(ctx, remote, operand, pe)
              : kind == 2 ? shmem_ctx_uint64_atomic_compare_swap(ctx, remote, guess, operand, pe)
                          : shmem_ctx_uint64_atomic_fetch(ctx, remote, pe);
        *cell = kind == 0 ? old + operand : kind == 1 || (kind == 2 && guess == old) ? operand : old;
        compare("a fetching atomic", &got, &old, 1);
    } else if (kind < 6) {
        /* A fence does not order it, so only a cell that is at rest will do. */
        quiet();
        wanted[staged_count] = old;
        shmem_ctx_uint64_atomic_fetch_add_nbi(ctx, &staged[staged_count++], remote, operand, pe);
        *history = (struct history){fences, quiets, quiets};
        *cell += operand;
    } else if (kind < 24) {
        shmem_ctx_uint64_atomic_set(ctx, remote, *cell = operand, pe);
    } else if (kind < 34) {
        shmem_ctx_uint64_atomic_and(ctx, remote, operand, pe);
        *cell &= operand;
    } else if (kind < 44) {
        shmem_ctx_uint64_atomic_or(ctx, remote, operand, pe);
        *cell |= operand;
    } else if (kind < 64) {
        if (ctx == SHMEM_CTX_DEFAULT)
            shmem_uint64_atomic_xor(remote, operand, pe);
        else
            shmem_ctx_uint64_atomic_xor(ctx, remote, operand, pe);
        *cell ^= operand;
    } else {
        shmem_ctx_uint64_atomic_add(ctx, remote, operand, pe);
        *cell += operand;
    }
}

static void operate(void)
{
    int pe = (int)below(npes);
    size_t kind = below(1000);
    if (kind < 650) {
        transfer(pe, kind < 500);
    } else if (kind < 900) {
        atomic(pe);
    } else if (kind < 990) {
        shmem_ctx_uint64_atomic_add(ctx, &counter, kind, pe);
        totals[0] += kind;
    } else if (kind < 999) {
        fence();
    } else {
        quiet();
    }
}

/* Passes a signalled put round the ring, then compares all memory with the models. */
static void audit(uint64_t round)
{
    static struct plot whole;
    const uint64_t *letter = &pool[round % LARGEST];
    shmem_ctx_uint64_put_signal_nbi(ctx, mail, letter, MAIL, &mail_signal, 1, SHMEM_SIGNAL_ADD, (me + 1) % npes);
    shmem_signal_wait_until(&mail_signal, SHMEM_CMP_EQ, round + 1);
    compare("a signalled put", mail, letter, MAIL);
    quiet();
    shmem_barrier_all();
    for (int pe = 0; pe < npes; pe++) {
        shmem_getmem(&whole, mine, sizeof whole, pe);
        compare("a plot", (uint64_t *)&whole, (uint64_t *)&models[pe].plot, sizeof whole / 8);
    }
    totals[1] = counter;
    shmem_uint64_sum_reduce(SHMEM_TEAM_WORLD, sums, totals, 2);
    compare("the contended counter", &sums[1], &sums[0], 1);
    shmem_barrier_all();
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: %s OPERATIONS SEED\n", argv[0]);
        return 2;
    }
    shmem_init();
    me = shmem_my_pe();
    npes = shmem_n_pes();
    uint64_t share = (strtoull(argv[1], NULL, 10) + npes - 1) / npes;
    dice = seed = strtoull(argv[2], NULL, 10);
    for (size_t i = 0; i < sizeof pool / 8; i++)
        pool[i] = roll();
    dice = pool[me];
    struct plot *plots = shmem_calloc(npes, sizeof *plots);
    shmem_ctx_t contexts[2] = {SHMEM_CTX_DEFAULT};
    models = calloc(npes, sizeof *models);
    if (!plots || !models || shmem_ctx_create(SHMEM_CTX_PRIVATE, &contexts[1]) != 0) {
        fprintf(stderr, "soak: out of memory; raise SHMEM_SYMMETRIC_SIZE\n");
        shmem_global_exit(1);
    }
    mine = &plots[me];

    for (uint64_t round = 0; done < share; round++) {
        ctx = contexts[round % 2];
        for (int i = 0; i < ROUND && done < share; i++, done++)
            operate();
        audit(round);
    }
    if (me == 0)
        printf("%" PRIu64 " operations on %d PEs with seed %" PRIu64 ": no difference\n", done * npes, npes, seed);
    shmem_ctx_destroy(contexts[1]);
    shmem_finalize();
    return 0;
}
