// Ways of using the header from C++ that must compile without a warning. Never run.
extern "C" {
#include <shmem.h>
}
#include <complex>

static volatile long flag;
static uint64_t signal_word;

void calls(shmem_ctx_t ctx, shmem_team_t team, std::complex<double> *z, std::complex<float> *c, long *sync)
{
    shmem_sum_reduce(team, z, z, 1);
    shmem_prod_reduce(team, c, c, 1);
    shmem_sum_inscan(team, c, c, 1);
    shmem_complexd_sum_reduce(team, z, z, 1);
    shmem_complexf_sum_exscan(team, c, c, 1);
    shmem_complexd_prod_to_all(z, z, 1, 0, 0, 1, z, sync);
    shmem_complexf_sum_to_all(c, c, 1, 0, 0, 1, nullptr, sync);

    shmem_signal_add(&signal_word, 1, 0);
    shmem_signal_add(ctx, &signal_word, 1, 0);
    shmem_signal_set(ctx, &signal_word, 1, 0);
    flag = shmem_sync(team);
    shmem_sync(0, 0, 1, sync);

    shmem_wait(&flag, 0);
    shmem_wait_until(&flag, SHMEM_CMP_EQ, 1);
    shmem_long_wait(&flag, 0);
    shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
    shmem_long_test(&flag, SHMEM_CMP_EQ, 1);
    shmem_set_lock(&flag);
    shmem_test_lock(&flag);
    shmem_clear_lock(&flag);
}
