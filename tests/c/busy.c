/* One long operation, for a slow link: `busy OPERATION WHO MIB`. Prints the seconds that it took.
 *
 * With WHO "one", PE 1 works on PE 0, which watches it, while the other PEs only wait. With "both", PE 0 does the
 * same to PE 1. A collective takes "all". With a PE's number, that PE is stopped after a second. */
#include "common.h"

#include <shmem.h>
#include <shmemx.h>
#include <signal.h>

enum { BLOCK = 1024 };

static int me, pes;
static size_t words;
static uint64_t *source, *dest, arrived;

static uint64_t pattern(int pe, size_t i)
{
    return (uint64_t)(pe + 1) << 32 | i;
}

static void expect(size_t at, size_t count, int pe, size_t from)
{
    for (size_t i = 0; i < count; i++)
        REQUIRE(dest[at + i] == pattern(pe, from + i));
}

static void transfer(const char *operation, int pe)
{
    shmem_ctx_t context = SHMEM_CTX_DEFAULT;
    if (strstr(operation, "private"))
        REQUIRE(shmem_ctx_create(SHMEM_CTX_PRIVATE, &context) == 0);
    if (same(operation, "get") || same(operation, "get_private")) {
        shmem_ctx_uint64_get(context, dest, source, words, pe);
    } else if (same(operation, "put") || same(operation, "put_private")) {
        shmem_ctx_uint64_put(context, dest, source, words, pe);
    } else if (same(operation, "get_nbi")) {
        /* Only the service thread sees this one through. */
        shmem_uint64_get_nbi(dest, source, words, pe);
        while (!*(volatile uint64_t *)&dest[words - 1])
            nap_us(10000);
    } else if (same(operation, "put_nbi")) {
        for (size_t at = 0; at < words; at += 4 * BLOCK)
            shmem_uint64_put_nbi(dest + at, source + at, 4 * BLOCK, pe);
    } else if (same(operation, "get_blocks")) {
        shmem_uint64_ibget(dest, source, BLOCK, BLOCK, BLOCK, words / BLOCK, pe);
    } else if (same(operation, "put_blocks")) {
        shmem_uint64_ibput(dest, source, BLOCK, BLOCK, BLOCK, words / BLOCK, pe);
    } else if (same(operation, "get_strided")) {
        for (int half = 0; half < 2; half++)
            shmem_uint64_iget(dest + half, source + half, 2, 2, words / 2, pe);
    } else if (same(operation, "put_strided")) {
        for (int half = 0; half < 2; half++)
            shmem_uint64_iput(dest + half, source + half, 2, 2, words / 2, pe);
    } else {
        REQUIRE(same(operation, "put_signal"));
        shmem_uint64_put_signal(dest, source, words, &arrived, 1, SHMEM_SIGNAL_SET, pe);
    }
    shmem_ctx_quiet(context);
}

static void between_two(const char *operation, int both)
{
    int is_origin = me == 1 || (me == 0 && both), is_target = me == 0 || (me == 1 && both);
    if (strstr(operation, "message")) {
        shmemx_request_t request;
        if (is_origin)
            shmemx_send_nbi(source, words * sizeof *source, 7, 1 - me, &request);
        if (is_target)
            REQUIRE(shmemx_recv(dest, words * sizeof *dest, 7, 1 - me, NULL) == 0);
        if (is_origin)
            REQUIRE(shmemx_request_wait(&request, NULL) == 0);
    } else if (is_origin) {
        transfer(operation, 1 - me);
    }
    shmem_barrier_all();
    if (strstr(operation, "get") ? is_origin : is_target)
        expect(0, words, 1 - me, 0);
}

/* Whether `operation` names a collective. If so, it has been done. */
static int collective(const char *operation)
{
    size_t share = words / pes;
    if (strstr(operation, "broadcast")) {
        shmem_uint64_broadcast(SHMEM_TEAM_WORLD, dest, source, words, 1);
        expect(0, words, 1, 0);
    } else if (strstr(operation, "alltoall")) {
        shmem_uint64_alltoall(SHMEM_TEAM_WORLD, dest, source, share);
        for (int pe = 0; pe < pes; pe++)
            expect(pe * share, share, pe, me * share);
    } else if (strstr(operation, "collect")) {
        shmem_uint64_collect(SHMEM_TEAM_WORLD, dest, source, share);
        for (int pe = 0; pe < pes; pe++)
            expect(pe * share, share, pe, 0);
    } else if (strstr(operation, "reduce")) {
        shmem_uint64_max_reduce(SHMEM_TEAM_WORLD, dest, source, words);
        expect(0, words, pes - 1, 0);
    } else if (strstr(operation, "scan")) {
        shmem_uint64_sum_inscan(SHMEM_TEAM_WORLD, dest, source, words);
        REQUIRE(dest[words - 1] % (UINT64_C(1) << 32) == (me + 1) * (words - 1));
    } else {
        return 0;
    }
    shmem_barrier_all();
    return 1;
}

static void stop(int number)
{
    (void)number;
    raise(SIGSTOP);
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 4);
    const char *operation = argv[1], *who = argv[2];
    shmem_init();
    me = shmem_my_pe(), pes = shmem_n_pes();
    words = atoi(argv[3]) * MIB / sizeof *source;
    dest = shmem_calloc(words, sizeof *dest);
    /* What is not symmetric travels in packets. */
    source = (strstr(operation, "copied") ? malloc : shmem_malloc)(words * sizeof *source);
    REQUIRE(source && dest);
    for (size_t i = 0; i < words; i++)
        source[i] = pattern(me, i);
    shmem_barrier_all();
    if (*who == '0' + me) {
        signal(SIGALRM, stop);
        alarm(1);
    }
    double start = seconds(CLOCK_MONOTONIC);
    if (!collective(operation))
        between_two(operation, same(who, "both"));
    if (me == 0)
        printf("%.2f\n", seconds(CLOCK_MONOTONIC) - start);
    shmem_finalize();
    return 0;
}
