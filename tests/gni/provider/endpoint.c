/* Endpoints and shared transmit contexts, and the order in which they are put together. */
#include "provider.h"

struct stx {
    struct fid_stx fid;
    struct domain *domain;
};

int open_stx(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **fid, void *context)
{
    static struct fi_ops object = {.size = sizeof object, .close = close_nothing};
    (void)attr;
    if (!model->gni)
        return refuse(FI_ENOSYS, "there are no shared transmit contexts");
    struct stx *stx = allocate(sizeof *stx);
    *stx = (struct stx){{.fid = {FI_CLASS_STX_CTX, context, &object}}, (struct domain *)domain};
    *fid = &stx->fid;
    return 0;
}

static int bind_endpoint(struct fid *fid, struct fid *other, uint64_t flags)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    (void)flags;
    if (endpoint->enabled)
        return refuse(FI_EOPBADSTATE, "nothing is bound to an enabled endpoint");
    if (other->fclass == FI_CLASS_CQ) {
        endpoint->queue = (struct queue *)other;
        endpoint->domain->queue = endpoint->domain->queue ?: endpoint->queue;
    }
    if (other->fclass != FI_CLASS_STX_CTX)
        return 0;
    if (((struct stx *)other)->domain != endpoint->domain)
        return refuse(FI_EINVAL, "the STX is of another domain");
    if (!endpoint->wants_stx || endpoint->has_stx)
        return refuse(FI_EOPBADSTATE, "the endpoint has a transmit context already");
    endpoint->has_stx = true;
    return 0;
}

static int control(struct fid *fid, int command, void *argument)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    (void)argument;
    if (command != FI_ENABLE)
        return -FI_ENOSYS;
    if (endpoint->enabled || endpoint->wants_stx != endpoint->has_stx)
        return refuse(FI_EOPBADSTATE, "an endpoint is enabled once, when it has a transmit context");
    endpoint->enabled = true;
    return 0;
}

static int close_endpoint(struct fid *fid)
{
    ((struct endpoint *)fid)->domain->endpoints--;
    return 0;
}

static int set_option(struct fid *fid, int level, int option, const void *value, size_t size)
{
    if (level != FI_OPT_ENDPOINT || option != FI_OPT_MIN_MULTI_RECV || size != sizeof(size_t))
        return -FI_ENOPROTOOPT;
    if (*(const size_t *)value == 0)
        return refuse(FI_EINVAL, "the least room in a multi-receive buffer is not 0");
    ((struct endpoint *)fid)->min_multi_recv = *(const size_t *)value;
    return 0;
}

static int get_name(struct fid *fid, void *name, size_t *size)
{
    struct domain *domain = ((struct endpoint *)fid)->domain;
    struct address address = {.key_shift = domain->key_shift, .pid = getpid(), .windows = domain->windows};
    size_t room = *size, inner_size = sizeof address.inner;
    *size = sizeof address;
    if (room < sizeof address)
        return -FI_ETOOSMALL;
    int code = fi_getname(&domain->inner.endpoint->fid, &address.inner, &inner_size);
    memcpy(name, &address, sizeof address);
    return code;
}

int open_endpoint(struct fid_domain *parent, struct fi_info *info, struct fid_ep **fid, void *context)
{
    static struct fi_ops object = {
        .size = sizeof object, .close = close_endpoint, .bind = bind_endpoint, .control = control};
    static struct fi_ops_ep ops = {.size = sizeof ops, .setopt = set_option};
    static struct fi_ops_cm naming = {.size = sizeof naming, .getname = get_name};
    struct domain *domain = (struct domain *)parent;
    if (model->max_endpoints && domain->endpoints == model->max_endpoints)
        return refuse(FI_EBUSY, "the hardware has no more contexts");
    struct endpoint *endpoint = allocate(sizeof *endpoint);
    endpoint->fid = (struct fid_ep){.fid = {FI_CLASS_EP, context, &object},
                                    .ops = &ops,
                                    .cm = &naming,
                                    .msg = &message_verbs,
                                    .rma = &rma_verbs,
                                    .atomic = &atomic_verbs};
    endpoint->domain = domain;
    endpoint->caps = info->caps;
    endpoint->number = domain->endpoints++;
    endpoint->min_multi_recv = 64;
    endpoint->ordered =
        model->orders_writes && (info->tx_attr->msg_order & (FI_ORDER_WAW | FI_ORDER_RMA_WAW));
    if (endpoint->ordered)
        remark("an order among writes rules out the fast packet format");
    if (model->gni && (info->caps & FI_RMA_EVENT))
        remark("FI_RMA_EVENT adds a message to every read and write");
    endpoint->datagram = info->ep_attr->type == FI_EP_DGRAM;
    endpoint->wants_stx = info->ep_attr->tx_ctx_cnt == FI_SHARED_CONTEXT;
    for (size_t peer = 0; peer < MAX_PEERS; peer++)
        TAILQ_INIT(&endpoint->connections[peer].waiting);
    *fid = &endpoint->fid;
    return 0;
}
