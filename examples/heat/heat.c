/* Heat diffusion on a square with cold edges, by a five-point stencil. The twin of main.rs, which explains it.
 *
 *   oshcc -O3 heat.c -o heat -lm && oshrun -n 2 ./heat [side] [steps]
 */
#include <float.h>
#include <math.h>
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static const double TOLERANCE = 1e-9;

struct halos {
    double *slots;
    uint64_t *arrived[4];
    int pe;
    int neighbours[2]; /* above and below, or -1 */
    size_t width, rows;
};

static void send(const struct halos *halos, const double *grid, size_t step)
{
    for (int side = 0; side < 2; side++) {
        size_t slot = step % 2 * 2 + 1 - side, row = side ? halos->rows : 1;
        if (halos->neighbours[side] >= 0)
            shmem_double_put_signal(halos->slots + slot * halos->width, grid + row * halos->width, halos->width,
                                    halos->arrived[slot], step + 1, SHMEM_SIGNAL_SET, halos->neighbours[side]);
    }
}

static void receive(const struct halos *halos, double *grid, size_t step)
{
    for (int side = 0; side < 2; side++) {
        size_t slot = step % 2 * 2 + side, row = side ? halos->rows + 1 : 0;
        if (halos->neighbours[side] < 0)
            continue;
        shmem_signal_wait_until(halos->arrived[slot], SHMEM_CMP_GT, step);
        shmem_double_get(grid + row * halos->width, halos->slots + slot * halos->width, halos->width, halos->pe);
    }
}

__attribute__((noinline)) static void relax(double *restrict new, const double *restrict old, size_t row,
                                            size_t width)
{
    const double *up = old + (row - 1) * width, *centre = up + width, *down = centre + width;
    new += row * width;
    for (size_t x = 1; x < width - 1; x++)
        new[x] = 0.2 * (up[x] + centre[x - 1] + centre[x] + centre[x + 1] + down[x]);
}

static void *checked(void *block)
{
    if (!block) {
        fprintf(stderr, "heat: out of memory; give a smaller side\n");
        shmem_global_exit(1);
    }
    return block;
}

static int run(size_t side, size_t steps, int pe, int npes)
{
    static size_t wrong, errors;
    size_t first = pe * side / npes, rows = (pe + 1) * side / npes - first, width = side + 2;
    struct halos halos = {.slots = checked(shmem_calloc(4 * width, sizeof(double))),
                          .pe = pe,
                          .neighbours = {pe - 1, pe + 1 < npes ? pe + 1 : -1},
                          .width = width,
                          .rows = rows};
    for (int slot = 0; slot < 4; slot++)
        halos.arrived[slot] = checked(shmem_calloc(1, sizeof(uint64_t)));

    double angle = acos(-1) / (side + 1);
    double *old = checked(calloc((rows + 2) * width, sizeof *old));
    double *new = checked(calloc((rows + 2) * width, sizeof *new));
    for (size_t y = 1; y <= rows; y++)
        for (size_t x = 1; x <= side; x++)
            new[y * width + x] = old[y * width + x] = sin(angle * (first + y)) * sin(angle * x);

    struct timespec start, end;
    shmem_barrier_all();
    timespec_get(&start, TIME_UTC);
    send(&halos, old, 0);
    for (size_t step = 0; step < steps; step++) {
        receive(&halos, old, step);
        relax(new, old, 1, width);
        relax(new, old, rows, width);
        send(&halos, new, step + 1);
        for (size_t row = 2; row < rows; row++)
            relax(new, old, row, width);
        double *spare = old;
        old = new;
        new = spare;
    }
    shmem_barrier_all();
    timespec_get(&end, TIME_UTC);
    double seconds = (end.tv_sec - start.tv_sec) + (end.tv_nsec - start.tv_nsec) * 1e-9;

    double height = pow(0.2 + 0.8 * cos(angle), steps);
    for (size_t y = 1; y <= rows; y++)
        for (size_t x = 1; x <= side; x++) {
            double exact = height * sin(angle * (first + y)) * sin(angle * x);
            wrong += !(fabs(old[y * width + x] - exact) <= TOLERANCE * height + DBL_MIN);
        }
    shmem_size_sum_reduce(SHMEM_TEAM_WORLD, &errors, &wrong, 1);
    if (pe == 0) {
        printf("Heat: %zu steps of %zu x %zu points on %d PEs in %.3f s\n", steps, side, side, npes, seconds);
        printf("Mpoints/s: %.3f\n", (double)(side * side) * steps / seconds * 1e-6);
        printf("errors: %zu\n", errors);
    }
    free(old);
    free(new);
    return errors != 0;
}

/* Returns 0 unless the text is a number in the range. */
static size_t number(const char *text, long least, long most)
{
    char *end;
    long value = strtol(text, &end, 10);
    return !*end && value >= least && value <= most ? value : 0;
}

int main(int argc, char **argv)
{
    shmem_init();
    int pe = shmem_my_pe(), npes = shmem_n_pes(), status = 2;
    size_t usual = npes > 256 ? npes : 256;
    size_t side = argc > 1 ? number(argv[1], npes, 1 << 20) : usual;
    size_t steps = argc > 2 ? number(argv[2], 1, 1 << 30) : 20000;
    if (side && steps && argc <= 3)
        status = run(side, steps, pe, npes);
    else if (pe == 0)
        fprintf(stderr, "usage: heat [side: %d to %d, default %zu] [steps: 1 to %d, default 20000]\n", npes,
                1 << 20, usual, 1 << 30);
    fflush(stdout);
    shmem_finalize();
    return status;
}
