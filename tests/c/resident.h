/* How much memory this process really holds. */
#ifndef TESTS_RESIDENT_H
#define TESTS_RESIDENT_H

#include "common.h"

static inline size_t resident_bytes(void)
{
    size_t pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    REQUIRE(file && fscanf(file, "%*s %zu", &pages) == 1);
    fclose(file);
    return pages * (size_t)sysconf(_SC_PAGESIZE);
}

#endif
