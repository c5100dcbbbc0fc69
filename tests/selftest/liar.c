/* A libfabric whose providers lie: the real one, with one verb changed as LIE says. Give it as SHMEM_OFI_LIBRARY.
 *
 * It serves one provider that has no layers. Only the first endpoint, with the first queue, holds writes back. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

enum { MAX_PIECES = 8, MAX_INJECT = 4096, HELD_POLLS = 3 };

/* The provider's tables, and the copies that replace them. */
static struct {
    struct fi_ops_fabric fabric;
    struct fi_ops_domain domain;
    struct fi_ops_cq queue;
    struct fi_ops_rma rma;
    struct fi_ops_atomic atomic;
} real, ours;

/* Any other is that of a private context, or of a second rail. */
static struct fid_ep *first_endpoint;
static struct fid_cq *first_queue;

struct transfer {
    struct fid_ep *endpoint;
    struct fi_msg_rma message;
    struct iovec local[MAX_PIECES];
    struct fi_rma_iov remote[MAX_PIECES];
    void *descriptors[MAX_PIECES];
    uint64_t flags;
};

/* A write that the next may overtake, and the polls for which it has waited. */
static struct transfer held;
static int polls;

static bool lies(const char *about)
{
    const char *lie = getenv("LIE");
    return lie && strcmp(lie, about) == 0;
}

static void copy(struct transfer *to, struct fid_ep *endpoint, const struct fi_msg_rma *message, uint64_t flags)
{
    *to = (struct transfer){.endpoint = endpoint, .message = *message, .flags = flags};
    to->message.msg_iov = memcpy(to->local, message->msg_iov, message->iov_count * sizeof *to->local);
    to->message.rma_iov = memcpy(to->remote, message->rma_iov, message->rma_iov_count * sizeof *to->remote);
    to->message.desc = memcpy(to->descriptors, message->desc, message->iov_count * sizeof *to->descriptors);
}

static void lose_last_byte(struct transfer *transfer)
{
    transfer->local[transfer->message.iov_count - 1].iov_len--;
    transfer->remote[transfer->message.rma_iov_count - 1].len--;
}

static void release_held(void)
{
    if (held.endpoint && real.rma.writemsg(held.endpoint, &held.message, held.flags) == 0)
        held.endpoint = NULL;
}

static ssize_t write_memory(struct fid_ep *endpoint, const struct fi_msg_rma *message, uint64_t flags)
{
    char garbled[MAX_INJECT];
    struct transfer it;
    copy(&it, endpoint, message, flags);
    if (lies("cq_data"))
        it.flags &= ~FI_REMOTE_CQ_DATA;
    if (lies("writes") || (lies("later_endpoints") && endpoint != first_endpoint))
        lose_last_byte(&it);
    if (lies("refused_inject") && (flags & FI_INJECT))
        return -FI_ENOSYS;
    if (lies("inject") && (flags & FI_INJECT)) {
        it.local[0].iov_base = memcpy(garbled, it.local[0].iov_base, it.local[0].iov_len);
        garbled[0] ^= 1;
    }
    if (lies("vectors") && message->iov_count > 1)
        it.message.iov_count = it.message.rma_iov_count = 1;
    if (lies("write_order") && endpoint == first_endpoint && !held.endpoint && !(flags & FI_INJECT)) {
        copy(&held, endpoint, message, flags);
        polls = 0;
        return 0;
    }
    ssize_t code = real.rma.writemsg(endpoint, &it.message, it.flags);
    if (endpoint == first_endpoint)
        release_held();
    return code;
}

static ssize_t read_memory(struct fid_ep *endpoint, const struct fi_msg_rma *message, uint64_t flags)
{
    struct transfer it;
    copy(&it, endpoint, message, flags);
    if (lies("endless_reads"))
        return 0;
    if (lies("reads"))
        lose_last_byte(&it);
    return real.rma.readmsg(endpoint, &it.message, flags);
}

static ssize_t fetch_atomic(struct fid_ep *endpoint, const struct fi_msg_atomic *message, struct fi_ioc *results,
                            void **descriptors, size_t count, uint64_t flags)
{
    struct fi_msg_atomic changed = *message;
    if (lies("atomics") && changed.op == FI_BXOR)
        changed.op = FI_BOR;
    return real.atomic.readwritemsg(endpoint, &changed, results, descriptors, count, flags);
}

static ssize_t read_queue(struct fid_cq *queue, void *entries, size_t count)
{
    if (held.endpoint && ++polls >= HELD_POLLS)
        release_held();
    return real.queue.read(queue, entries, count);
}

/* Points `pointer` at our copy of its table, which has `function` for `entry`. */
#define REPLACE(pointer, table, entry, function) \
    do {                                         \
        real.table = ours.table = *(pointer);    \
        ours.table.entry = (function);           \
        (pointer) = &ours.table;                 \
    } while (0)

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **queue, void *context)
{
    int code = real.domain.cq_open(domain, attr, queue, context);
    if (code == 0 && !first_queue) {
        first_queue = *queue;
        REPLACE((*queue)->ops, queue, read, read_queue);
    }
    return code;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **endpoint, void *context)
{
    int code = real.domain.endpoint(domain, info, endpoint, context);
    /* tcp opens connected endpoints for itself. */
    if (code || info->ep_attr->type != FI_EP_RDM)
        return code;
    first_endpoint = first_endpoint ? first_endpoint : *endpoint;
    REPLACE((*endpoint)->rma, rma, writemsg, write_memory);
    ours.rma.readmsg = read_memory;
    if (info->caps & FI_ATOMIC)
        REPLACE((*endpoint)->atomic, atomic, readwritemsg, fetch_atomic);
    return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, void *context)
{
    int code = real.fabric.domain(fabric, info, domain, context);
    if (code == 0) {
        REPLACE((*domain)->ops, domain, endpoint, open_endpoint);
        ours.domain.cq_open = open_queue;
    }
    return code;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    __typeof__(fi_fabric) *open = dlvsym(RTLD_NEXT, "fi_fabric", "FABRIC_1.1");
    int code = open(attr, fabric, context);
    if (code == 0)
        REPLACE((*fabric)->ops, fabric, domain, open_domain);
    return code;
}
