/* A stand-in for Cray's libpmi.so: linked with Slurm's libpmi2, whose PMI-2 calls it thereby offers.
 *
 * A Cray launcher passes no PMI_FD, so the test renames that, and it gets its name back as this is loaded. */
#include <stdlib.h>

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
    /* As an MPI library in the same process would have. */
    if (getenv("STARTED_BY_MPI"))
        PMI2_Init(ignored, ignored + 1, ignored + 2, ignored + 3);
}
