/* Makes COUNT allocations, teams and contexts, all alive at once, uses and ends each, and prints the time and
 * the memory that each kind took on PE 0: `scale COUNT`. */
#include "common.h"
#include "resident.h"

#include <shmem.h>

static double began;
static size_t held;

static void begin(void)
{
    shmem_barrier_all();
    began = seconds(CLOCK_MONOTONIC);
    held = resident_bytes();
}

static void report(const char *what, size_t peak)
{
    if (shmem_my_pe() == 0)
        printf("%s: %.4f s, %zu KiB\n", what, seconds(CLOCK_MONOTONIC) - began,
               peak > held ? (peak - held) / KIB : 0);
}

int main(int argc, char **argv)
{
    static long total, one = 1;
    REQUIRE(argc == 2);
    int count = atoi(argv[1]);
    void **blocks = calloc(count + 1, sizeof *blocks);
    shmem_team_t *teams = calloc(count + 1, sizeof *teams);
    shmem_ctx_t *contexts = calloc(count + 1, sizeof *contexts);
    shmem_init();
    int npes = shmem_n_pes();

    begin();
    for (int i = 0; i < count; i++)
        REQUIRE((blocks[i] = shmem_malloc(64 + i % 1000)));
    size_t peak = resident_bytes();
    for (int first = 0; first < 2; first++)
        for (int i = first; i < count; i += 2)
            shmem_free(blocks[i]);
    report("allocations", peak);

    begin();
    for (int i = 0; i < count; i++) {
        REQUIRE(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, npes, NULL, 0, &teams[i]) == 0);
        shmem_long_sum_reduce(teams[i], &total, &one, 1);
        REQUIRE(total == npes);
    }
    peak = resident_bytes();
    for (int i = 0; i < count; i++)
        shmem_team_destroy(teams[i]);
    report("teams", peak);

    total = 0;
    begin();
    for (int i = 0; i < count; i++) {
        REQUIRE(shmem_ctx_create(0, &contexts[i]) == 0);
        shmem_ctx_long_atomic_inc(contexts[i], &total, (shmem_my_pe() + 1) % npes);
    }
    peak = resident_bytes();
    for (int i = 0; i < count; i++)
        shmem_ctx_destroy(contexts[i]);
    report("contexts", peak);

    shmem_barrier_all();
    REQUIRE(total == count);
    if (shmem_my_pe() == 0)
        printf("resident: %zu KiB\n", resident_bytes() / KIB);
    shmem_finalize();
    return 0;
}
