/* Prints the median put (with quiet) and get from PE 0 to PE 1. `rails bandwidth` gives Mbit/s at 8 MiB, and
 * `rails latency` microseconds at 8 bytes. The script beside it runs both.
 */
#define _POSIX_C_SOURCE 200809L

#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { LARGE = 8 << 20, LARGE_SAMPLES = 3, SMALL_SAMPLES = 5001 };

static char data[LARGE];

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_us(void (*move)(void *, const void *, size_t, int), size_t bytes, int samples)
{
    static double us[SMALL_SAMPLES];
    for (int i = 0; i < samples; i++) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        move(data, data, bytes, 1);
        shmem_quiet();
        clock_gettime(CLOCK_MONOTONIC, &end);
        us[i] = (end.tv_sec - start.tv_sec) * 1e6 + (end.tv_nsec - start.tv_nsec) / 1e3;
    }
    qsort(us, samples, sizeof *us, ascending);
    return us[samples / 2];
}

int main(int argc, char **argv)
{
    shmem_init();
    if (shmem_my_pe() == 0) {
        int small = argc > 1 && argv[1][0] == 'l';
        size_t bytes = small ? 8 : LARGE;
        int samples = small ? SMALL_SAMPLES : LARGE_SAMPLES;
        double put = median_us(shmem_putmem, bytes, samples), get = median_us(shmem_getmem, bytes, samples);
        printf("%.1f %.1f\n", small ? put : 8.0 * bytes / put, small ? get : 8.0 * bytes / get);
    }
    shmem_finalize();
    return 0;
}
