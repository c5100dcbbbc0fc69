/* What a PE costs while it does nothing: `idle memory` prints KiB, `idle cpu` shares of a core. */
#include "resident.h"

#include <shmem.h>

static long flag, lock;

/* PE 0 holds the others up for a second: PE 1 in wait_until, PE 2 on a lock, the rest in a barrier. */
static void wait_a_second(int me)
{
    if (me == 0)
        shmem_set_lock(&lock);
    shmem_barrier_all();
    double cpu = seconds(CLOCK_PROCESS_CPUTIME_ID), wall = seconds(CLOCK_MONOTONIC);
    if (me == 0) {
        nap_us(1000000);
        shmem_long_atomic_set(&flag, 1, 1);
        shmem_clear_lock(&lock);
    } else if (me == 1) {
        shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
    } else if (me == 2) {
        shmem_set_lock(&lock);
        shmem_clear_lock(&lock);
    }
    shmem_barrier_all();
    cpu = seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu;
    wall = seconds(CLOCK_MONOTONIC) - wall;
    printf("%s %f\n", (const char *[]){"sleep", "wait_until", "lock", "barrier"}[me < 3 ? me : 3],
           cpu / wall);
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    shmem_init();
    if (same(argv[1], "memory")) {
        REQUIRE(shmem_calloc(32, GIB));
        printf("resident %zu\n", resident_bytes() / KIB);
    } else {
        wait_a_second(shmem_my_pe());
    }
    shmem_finalize();
    return 0;
}
