/* After quiet on a private context, its signal has been applied: a packet cannot overtake it. */
#include "../c/common.h"

#include <shmem.h>

int main(void)
{
    static uint64_t signal, round_done;
    static char payload[4096], beside;
    shmem_ctx_t ctx;
    shmem_init();
    REQUIRE(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx) == 0);
    for (uint64_t round = 1; round <= 20; round++) {
        if (shmem_my_pe() == 0) {
            /* Alone, it goes as commands. Beside a put, it rides on a write. */
            if (round % 2)
                shmem_ctx_char_p(ctx, &beside, 0, 1);
            shmem_ctx_putmem_signal(ctx, payload, payload, sizeof payload, &signal, 1, SHMEM_SIGNAL_ADD, 1);
            shmem_ctx_quiet(ctx);
            shmem_uint64_atomic_set(&round_done, round, 1);
        } else {
            shmem_uint64_wait_until(&round_done, SHMEM_CMP_EQ, round);
            REQUIRE(*(volatile uint64_t *)&signal == round);
        }
        shmem_barrier_all();
    }
    shmem_finalize();
    return 0;
}
