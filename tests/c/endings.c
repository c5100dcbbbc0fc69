/* Jobs that end early: `endings global_exit STATUS DIRECTORY`, or `endings segfault | kill | exit | hang`.
 * PE 2 is the cause. */
#include "common.h"

#include <shmem.h>
#include <signal.h>
#include <sys/resource.h>

static long never;

/* Each PE is stuck in a different way. */
static void get_stuck(int me)
{
    char line[16];
    if (me == 0) {
        REQUIRE(fgets(line, sizeof line, stdin));
    } else if (me == 1) {
        while (!*(volatile long *)&never) {
        }
    } else if (me == 3) {
        shmem_barrier_all();
    } else if (me == 4) {
        for (;;)
            shmem_long_atomic_fetch(&never, 1);
    } else {
        shmem_long_wait_until(&never, SHMEM_CMP_NE, 0);
    }
    REQUIRE(!"a stuck PE went on");
}

static void leave_output_buffered(int me, const char *directory)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%d", directory, me);
    FILE *file = fopen(path, "w");
    REQUIRE(file);
    fprintf(file, "file of PE %d\n", me);
    printf("stdout of PE %d\n", me);
}

static void die(const char *how)
{
    printf("dying at %f\n", seconds(CLOCK_REALTIME));
    fflush(stdout);
    if (same(how, "segfault")) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        volatile int *volatile nowhere = NULL;
        *nowhere = 1;
    } else if (same(how, "kill")) {
        raise(SIGKILL);
    }
    exit(0);
}

int main(int argc, char **argv)
{
    REQUIRE(argc >= 2);
    setvbuf(stdout, NULL, _IOFBF, BUFSIZ);
    shmem_init();
    int me = shmem_my_pe();
    if (same(argv[1], "global_exit")) {
        REQUIRE(argc == 4);
        leave_output_buffered(me, argv[3]);
    } else if (same(argv[1], "hang")) {
        printf("pid %d\n", (int)getpid());
        fflush(stdout);
    }
    shmem_barrier_all();
    if (me != 2 || same(argv[1], "hang"))
        get_stuck(me);

    nap_us(100000);
    if (same(argv[1], "global_exit"))
        shmem_global_exit(atoi(argv[2]));
    else
        die(argv[1]);
    REQUIRE(!"shmem_global_exit returned");
}
