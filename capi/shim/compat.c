/* The whole of liboneside_compat.a. In libshmem.so these names would capture the variables of other libraries. */
#include <shmem-compat.h>

__attribute__((weak)) int my_pe(void)
{
    return shmem_my_pe();
}

__attribute__((weak)) int num_pes(void)
{
    return shmem_n_pes();
}

__attribute__((weak)) void globalexit(int status)
{
    shmem_global_exit(status);
}
