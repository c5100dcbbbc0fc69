/* Each program here has a race, unless it is given an argument. It runs on three PEs.
 *
 * Its `Expect:` lines say what the report holds, and the lines that race are marked "here". */
#define _GNU_SOURCE
#include <shmem.h>
#include <stdbool.h>
#include <stdio.h>

static void exhibit(int me, bool mended);

/* The compiler cannot drop a load whose value goes here. */
static inline void use(long value)
{
    __asm__ volatile("" : : "r"(value));
}

int main(int argc, char **argv)
{
    int provided;
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided);
    exhibit(shmem_my_pe(), argc > 1 && argv[1][0] != 0);
    shmem_barrier_all();
    if (shmem_my_pe() == 1) puts("ran to the end");
    shmem_finalize();
    return 0;
}
