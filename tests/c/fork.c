/* After a fork, parent and child each have statics of their own, and only the parent is a PE. */
#include "common.h"

#include <shmem.h>
#include <sys/wait.h>

static volatile long in_data = 1, in_bss[MIB];
static long inbox;

/* Pages of the .bss: one that the parent wrote, one that only a peer wrote, and one that nobody touched. */
enum { OWN = 0, FROM_PEER = MIB / 2, UNTOUCHED = MIB - 1 };

static void child(int go)
{
    char byte;
    REQUIRE(read(go, &byte, 1) == 1);
    REQUIRE(in_data == 2 && in_bss[OWN] == 2 && in_bss[FROM_PEER] == 2 && in_bss[UNTOUCHED] == 0);
    in_data = in_bss[OWN] = in_bss[FROM_PEER] = in_bss[UNTOUCHED] = 4;
    /* Not _exit: the library's exit handlers must know that this is no PE. */
    exit(42);
}

int main(void)
{
    shmem_init();
    int me = shmem_my_pe(), npes = shmem_n_pes(), right = (me + 1) % npes, go[2], status;
    in_data = in_bss[OWN] = 2;
    shmem_long_p((long *)&in_bss[FROM_PEER], 2, right);
    shmem_barrier_all();

    REQUIRE(pipe(go) == 0);
    pid_t pid = fork();
    REQUIRE(pid >= 0);
    if (pid == 0)
        child(go[0]);
    in_data = in_bss[OWN] = in_bss[UNTOUCHED] = 3;
    shmem_barrier_all();
    shmem_long_p((long *)&in_bss[FROM_PEER], 3, right);
    shmem_barrier_all();
    REQUIRE(write(go[1], "", 1) == 1);
    REQUIRE(waitpid(pid, &status, 0) == pid && WIFEXITED(status) && WEXITSTATUS(status) == 42);
    REQUIRE(in_data == 3 && in_bss[OWN] == 3 && in_bss[FROM_PEER] == 3 && in_bss[UNTOUCHED] == 3);

    status = system("exit 5");
    REQUIRE(WIFEXITED(status) && WEXITSTATUS(status) == 5);

    shmem_long_p(&inbox, 6, right);
    shmem_barrier_all();
    REQUIRE(inbox == 6 && shmem_long_g((long *)&in_data, right) == 3);
    shmem_finalize();
    printf("PE %d of %d\n", me, npes);
    return 0;
}
