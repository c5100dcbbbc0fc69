/* The fabric, the domain and its address vector, and the one inner endpoint that carries a domain's traffic.
 */
#include "provider.h"

static struct fi_ops plain_object = {.size = sizeof plain_object, .close = close_nothing};

static int insert(struct fid_av *table, const void *addresses, size_t count, fi_addr_t *peers, uint64_t flags,
                  void *context)
{
    struct domain *domain = container_of(table, struct domain, table);
    const struct address *address = addresses;
    if (count != 1 || domain->peers == MAX_PEERS)
        return refuse(FI_ENOSYS, "the stand-in takes a few addresses, one at a time");
    memcpy(&domain->addresses[domain->peers++], address, sizeof *address);
    return fi_av_insert(domain->inner.table, &address->inner, 1, peers, flags, context);
}

static int open_table(struct fid_domain *fid, struct fi_av_attr *attr, struct fid_av **table, void *context)
{
    static struct fi_ops_av ops = {.size = sizeof ops, .insert = insert};
    (void)attr;
    *table = &((struct domain *)fid)->table;
    **table = (struct fid_av){{FI_CLASS_AV, context, &plain_object}, &ops};
    return 0;
}

static int open_queue(struct fid_domain *fid, struct fi_cq_attr *attr, struct fid_cq **queue, void *context)
{
    if (attr->wait_obj != FI_WAIT_NONE || attr->format != FI_CQ_FORMAT_DATA)
        return -FI_ENOSYS;
    if (model->site_sizes_queues && attr->size)
        remark("a size for the completion queue overrides the site's");
    struct queue *made = allocate(sizeof *made);
    made->fid = (struct fid_cq){{FI_CLASS_CQ, context, &plain_object}, &queue_ops};
    made->domain = (struct domain *)fid;
    TAILQ_INIT(&made->completions);
    *queue = &made->fid;
    return 0;
}

static int set_value(struct fid *fid, int setting, void *value)
{
    struct domain *domain = (struct domain *)fid;
    if (setting != MAX_RETRANSMITS && setting != ERR_INJECT_COUNT)
        return refuse(FI_EINVAL, "the stand-in has no such domain setting");
    *(setting == MAX_RETRANSMITS ? &domain->max_tries : &domain->injected_errors) = *(uint32_t *)value;
    return 0;
}

static int open_extension(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context)
{
    static struct domain_ops extension = {.set = set_value};
    (void)fid, (void)flags, (void)context;
    if (!model->gni || strcmp(name, DOMAIN_OPS) != 0)
        return refuse(FI_EINVAL, "there are no such domain operations");
    *ops = &extension;
    return 0;
}

static int close_domain(struct fid *fid)
{
    struct domain *domain = (struct domain *)fid;
    if (!LIST_EMPTY(&domain->regions) || domain->endpoints > 0)
        return refuse(FI_EBUSY, "a domain closes after its regions and endpoints");
    fi_close(&domain->inner.endpoint->fid);
    fi_close(&domain->inner.queue->fid);
    fi_close(&domain->inner.table->fid);
    fi_close(&domain->inner.domain->fid);
    return fi_close(&domain->inner.fabric->fid);
}

/* Native tcp is the quickest, but has no atomics. */
static int open_inner(struct domain *domain, bool atomics)
{
    const char *native = fi_version() < FI_VERSION(1, 18) ? "net" : "tcp";
    struct fi_info *hints = fi_allocinfo(), *info = NULL;
    struct fi_av_attr table = {.type = FI_AV_TABLE, .count = MAX_PEERS};
    struct fi_cq_attr queue = {.format = FI_CQ_FORMAT_DATA, .size = 4096};
    hints->fabric_attr->prov_name = strdup(atomics ? "tcp;ofi_rxm" : native);
    hints->caps = FI_MSG | FI_RMA | (atomics ? FI_ATOMIC : 0);
    hints->addr_format = FI_SOCKADDR_IN;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    int code = fi_getinfo(API, "127.0.0.1", NULL, FI_SOURCE, hints, &info);
    code = code ?: fi_fabric(info->fabric_attr, &domain->inner.fabric, NULL);
    code = code ?: fi_domain(domain->inner.fabric, info, &domain->inner.domain, NULL);
    code = code ?: fi_av_open(domain->inner.domain, &table, &domain->inner.table, NULL);
    code = code ?: fi_cq_open(domain->inner.domain, &queue, &domain->inner.queue, NULL);
    code = code ?: fi_endpoint(domain->inner.domain, info, &domain->inner.endpoint, NULL);
    code = code ?: fi_ep_bind(domain->inner.endpoint, &domain->inner.table->fid, 0);
    code = code ?: fi_ep_bind(domain->inner.endpoint, &domain->inner.queue->fid, FI_SEND | FI_RECV);
    code = code ?: fi_enable(domain->inner.endpoint);
    fi_freeinfo(hints);
    fi_freeinfo(info);
    return code;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **fid,
                       void *context)
{
    static struct fi_ops object = {.size = sizeof object, .close = close_domain, .ops_open = open_extension};
    static struct fi_ops_domain ops = {.size = sizeof ops,
                                       .av_open = open_table,
                                       .cq_open = open_queue,
                                       .endpoint = open_endpoint,
                                       .stx_ctx = open_stx};
    static int first_mr_mode;
    (void)fabric;
    int mr_mode = info->domain_attr->mr_mode;
    first_mr_mode = first_mr_mode ?: mr_mode;
    if (model->gni && ((first_mr_mode ^ mr_mode) & FI_MR_VIRT_ADDR))
        return refuse(FI_EINVAL, "one authorisation key serves one MR mode");

    struct domain *domain = allocate(sizeof *domain);
    domain->fid = (struct fid_domain){{FI_CLASS_DOMAIN, context, &object}, &ops, &region_maker};
    domain->mr_mode = mr_mode;
    domain->max_tries = 5;
    domain->injected_errors = atoi(getenv("STAND_IN_ERRORS") ?: "0");
    domain->failing_reads = atoi(getenv("STAND_IN_FAILING_READS") ?: "0");
    domain->key_shift = model->gni ? (getpid() % 64) * KEYS_PER_PE : 0;
    TAILQ_INIT(&domain->ready);
    TAILQ_INIT(&domain->late);
    TAILQ_INIT(&domain->receives);
    TAILQ_INIT(&domain->arrivals);
    pthread_mutex_init(&domain->lock, NULL);
    int code = open_inner(domain, model->needs_target && (info->caps & FI_ATOMIC));
    if (code)
        return refuse(-code, "the inner provider did not open");
    start_receiving(domain);
    *fid = &domain->fid;
    return 0;
}

int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    static struct fi_ops_fabric ops = {.size = sizeof ops, .domain = open_domain};
    (void)attr;
    *fabric = allocate(sizeof **fabric);
    **fabric = (struct fid_fabric){.fid = {FI_CLASS_FABRIC, context, &plain_object}, .ops = &ops};
    return 0;
}
