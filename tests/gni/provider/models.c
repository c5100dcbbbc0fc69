/* The providers that can be stood in for, and their answers to fi_getinfo. */
#include "provider.h"

#include <stdio.h>

#include <rdma/providers/fi_prov.h>

#define COMMON_CAPS (FI_MSG | FI_RMA | FI_MULTI_RECV)

static const struct model models[] = {
    {.name = "gni",
     .gni = true,
     .caps = COMMON_CAPS | FI_ATOMIC | FI_FENCE | FI_RMA_EVENT,
     .mr_optional = FI_MR_LOCAL,
     .data_size = 8},
    {.name = "cxi",
     .caps = COMMON_CAPS | FI_ATOMIC | FI_FENCE | FI_RMA_EVENT,
     .mr_required = FI_MR_ENDPOINT | FI_MR_ALLOCATED,
     .mr_optional = FI_MR_PROV_KEY,
     .orders_writes = true,
     .site_sizes_queues = true,
     .refuses_write_data = true,
     .data_size = 8},
    {.name = "opx",
     .caps = COMMON_CAPS | FI_ATOMIC,
     .mode = FI_CONTEXT2,
     .needs_target = true,
     .write_data_since = FI_VERSION(2, 1),
     .data_size = 4,
     .max_endpoints = 1,
     .max_region = UINT32_MAX},
};

const struct model *model = models;

int refuse(int code, const char *rule)
{
    fprintf(stderr, "%s stand-in: %s\n", model->name, rule);
    return -code;
}

void remark(const char *cost)
{
    if (getenv("STAND_IN_TRACE"))
        fprintf(stderr, "%s stand-in: slow: %s\n", model->name, cost);
}

void *allocate(size_t size)
{
    void *block = calloc(1, size);
    if (!block)
        abort();
    return block;
}

int close_nothing(struct fid *fid)
{
    (void)fid;
    return 0;
}

/* The bits that the caller must obey, or -1 if those that it offers will not do. */
static int mr_mode(int offered)
{
    int required = model->mr_required;
    if (model->gni && offered == FI_MR_BASIC)
        return BASIC_BITS;
    if (model->gni)
        required = (offered & BASIC_BITS) == BASIC_BITS ? BASIC_BITS : FI_MR_MMU_NOTIFY;
    if ((offered & FI_MR_BASIC) || (offered & required) != required)
        return -1;
    return required | (offered & model->mr_optional);
}

static bool can_meet(const struct fi_info *hints)
{
    const char *name = hints->fabric_attr->prov_name;
    enum fi_ep_type type = hints->ep_attr->type;
    /* gni does not look at the order that is asked of it. */
    bool order = model->gni || model->orders_writes || !(hints->tx_attr->msg_order & ~FI_ORDER_SAS);
    return (!name || strncmp(name, model->name, strlen(model->name)) == 0) && order &&
           (type == FI_EP_UNSPEC || type == FI_EP_RDM || (type == FI_EP_DGRAM && model->gni)) &&
           !(hints->caps & ~model->caps) && (hints->mode & model->mode) == model->mode &&
           hints->tx_attr->inject_size <= INJECT_SIZE &&
           hints->domain_attr->cq_data_size <= model->data_size && mr_mode(hints->domain_attr->mr_mode) >= 0;
}

static int getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                   const struct fi_info *hints, struct fi_info **answer)
{
    (void)version;
    /* Flags come from the layers that look for a provider to sit on. */
    if (node || service || flags || (hints && !can_meet(hints)))
        return -FI_ENODATA;
    struct fi_info *info = fi_allocinfo();
    if (!info)
        return -FI_ENOMEM;
    info->caps = hints && hints->caps ? hints->caps : model->caps;
    /* gni hands back every mode bit that it is offered. */
    info->mode = hints && model->gni ? hints->mode : model->mode;
    info->fabric_attr->name = strdup("stand-in");
    info->domain_attr->name = strdup("stand-in");
    info->domain_attr->mr_mode = mr_mode(hints ? hints->domain_attr->mr_mode : ~FI_MR_BASIC);
    info->domain_attr->threading = FI_THREAD_SAFE;
    info->domain_attr->mr_key_size = sizeof(uint64_t);
    info->domain_attr->cq_data_size = model->data_size;
    info->ep_attr->type = hints && hints->ep_attr->type ? hints->ep_attr->type : FI_EP_RDM;
    info->ep_attr->max_msg_size = UINT32_MAX;
    info->ep_attr->max_order_waw_size = model->orders_writes ? UINT32_MAX : 0;
    info->ep_attr->tx_ctx_cnt = 1;
    /* cxi gives just the order that is asked of it. */
    uint64_t order = hints ? hints->tx_attr->msg_order : FI_ORDER_SAS | FI_ORDER_RMA_WAW;
    info->tx_attr->msg_order = model->orders_writes ? order : FI_ORDER_SAS;
    info->tx_attr->inject_size = INJECT_SIZE;
    /* gni reports its limit for messages here, though RMA takes one piece. */
    info->tx_attr->iov_limit = model->gni ? 8 : 1;
    info->tx_attr->rma_iov_limit = 1;
    info->tx_attr->size = info->rx_attr->size = 500;
    info->tx_attr->mode = info->rx_attr->mode = info->mode;
    *answer = info;
    return 0;
}

FI_EXT_INI
{
    /* Of two providers with one name, libfabric keeps the later version. */
    static struct fi_provider provider = {
        .version = FI_VERSION(9999, 0), .fi_version = API, .getinfo = getinfo, .fabric = open_fabric};
    const char *wanted = getenv("STAND_IN_FOR");
    while (wanted && strcmp(model->name, wanted) != 0)
        if (++model == models + sizeof models / sizeof *models)
            return NULL;
    provider.name = model->name;
    return &provider;
}
