/* Calls what tool.c wraps, and some of what it does not. Valid as C and as C++. */
#include <math.h>
#include <shmem.h>
#include <stdio.h>

static long word;
static long double wide;
static uint64_t signal_word;
static long sync_words[SHMEM_SYNC_SIZE];

int main(void)
{
    shmem_init();
    int me = _my_pe();
    /* A third does not survive a trip through double. */
    long double third = 1.0L / 3;
    shmem_p(&word, 49, me);
    shmem_p(&wide, third, me);
    shmem_signal_add(&signal_word, 1, me);
    shmem_barrier_all();
    (shmem_wait_until)(&word, SHMEM_CMP_EQ, 49);
    shmem_sync(0, 0, shmem_n_pes(), sync_words);
    int exact = shmem_g(SHMEM_CTX_DEFAULT, &wide, me) == third;
    printf("PE %d: %g %d\n", me, sqrt((double)shmem_g(&word, me)), exact);
    shmem_finalize();
    return 0;
}
