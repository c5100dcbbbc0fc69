/* What only EFA has: libefa's calls, address handles, and the extended ways to post and to poll. */
#include "device.h"

#define MAX_HANDLES 1024
/* The number of an address that has no handle. */
#define UNKNOWN_SOURCE 0xffff

/* Handles by their numbers. All for one address share its number. */
static struct {
    union ibv_gid gid;
    int users;
} addresses[MAX_HANDLES];

int efadv_query_device(struct ibv_context *context, struct efadv_device_attr *attr, uint32_t size)
{
    bool writes = setting_is("RIG_RDMA", "write"), reads = writes || setting_is("RIG_RDMA", "read");
    struct efadv_device_attr ours = {.max_sq_wr = 4096,
                                     .max_rq_wr = 32768,
                                     .max_sq_sge = 2,
                                     .max_rq_sge = 3,
                                     .inline_buf_size = 32,
                                     .inline_buf_size_ex = 32,
                                     .device_caps = EFADV_DEVICE_ATTR_CAPS_RNR_RETRY |
                                                    EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID,
                                     .max_rdma_size = reads ? 1 << 30 : 0};
    (void)context;
    if (!is_efa())
        return EOPNOTSUPP;
    if (reads)
        ours.device_caps |= EFADV_DEVICE_ATTR_CAPS_RDMA_READ;
    if (writes)
        ours.device_caps |= EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE | EFADV_DEVICE_ATTR_CAPS_UNSOLICITED_WRITE_RECV;
    memcpy(attr, &ours, size < sizeof ours ? size : sizeof ours);
    return 0;
}

static uint32_t number_of(union ibv_gid gid)
{
    for (uint32_t number = 0; number < MAX_HANDLES && pid_of(addresses[number].gid); number++)
        if (memcmp(&addresses[number].gid, &gid, sizeof gid) == 0)
            return number;
    return UNKNOWN_SOURCE;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    LOCKED;
    static uint32_t known;
    uint32_t number = number_of(attr->grh.dgid);
    if (number == UNKNOWN_SOURCE && known == MAX_HANDLES)
        return errno = ENOMEM, NULL;
    if (number == UNKNOWN_SOURCE)
        addresses[number = known++].gid = attr->grh.dgid;
    addresses[number].users++;
    struct ibv_ah *ah = allocate(sizeof *ah);
    *ah = (struct ibv_ah){pd->context, pd, number};
    return ah;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
    LOCKED;
    addresses[ah->handle].users--;
    free(ah);
    return 0;
}

int efadv_query_ah(struct ibv_ah *ah, struct efadv_ah_attr *attr, uint32_t size)
{
    (void)size;
    attr->ahn = ah->handle;
    return 0;
}

pid_t pid_behind(struct ibv_ah *ah)
{
    return pid_of(addresses[ah->handle].gid);
}

static int next_poll(struct ibv_cq_ex *ex)
{
    struct cq *cq = (struct cq *)ex;
    if (!next_completion(cq, &cq->current))
        return ENOENT;
    ex->wr_id = cq->current.wc.wr_id;
    ex->status = cq->current.wc.status;
    return 0;
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
    (void)attr;
    return next_poll(ex);
}

static void end_poll(struct ibv_cq_ex *ex)
{
    (void)ex;
}

#define READER(type, field)                         \
    static type read_##field(struct ibv_cq_ex *ex)  \
    {                                               \
        return ((struct cq *)ex)->current.wc.field; \
    }
READER(enum ibv_wc_opcode, opcode)
READER(uint32_t, vendor_err)
READER(uint32_t, byte_len)
READER(__be32, imm_data)
READER(uint32_t, qp_num)
READER(uint32_t, src_qp)
READER(unsigned, wc_flags)

static union ibv_gid source_of(struct cq *cq)
{
    return gid_of(cq->current.source, rail_of(cq->ibv.context));
}

static uint32_t read_slid(struct ibv_cq_ex *ex)
{
    LOCKED;
    uint32_t number = number_of(source_of((struct cq *)ex));
    return number != UNKNOWN_SOURCE && addresses[number].users ? number : UNKNOWN_SOURCE;
}

/* The device gives the address only of a source that has no handle. */
static int read_sgid(struct efadv_cq *efa, union ibv_gid *gid)
{
    struct cq *cq = CONTAINER(efa, struct cq, efa);
    *gid = source_of(cq);
    return read_slid(&cq->ex) == UNKNOWN_SOURCE ? 0 : -ENOENT;
}

static bool is_unsolicited(struct efadv_cq *efa)
{
    return CONTAINER(efa, struct cq, efa)->current.unsolicited;
}

struct ibv_cq_ex *efadv_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr,
                                  struct efadv_cq_init_attr *efa_attr, uint32_t size)
{
    struct cq *cq = (struct cq *)ibv_create_cq(context, attr->cqe, attr->cq_context, attr->channel, 0);
    (void)efa_attr, (void)size;
    if (!cq)
        return NULL;
    cq->ex = (struct ibv_cq_ex){.context = context,
                                .channel = attr->channel,
                                .cq_context = attr->cq_context,
                                .cqe = attr->cqe,
                                .start_poll = start_poll,
                                .next_poll = next_poll,
                                .end_poll = end_poll,
                                .read_opcode = read_opcode,
                                .read_vendor_err = read_vendor_err,
                                .read_byte_len = read_byte_len,
                                .read_imm_data = read_imm_data,
                                .read_qp_num = read_qp_num,
                                .read_src_qp = read_src_qp,
                                .read_wc_flags = read_wc_flags,
                                .read_slid = read_slid};
    cq->efa = (struct efadv_cq){.wc_read_sgid = read_sgid, .wc_is_unsolicited = is_unsolicited};
    return &cq->ex;
}

struct efadv_cq *efadv_cq_from_ibv_cq_ex(struct ibv_cq_ex *ex)
{
    return &((struct cq *)ex)->efa;
}

static struct request *draft_of(struct ibv_qp_ex *ex)
{
    return &((struct qp *)ex)->draft;
}

/* A draft is whole when the next begins, or the batch ends. */
static void submit_draft(struct ibv_qp_ex *ex)
{
    if (draft_of(ex)->to.pid && submit((struct qp *)ex, draft_of(ex)) != 0)
        give_up("the inline data is too long");
    draft_of(ex)->to.pid = 0;
}

static void begin(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t key, uint64_t remote,
                  __be32 immediate)
{
    bool reads = opcode == IBV_WR_RDMA_READ, sends = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
    if (!sends && !setting_is("RIG_RDMA", "write") && !(reads && setting_is("RIG_RDMA", "read")))
        give_up("this EFA lacks that kind of RDMA");
    submit_draft(ex);
    *draft_of(ex) = (struct request){.id = ex->wr_id,
                                     .opcode = opcode,
                                     .flags = IBV_SEND_SIGNALED,
                                     .immediate = immediate,
                                     .key = key,
                                     .remote = remote};
}

static void wr_discard(struct ibv_qp_ex *ex)
{
    draft_of(ex)->to.pid = 0;
}

static int wr_complete(struct ibv_qp_ex *ex)
{
    submit_draft(ex);
    return 0;
}

static void wr_send(struct ibv_qp_ex *ex)
{
    begin(ex, IBV_WR_SEND, 0, 0, 0);
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 immediate)
{
    begin(ex, IBV_WR_SEND_WITH_IMM, 0, 0, immediate);
}

static void wr_rdma_write(struct ibv_qp_ex *ex, uint32_t key, uint64_t remote)
{
    begin(ex, IBV_WR_RDMA_WRITE, key, remote, 0);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *ex, uint32_t key, uint64_t remote, __be32 immediate)
{
    begin(ex, IBV_WR_RDMA_WRITE_WITH_IMM, key, remote, immediate);
}

static void wr_rdma_read(struct ibv_qp_ex *ex, uint32_t key, uint64_t remote)
{
    begin(ex, IBV_WR_RDMA_READ, key, remote, 0);
}

static void wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *pieces)
{
    set_pieces(draft_of(ex), pieces, count);
}

static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t key, uint64_t start, uint32_t len)
{
    wr_set_sge_list(ex, 1, &(struct ibv_sge){start, len, key});
}

static void wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_data_buf *buffers)
{
    struct request *draft = draft_of(ex);
    size_t len = 0;
    for (const struct ibv_data_buf *buffer = buffers; buffer < buffers + count; len += buffer++->length) {
        if (len + buffer->length > sizeof draft->inlined)
            give_up("the inline data is too long");
        memcpy(draft->inlined + len, buffer->addr, buffer->length);
    }
    draft->flags |= IBV_SEND_INLINE;
    wr_set_sge(ex, 0, (uintptr_t)draft->inlined, len);
}

static void wr_set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t number, uint32_t key)
{
    (void)key;
    draft_of(ex)->to = (struct address){pid_behind(ah), number};
}

struct ibv_qp *efadv_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
                                  struct efadv_qp_init_attr *efa_attr, uint32_t size)
{
    /* The old structure is the start of the new. */
    struct qp *qp = (struct qp *)ibv_create_qp(attr->pd, (struct ibv_qp_init_attr *)attr);
    (void)context, (void)size;
    if (!qp)
        return NULL;
    qp->unsolicited = efa_attr->flags & EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV;
    qp->ex = (struct ibv_qp_ex){.qp_base = qp->ibv,
                                .wr_start = wr_discard,
                                .wr_abort = wr_discard,
                                .wr_complete = wr_complete,
                                .wr_send = wr_send,
                                .wr_send_imm = wr_send_imm,
                                .wr_rdma_write = wr_rdma_write,
                                .wr_rdma_write_imm = wr_rdma_write_imm,
                                .wr_rdma_read = wr_rdma_read,
                                .wr_set_sge = wr_set_sge,
                                .wr_set_sge_list = wr_set_sge_list,
                                .wr_set_inline_data_list = wr_set_inline_data_list,
                                .wr_set_ud_addr = wr_set_ud_addr};
    return &qp->ibv;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
    return (struct ibv_qp_ex *)qp;
}

int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t flags)
{
    (void)qp, (void)opcode, (void)flags;
    return 0;
}

/* The provider then goes through the calls above, rather than to the device's rings. */
int efadv_query_cq(struct ibv_cq *cq, struct efadv_cq_attr *attr, uint32_t size)
{
    (void)cq, (void)attr, (void)size;
    return EOPNOTSUPP;
}

int efadv_query_qp_wqs(struct ibv_qp *qp, struct efadv_wq_attr *send, struct efadv_wq_attr *receive,
                       uint32_t size)
{
    (void)qp, (void)send, (void)receive, (void)size;
    return EOPNOTSUPP;
}

int efadv_query_mr(struct ibv_mr *mr, struct efadv_mr_attr *attr, uint32_t size)
{
    (void)mr, (void)attr, (void)size;
    return EOPNOTSUPP;
}
