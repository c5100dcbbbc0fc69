/* On a machine with a NUMA node for each PE, and a provider that pins: the PEs run on different nodes, and each one's
 * heap is pinned on its own, though another PE was the first to write there. */
#include "common.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <shmem.h>
#include <sys/syscall.h>

#define LEN (16 * MIB)

static size_t pinned_bytes(void)
{
    char line[256];
    size_t kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    REQUIRE(status);
    while (fgets(line, sizeof line, status))
        sscanf(line, "VmPin: %zu", &kib);
    fclose(status);
    return kib * KIB;
}

int main(void)
{
    static unsigned node;
    shmem_init();
    int next = (shmem_my_pe() + 1) % shmem_n_pes(), home;
    REQUIRE(getcpu(NULL, &node) == 0);
    char *block = shmem_malloc(LEN);
    REQUIRE(block && shmem_uint_g(&node, next) != node);
    for (size_t offset = 0; offset < LEN; offset += MIB)
        shmem_char_p(block + offset, 1, next);
    shmem_barrier_all();
    for (size_t offset = 0; offset < LEN; offset += MIB) {
        REQUIRE(syscall(SYS_get_mempolicy, &home, NULL, 0, block + offset, MPOL_F_NODE | MPOL_F_ADDR) == 0);
        REQUIRE(block[offset] == 1 && (unsigned)home == node);
    }
    REQUIRE(pinned_bytes() >= LEN);
    shmem_finalize();
    return 0;
}
