/* What a verb must look like to be accepted. */
#include "provider.h"

static int admit(struct fid_ep *fid, struct operation wanted, size_t pieces, void **descriptors)
{
    static const uint64_t access[] = {[SEND] = FI_SEND,  [WRITE] = FI_WRITE,  [READ] = FI_READ,
                                      [FETCH] = FI_READ, [COMPARE] = FI_READ, [RECEIVE] = FI_RECV,
                                      [UPDATE] = FI_WRITE};
    struct endpoint *endpoint = (struct endpoint *)fid;
    struct domain *domain = endpoint->domain;
    bool inject = (wanted.flags & FI_INJECT) && (wanted.verb == SEND || wanted.verb == WRITE);
    if (!endpoint->enabled)
        return refuse(FI_EOPBADSTATE, "the endpoint is not enabled");
    if (pieces != 1)
        return refuse(FI_EINVAL, "an operation has one piece");
    if (wanted.verb != RECEIVE && wanted.peer >= domain->peers)
        return refuse(FI_EINVAL, "there is no such peer");
    if (wanted.local.iov_len > (inject ? INJECT_SIZE : wanted.verb == SEND ? MAX_MESSAGE : UINT32_MAX))
        return refuse(FI_EINVAL, "the operation is too long");
    if ((wanted.flags & FI_FENCE) && !(model->caps & FI_FENCE))
        return refuse(FI_EBADFLAGS, "there is no FI_FENCE");
    if ((wanted.flags & FI_REMOTE_CQ_DATA) && (wanted.verb != WRITE || model->refuses_write_data))
        return refuse(FI_EBADFLAGS, "this operation carries no CQ data");
    if ((model->mode & FI_CONTEXT2) && !wanted.context)
        return refuse(FI_EINVAL, "an operation needs a context");
    void *descriptor = descriptors ? *descriptors : NULL;
    int code = inject ? 0 : check_descriptor(domain, descriptor, wanted.local, access[wanted.verb]);
    if (code)
        return code;
    bool registers =
        model->gni && !descriptor && wanted.verb == WRITE && wanted.local.iov_len >= RDMA_THRESHOLD;
    if (registers && !is_writable(wanted.local.iov_base, wanted.local.iov_len))
        return refuse(FI_EFAULT, "a source without a descriptor is registered as writable");

    struct operation *operation = allocate(sizeof *operation);
    *operation = wanted;
    operation->endpoint = endpoint;
    if (inject)
        operation->local.iov_base = memcpy(operation->injected, wanted.local.iov_base, wanted.local.iov_len);
    if ((model->gni && !(endpoint->caps & FI_RMA_EVENT)) || fi_version() < model->write_data_since)
        operation->flags &= ~FI_REMOTE_CQ_DATA;
    operation->data &= UINT64_MAX >> (64 - 8 * model->data_size);
    if (wanted.verb != SEND && wanted.verb != RECEIVE)
        operation->remote = translate(domain, wanted.peer, wanted.remote);
    pthread_mutex_lock(&domain->lock);
    submit(operation);
    pthread_mutex_unlock(&domain->lock);
    return 0;
}

#define OPERATION(kind, message) \
    .verb = kind, .peer = message->addr, .flags = flags, .data = message->data, .context = message->context

static ssize_t send_message(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
    return admit(fid, (struct operation){OPERATION(SEND, message), .local = *message->msg_iov},
                 message->iov_count, message->desc);
}

static ssize_t post_receive(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
    return admit(fid, (struct operation){OPERATION(RECEIVE, message), .local = *message->msg_iov},
                 message->iov_count, message->desc);
}

static ssize_t transfer(enum verb verb, struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
    return admit(
        fid,
        (struct operation){OPERATION(verb, message), .local = *message->msg_iov, .remote = *message->rma_iov},
        message->iov_count * message->rma_iov_count, message->desc);
}

static ssize_t write_memory(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
    return transfer(WRITE, fid, message, flags);
}

static ssize_t read_memory(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
    return transfer(READ, fid, message, flags);
}

/* The width of an atomic that Aries has, or 0. */
static size_t atomic_width(enum fi_datatype type, enum fi_op op)
{
    bool real = type == FI_FLOAT || type == FI_DOUBLE, is_unsigned = type == FI_UINT32 || type == FI_UINT64;
    size_t width = type == FI_INT32 || type == FI_UINT32 || type == FI_FLOAT    ? 4
                   : type == FI_INT64 || type == FI_UINT64 || type == FI_DOUBLE ? 8
                                                                                : 0;
    switch (op) {
    case FI_MIN:
    case FI_MAX:
        return is_unsigned ? 0 : width;
    case FI_SUM:
        return type == FI_DOUBLE ? 0 : width;
    case FI_BOR:
    case FI_BAND:
    case FI_BXOR:
        return real ? 0 : width;
    case FI_ATOMIC_READ:
    case FI_ATOMIC_WRITE:
    case FI_CSWAP:
    case FI_MSWAP:
        return width;
    default:
        return 0;
    }
}

static int atomic_valid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op, size_t *count)
{
    *count = 1;
    return (((struct endpoint *)fid)->caps & FI_ATOMIC) && atomic_width(type, op) ? 0 : -FI_EOPNOTSUPP;
}

static ssize_t compare_atomic(struct fid_ep *fid, const struct fi_msg_atomic *message,
                              const struct fi_ioc *comparand, void **comparand_descriptors, size_t comparands,
                              struct fi_ioc *result, void **descriptors, size_t results, uint64_t flags)
{
    (void)comparand_descriptors;
    size_t width = atomic_width(message->datatype, message->op), count;
    if (atomic_valid(fid, message->datatype, message->op, &count))
        return refuse(FI_EOPNOTSUPP, "there is no such atomic");
    void *local = (result ?: message->msg_iov)->addr;
    if (message->msg_iov->count != 1 || message->rma_iov->addr % width || (uintptr_t)local % width)
        return refuse(FI_EINVAL, "an atomic has one aligned element");
    struct operation wanted = {OPERATION(comparand ? COMPARE : result ? FETCH : UPDATE, message),
                               .local = {local, width},
                               .remote = {message->rma_iov->addr, width, message->rma_iov->key},
                               .datatype = message->datatype, .op = message->op};
    if (message->op != FI_ATOMIC_READ)
        memcpy(&wanted.operand, message->msg_iov->addr, width);
    if (comparand)
        memcpy(&wanted.comparand, comparand->addr, width);
    return admit(fid, wanted, message->iov_count * message->rma_iov_count * comparands * results,
                 descriptors);
}

static ssize_t fetch_atomic(struct fid_ep *fid, const struct fi_msg_atomic *message, struct fi_ioc *result,
                            void **descriptors, size_t results, uint64_t flags)
{
    return compare_atomic(fid, message, NULL, NULL, 1, result, descriptors, results, flags);
}

static ssize_t update_atomic(struct fid_ep *fid, const struct fi_msg_atomic *message, uint64_t flags)
{
    return fetch_atomic(fid, message, NULL, message->desc, 1, flags);
}

struct fi_ops_msg message_verbs = {
    .size = sizeof message_verbs, .sendmsg = send_message, .recvmsg = post_receive};
struct fi_ops_rma rma_verbs = {.size = sizeof rma_verbs, .writemsg = write_memory, .readmsg = read_memory};
struct fi_ops_atomic atomic_verbs = {.size = sizeof atomic_verbs,
                                     .writemsg = update_atomic,
                                     .readwritemsg = fetch_atomic,
                                     .compwritemsg = compare_atomic,
                                     .readwritevalid = atomic_valid,
                                     .compwritevalid = atomic_valid};
