/* One line races with itself on two variables, whose histories are the same. */
#include <shmem.h>

static long first[2], second[2];

int main(void)
{
    long *const variables[] = {first, second}, values[2] = {1, 2};
    shmem_init();
    for (int index = 0; index < 2; index++)
        shmem_long_put(variables[index], values, 2, 0);
    shmem_finalize();
}
