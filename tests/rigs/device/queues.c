/* Queue pairs: what is posted to them, and in which order it is performed. */
#include "device.h"

/* EFA's own codes for a failure. */
enum { EFA_BAD_LOCAL_KEY = 5, EFA_BAD_ADDRESS = 7, EFA_BAD_QUEUE_PAIR = 9, EFA_UNRESPONSIVE = 13 };

static LIST_HEAD(, qp) pairs;

static struct cq *send_cq(struct qp *qp)
{
    return (struct cq *)qp->ibv.send_cq;
}

static struct cq *receive_cq(struct qp *qp)
{
    return (struct cq *)qp->ibv.recv_cq;
}

/* Numbers have 16 bits on EFA. One is not soon used again, so that a late message finds no queue pair. */
static uint32_t free_number(void)
{
    static uint16_t number;
    for (size_t tried = 0; tried < MAX_QUEUES; tried++)
        if (++number && !self->inboxes[number % MAX_QUEUES].number)
            return number;
    return 0;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
    LOCKED;
    if (attr->qp_type != (is_efa() ? IBV_QPT_DRIVER : IBV_QPT_RC) || attr->srq)
        return errno = EOPNOTSUPP, NULL;
    if (attr->cap.max_inline_data > MAX_INLINE || attr->cap.max_send_sge > MAX_PIECES)
        return errno = EINVAL, NULL;
    uint32_t number = free_number();
    if (!number)
        return errno = ENOMEM, NULL;
    struct qp *qp = allocate(sizeof *qp);
    qp->ibv = (struct ibv_qp){.context = pd->context,
                              .qp_context = attr->qp_context,
                              .pd = pd,
                              .send_cq = attr->send_cq,
                              .recv_cq = attr->recv_cq,
                              .qp_num = number,
                              .qp_type = attr->qp_type};
    qp->limits = attr->cap;
    qp->signals_all = attr->sq_sig_all;
    TAILQ_INIT(&qp->sends);
    TAILQ_INIT(&qp->receives);
    send_cq(qp)->users++;
    receive_cq(qp)->users++;
    qp->inbox = &self->inboxes[number % MAX_QUEUES];
    qp->inbox->notifier = receive_cq(qp)->notifier;
    qp->inbox->head = qp->inbox->tail;
    qp->inbox->closed = false;
    qp->inbox->number = number;
    LIST_INSERT_HEAD(&pairs, qp, link);
    return &qp->ibv;
}

static uint32_t vendor_code(enum ibv_wc_status status)
{
    switch (is_efa() ? status : IBV_WC_SUCCESS) {
    case IBV_WC_LOC_PROT_ERR:
        return EFA_BAD_LOCAL_KEY;
    case IBV_WC_REM_ACCESS_ERR:
        return EFA_BAD_ADDRESS;
    case IBV_WC_REM_INV_RD_REQ_ERR:
        return EFA_BAD_QUEUE_PAIR;
    case IBV_WC_RESP_TIMEOUT_ERR:
        return EFA_UNRESPONSIVE;
    default:
        return 0;
    }
}

static bool is_write(const struct request *request)
{
    return request->opcode == IBV_WR_RDMA_WRITE || request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static void finish_send(struct qp *qp, struct request *request, enum ibv_wc_status status)
{
    struct ibv_wc wc = {.wr_id = request->id,
                        .status = status,
                        .opcode = is_write(request)                     ? IBV_WC_RDMA_WRITE
                                  : request->opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ
                                                                        : IBV_WC_SEND,
                        .vendor_err = vendor_code(status),
                        .byte_len = length_of(request),
                        .qp_num = qp->ibv.qp_num};
    /* The efa provider of libfabric 1.17 knows no other opcode for what was posted to send. */
    if (is_efa() && setting("RIG_ONLY_SENDS", 0))
        wc.opcode = IBV_WC_SEND;
    if (status != IBV_WC_SUCCESS || qp->signals_all || (request->flags & IBV_SEND_SIGNALED))
        complete(send_cq(qp), (struct completion){.wc = wc});
    TAILQ_REMOVE(&qp->sends, request, link);
    free(request);
}

void finish_receive(struct qp *qp, struct completion completion)
{
    struct request *receive = TAILQ_FIRST(&qp->receives);
    completion.wc.qp_num = qp->ibv.qp_num;
    completion.wc.vendor_err = vendor_code(completion.wc.status);
    if (!completion.unsolicited) {
        completion.wc.wr_id = receive->id;
        TAILQ_REMOVE(&qp->receives, receive, link);
        qp->posted_receives--;
        free(receive);
    }
    complete(receive_cq(qp), completion);
}

void fail_qp(struct qp *qp)
{
    /* What has been acknowledged has arrived. */
    if (!qp->failed)
        deliver(qp);
    qp->failed = qp->inbox->closed = true;
    while (!TAILQ_EMPTY(&qp->sends))
        finish_send(qp, TAILQ_FIRST(&qp->sends), IBV_WC_WR_FLUSH_ERR);
    while (!TAILQ_EMPTY(&qp->receives))
        finish_receive(qp, (struct completion){.wc = {.status = IBV_WC_WR_FLUSH_ERR, .opcode = IBV_WC_RECV}});
}

/* A connection keeps its order, and its first failure ends it. */
static void run_in_order(struct qp *qp)
{
    enum ibv_wc_status status;
    while (!TAILQ_EMPTY(&qp->sends) && transmit(qp, TAILQ_FIRST(&qp->sends), &status)) {
        finish_send(qp, TAILQ_FIRST(&qp->sends), status);
        if (status != IBV_WC_SUCCESS)
            fail_qp(qp);
    }
}

/* EFA promises no order. So writes wait for the next poll, and then the last goes first. */
static void run_in_reverse(struct qp *qp)
{
    enum ibv_wc_status status;
    for (struct request *request = TAILQ_LAST(&qp->sends, requests), *next; request; request = next) {
        next = TAILQ_PREV(request, requests, link);
        if (transmit(qp, request, &status))
            finish_send(qp, request, status);
    }
}

bool progress(struct cq *cq)
{
    struct qp *qp;
    bool waiting = false;
    LIST_FOREACH(qp, &pairs, link) {
        if (send_cq(qp) == cq) {
            (is_efa() ? run_in_reverse : run_in_order)(qp);
            waiting |= !TAILQ_EMPTY(&qp->sends);
        }
        if (receive_cq(qp) == cq && !qp->failed)
            deliver(qp);
    }
    return waiting;
}

static struct request *enqueue(struct requests *queue, const struct request *request)
{
    struct request *copy = allocate(sizeof *copy);
    *copy = *request;
    TAILQ_INSERT_TAIL(queue, copy, link);
    return copy;
}

void set_pieces(struct request *request, const struct ibv_sge *pieces, size_t count)
{
    if (count > MAX_PIECES)
        give_up("a request has too many pieces");
    for (request->count = 0; (size_t)request->count < count; request->count++)
        request->pieces[request->count] = pieces[request->count];
}

static void copy_inline(struct request *request)
{
    char *end = request->inlined;
    for (struct ibv_sge *piece = request->pieces; piece < request->pieces + request->count; piece++)
        end = mempcpy(end, (void *)piece->addr, piece->length);
    set_pieces(request, &(struct ibv_sge){(uintptr_t)request->inlined, end - request->inlined, 0}, 1);
}

int submit(struct qp *qp, const struct request *wanted)
{
    LOCKED;
    enum ibv_wc_status status;
    if ((wanted->flags & IBV_SEND_INLINE) && length_of(wanted) > qp->limits.max_inline_data)
        return EINVAL;
    struct request *request = enqueue(&qp->sends, wanted);
    if (request->flags & IBV_SEND_INLINE)
        copy_inline(request);
    if (qp->failed)
        fail_qp(qp);
    else if (!is_efa())
        run_in_order(qp);
    else if (!is_write(request) && transmit(qp, request, &status))
        finish_send(qp, request, status);
    /* Only polling tries a request again, so a thread that sleeps must wake. */
    if (!TAILQ_EMPTY(&qp->sends))
        notify(self, send_cq(qp)->notifier);
    return 0;
}

int post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    struct qp *qp = (struct qp *)ibv;
    for (; wr; wr = wr->next) {
        struct request request = {
            .id = wr->wr_id, .opcode = wr->opcode, .flags = wr->send_flags, .immediate = wr->imm_data};
        if (is_efa()) {
            request.to = (struct address){pid_behind(wr->wr.ud.ah), wr->wr.ud.remote_qpn};
        } else {
            request.to = qp->peer;
            request.key = wr->wr.rdma.rkey;
            request.remote = wr->wr.rdma.remote_addr;
        }
        set_pieces(&request, wr->sg_list, wr->num_sge);
        int error = submit(qp, &request);
        if (error)
            return *bad = wr, error;
    }
    return 0;
}

int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    LOCKED;
    struct qp *qp = (struct qp *)ibv;
    for (; wr; wr = wr->next) {
        if (qp->posted_receives == qp->limits.max_recv_wr)
            return *bad = wr, ENOMEM;
        set_pieces(enqueue(&qp->receives, &(struct request){.id = wr->wr_id}), wr->sg_list, wr->num_sge);
        qp->posted_receives++;
    }
    (qp->failed ? fail_qp : deliver)(qp);
    return 0;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
    LOCKED;
    if ((mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_ERR)
        fail_qp((struct qp *)qp);
    return 0;
}

static void discard(struct requests *queue)
{
    for (struct request *request; (request = TAILQ_FIRST(queue)); free(request))
        TAILQ_REMOVE(queue, request, link);
}

int ibv_destroy_qp(struct ibv_qp *ibv)
{
    LOCKED;
    struct qp *qp = (struct qp *)ibv;
    qp->inbox->number = 0;
    discard(&qp->sends);
    discard(&qp->receives);
    forget_completions(send_cq(qp), ibv->qp_num);
    forget_completions(receive_cq(qp), ibv->qp_num);
    send_cq(qp)->users--;
    receive_cq(qp)->users--;
    LIST_REMOVE(qp, link);
    free(qp);
    return 0;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
    (void)pd, (void)attr;
    return errno = EOPNOTSUPP, NULL;
}
