/* Hides signal handlers from the detector. It locks and allocates, so it cannot run inside one. */
#define _GNU_SOURCE
#include "detector.h"

#include <setjmp.h>
#include <signal.h>

typedef void (*full_handler)(int, siginfo_t *, void *);

/* The program's handlers of one signal. The kernel calls `run_plain` or `run_full` in their place. */
static struct handlers {
    sighandler_t plain;
    full_handler full;
} handlers[NSIG];

static void restore(const bool *outer)
{
    in_handler = *outer;
}

static void run_plain(int number)
{
    __attribute__((cleanup(restore))) bool outer = in_handler;
    in_handler = true;
    handlers[number].plain(number);
}

static void run_full(int number, siginfo_t *info, void *context)
{
    __attribute__((cleanup(restore))) bool outer = in_handler;
    in_handler = true;
    handlers[number].full(number, info, context);
}

/* Gives the kernel's `action` in the program's terms. */
static void reveal(struct sigaction *action, struct handlers own)
{
    if (action->sa_handler == run_plain)
        action->sa_handler = own.plain;
    else if (action->sa_sigaction == run_full)
        action->sa_sigaction = own.full;
}

/* Gives the program's `action` in the kernel's terms. One of ours can come back from code that is not rebuilt. */
static void conceal(struct sigaction *action, struct handlers *own)
{
    sighandler_t handler = action->sa_handler;
    if (handler == SIG_DFL || handler == SIG_IGN || handler == SIG_ERR || handler == run_plain ||
        action->sa_sigaction == run_full)
        return;
    if (action->sa_flags & SA_SIGINFO)
        own->full = action->sa_sigaction, action->sa_sigaction = run_full;
    else
        own->plain = handler, action->sa_handler = run_plain;
}

WRAP(int, sigaction, (int number, const struct sigaction *action, struct sigaction *old))
{
    if (number <= 0 || number >= NSIG)
        return __real_sigaction(number, action, old);
    struct handlers before = handlers[number];
    struct sigaction concealed;
    if (action) {
        concealed = *action;
        conceal(&concealed, &handlers[number]);
    }
    int result = __real_sigaction(number, action ? &concealed : NULL, old);
    if (result == 0 && old)
        reveal(old, before);
    return result;
}

#define SIGNAL(name) \
    WRAP(sighandler_t, name, (int number, sighandler_t handler)) \
    { \
        if (number <= 0 || number >= NSIG) \
            return __real_##name(number, handler); \
        struct handlers before = handlers[number]; \
        struct sigaction action = {.sa_handler = handler}; \
        conceal(&action, &handlers[number]); \
        action.sa_handler = __real_##name(number, action.sa_handler); \
        reveal(&action, before); \
        return action.sa_handler; \
    }
SIGNAL(signal)
/* Its name under a strict -std. */
SIGNAL(__sysv_signal)

/* A jump is taken to leave any handler. */
#define JUMP(name) \
    WRAP(void, name, (sigjmp_buf target, int value)) \
    { \
        in_handler = false; \
        __real_##name(target, value); \
    }
JUMP(longjmp)
JUMP(_longjmp)
JUMP(siglongjmp)
JUMP(__longjmp_chk)
