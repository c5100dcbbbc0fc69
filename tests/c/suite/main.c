/* Runs the cases in order of name: `suite [case-prefix...]`, or `suite --list`. */
#include "suite.h"

int me, npes, left, right;
bool full;
shmem_ctx_t mirror;

static struct entry {
    const char *name, *part;
    body_fn *body;
    bool phased;
} entries[2048];
static size_t enrolled;

void enrol(const char *name, const char *part, body_fn *body, bool phased)
{
    REQUIRE(enrolled < COUNT_OF(entries));
    entries[enrolled++] = (struct entry){name, part, body, phased};
}

static int by_name(const void *a, const void *b)
{
    const struct entry *x = a, *y = b;
    int order = strcmp(x->name, y->name);
    return order ? order : strcmp(x->part, y->part);
}

static const struct entry *next_case(const struct entry *first)
{
    const struct entry *entry = first;
    while (entry < entries + enrolled && same(entry->name, first->name))
        entry++;
    return entry;
}

#define FOR_EACH_CASE(first) \
    for (const struct entry *first = entries; first < entries + enrolled; first = next_case(first))

static bool selected(const struct entry *entry, char **prefixes, int count)
{
    for (int i = 0; i < count; i++)
        if (strncmp(entry->name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return count == 0;
}

static bool names_a_case(char *prefix)
{
    FOR_EACH_CASE(first)
        if (selected(first, &prefix, 1))
            return true;
    return false;
}

static void run_phase(const struct entry *first, enum phase phase)
{
    arena_rewind();
    for (const struct entry *entry = first, *end = next_case(first); entry < end; entry++) {
        begin_part(entry->name, entry->part);
        entry->body(phase);
    }
}

static void run_case(const struct entry *first)
{
    double start = seconds(CLOCK_MONOTONIC);
    if (first->phased) {
        run_phase(first, PREPARE);
        shmem_barrier_all();
    }
    run_phase(first, ISSUE);
    if (first->phased) {
        shmem_ctx_quiet(mirror);
        shmem_barrier_all();
        run_phase(first, VERIFY);
    }
    arena_reset();
    if (me == 0) {
        /* Flushed, so that the log of a job that hangs shows how far it came. */
        printf("ok %-32s %8.1f ms\n", first->name, (seconds(CLOCK_MONOTONIC) - start) * 1e3);
        fflush(stdout);
    }
}

static void start(void)
{
    int provided = -1;
    begin_part("start-up", "");
    REQUIRE(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided) == 0);
    me = shmem_my_pe();
    npes = shmem_n_pes();
    left = (me + npes - 1) % npes;
    right = (me + 1) % npes;
    full = getenv("SUITE_FULL") && same(getenv("SUITE_FULL"), "1");
    CHECK_EQ(provided, SHMEM_THREAD_MULTIPLE);

    /* The last finalize frees this team and its context. */
    shmem_team_t reversed;
    shmem_team_config_t config = {.num_contexts = 1};
    CHECK_OK(shmem_team_split_strided(SHMEM_TEAM_WORLD, npes - 1, -1, npes, &config, SHMEM_TEAM_NUM_CONTEXTS,
                                      &reversed));
    CHECK_OK(shmem_team_create_ctx(reversed, 0, &mirror));
    arena_open();
}

int main(int argc, char **argv)
{
    qsort(entries, enrolled, sizeof *entries, by_name);
    if (argc == 2 && same(argv[1], "--list")) {
        FOR_EACH_CASE(first)
            puts(first->name);
        return 0;
    }
    for (int i = 1; i < argc; i++) {
        if (!names_a_case(argv[i])) {
            fprintf(stderr, "suite: no case starts with '%s'; see --list\n", argv[i]);
            return 2;
        }
    }

    start();
    int passed = 0;
    FOR_EACH_CASE(first) {
        if (selected(first, argv + 1, argc - 1)) {
            run_case(first);
            passed++;
        }
    }
    arena_close();
    shmem_finalize();
    if (me == 0)
        printf("%d cases passed on %d PEs\n", passed, npes);
    return 0;
}
