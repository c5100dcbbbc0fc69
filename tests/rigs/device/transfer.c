/* The wire: moves one request's bytes to another process, and hands what has arrived to receives. */
#include "device.h"

#include <sys/uio.h>
#include <time.h>

/* How long a request is sent again over a link that is down. */
#define RETRY_SECONDS 1.0

/* What precedes a message in an inbox. A write with immediate data has one too, and no payload. */
struct header {
    struct address from;
    uint32_t len, immediate;
    bool is_write, has_immediate;
};

size_t length_of(const struct request *request)
{
    size_t len = 0;
    for (int index = 0; index < request->count; index++)
        len += request->pieces[index].length;
    return len;
}

static bool owns_pieces(struct qp *qp, const struct request *request, int access)
{
    for (const struct ibv_sge *piece = request->pieces; piece < request->pieces + request->count; piece++)
        if (!permits(self, rail_of(qp->ibv.context), piece->lkey, piece->addr, piece->length, access))
            return false;
    return true;
}

/* These two return the position after the bytes. */
static size_t ring_write(struct inbox *inbox, size_t position, const void *bytes, size_t len)
{
    size_t offset = position % INBOX_BYTES, first = len < INBOX_BYTES - offset ? len : INBOX_BYTES - offset;
    memcpy(inbox->bytes + offset, bytes, first);
    memcpy(inbox->bytes, (const char *)bytes + first, len - first);
    return position + len;
}

static size_t ring_read(struct inbox *inbox, size_t position, void *bytes, size_t len)
{
    size_t offset = position % INBOX_BYTES, first = len < INBOX_BYTES - offset ? len : INBOX_BYTES - offset;
    memcpy(bytes, inbox->bytes + offset, first);
    memcpy((char *)bytes + first, inbox->bytes, len - first);
    return position + len;
}

static enum ibv_wc_status no_answer(void)
{
    return is_efa() ? IBV_WC_RESP_TIMEOUT_ERR : IBV_WC_RETRY_EXC_ERR;
}

static enum ibv_wc_status access_memory(struct qp *qp, const struct request *request, struct host *target)
{
    bool reads = request->opcode == IBV_WR_RDMA_READ;
    struct iovec local[MAX_PIECES], remote = {(void *)request->remote, length_of(request)};
    if (!permits(target, rail_of(qp->ibv.context), request->key, request->remote, remote.iov_len,
                 reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE))
        return IBV_WC_REM_ACCESS_ERR;
    for (int index = 0; index < request->count; index++)
        local[index] = (struct iovec){(void *)request->pieces[index].addr, request->pieces[index].length};
    ++*(reads ? &counts.reads : &counts.writes);
    ssize_t moved =
        (reads ? process_vm_readv : process_vm_writev)(target->pid, local, request->count, &remote, 1, 0);
    return moved == (ssize_t)remote.iov_len ? IBV_WC_SUCCESS : no_answer();
}

/* A send, or a write with immediate data. False if the inbox is busy or full. */
static bool post_to_inbox(struct qp *qp, const struct request *request, struct host *target,
                          struct inbox *inbox, enum ibv_wc_status *status)
{
    struct header header = {.from = {self->pid, qp->ibv.qp_num},
                            .len = length_of(request),
                            .immediate = request->immediate,
                            .is_write = request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM,
                            .has_immediate = request->opcode != IBV_WR_SEND};
    size_t size = sizeof header + (header.is_write ? 0 : header.len);
    if (size > (is_efa() ? sizeof header + EFA_MTU : INBOX_BYTES))
        return *status = IBV_WC_LOC_LEN_ERR, true;
    if (atomic_flag_test_and_set(&inbox->lock))
        return false;
    bool fits = inbox->tail - inbox->head + size <= INBOX_BYTES;
    *status = fits && header.is_write ? access_memory(qp, request, target) : IBV_WC_SUCCESS;
    if (fits && *status == IBV_WC_SUCCESS) {
        size_t end = ring_write(inbox, inbox->tail, &header, sizeof header);
        for (int index = 0; !header.is_write && index < request->count; index++)
            end = ring_write(inbox, end, (void *)request->pieces[index].addr, request->pieces[index].length);
        inbox->tail = end;
        counts.sends += !header.is_write;
    }
    atomic_flag_clear(&inbox->lock);
    notify(target, inbox->notifier);
    return fits;
}

static bool has_timed_out(struct request *request)
{
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    double now = clock.tv_sec + clock.tv_nsec * 1e-9;
    request->stalled_since = request->stalled_since ?: now;
    return now - request->stalled_since > RETRY_SECONDS;
}

bool transmit(struct qp *qp, struct request *request, enum ibv_wc_status *status)
{
    int local_access = request->opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_LOCAL_WRITE : 0;
    if (!(request->flags & IBV_SEND_INLINE) && !owns_pieces(qp, request, local_access))
        return *status = IBV_WC_LOC_PROT_ERR, true;
    struct host *target = find_host(request->to.pid);
    struct inbox *inbox = target ? &target->inboxes[request->to.number % MAX_QUEUES] : NULL;
    bool open = inbox && inbox->number == request->to.number && !inbox->closed;
    bool down = rail_is_down(rail_of(qp->ibv.context));
    /* EFA answers for a queue pair that has gone. A connection's other end is just silent. */
    if (!open && !down && is_efa())
        return *status = IBV_WC_REM_INV_RD_REQ_ERR, true;
    if (!open || down)
        return *status = no_answer(), has_timed_out(request);

    switch (request->opcode) {
    case IBV_WR_RDMA_READ:
    case IBV_WR_RDMA_WRITE:
        return *status = access_memory(qp, request, target), true;
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_IMM:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        return post_to_inbox(qp, request, target, inbox, status);
    default:
        return *status = IBV_WC_LOC_QP_OP_ERR, true;
    }
}

static enum ibv_wc_status fill(struct qp *qp, struct request *receive, size_t position, size_t len)
{
    if (len > length_of(receive))
        return IBV_WC_LOC_LEN_ERR;
    if (!owns_pieces(qp, receive, IBV_ACCESS_LOCAL_WRITE))
        return IBV_WC_LOC_PROT_ERR;
    for (struct ibv_sge *piece = receive->pieces; len > 0; piece++) {
        size_t part = len < piece->length ? len : piece->length;
        position = ring_read(qp->inbox, position, (void *)piece->addr, part);
        len -= part;
    }
    return IBV_WC_SUCCESS;
}

void deliver(struct qp *qp)
{
    struct inbox *inbox = qp->inbox;
    while (inbox->head != inbox->tail) {
        struct header header;
        size_t payload = ring_read(inbox, inbox->head, &header, sizeof header);
        struct request *receive = TAILQ_FIRST(&qp->receives);
        bool unsolicited = header.is_write && qp->unsolicited;
        if (!receive && !unsolicited)
            return;
        struct ibv_wc wc = {.status =
                                header.is_write ? IBV_WC_SUCCESS : fill(qp, receive, payload, header.len),
                            .opcode = header.is_write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
                            .byte_len = header.len,
                            .imm_data = header.immediate,
                            .src_qp = header.from.number,
                            .wc_flags = header.has_immediate ? IBV_WC_WITH_IMM : 0};
        inbox->head = payload + (header.is_write ? 0 : header.len);
        finish_receive(qp,
                       (struct completion){.wc = wc, .source = header.from.pid, .unsolicited = unsolicited});
    }
}
