/* What a NIC does without its host's CPU: the initiator reaches into the target's process by itself. */
#include "provider.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/uio.h>

static bool copy(bool reads, pid_t pid, void *local, void *remote, size_t len)
{
    struct iovec here = {local, len}, there = {remote, len};
    return (reads ? process_vm_readv : process_vm_writev)(pid, &here, 1, &there, 1, 0) == (ssize_t)len;
}

int open_window(struct region *region, char *base, size_t len)
{
    struct window *window = region->domain->windows;
    if (!(region->access & (FI_REMOTE_READ | FI_REMOTE_WRITE)))
        return 0;
    while (window->access)
        if (++window == region->domain->windows + MAX_WINDOWS)
            return refuse(FI_ENOSPC, "the stand-in takes a few regions with remote access");
    *window = (struct window){region->inner_key, region->access, base, len};
    region->window = window;
    /* Under Yama, siblings could not otherwise reach each other's memory. */
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    return 0;
}

/* What an atomic on integers leaves in a word that holds `old`. */
static uint64_t outcome(struct operation *atomic, uint64_t old)
{
    switch (atomic->op) {
    case FI_SUM:
        return old + atomic->operand;
    case FI_BOR:
        return old | atomic->operand;
    case FI_BAND:
        return old & atomic->operand;
    case FI_BXOR:
        return old ^ atomic->operand;
    case FI_CSWAP:
        return old == atomic->comparand ? atomic->operand : old;
    case FI_ATOMIC_WRITE:
        return atomic->operand;
    case FI_ATOMIC_READ:
        return old;
    default:
        abort();
    }
}

/* As a NIC's atomics do, these exclude each other and not the CPU's. */
static bool update(struct operation *atomic, pid_t pid, char *word)
{
    char path[32];
    uint64_t old = 0;
    size_t width = atomic->local.iov_len;
    snprintf(path, sizeof path, "/proc/%d", pid);
    int lock = open(path, O_RDONLY | O_CLOEXEC);
    bool done = lock >= 0 && TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) == 0 && copy(true, pid, &old, word, width);
    uint64_t new = outcome(atomic, old);
    done = done && (new == old || copy(false, pid, &new, word, width));
    flock(lock, LOCK_UN);
    close(lock);
    if (done && atomic->verb != UPDATE)
        memcpy(atomic->local.iov_base, &old, width);
    return done;
}

bool access_directly(struct operation *operation)
{
    struct address *peer = &operation->endpoint->domain->addresses[operation->peer];
    struct window windows[MAX_WINDOWS];
    bool reads = operation->verb == READ;
    size_t offset = operation->remote.addr, len = operation->local.iov_len;
    if (!copy(true, peer->pid, windows, peer->windows, sizeof windows))
        return false;
    for (struct window *window = windows; window < windows + MAX_WINDOWS; window++)
        if (window->key == operation->remote.key &&
            (window->access & (reads ? FI_REMOTE_READ : FI_REMOTE_WRITE)))
            return offset <= window->len && len <= window->len - offset &&
                   (reads || operation->verb == WRITE
                        ? copy(reads, peer->pid, operation->local.iov_base, window->base + offset, len)
                        : update(operation, peer->pid, window->base + offset));
    return false;
}

void return_credit(struct notice *notice)
{
    uint64_t credits;
    if (notice->credits && copy(true, notice->pid, &credits, notice->credits, sizeof credits))
        copy(false, notice->pid, &(uint64_t){credits + 1}, notice->credits, sizeof credits);
}
