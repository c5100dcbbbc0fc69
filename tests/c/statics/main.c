/* Says whether other PEs reach the statics by load and store, and checks that they behave as statics either way.
 * Its argument is a library to load the OpenSHMEM functions from; with -DLINKED they are linked. */
#include "../common.h"

#include <dlfcn.h>
#include <shmem.h>
#include <sys/wait.h>

#ifdef LINKED
#define CALL(function) function
#else
#define CALL(function) ((__typeof__(function) *)dlsym(dlopen(argv[argc - 1], RTLD_NOW), #function))
#endif

int prepared, in_child;
static long inbox;

int main(int argc, char **argv)
{
    (void)argc, (void)argv;
    CALL(shmem_init)();
    int other = 1 - CALL(shmem_my_pe)(), status;
    pid_t child = fork();
    if (child == 0)
        _exit(prepared + 2 * in_child);
    REQUIRE(waitpid(child, &status, 0) == child && in_child == 0 && WEXITSTATUS(status) == 3 * prepared);
    CALL(shmem_long_p)(&inbox, 5, other);
    CALL(shmem_barrier_all)();
    REQUIRE(inbox == 5);
    printf("%s, %s\n", CALL(shmem_ptr)(&inbox, other) ? "direct" : "slow", prepared ? "handlers" : "no handlers");
    CALL(shmem_finalize)();
    return 0;
}
