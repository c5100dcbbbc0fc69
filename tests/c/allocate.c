/* `allocate BYTES...` tries each size in turn, and every PE prints a line of "fits" and "NULL". */
#include "common.h"

#include <shmem.h>

int main(int argc, char **argv)
{
    shmem_init();
    int right = (shmem_my_pe() + 1) % shmem_n_pes();
    for (int i = 1; i < argc; i++) {
        size_t bytes = strtoull(argv[i], NULL, 10);
        char *block = shmem_malloc(bytes);
        if (block) {
            shmem_char_p(&block[bytes - 1], (char)i, right);
            shmem_barrier_all();
            REQUIRE(block[bytes - 1] == i);
        }
        printf("%s%c", block ? "fits" : "NULL", i + 1 < argc ? ' ' : '\n');
        shmem_free(block);
    }
    shmem_finalize();
    return 0;
}
