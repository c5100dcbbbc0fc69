/* Thread-locals that are larger than any default stack must leave the library's threads theirs. */
#include "common.h"

#include <shmemx.h>

_Thread_local char scratch[16 * MIB];
static long handled;

static void on_request(shmemx_am_token_t token, const void *payload, size_t size, int pe, void *argument)
{
    volatile char deep[MIB];
    (void)token, (void)payload, (void)size, (void)pe, (void)argument;
    for (size_t at = sizeof deep; at > 0; at -= KIB)
        deep[at - 1] = scratch[at];
    handled = 1;
}

int main(void)
{
    shmem_init();
    shmemx_am_register(0, on_request, NULL);
    shmem_barrier_all();
    shmemx_am_request(0, "", 0, (shmem_my_pe() + 1) % shmem_n_pes());
    shmem_finalize();
    REQUIRE(handled);
    puts("ok");
    return 0;
}
