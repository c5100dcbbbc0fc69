/* A library that starts OpenSHMEM as it is loaded, and never finalizes. With -DHOST, a program that has it linked, or
 * that loads and unloads the library which its argument names. */
#include "../common.h"

#ifdef HOST
#include <dlfcn.h>

int main(int argc, char **argv)
{
    void *library = dlopen(argc > 1 ? argv[1] : NULL, RTLD_NOW);
    int pe = *(int *)dlsym(library, "early_pe");
    REQUIRE(dlclose(library) == 0);
    nap_us(pe * 500000);
    return puts("ok") < 0;
}
#else
#include <shmem.h>

int early_pe;

__attribute__((constructor)) static void start(void)
{
    shmem_init();
    early_pe = shmem_my_pe();
    /* The others fall asleep, while the loader lets no thread start that could wake them. */
    nap_us(early_pe * 50000);
    shmem_barrier_all();
}
#endif
