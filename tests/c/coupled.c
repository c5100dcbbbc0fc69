/* One of the executables of a job: coupled heap|static */
#include "common.h"

#include <shmem.h>

static int mine, received;

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    shmem_init();
    int next = ((mine = shmem_my_pe()) + 1) % shmem_n_pes();
    int *heap = shmem_calloc(2, sizeof *heap), *box = same(argv[1], "static") ? &received : heap;
    shmem_int_put(box, &mine, 1, next);
    shmem_barrier_all();
    shmem_int_sum_reduce(SHMEM_TEAM_WORLD, &heap[1], &mine, 1);
    printf("PE %d got %d, sum %d, statics %d\n", mine, *box, heap[1], shmem_addr_accessible(&received, next));
    shmem_finalize();
    return 0;
}
