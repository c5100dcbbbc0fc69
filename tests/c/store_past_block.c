/* Uses blocks rightly, in memory that has been a gap before. With an argument, it then stores past one. */
#include <shmem.h>

int main(int argc, char **argv)
{
    (void)argv;
    shmem_init();
    long *block = shmem_calloc(4, sizeof *block);
    block = shmem_realloc(block, 64 * sizeof *block);
    long *neighbour = shmem_calloc(64, sizeof *block);
    for (int i = 0; i < 64; i++) block[i] = neighbour[i];
    if (argc > 1) block[64] = 1;
    shmem_finalize();
    return 0;
}
