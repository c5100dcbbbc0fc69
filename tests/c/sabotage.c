/* A profiling tool that loses data. Linked into a checker, it shows that the checker can fail, and that a
 * tool can replace some routines and reach the library through their pshmem_ names. */
#include <pshmem.h>
#include <shmem.h>

void shmem_putmem(void *dest, const void *source, size_t bytes, int pe)
{
    pshmem_putmem(dest, source, bytes ? bytes - 1 : 0, pe);
}

void shmem_uint64_atomic_xor(uint64_t *dest, uint64_t value, int pe)
{
    static int calls;
    if (++calls != 100 || pshmem_my_pe() != 0)
        pshmem_uint64_atomic_xor(dest, value, pe);
}
