/* The operators new and delete of C++. */
#include "detector.h"

#define DELETE(name) \
    WRAP(void, name, (void *block, size_t len)) \
    { \
        touch(block, block ? len : 0, 1, CALLER); \
        forget(block, block ? len : 0); \
        __real_##name(block, len); \
    }

DELETE(_ZdlPvm)
DELETE(_ZdaPvm)

/* Not every delete is told the size, so a new block sheds its history too. */
#define NEW(name) \
    WRAP(void *, name, (size_t len)) \
    { \
        void *block = __real_##name(len); \
        forget(block, len); \
        return block; \
    }

NEW(_Znwm)
NEW(_Znam)
