/* Calls a Rust library, in the way that the argument names. */
#include <assert.h>
#include <shmem.h>
#include <stdio.h>
#include <string.h>

void run_every_case(void);
void leave_work_behind(void);
uint64_t sum_around(void (*callback)(const uint64_t *part));
uint64_t crossings_of_transfers(uint64_t (*crossings)(void));
void panic_on_pe_1(void);

/* The linker sends the calls of a static Rust library through here. */
static _Atomic uint64_t crossed;
__attribute__((weak)) void __real_shmemx_rust_entry_v1(void *call);
void __wrap_shmemx_rust_entry_v1(void *call)
{
    crossed++;
    __real_shmemx_rust_entry_v1(call);
}

static uint64_t crossings(void)
{
    return crossed;
}

enum { WORDS = 1000 };
static uint64_t *kept;

/* The Rust vector is in this program's heap, and a block allocated now does not overlap it. */
static void meanwhile(const uint64_t *part)
{
    assert(shmem_uint64_g(part, (shmem_my_pe() + 1) % shmem_n_pes()) == 1);
    kept = shmem_calloc(WORDS, sizeof *kept);
    kept[0] = 42;
}

static void share(void)
{
    uint64_t *first = shmem_calloc(WORDS, sizeof *first);
    first[0] = 41;
    assert(sum_around(meanwhile) == (uint64_t)WORDS * shmem_n_pes());
    leave_work_behind();
    run_every_case();
    assert(first[0] == 41 && kept[0] == 42);
    shmem_free(first);
    shmem_free(kept);
    /* All that Rust allocated is free again, even what it forgot. */
    assert(shmem_calloc(31, 1 << 20) == first);
    /* That would be refused if a triggered put were still armed there. */
    shmem_free(first);
}

int main(int argc, char **argv)
{
    assert(argc == 2);
    if (!strcmp(argv[1], "early"))
        run_every_case();
    shmem_init();
    if (!strcmp(argv[1], "share"))
        share();
    else if (!strcmp(argv[1], "transfers"))
        printf("%d crossings\n", (int)crossings_of_transfers(crossings));
    else if (!strcmp(argv[1], "panic") || shmem_my_pe() == 0)
        panic_on_pe_1();
    shmem_barrier_all();
    if (shmem_my_pe() == 0)
        puts("done");
    shmem_finalize();
    return 0;
}
