/* The bottleneck of debugging.md: each row costs more than the one before, so blocks of rows are unequal.
   With the argument `cyclic`, the rows are dealt out in turn instead. */
#include <shmem.h>
#include <string.h>

enum { ROWS = 1024, HALO = 512, STEPS = 20 };

static double result[ROWS], edge[HALO], halo[2][HALO];

static double solve(int row)
{
    double sum = 0;
    for (int term = 1; term <= row * row / 32; term++) {
        sum += 1.0 / term;
    }
    return sum;
}

int main(int argc, char **argv)
{
    shmem_init();
    int me = shmem_my_pe(), pes = shmem_n_pes(), cyclic = argc > 1 && strcmp(argv[1], "cyclic") == 0;
    for (int step = 0; step < STEPS; step++) {
        for (int row = 0; row < ROWS; row++) {
            if ((cyclic ? row % pes : row * pes / ROWS) == me) {
                shmem_double_p(&result[row], solve(row), 0);
            }
        }
        shmem_double_put(halo[0], edge, HALO, (me + 1) % pes);
        shmem_double_put(halo[1], edge, HALO, (me + pes - 1) % pes);
        shmem_barrier_all();
    }
    shmem_finalize();
    return 0;
}
