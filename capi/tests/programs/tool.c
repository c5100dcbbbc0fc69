/* A profiling tool that wraps a few routines, by the standard's exact prototypes. Valid as C and as C++. */
#include <pshmem.h>
#include <stdio.h>

void shmem_long_p(long *dest, long value, int pe)
{
    puts(__func__);
    pshmem_long_p(dest, value, pe);
}

void shmem_longdouble_p(long double *dest, long double value, int pe)
{
    puts(__func__);
    pshmem_longdouble_p(dest, value, pe);
}

int _my_pe(void)
{
    puts(__func__);
    return p_my_pe();
}

/* The library's own barriers, as in shmem_finalize, must not come here. */
void shmem_barrier_all(void)
{
    puts(__func__);
    pshmem_barrier_all();
}

/* These three are also generics. */
void shmem_signal_add(uint64_t *sig_addr, uint64_t signal, int pe)
{
    puts(__func__);
    pshmem_signal_add(sig_addr, signal, pe);
}

void shmem_sync(int PE_start, int logPE_stride, int PE_size, long *pSync)
{
    puts(__func__);
    pshmem_sync(PE_start, logPE_stride, PE_size, pSync);
}

void shmem_wait_until(long *ivar, int cmp, long cmp_value)
{
    puts(__func__);
    pshmem_wait_until(ivar, cmp, cmp_value);
}

/* Calls of the generic still select by type. */
void tool_waits(int *word, const int *cmp)
{
    shmem_wait_until(word, SHMEM_CMP_EQ, 0);
    shmem_wait_until(word, cmp[0], 0);
    shmem_wait_until(word, (*cmp), 0);
}
