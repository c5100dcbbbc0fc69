/* A provider that pins memory holds on to the heap's pages, and would not see any that replaced them. So the
 * library must never give one back to the system. */
#include "../c/common.h"

#include <shmem.h>
#include <sys/mman.h>

#define LEN (64 * MIB)

static int is_resident(char *address)
{
    unsigned char state = 0;
    REQUIRE(mincore(address - (uintptr_t)address % (uintptr_t)getpagesize(), 1, &state) == 0);
    return state & 1;
}

int main(void)
{
    shmem_init();
    char *block = shmem_malloc(LEN), *middle = block + MIB / 2;
    REQUIRE(block);
    *middle = 1;
    shmem_free(block);
    REQUIRE(is_resident(middle));
    REQUIRE(shmem_calloc(MIB, 1) == block && is_resident(middle) && *middle == 0);
    shmem_finalize();
    REQUIRE(is_resident(middle));
    return 0;
}
