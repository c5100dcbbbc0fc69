/* Compares results, and reports the first mismatch with all that is needed to find it. */
#include "suite.h"

#include <complex.h>
#include <stdarg.h>

enum { GUARD = 8 };

static const char *case_name, *part_name;
static _Thread_local char doing[160];

void begin_part(const char *name, const char *part)
{
    case_name = name;
    part_name = part;
    doing[0] = '\0';
}

void note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(doing, sizeof doing, format, arguments);
    va_end(arguments);
}

static void fail(const struct site *site, const char *where, const char *expected, const char *actual)
{
    fprintf(stderr, "FAILED on PE %d of %d, case %s [%s%s%s], %s:%d: %s%s: expected %s, got %s\n", me, npes,
            case_name, part_name, *part_name && *doing ? ": " : "", doing, site->file, site->line, site->text,
            where, expected, actual);
    shmem_global_exit(1);
}

static const char *show(char text[static 80], long double _Complex value)
{
    snprintf(text, 80, cimagl(value) == 0 ? "%.21Lg" : "%.21Lg%+.21Lgi", creall(value), cimagl(value));
    return text;
}

void check_equal(const struct site *site, long double _Complex actual, long double _Complex expected)
{
    char texts[2][80];
    if (actual != expected)
        fail(site, "", show(texts[0], expected), show(texts[1], actual));
}

/* Compares `bytes` at `base + offset` with `expected`, or with zeros if that is NULL. */
static void compare(const struct site *site, const void *base, ptrdiff_t offset, const void *expected,
                    size_t bytes)
{
    const unsigned char *got = (const unsigned char *)base + offset, *want = expected;
    if (bytes == 0 || (want ? !memcmp(got, want, bytes) : !*got && !memcmp(got, got + 1, bytes - 1)))
        return;
    size_t i = 0;
    while (i < bytes && got[i] == (want ? want[i] : 0))
        i++;
    char where[48], texts[2][80];
    snprintf(where, sizeof where, ", byte %td", offset + (ptrdiff_t)i);
    if (i == bytes)
        fail(site, "", "settled memory", "memory that changed while it was read");
    else
        fail(site, where, show(texts[0], want ? want[i] : 0), show(texts[1], got[i]));
}

void check_bytes(const struct site *site, const void *actual, const void *expected, size_t bytes)
{
    compare(site, actual, 0, expected, bytes);
}

void check_zero(const struct site *site, const void *actual, size_t bytes)
{
    compare(site, actual, 0, NULL, bytes);
}

void check_landed(const struct site *site, const void *dest, const void *source, size_t bytes)
{
    check_blocks(site, dest, source, (struct shape){1, bytes, bytes, bytes, 1});
}

void check_blocks(const struct site *site, const void *dest, const void *source, struct shape shape)
{
    size_t block = shape.bsize * shape.size;
    ptrdiff_t checked = -GUARD;
    for (size_t i = 0; i < shape.nblocks; i++) {
        ptrdiff_t at = i * shape.dst * shape.size;
        compare(site, dest, checked, NULL, at - checked);
        compare(site, dest, at, (const char *)source + i * shape.sst * shape.size, block);
        checked = at + block;
    }
    compare(site, dest, checked, NULL, GUARD);
}
