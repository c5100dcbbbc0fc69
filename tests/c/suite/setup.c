/* Queries about the library and the job, direct pointers, and nested initialisation. */
#include "suite.h"

CASE(setup_queries)
{
    int major = 0, minor = 0, level = -1;
    char name[SHMEM_MAX_NAME_LEN];
    memset(name, 'x', sizeof name);
    shmem_info_get_version(&major, &minor);
    shmem_info_get_name(name);
    shmem_query_thread(&level);
    CHECK_EQ(major, 1);
    CHECK_EQ(minor, 6);
    CHECK_BYTES(name, SHMEM_VENDOR_STRING, sizeof SHMEM_VENDOR_STRING);
    CHECK_EQ(level, SHMEM_THREAD_MULTIPLE);

    /* Without a profiling tool this does nothing, whatever its arguments. */
    shmem_pcontrol(2, "ignored", 1.0);
    CHECK_EQ(_my_pe(), me);
    CHECK_EQ(_num_pes(), npes);
    for (int pe = -1; pe <= npes; pe++)
        CHECK_EQ(shmem_pe_accessible(pe), 0 <= pe && pe < npes);
}

CASE(setup_addr_accessible)
{
    long on_stack = 0;
    for (enum segment segment = 0; segment < SEGMENTS; segment++)
        CHECK_EQ(shmem_addr_accessible(carve_in(segment, 8), right), 1);
    CHECK_EQ(shmem_addr_accessible(&on_stack, right), 0);
    CHECK_EQ(shmem_addr_accessible(noise(0), right), 0);
    CHECK_EQ(shmem_addr_accessible(CARVE(long, 1), npes), 0);
}

/* SUITE_SLOW_STATICS=1 says that the executable's statics cannot be mapped into other PEs. */
static bool must_have_pointer(enum segment segment, int pe)
{
    const char *slow = getenv("SUITE_SLOW_STATICS");
    bool shared = shmem_team_translate_pe(SHMEM_TEAM_WORLD, pe, SHMEM_TEAM_SHARED) >= 0;
    return pe == me || (shared && (segment == HEAP || !slow || !same(slow, "1")));
}

CASE(setup_pointers)
{
    shmem_team_t reversed;
    CHECK_OK(shmem_ctx_get_team(mirror, &reversed));
    for (enum segment segment = 0; segment < SEGMENTS; segment++) {
        int *owner = CARVE_IN(segment, int, 1), *inbox = CARVE_IN(segment, int, npes);
        *owner = me + 1;
        shmem_barrier_all();
        for (int pe = 0; pe < npes; pe++) {
            note("%s of PE %d", segment_names[segment], pe);
            int *direct = shmem_ptr(owner, pe);
            CHECK(direct || !must_have_pointer(segment, pe));
            CHECK(shmem_team_ptr(reversed, owner, MIRRORED(pe)) == direct);
            if (direct) {
                CHECK_EQ(*direct, pe + 1);
                *(int *)shmem_ptr(&inbox[me], pe) = me + 1;
            } else {
                shmem_int_p(&inbox[me], me + 1, pe);
            }
        }
        shmem_barrier_all();
        for (int pe = 0; pe < npes; pe++)
            CHECK_EQ(inbox[pe], pe + 1);
        CHECK(shmem_ptr(owner, me) == owner);
        CHECK(shmem_team_ptr(SHMEM_TEAM_INVALID, owner, 0) == NULL);
    }
}

/* An inner finalize is a barrier and frees nothing. */
CASE(setup_nested_init)
{
    int provided = -1, initialized = 0, *inbox = CARVE(int, 2);
    shmem_init();
    CHECK_OK(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided));
    CHECK_EQ(provided, SHMEM_THREAD_MULTIPLE);
    for (int i = 0; i < 2; i++) {
        shmem_int_p(&inbox[i], me + 1, right);
        shmem_finalize();
        CHECK_EQ(inbox[i], left + 1);
        shmem_query_initialized(&initialized);
        CHECK(initialized);
    }
    CHECK_EQ(shmem_ctx_int_g(mirror, inbox, MIRRORED(right)), me + 1);
}
