/* What a NIC does without its host's CPU: the initiator reaches into the target's process by itself. */
#include "provider.h"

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
                   copy(reads, peer->pid, operation->local.iov_base, window->base + offset, len);
    return false;
}

void return_credit(struct notice *notice)
{
    uint64_t credits;
    if (notice->credits && copy(true, notice->pid, &credits, notice->credits, sizeof credits))
        copy(false, notice->pid, &(uint64_t){credits + 1}, notice->credits, sizeof credits);
}
