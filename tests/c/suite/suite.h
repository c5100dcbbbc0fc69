/* The suite's harness: how a case is declared, gets symmetric memory and checks results.
 *
 * Every case is a correct OpenSHMEM program at any PE count and under the weakest ordering that the
 * standard allows. The cases also do what real programs rely on beyond its letter, such as waking a
 * wait with a plain put; those named `lenient_*` are about nothing else.
 */
#ifndef SUITE_H
#define SUITE_H

#include "../common.h"

#include <shmem.h>
#include <stdbool.h>
#include <stddef.h>

/* This PE, the PE count, and the neighbours in a ring. Most cases write to the right. */
extern int me, npes, left, right;

/* SUITE_FULL=1: run every combination where the default is a sample. */
extern bool full;

/* A context on the world team reversed. A call that ignores its context reaches the wrong PE. */
extern shmem_ctx_t mirror;
#define MIRRORED(pe) (npes - 1 - (pe))

/* ---- Cases (main.c) ---- */

enum phase { PREPARE, ISSUE, VERIFY };
typedef void body_fn(enum phase);
void enrol(const char *name, const char *part, body_fn *body, bool phased);

#define ENROL(name, function, part, phased)                         \
    static body_fn function;                                        \
    __attribute__((constructor)) static void enrol_##function(void) \
    {                                                               \
        enrol(name, part, function, phased);                        \
    }                                                               \
    static void function(enum phase phase __attribute__((unused)))

/* A case starts after a barrier, with the arenas zeroed, and need not end with one. */
#define CASE(name) ENROL(#name, name, "", false)

/* One of many parts of a case, for call form F and type name N. Parts run back to back. */
#define PART(name, F, N) ENROL(#name, name##_##F##_##N, #F " " #N, false)

/* A part that is called once for each `phase`. All parts share the barriers between phases, which saves
 * round trips. It must carve the same blocks in every phase, and gets the same addresses. */
#define PHASED_PART(name, F, N) ENROL(#name, name##_##F##_##N, #F " " #N, true)

/* ---- Memory (arena.c) ---- */

enum segment { HEAP, BSS, DATA, SEGMENTS };
extern const char *const segment_names[SEGMENTS];

void arena_open(void);
void arena_close(void);

/* Symmetric memory, aligned to 64 bytes, that is already zero on every PE. Local: PEs that carve alike get
 * the same block. At least 8 zero bytes lie on either side, as guards. */
void *carve_in(enum segment segment, size_t bytes);
#define CARVE_IN(segment, T, count) ((T *)carve_in(segment, sizeof(T) * (count)))
#define CARVE(T, count) CARVE_IN(HEAP, T, count)

/* A number that changes with each carve and is equal on PEs that carved alike. */
unsigned arena_salt(void);

/* Hands out the same blocks again, contents kept. */
void arena_rewind(void);

/* Collective over the world: completes all updates, then zeroes and takes back every block. */
void arena_reset(void);

/* NOISE_BYTES of private memory, aligned to 64 bytes, that depend on the seed alone. No byte is zero. */
#define NOISE_BYTES (2 * MIB)
const unsigned char *noise(unsigned seed);

/* A carved block that holds noise(me). */
void *carve_noise(enum segment segment, size_t bytes);

/* ---- Checks (check.c). A failure ends the job with status 1. ---- */

struct site {
    const char *file;
    int line;
    const char *text;
};
#define SITE(text) (&(const struct site){__FILE__, __LINE__, text})

/* Strides and block sizes count elements of `size` bytes. */
struct shape {
    size_t size;
    ptrdiff_t dst, sst;
    size_t bsize, nblocks;
};

void begin_part(const char *name, const char *part);

/* Says what this thread is doing, should a later check fail. */
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);

void check_equal(const struct site *, long double _Complex actual, long double _Complex expected);
void check_bytes(const struct site *, const void *actual, const void *expected, size_t bytes);
void check_zero(const struct site *, const void *actual, size_t bytes);
void check_landed(const struct site *, const void *dest, const void *source, size_t bytes);
void check_blocks(const struct site *, const void *dest, const void *source, struct shape);

/* Exact for every arithmetic type: long double holds any 64-bit integer. */
#define CHECK_EQ(actual, expected) check_equal(SITE(#actual), actual, expected)
#define CHECK(condition) check_equal(SITE(#condition), !!(condition), 1)
#define CHECK_OK(call) check_equal(SITE(#call), call, 0)
#define CHECK_BYTES(actual, expected, bytes) check_bytes(SITE(#actual), actual, expected, bytes)
#define CHECK_ZERO(actual, bytes) check_zero(SITE(#actual), actual, bytes)

/* The bytes arrived, and the guards around them are still zero. */
#define CHECK_LANDED(dest, source, bytes) check_landed(SITE(#dest), dest, source, bytes)

/* The same for a strided transfer, whose gaps must be zero too. */
#define CHECK_BLOCKS(dest, source, shape) check_blocks(SITE(#dest), dest, source, shape)

#endif
