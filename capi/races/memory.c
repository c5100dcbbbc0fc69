/* The C library's routines that read, write or free the program's memory. */
#define _GNU_SOURCE
#include "detector.h"

#include <malloc.h>
#include <stdio.h>

/* Newer compilers call ThreadSanitizer's names for these three. */
#define COPY(name) \
    WRAP(void *, name, (void *to, const void *from, size_t len)) \
    { \
        touch(from, len, 0, CALLER); \
        touch(to, len, 1, CALLER); \
        return __real_##name(to, from, len); \
    } \
    void *__tsan_##name(void *, const void *, size_t) __attribute__((alias("__wrap_" #name)));

COPY(memcpy)
COPY(memmove)
COPY(mempcpy)

WRAP(void *, memset, (void *to, int byte, size_t len))
{
    touch(to, len, 1, CALLER);
    return __real_memset(to, byte, len);
}
void *__tsan_memset(void *, int, size_t) __attribute__((alias("__wrap_memset")));

WRAP(void, bzero, (void *to, size_t len))
{
    touch(to, len, 1, CALLER);
    __real_bzero(to, len);
}

WRAP(void, bcopy, (const void *from, void *to, size_t len))
{
    touch(from, len, 0, CALLER);
    touch(to, len, 1, CALLER);
    __real_bcopy(from, to, len);
}

#define COMPARE(name) \
    WRAP(int, name, (const void *a, const void *b, size_t len)) \
    { \
        touch(a, len, 0, CALLER); \
        touch(b, len, 0, CALLER); \
        return __real_##name(a, b, len); \
    }

COMPARE(memcmp)
COMPARE(bcmp)

WRAP(void *, memchr, (const void *start, int byte, size_t len))
{
    char *found = __real_memchr(start, byte, len);
    touch(start, found ? (size_t)(found + 1 - (const char *)start) : len, 0, CALLER);
    return found;
}

WRAP(size_t, strlen, (const char *text))
{
    size_t len = __real_strlen(text);
    touch(text, len + 1, 0, CALLER);
    return len;
}

WRAP(char *, strcpy, (char *to, const char *from))
{
    size_t len = detector->is_on ? __real_strlen(from) + 1 : 0;
    touch(from, len, 0, CALLER);
    touch(to, len, 1, CALLER);
    return __real_strcpy(to, from);
}

WRAP(char *, strncpy, (char *to, const char *from, size_t room))
{
    const char *end = detector->is_on ? __real_memchr(from, 0, room) : NULL;
    touch(from, end ? (size_t)(end + 1 - from) : room, 0, CALLER);
    touch(to, room, 1, CALLER);
    return __real_strncpy(to, from, room);
}

/* Two strings are read as far as they agree, and one byte more. */
static void compare_strings(const char *a, const char *b, size_t most, uintptr_t pc)
{
    size_t len = 0;
    while (detector->is_on && len < most && (len == 0 || (a[len - 1] && a[len - 1] == b[len - 1])))
        len++;
    touch(a, len, 0, pc);
    touch(b, len, 0, pc);
}

WRAP(int, strcmp, (const char *a, const char *b))
{
    compare_strings(a, b, SIZE_MAX, CALLER);
    return __real_strcmp(a, b);
}

WRAP(int, strncmp, (const char *a, const char *b, size_t most))
{
    compare_strings(a, b, most, CALLER);
    return __real_strncmp(a, b, most);
}

WRAP(size_t, fread, (void *to, size_t size, size_t count, FILE *file))
{
    count = __real_fread(to, size, count, file);
    touch(to, size * count, 1, CALLER);
    return count;
}

WRAP(size_t, fwrite, (const void *from, size_t size, size_t count, FILE *file))
{
    touch(from, size * count, 0, CALLER);
    return __real_fwrite(from, size, count, file);
}

/* Freeing the buffer of an open operation is a store into it. The next owner has no part in its history. */
static void retire(void *block, uintptr_t pc)
{
    if (block && detector->is_on && is_watched((uintptr_t)block)) {
        touch(block, 1, 1, pc);
        forget(block, malloc_usable_size(block));
    }
}

WRAP(void, free, (void *block))
{
    retire(block, CALLER);
    __real_free(block);
}

WRAP(void *, realloc, (void *block, size_t len))
{
    retire(block, CALLER);
    return __real_realloc(block, len);
}
