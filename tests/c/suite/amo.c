/* Atomics under contention. The word's owner takes part, so near and far updates must exclude each other. */
#include "suite.h"

CASE(amo_exact_totals)
{
    enum { ROUNDS = 300 };
    for (enum segment segment = 0; segment < SEGMENTS; segment++) {
        /* The two narrow words share eight bytes. */
        int *narrow = CARVE_IN(segment, int, 2);
        uint64_t *wide = CARVE_IN(segment, uint64_t, 2), all_bits = 0;
        const uint64_t *bits = (const uint64_t *)noise(0);
        for (int i = 0; i < ROUNDS; i++) {
            shmem_int_atomic_inc(&narrow[0], 0);
            shmem_ctx_int_atomic_add(mirror, &narrow[1], -3, MIRRORED(0));
            shmem_uint64_atomic_add(&wide[0], UINT32_MAX, 0);
            shmem_uint64_atomic_xor(&wide[1], bits[me * ROUNDS + i], 0);
        }
        shmem_ctx_quiet(mirror);
        shmem_barrier_all();
        if (me != 0)
            continue;
        for (int i = 0; i < npes * ROUNDS; i++)
            all_bits ^= bits[i];
        note("%s", segment_names[segment]);
        CHECK_EQ(narrow[0], npes * ROUNDS);
        CHECK_EQ(narrow[1], -3 * npes * ROUNDS);
        CHECK_EQ(wide[0], (uint64_t)UINT32_MAX * npes * ROUNDS);
        CHECK_EQ(wide[1], all_bits);
    }
}

/* Collective: the PEs' values together must be 0 .. count * npes - 1, each once. */
static void check_each_once(const long *values, int count)
{
    int *seen = CARVE(int, count);
    for (int i = 0; i < count; i++) {
        CHECK(0 <= values[i] && values[i] < count * npes);
        shmem_int_atomic_inc(&seen[values[i] / npes], values[i] % npes);
    }
    shmem_barrier_all();
    for (int i = 0; i < count; i++)
        CHECK_EQ(seen[i], 1);
}

CASE(amo_unique_tickets)
{
    enum { TICKETS = 200 };
    for (enum segment segment = 0; segment < SEGMENTS; segment++) {
        long *next = CARVE_IN(segment, long, 1), tickets[TICKETS];
        for (int i = 0; i < TICKETS; i++) {
            if (i % 32 == 0)
                tickets[i] = shmem_long_atomic_fetch_inc(next, npes - 1);
            else
                shmem_long_atomic_fetch_add_nbi(&tickets[i], next, 1, npes - 1);
        }
        shmem_quiet();
        note("%s", segment_names[segment]);
        check_each_once(tickets, TICKETS);
    }
}

CASE(amo_compare_swap_counts)
{
    enum { WINS = 4 };
    long *counter = CARVE(long, 1), won[WINS], guess = 0;
    for (int wins = 0; wins < WINS;) {
        long seen = shmem_long_atomic_compare_swap(counter, guess, guess + 1, 0);
        if (seen == guess)
            won[wins++] = seen++;
        guess = seen;
    }
    check_each_once(won, WINS);
}

/* Every value swapped in is swapped out once. The one left at the end stands in for the initial zero. */
CASE(amo_swap_conserves_values)
{
    enum { SWAPS = 100 };
    long *word = CARVE(long, 1), out[SWAPS];
    for (int i = 0; i < SWAPS; i++)
        shmem_long_atomic_swap_nbi(&out[i], word, 1 + me * SWAPS + i, 0);
    shmem_barrier_all();
    for (int i = 0; i < SWAPS; i++)
        out[i] = (out[i] ? out[i] : shmem_long_atomic_fetch(word, 0)) - 1;
    check_each_once(out, SWAPS);
}

CASE(amo_unsigned_add_wraps_within_its_word)
{
    uint32_t *words = CARVE(uint32_t, 2);
    shmem_uint32_atomic_add(words, UINT32_MAX, right);
    shmem_uint32_atomic_add(words, 3, right);
    shmem_barrier_all();
    CHECK_EQ(words[0], 2);
    CHECK_EQ(words[1], 0);
}
