/* MPI and OpenSHMEM in one program: `with_mpi FIRST LAST` names what starts first and what ends last. */
#include "common.h"

#include <mpi.h>
#include <shmem.h>

static long by_shmem, one = 1;

static void use_shmem(void)
{
    by_shmem = 0;
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &by_shmem, &one, 1);
    REQUIRE(by_shmem == shmem_n_pes());
}

static long use_mpi(void)
{
    long by_mpi = 0;
    MPI_Allreduce(&one, &by_mpi, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    return by_mpi;
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 3);
    if (same(argv[1], "shmem"))
        shmem_init();
    MPI_Init(&argc, &argv);
    if (same(argv[1], "mpi"))
        shmem_init();

    /* A message of MPI's goes from one symmetric block to another, and a put brings it back. */
    int rank, me = shmem_my_pe(), npes = shmem_n_pes();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int *ranks = shmem_calloc(3, sizeof *ranks), next = (rank + 1) % npes, previous = (rank + npes - 1) % npes;
    ranks[0] = me;
    MPI_Sendrecv(&ranks[0], 1, MPI_INT, next, 0, &ranks[1], 1, MPI_INT, previous, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    shmem_int_p(&ranks[2], ranks[1], ranks[1]);
    shmem_barrier_all();
    use_shmem();
    REQUIRE(ranks[2] == me && use_mpi() == npes);

    if (same(argv[2], "shmem")) {
        MPI_Finalize();
        use_shmem();
        shmem_finalize();
        shmem_init();
        use_shmem();
        shmem_finalize();
    } else {
        shmem_finalize();
        REQUIRE(use_mpi() == npes);
        MPI_Finalize();
    }
    printf("PE %d is done\n", me);
    return 0;
}
