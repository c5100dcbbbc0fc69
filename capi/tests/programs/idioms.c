/* Ways of using the generics that must compile without a warning. Never run. */
#include <shmem.h>

static long table[4];
static const long fixed[4] = {1, 2, 3, 4};
static volatile int flag;
static uint64_t signal_word;

inline void from_an_inline_function(long *dest) { shmem_p(dest, 1, 0); }

int never_returns(void) { shmem_global_exit(1); }

void calls(shmem_ctx_t ctx, const shmem_team_t team, long *p, const int *cmp, uint32_t *count, long *sync)
{
    shmem_put(table, fixed, 4, 0);
    shmem_put(table, NULL, 0, 0);
    shmem_get(SHMEM_CTX_DEFAULT, table, fixed, 4, 0);
    shmem_p(p++, shmem_g(fixed, shmem_g(ctx, &flag, 0)), 0);
    shmem_p(ctx, &flag, (*p)++, 0);
    shmem_wait_until(&flag, *cmp, -1);

    shmem_put(table, ((long[]){1, 2}), 2, 0);
    shmem_put(ctx, table, (long[]){1, 2}, 2, 0);
    shmem_wait_until_all_vector(table, 2, (int[]){0, 1}, SHMEM_CMP_EQ, (long[]){1, 2});
    shmem_sum_reduce(team, table, (long[]){1, 2}, 2);

    shmem_signal_add(&signal_word, 1, 0);
    shmem_signal_add(ctx, &signal_word, 1, 0);
    shmem_signal_set(&signal_word, 1, 0);
    shmem_signal_set(ctx, &signal_word, 1, 0);
    flag = shmem_sync(team);
    shmem_sync(0, 0, 1, sync);

    /* Types that the standard leaves out, and other libraries accept. */
    shmem_inc(count, 0);
    shmem_uint32_inc(count, 0);
    shmem_test_all((short *)p, 1, NULL, SHMEM_CMP_EQ, 0);
}
