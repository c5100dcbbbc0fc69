/* The guard of a C++ function's static. The compiler tests its first byte inline, with an atomic load. */
#include "detector.h"

WRAP(int, __cxa_guard_acquire, (void *guard))
{
    int is_first = __real___cxa_guard_acquire(guard);
    flag(guard, 1, HAS_LOADED, CALLER);
    return is_first;
}

#define LEAVES(name) \
    WRAP(void, name, (void *guard)) \
    { \
        flag(guard, 1, WILL_STORE, CALLER); \
        __real_##name(guard); \
    }
LEAVES(__cxa_guard_release)
LEAVES(__cxa_guard_abort)
