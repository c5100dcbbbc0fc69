/* Output that only exit() flushes, in a job that ends early: `streams DIRECTORY HOW`.
 * HOW is `one` or `all`, for who calls shmem_global_exit, `lost`, or `stuck` for an exit handler that never ends. */
#include "common.h"

#include <fstream>
#include <iostream>
#include <shmem.h>
#include <string>

static long never;

/* Its destructor makes a collective call before the stream is closed. */
static struct Results {
    std::ofstream file;
    long *block = nullptr;
    ~Results()
    {
        if (block)
            shmem_barrier_all();
        shmem_free(block);
    }
} results;

int main(int argc, char **argv)
{
    REQUIRE(argc == 3);
    std::ios::sync_with_stdio(false);
    shmem_init();
    int me = shmem_my_pe();
    results.block = static_cast<long *>(shmem_malloc(8));
    results.file.open(std::string(argv[1]) + "/" + std::to_string(me));
    results.file << "file of PE " << me << '\n';
    std::cout << "stdout of PE " << me << '\n';
    if (me == 2 && same(argv[2], "stuck"))
        atexit([] { nap_us(600000000); });
    shmem_barrier_all();
    if (me == 0 || same(argv[2], "all")) {
        nap_us(100000);
        if (!same(argv[2], "lost"))
            shmem_global_exit(7);
        results.block = nullptr;
        return 7;
    }
    while (me == 1 && !shmem_long_test(&never, SHMEM_CMP_NE, 0)) {
    }
    if (me == 2)
        shmem_long_wait_until(&never, SHMEM_CMP_NE, 0);
    shmem_sync_all();
    REQUIRE(!"a waiting PE went on");
}
