/* What real providers make hard: `providers CASE...`. Each case checks its own results. */
#include "common.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <shmem.h>
#include <shmemx.h>
#include <sys/mman.h>
#include <sys/resource.h>

#ifdef BALLAST
char ballast[BALLAST];
#endif

/* On either side of each size at which the library changes its way. */
static const size_t sizes[] = {8, 3000, 16 * KIB, 20000, 300 * KIB + 8};
#define LARGEST (300 * KIB + 8)
static const unsigned char table[LARGEST] = {7, [2999] = 8, [19999] = 9, [LARGEST - 1] = 10};

static int me, npes, left, right;
static unsigned char *dest;
static uint64_t flag;

static void start(size_t heap)
{
    static int is_started;
    if (!is_started++)
        shmem_init();
    me = shmem_my_pe(), npes = shmem_n_pes();
    left = (me + npes - 1) % npes, right = (me + 1) % npes;
    REQUIRE((dest = shmem_calloc(1, heap)));
}

/* Once every PE has got here, `dest` starts with `copies` of the bytes. Clears it. */
static void expect(const unsigned char *bytes, size_t size, int copies)
{
    shmem_barrier_all();
    for (int copy = 0; copy < copies; copy++)
        REQUIRE(memcmp(dest + copy * size, bytes, size) == 0);
    memset(dest, 0, copies * size);
    shmem_barrier_all();
}

static void send_from(const unsigned char *source, size_t size)
{
    shmem_putmem(dest, source, size, right);
    expect(source, size, 1);
    shmem_putmem_nbi(dest, source, size, right);
    shmem_putmem_nbi(dest + size, source, size, right);
    expect(source, size, 2);
    shmem_uchar_ibput(dest, source, size / 2, size / 2, size / 2, 2, right);
    expect(source, size, 1);
    shmem_iput64(dest, source, 2, 0, 2, right);
    shmem_iput64(dest + 8, source, 2, 0, 2, right);
    expect(source, 8, 4);

    uint64_t before = flag;
    shmem_barrier_all();
    shmem_putmem_signal(dest, source, size, &flag, 1, SHMEM_SIGNAL_ADD, right);
    shmem_signal_wait_until(&flag, SHMEM_CMP_GT, before);
    REQUIRE(memcmp(dest, source, size) == 0);
    shmem_barrier_all();
    shmem_putmem_signal_nbi(dest + size, source, size, &flag, 1, SHMEM_SIGNAL_ADD, right);
    shmem_signal_wait_until(&flag, SHMEM_CMP_GT, before + 1);
    REQUIRE(memcmp(dest + size, source, size) == 0);
    expect(source, size, 2);

    /* A later put must not be overwritten by the tail of one that is still being copied. */
    shmem_putmem_nbi(dest, source, size, right);
    shmem_fence();
    shmem_uchar_p(dest + size - 1, 99, right);
    shmem_barrier_all();
    REQUIRE(dest[size - 1] == 99);
    expect(source, size - 1, 1);

    REQUIRE(shmem_broadcastmem(SHMEM_TEAM_WORLD, dest, source, size, 0) == 0);
    expect(source, size, 1);
    REQUIRE(shmem_fcollectmem(SHMEM_TEAM_WORLD, dest, source, size) == 0);
    expect(source, size, npes);
    REQUIRE(shmem_uchar_or_reduce(SHMEM_TEAM_WORLD, dest, source, size) == 0);
    expect(source, size, 1);
    REQUIRE(shmem_alltoallmem(SHMEM_TEAM_WORLD, dest, source, size / npes) == 0);
    expect(source + me * (size / npes), size / npes, npes);

    shmemx_request_t request;
    shmemx_send_nbi(source, size, 5, right, &request);
    REQUIRE(shmemx_recv(dest, size, 5, left, NULL) == 0);
    REQUIRE(shmemx_request_wait(&request, NULL) == 0);
    expect(source, size, 1);
}

static void get_into(unsigned char *buffer, size_t size)
{
    memcpy(dest, table, size);
    shmem_barrier_all();
    for (int way = 0; way < 3; way++) {
        memset(buffer, 0xee, size);
        if (way == 0)
            shmem_getmem(buffer, dest, size, right);
        else if (way == 1)
            shmem_getmem_nbi(buffer, dest, size, right);
        else
            shmem_uchar_ibget(buffer, dest, size / 2, size / 2, size / 2, 2, right);
        shmem_quiet();
        REQUIRE(memcmp(buffer, table, size) == 0);
    }
    expect(table, size, 1);
}

/* Every kind of local memory, as the source of everything that has one. Prints where the private buffer is. */
static void sources(void)
{
    start(4 * LARGEST);
    REQUIRE(npes <= 4);
    int file = fileno(tmpfile()), other = fileno(tmpfile());
    REQUIRE(write(file, table, LARGEST) == LARGEST && ftruncate(other, LARGEST) == 0);
    unsigned char *private = malloc(LARGEST);
    unsigned char *read_only = mmap(NULL, LARGEST, PROT_READ, MAP_SHARED, file, 0);
    unsigned char *in_file = mmap(NULL, LARGEST, PROT_READ | PROT_WRITE, MAP_SHARED, other, 0);
    REQUIRE(private && read_only != MAP_FAILED && in_file != MAP_FAILED);
    printf("private %p %zu\n", (void *)private, (size_t)LARGEST);
    for (size_t nth = 0; nth < COUNT_OF(sizes); nth++) {
        get_into(private, sizes[nth]);
        get_into(in_file, sizes[nth]);
        send_from(table, sizes[nth]);
        send_from(read_only, sizes[nth]);
        send_from(private, sizes[nth]);
    }
}

/* A get and a put of 24 MiB of private memory, for a limit under which that cannot be registered. */
static void large_private(void)
{
    size_t size = 24 * MIB;
    unsigned char *private = malloc(size);
    start(size);
    for (size_t at = 0; at < size; at += 1001)
        dest[at] = at % 251;
    shmem_barrier_all();
    shmem_getmem(private, dest, size, right);
    expect(private, size, 1);
    shmem_putmem(dest, private, size, right);
    expect(private, size, 1);
}

/* Many private contexts, each used on every PE. */
static void contexts(void)
{
    shmem_ctx_t each[12];
    start(KIB);
    long *cells = (long *)dest;
    for (size_t nth = 0; nth < COUNT_OF(each); nth++)
        REQUIRE(shmem_ctx_create(SHMEM_CTX_PRIVATE, &each[nth]) == 0);
    for (size_t nth = 0; nth < COUNT_OF(each); nth++) {
        for (int pe = 0; pe < npes; pe++) {
            shmem_ctx_long_p(each[nth], &cells[me], nth + 1, pe);
            shmem_ctx_quiet(each[nth]);
            REQUIRE(shmem_ctx_long_g(each[nth], &cells[me], pe) == (long)nth + 1);
        }
    }
    for (size_t nth = 0; nth < COUNT_OF(each); nth++)
        shmem_ctx_destroy(each[nth]);
}

/* A put to the next PE. Prints how much is pinned after it. */
static void ring(void)
{
    char line[256];
    start(8);
    shmem_putmem(dest, table, 8, right);
    expect(table, 8, 1);
    FILE *status = fopen("/proc/self/status", "r");
    while (me == 0 && fgets(line, sizeof line, status))
        if (strncmp(line, "VmPin:", 6) == 0)
            fputs(line, stdout);
}

/* Transfers at the end of a heap of 5 GiB, and across each GiB of it. */
static void large_heap(void)
{
    start(8);
    unsigned char *block = shmem_malloc(5 * GIB - MIB);
    REQUIRE(block);
    for (size_t at = GIB - 4 * KIB; at < 5 * GIB - 2 * MIB; at += GIB) {
        shmem_putmem(block + at, table, 20000, right);
        shmem_putmem(block + at + GIB / 2, table, 20000, right);
        shmem_barrier_all();
        REQUIRE(memcmp(block + at, table, 20000) == 0 && memcmp(block + at + GIB / 2, table, 20000) == 0);
    }
}

enum { HOGGED = 200 };

/* The library's descriptors then lie above the later limit, so one that a provider closes makes no room. */
static void start_above_the_limit(void)
{
    for (int taken = 0; taken < HOGGED - 1;)
        REQUIRE((taken = dup(2)) >= 0);
    start(64 * KIB);
}

/* The PE in HOG has no descriptor left. */
static void hog_descriptors(void)
{
    if (me == atoi(getenv("HOG")))
        REQUIRE(setrlimit(RLIMIT_NOFILE, &(struct rlimit){HOGGED, HOGGED}) == 0 && dup(2) < 0);
    shmem_barrier_all();
}

/* With none left, PE 0 needs a new connection to PE 1, for a private context. */
static void descriptors(void)
{
    shmem_ctx_t context;
    start_above_the_limit();
    REQUIRE(shmem_ctx_create(SHMEM_CTX_PRIVATE, &context) == 0);
    hog_descriptors();
    if (me == 0) {
        shmem_ctx_putmem(context, dest, table, 20000, 1);
        shmem_ctx_quiet(context);
    }
    shmem_barrier_all();
    REQUIRE(me != 1 || memcmp(dest, table, 20000) == 0);
}

/* The same, but the connection is the one and only between PEs 0 and 3, whom no barrier of 8 PEs joins. */
static void first_contact(void)
{
    start_above_the_limit();
    hog_descriptors();
    /* It needs no new connection, and PE 0 and PE 3 are not partners in it. */
    shmem_barrier_all();
    if (me == 0)
        shmem_putmem(dest, table, 20000, 3);
    shmem_barrier_all();
}

/* Linked with -rdynamic, these are the ones that every library finds. */
int setenv(const char *name, const char *value, int overwrite)
{
    /* A libfabric that the program starts sets variables of its own, which no test needs. */
    if (getenv("ALLOW_SETENV"))
        return 0;
    fprintf(stderr, "setenv(%s, %s, %d)\n", name, value, overwrite);
    _exit(98);
}

int unsetenv(const char *name) { return setenv(name, "", -1); }
int putenv(char *pair) { return setenv(pair, "", -1); }

static void *watch_environment(void *stop)
{
    char **before = environ;
    while (!__atomic_load_n((int *)stop, __ATOMIC_RELAXED)) {
        REQUIRE(environ == before && !getenv("FI_UNIVERSE_SIZE") && !getenv("IPATH_NO_BACKTRACE"));
        nap_us(1000);
    }
    return NULL;
}

/* A thread that is there before init reads the environment throughout. */
static void threads_first(void)
{
    pthread_t watcher;
    int stop = 0;
    REQUIRE(pthread_create(&watcher, NULL, watch_environment, &stop) == 0);
    contexts();
    __atomic_store_n(&stop, 1, __ATOMIC_RELAXED);
    pthread_join(watcher, NULL);
}

/* As an MPI library would, the program starts libfabric itself, which then takes none of our defaults. */
static void libfabric_first(void)
{
    void *library = dlopen(getenv("SHMEM_OFI_LIBRARY") ?: "libfabric.so.1", RTLD_NOW), *list;
    int (*getparams)(void **, int *), count;
    REQUIRE(library && (*(void **)&getparams = dlsym(library, "fi_getparams")) && getparams(&list, &count) == 0);
}

#ifdef SLOW_CLOSE
/* Widens the time in which a packet can arrive at a connection that is being closed. */
void rdma_destroy_ep(void *id)
{
    void (*real)(void *);
    *(void **)&real = dlsym(dlopen("librdmacm.so.1", RTLD_NOW), "rdma_destroy_ep");
    nap_us(100000);
    real(id);
}
#endif

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {
        {"sources", sources},
        {"large_private", large_private},
        {"contexts", contexts},
        {"ring", ring},
        {"large_heap", large_heap},
        {"descriptors", descriptors},
        {"first_contact", first_contact},
        {"threads_first", threads_first},
        {"libfabric_first", libfabric_first},
    };
    for (int arg = 1; arg < argc; arg++) {
        size_t nth = 0;
        while (!same(cases[nth].name, argv[arg]))
            REQUIRE(++nth < COUNT_OF(cases));
        cases[nth].run();
    }
    shmem_finalize();
    return 0;
}
