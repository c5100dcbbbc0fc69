/* Transfers between PE 0 and the last PE, for the tests of rails and faults: `rails SCENARIO [ARGUMENT...]`. */
#include "common.h"

#include <shmem.h>

enum { WORDS = 1 << 17, ADDS = 500 };

static int me, last;
static uint64_t *source, *dest, *fetched;
static uint64_t arrived, counter, go_on;

static uint64_t pattern(uint64_t round, size_t i)
{
    return (round + 1) << 32 | i;
}

static void fill(uint64_t *words, uint64_t round)
{
    for (size_t i = 0; i < WORDS; i++)
        words[i] = pattern(round, i);
}

static void expect(const uint64_t *words, uint64_t round)
{
    for (size_t i = 0; i < WORDS; i++)
        REQUIRE(words[i] == pattern(round, i));
}

/* One call by PE 0, of a megabyte. */
static void single(const char *call)
{
    fill(source, 0);
    shmem_barrier_all();
    if (me == 0 && same(call, "put"))
        shmem_uint64_put(dest, source, WORDS, last);
    else if (me == 0 && same(call, "get"))
        shmem_uint64_get(dest, source, WORDS, last);
    else if (me == 0 && same(call, "signal"))
        shmem_uint64_put_signal(dest, source, WORDS, &arrived, 1, SHMEM_SIGNAL_SET, last);
    else if (me == 0 && same(call, "vectored_put"))
        shmem_uint64_ibput(dest, source, 512, 512, 512, WORDS / 512, last);
    else if (me == 0 && same(call, "vectored_get"))
        shmem_uint64_ibget(dest, source, 512, 512, 512, WORDS / 512, last);
    else if (me == 0 && same(call, "put_then_wait")) {
        shmem_uint64_put_nbi(dest, source, WORDS, last);
        shmem_uint64_wait_until(&arrived, SHMEM_CMP_NE, 0);
    } else if (me == 0 && same(call, "atomic"))
        shmem_uint64_atomic_fetch_inc(&counter, last);
    shmem_barrier_all();
    if (me == (strstr(call, "get") ? 0 : last))
        expect(dest, 0);
}

/* The target looks as soon as it is told to, by each of the three ways to tell it. */
static void signals(void)
{
    for (uint64_t round = 0; round < 6; round++) {
        if (me == 0) {
            fill(source, round);
            if (round % 3 == 0) {
                shmem_uint64_put_signal(dest, source, WORDS, &arrived, 1, SHMEM_SIGNAL_ADD, last);
            } else if (round % 3 == 1) {
                shmem_uint64_put_signal_nbi(dest, source, WORDS, &arrived, 1, SHMEM_SIGNAL_ADD, last);
            } else {
                shmem_uint64_put_nbi(dest, source, WORDS, last);
                shmem_fence();
                shmem_uint64_p(&arrived, round + 1, last);
            }
        } else if (me == last) {
            shmem_uint64_wait_until(&arrived, SHMEM_CMP_EQ, round + 1);
            expect(dest, round);
        }
        shmem_barrier_all();
    }
}

/* The target clears a flag as soon as it sees it, so a put that landed twice would set it again. */
static void replay(void)
{
    for (int round = 0; round < 200; round++) {
        if (me == 0) {
            shmem_uint64_p(&arrived, 1, last);
        } else if (me == last) {
            shmem_uint64_wait_until(&arrived, SHMEM_CMP_EQ, 1);
            arrived = 0;
        }
        shmem_barrier_all();
        REQUIRE(arrived == 0);
        shmem_barrier_all();
    }
}

/* Every PE puts to the next, gets from it and adds to it, round after round. With transfers in flight, PE 0
 * runs the command `down`; a round later it runs `up`, and the rounds go on for two seconds more. */
static void outage(const char *down, const char *up)
{
    int next = (me + 1) % (last + 1);
    double longest = 0, end = 0;
    for (uint64_t round = 0;; round++) {
        fill(source, round);
        shmem_barrier_all();
        double start = seconds(CLOCK_MONOTONIC);
        shmem_uint64_put_nbi(dest, source, WORDS, next);
        shmem_uint64_get_nbi(fetched, source, WORDS, next);
        for (int i = 0; i < ADDS; i++) {
            if (me == 0 && round == 2 && i == ADDS / 2)
                REQUIRE(system(down) == 0);
            shmem_uint64_atomic_inc(&counter, next);
        }
        REQUIRE(shmem_uint64_atomic_fetch_inc(&counter, next) < (round + 1) * (ADDS + 1));
        shmem_barrier_all();
        double now = seconds(CLOCK_MONOTONIC);
        longest = now - start > longest ? now - start : longest;
        if (me == 0 && round == 3) {
            REQUIRE(system(up) == 0);
            end = now + 2;
        }
        /* Old data that came late would show here. */
        nap_us(round < 3 ? 0 : 100000);
        expect(dest, round);
        expect(fetched, round);
        REQUIRE(counter == (round + 1) * (ADDS + 1));
        go_on = round < 3 || now < end;
        shmem_uint64_broadcast(SHMEM_TEAM_WORLD, &arrived, &go_on, 1, 0);
        if (!arrived)
            break;
    }
    if (me == 0)
        printf("%.2f\n", longest);
}

int main(int argc, char **argv)
{
    shmem_init();
    me = shmem_my_pe();
    last = shmem_n_pes() - 1;
    source = shmem_calloc(3 * WORDS, sizeof *source);
    REQUIRE(source && argc > 1);
    dest = source + WORDS;
    fetched = dest + WORDS;
    if (same(argv[1], "signals"))
        signals();
    else if (same(argv[1], "replay"))
        replay();
    else if (same(argv[1], "outage") && argc == 4)
        outage(argv[2], argv[3]);
    else
        single(argv[1]);
    shmem_finalize();
    return 0;
}
