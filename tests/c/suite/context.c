/* Creating contexts, and how they number PEs. */
#include "suite.h"

CASE(context_options)
{
    long *inbox = CARVE(long, 8);
    for (int i = 0; i < 8; i++) {
        long options = (i & 1 ? SHMEM_CTX_PRIVATE : 0) | (i & 2 ? SHMEM_CTX_SERIALIZED : 0) |
                       (i & 4 ? SHMEM_CTX_NOSTORE : 0);
        shmem_ctx_t ctx;
        shmem_team_t team;
        CHECK_OK(shmem_ctx_create(options, &ctx));
        CHECK(ctx != SHMEM_CTX_INVALID && ctx != SHMEM_CTX_DEFAULT);
        CHECK_OK(shmem_ctx_get_team(ctx, &team));
        CHECK(team == SHMEM_TEAM_WORLD);
        shmem_ctx_long_p(ctx, &inbox[i], me + i + 1, right);
        shmem_ctx_destroy(ctx);
    }
    shmem_sync_all();
    for (int i = 0; i < 8; i++)
        CHECK_EQ(inbox[i], left + i + 1);
}

CASE(context_thousand_at_once)
{
    enum { COUNT = 1000 };
    shmem_ctx_t contexts[COUNT];
    int *inbox = CARVE(int, COUNT);
    for (int i = 0; i < COUNT; i++)
        CHECK_OK(shmem_ctx_create(i % 2 ? SHMEM_CTX_PRIVATE : 0, &contexts[i]));
    for (int i = 0; i < COUNT; i++)
        shmem_ctx_int_atomic_add(contexts[i], &inbox[i], me + i + 1, right);
    for (int i = 0; i < COUNT; i++)
        shmem_ctx_destroy(contexts[i * 7 % COUNT]);
    shmem_sync_all();
    for (int i = 0; i < COUNT; i++)
        CHECK_EQ(inbox[i], left + i + 1);
}

/* Only the odd PEs create one, which also shows that creation is local. */
CASE(context_numbers_pes_by_its_team)
{
    int size = npes / 2, *inbox = CARVE(int, 1);
    shmem_team_t odd = SHMEM_TEAM_INVALID, found;
    shmem_team_config_t config = {.num_contexts = 1};
    if (size > 0)
        CHECK_OK(
            shmem_team_split_strided(SHMEM_TEAM_WORLD, 1, 2, size, &config, SHMEM_TEAM_NUM_CONTEXTS, &odd));
    if (me % 2) {
        shmem_ctx_t ctx;
        CHECK_OK(shmem_team_create_ctx(odd, 0, &ctx));
        CHECK_OK(shmem_ctx_get_team(ctx, &found));
        CHECK(found == odd);
        shmem_ctx_int_p(ctx, inbox, me, (me / 2 + 1) % size);
        shmem_ctx_destroy(ctx);
    }
    shmem_sync_all();
    CHECK_EQ(*inbox, me % 2 ? (me / 2 + size - 1) % size * 2 + 1 : 0);
    shmem_team_destroy(odd);
}

CASE(context_predefined_handles)
{
    static shmem_ctx_t standard = SHMEM_CTX_DEFAULT, invalid = SHMEM_CTX_INVALID;
    shmem_team_t team;
    CHECK_OK(shmem_ctx_get_team(standard, &team));
    CHECK(team == SHMEM_TEAM_WORLD);

    shmem_ctx_session_config_t config = {0};
    shmem_ctx_fence(invalid);
    shmem_ctx_quiet(invalid);
    shmem_ctx_session_start(invalid, SHMEM_CTX_SESSION_BATCH, &config, 0);
    shmem_ctx_destroy(invalid);
    CHECK(shmem_ctx_get_team(invalid, &team) != 0);
    CHECK(team == SHMEM_TEAM_INVALID);

    shmem_ctx_t ctx = standard;
    CHECK(shmem_team_create_ctx(SHMEM_TEAM_INVALID, 0, &ctx) != 0);
    CHECK(ctx == SHMEM_CTX_INVALID);
}
