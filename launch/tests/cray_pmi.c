/* A stand-in for Cray's libpmi.so: linked with Slurm's libpmi2, whose PMI-2 calls it thereby offers.
 *
 * A Cray launcher passes no PMI_FD, so the test renames that, and it gets its name back as this is loaded. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern char **environ;
int PMI2_Init(int *spawned, int *size, int *rank, int *application);

__attribute__((constructor)) static void load(void)
{
    const char *descriptor = getenv("HIDDEN_PMI_FD");
    int ignored[4];
    /* Cray's would fork the node's PEs again. */
    if (!getenv("PMI_NO_FORK"))
        abort();
    if (descriptor)
        setenv("PMI_FD", descriptor, 1);
    /* Neither may reach the process's own environment, which the program's threads may be reading. */
    for (char **pair = environ; *pair; pair++)
        if (strncmp(*pair, "PMI_NO_FORK=", 12) == 0 || strncmp(*pair, "PMI_FD=", 7) == 0)
            abort();
    /* As an MPI library in the same process would have. */
    if (getenv("STARTED_BY_MPI"))
        PMI2_Init(ignored, ignored + 1, ignored + 2, ignored + 3);
}

/* Cray's counts the processes of the node, of which the test has two. */
int PMI2_Info_GetSize(int *size)
{
    *size = 2;
    return 0;
}

/* Cray's ends only the caller unless the flag is set. */
int PMI2_Abort(int all, const char *reason)
{
    int (*slurms)(int, const char *) = dlsym(RTLD_NEXT, "PMI2_Abort");
    fprintf(stderr, "PMI2_Abort(%d, %s)\n", all, reason);
    if (all)
        slurms(all, reason);
    exit(99);
}
