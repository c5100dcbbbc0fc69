/* The pages behind the heap and the statics: `pages CASE`. Each PE prints "ok". */
#include "common.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <shmem.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

static int me, npes, right;
static char grid[64 * MIB];

/* A figure of a file in /proc, in bytes. */
static size_t figure(const char *path, const char *name)
{
    char line[256];
    size_t kibibytes = 0;
    FILE *file = fopen(path, "r");
    REQUIRE(file);
    while (fgets(line, sizeof line, file))
        if (strncmp(line, name, strlen(name)) == 0)
            kibibytes += strtoul(line + strlen(name), NULL, 10);
    fclose(file);
    return kibibytes * KIB;
}

static size_t huge(void)
{
    return figure("/proc/self/smaps_rollup", "ShmemPmdMapped:");
}

/* What of these bytes is in memory, whoever has mapped it. */
static size_t resident(void *start, size_t bytes)
{
    size_t page = sysconf(_SC_PAGESIZE), count = 0;
    unsigned char *marks = malloc(bytes / page);
    REQUIRE(mincore((void *)((uintptr_t)start / page * page), bytes, marks) == 0);
    for (size_t i = 0; i < bytes / page; i++)
        count += marks[i] & 1;
    free(marks);
    return count * page;
}

static void large_block(void)
{
    char *block = shmem_malloc(32 * MIB);
    memset(block, 1, 32 * MIB);
    REQUIRE(huge() >= 30 * MIB);
    shmem_barrier_all();
    for (size_t at = 0; at < 32 * MIB; at += 4 * KIB)
        shmem_char_p(block + at, 2, right);
    REQUIRE(huge() >= 60 * MIB);
}

/* Blocks too small to get huge pages at once. Their contents change while they are promoted. */
static void promoted(void)
{
    enum { BLOCKS = 8, WORDS = MIB / 4 };
    long *blocks[BLOCKS], rounds = 0;
    /* Full pages that cannot be promoted do not hold up the rest. */
    char *guarded = memset(shmem_align(2 * MIB, 2 * MIB), 1, 2 * MIB);
    REQUIRE(mprotect(guarded, 2 * MIB, PROT_NONE) == 0);
    for (int i = 0; i < BLOCKS; i++)
        blocks[i] = shmem_calloc(WORDS, sizeof(long));
    char *unused = shmem_malloc(8 * MIB);
    unused[4 * MIB] = 1;
    static int is_done, all_are;
    for (double start = seconds(CLOCK_MONOTONIC); !all_are; rounds++) {
        REQUIRE(seconds(CLOCK_MONOTONIC) - start < 40);
        for (int i = 0; i < BLOCKS; i++)
            for (size_t at = 0; at < WORDS; at += 512)
                shmem_long_atomic_inc(&blocks[i][at], right);
        is_done = huge() >= 14 * MIB;
        shmem_int_min_reduce(SHMEM_TEAM_WORLD, &all_are, &is_done, 1);
    }
    shmem_barrier_all();
    for (int i = 0; i < BLOCKS; i++)
        for (size_t at = 0; at < WORDS; at += 512)
            REQUIRE(blocks[i][at] == rounds);
    REQUIRE(resident(unused + 2 * MIB, 6 * MIB) < MIB);
}

static void sparse(void)
{
    char *block = shmem_calloc(3, GIB);
    for (size_t at = 0; at < 3 * GIB; at += 256 * MIB)
        shmem_char_p(block + at, 1, right);
    shmem_barrier_all();
    nap_us(100000);
    REQUIRE(block[GIB] == 1 && resident(block, 3 * GIB) < 32 * MIB);
}

/* For a cgroup of 256 MiB. The machine could commit the first block on each PE, and the cgroup only the second. */
static void untouched(void)
{
    char *block = shmem_malloc(192 * MIB);
    REQUIRE(resident(block, 192 * MIB) == 0);
    REQUIRE(resident(shmem_malloc(16 * MIB), 16 * MIB) == 16 * MIB);
}

static void refused(void)
{
    REQUIRE(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0);
    char *block = shmem_calloc(32, MIB);
    shmem_char_p(block + 31 * MIB, 1, right);
    shmem_barrier_all();
    REQUIRE(block[0] == 0 && block[31 * MIB] == 1 && huge() == 0 && resident(block, 32 * MIB) < MIB);
}

static void lazy(void)
{
    char *block = shmem_malloc(64 * MIB);
    REQUIRE(resident(block, 64 * MIB) == 0);
    memset(block, 1, 64 * MIB);
    nap_us(100000);
    REQUIRE(huge() == 0);
}

static void reused(void)
{
    struct rusage first, last;
    for (int step = 0; step < 5; step++) {
        char *block = step % 2 ? shmem_malloc(64 * MIB) : shmem_calloc(64, MIB);
        REQUIRE(step % 2 || (block[0] == 0 && block[33 * MIB] == 0 && block[64 * MIB - 1] == 0));
        memset(block, 1, 64 * MIB);
        shmem_free(block);
        getrusage(RUSAGE_SELF, step ? &last : &first);
    }
    REQUIRE(last.ru_minflt - first.ru_minflt < 500);
}

static void given_back(void)
{
    enum { BLOCKS = 40 };
    char *blocks[BLOCKS], *live = NULL;
    for (int i = 0; i < BLOCKS; i++) {
        memset(blocks[i] = shmem_malloc(10 * MIB), 1, 10 * MIB);
        if (i == 3)
            *(live = shmem_malloc(1)) = 7;
    }
    for (int i = 0; i < BLOCKS; i++)
        shmem_free(blocks[i]);
    REQUIRE(*live == 7 && resident(blocks[0], 402 * MIB) <= 258 * MIB);
    REQUIRE(resident(blocks[BLOCKS - 1] + 2 * MIB, 4 * MIB) == 4 * MIB);
}

static void private_statics(void)
{
    long sum = 0;
    for (size_t at = 0; at < sizeof grid; at += 4 * KIB)
        sum += *(volatile char *)&grid[at];
    REQUIRE(sum == 0 && figure("/proc/self/status", "RssShmem:") < 8 * MIB && !shmem_ptr(grid, right));
    shmem_barrier_all();
    shmem_char_p(&grid[MIB], 5, right);
    shmem_barrier_all();
    REQUIRE(grid[MIB] == 5);
}

/* The mask of the NUMA nodes that hold a new block, which a peer writes first. */
static unsigned nodes_of_block(size_t bytes)
{
    unsigned nodes = 0;
    char *block = shmem_align(2 * MIB, bytes);
    for (size_t at = 0; at < bytes; at += MIB + 4 * KIB)
        shmem_char_p(block + at, 1, (me + npes / 2) % npes);
    shmem_barrier_all();
    for (size_t at = 0; at < bytes; at += MIB + 4 * KIB) {
        int node = -1;
        REQUIRE(syscall(SYS_get_mempolicy, &node, NULL, 0, block + at, MPOL_F_NODE | MPOL_F_ADDR) == 0);
        nodes |= 1u << node;
    }
    return nodes;
}

static void placed(void)
{
    unsigned own, small = nodes_of_block(8 * MIB), large = nodes_of_block(16 * MIB);
    REQUIRE(getcpu(NULL, &own) == 0 && huge() + figure("/proc/self/status", "HugetlbPages:") >= 16 * MIB);
    printf("PE %d runs on node %u, with small pages on %u and huge ones on %u\n", me, own, small, large);
}

static void reserved(void)
{
    char *block = shmem_calloc(4, MIB);
    shmem_char_p(block + 3 * MIB, 1, right);
    shmem_barrier_all();
    REQUIRE(block[3 * MIB] == 1 && figure("/proc/self/status", "HugetlbPages:") >= 4 * MIB);
    shmem_free(block);
    REQUIRE((block = shmem_calloc(4, MIB)) && block[3 * MIB] == 0);
}

/* Every PE touches all of the others' blocks, and PE 0 prints the size of its page tables. */
static void page_tables(void)
{
    char *block = memset(shmem_malloc(64 * MIB), 1, 64 * MIB);
    shmem_barrier_all();
    for (int pe = 0; pe < npes; pe++)
        for (size_t at = 0; at < 64 * MIB; at += 4 * KIB)
            REQUIRE(shmem_char_g(block + at, pe) == 1);
    shmem_barrier_all();
    if (me == 0)
        printf("%zu KiB of page tables\n", figure("/proc/self/status", "VmPTE:") / KIB);
    shmem_barrier_all();
}

int main(int argc, char **argv)
{
    REQUIRE(argc >= 2);
    /* What numactl does. */
    if (argc == 4) {
        unsigned long nodes = strtoul(argv[3], NULL, 10);
        REQUIRE(syscall(SYS_set_mempolicy, same(argv[2], "bind") ? MPOL_BIND : MPOL_INTERLEAVE, &nodes, 64) == 0);
    }
    shmem_init();
    me = shmem_my_pe(), npes = shmem_n_pes(), right = (me + 1) % npes;
#define CASE(name)            \
    if (same(argv[1], #name)) \
        return name(), shmem_finalize(), puts("ok") < 0;
    CASE(large_block) CASE(promoted) CASE(sparse) CASE(lazy) CASE(reused) CASE(given_back) CASE(private_statics)
    CASE(untouched) CASE(refused) CASE(placed) CASE(reserved) CASE(page_tables)
    return 2;
}
