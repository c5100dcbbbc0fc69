/* Moves accepted operations, only when the completion queue is read.
 *
 * Unordered writes that were posted between two reads leave last first. CQ data is a second message, a
 * notice, which keeps its place only among the messages of its own endpoint: from any endpoint but the first,
 * it leaves late, and so do that endpoint's messages behind it. */
#include "provider.h"

#define INNER_BUFFERS 32
#define LATE_POLLS 32
#define BATCH 32

static struct event *add_event(struct events *list, struct fi_cq_err_entry entry, size_t payload)
{
    struct event *event = allocate(sizeof *event + payload);
    event->entry = entry;
    TAILQ_INSERT_TAIL(list, event, link);
    return event;
}

static void move(struct operation *operation, struct operations *from, struct operations *to, bool first)
{
    TAILQ_REMOVE(from, operation, link);
    if (first)
        TAILQ_INSERT_HEAD(to, operation, link);
    else
        TAILQ_INSERT_TAIL(to, operation, link);
}

static bool follows_late_notice(struct domain *domain, struct operation *operation)
{
    struct operation *late;
    TAILQ_FOREACH(late, &domain->late, link)
        if (late->endpoint == operation->endpoint && late->peer == operation->peer)
            return operation->verb == SEND;
    return false;
}

/* A fenced operation waits for all before it, and holds up all after it. */
static void release(struct domain *domain, struct connection *connection)
{
    struct operation *next;
    while ((next = TAILQ_FIRST(&connection->waiting)) && !((next->flags & FI_FENCE) && connection->started)) {
        connection->started++;
        struct operations *to = follows_late_notice(domain, next) ? &domain->late : &domain->ready;
        move(next, &connection->waiting, to, next->verb == WRITE && !next->endpoint->ordered);
    }
}

/* Under FI_CONTEXT2 the context is the provider's until completion. */
static struct fi_context2 mark_of(struct operation *operation)
{
    struct fi_context2 mark;
    for (size_t word = 0; word < sizeof mark.internal / sizeof *mark.internal; word++)
        mark.internal[word] = operation;
    return mark;
}

void submit(struct operation *operation)
{
    struct endpoint *endpoint = operation->endpoint;
    if (model->mode & FI_CONTEXT2)
        *(struct fi_context2 *)operation->context = mark_of(operation);
    if (operation->verb == RECEIVE) {
        TAILQ_INSERT_TAIL(&endpoint->domain->receives, operation, link);
        return;
    }
    TAILQ_INSERT_TAIL(&endpoint->connections[operation->peer].waiting, operation, link);
    release(endpoint->domain, &endpoint->connections[operation->peer]);
}

static void report(struct operation *operation, struct fi_cq_err_entry entry)
{
    struct fi_context2 mark = mark_of(operation);
    if ((model->mode & FI_CONTEXT2) && memcmp(operation->context, &mark, sizeof mark) != 0)
        entry.err = -refuse(FI_EINVAL, "a context was changed before its completion");
    entry.op_context = operation->context;
    add_event(&operation->endpoint->queue->completions, entry, 0);
}

static bool is_rma(struct operation *operation)
{
    return operation->verb == WRITE || operation->verb == READ;
}

/* Whether gni follows it with a notice, CQ data or not. */
static bool raises_event(struct operation *operation)
{
    return model->gni && is_rma(operation) && (operation->endpoint->caps & FI_RMA_EVENT);
}

static void finish(struct operation *operation, int error, int code)
{
    static const uint64_t flags[] = {[SEND] = FI_MSG | FI_SEND,
                                     [WRITE] = FI_RMA | FI_WRITE,
                                     [READ] = FI_RMA | FI_READ,
                                     [UPDATE] = FI_ATOMIC | FI_WRITE,
                                     [FETCH] = FI_ATOMIC | FI_READ,
                                     [COMPARE] = FI_ATOMIC | FI_READ};
    struct endpoint *endpoint = operation->endpoint;
    struct domain *domain = endpoint->domain;
    struct connection *connection = &endpoint->connections[operation->peer];
    if (operation->verb == NOTICE) {
        free(operation);
        return;
    }
    report(operation,
           (struct fi_cq_err_entry){.flags = flags[operation->verb], .err = error, .prov_errno = code});
    struct notice notice = {getpid(), operation->flags & FI_REMOTE_CQ_DATA,
                            raises_event(operation) ? &connection->credits : NULL};
    if (!error && (notice.has_data || notice.credits)) {
        connection->notices += notice.credits != NULL;
        memcpy(operation->injected, &notice, sizeof notice);
        operation->verb = NOTICE;
        operation->due = domain->polls + LATE_POLLS;
        TAILQ_INSERT_TAIL(endpoint->number ? &domain->late : &domain->ready, operation, link);
    } else {
        free(operation);
    }
    connection->started--;
    release(domain, connection);
}

static ssize_t forward(struct fid_ep *inner, struct operation *it)
{
    void *bytes = it->local.iov_base;
    struct fi_msg_rma rma = {&it->local, NULL, 1, it->peer, &it->remote, 1, it, 0};
    switch (it->verb) {
    case SEND:
        return fi_send(inner, bytes, it->local.iov_len, NULL, it->peer, it);
    case NOTICE:
        return fi_senddata(inner, it->injected, sizeof(struct notice), NULL, it->data, it->peer, it);
    case WRITE:
        return fi_writemsg(inner, &rma, FI_COMPLETION | FI_DELIVERY_COMPLETE);
    case READ:
        return fi_readmsg(inner, &rma, FI_COMPLETION);
    case UPDATE:
    case FETCH:
        return fi_fetch_atomic(inner, &it->operand, 1, NULL, it->verb == FETCH ? bytes : it->injected, NULL,
                               it->peer, it->remote.addr, it->remote.key, it->datatype, it->op, it);
    case COMPARE:
        return fi_compare_atomic(inner, &it->operand, 1, NULL, &it->comparand, NULL, bytes, NULL, it->peer,
                                 it->remote.addr, it->remote.key, it->datatype, it->op, it);
    case RECEIVE:
        return fi_recv(inner, bytes, MAX_MESSAGE, NULL, FI_ADDR_UNSPEC, it);
    }
    return -FI_ENOSYS;
}

/* The first that does not wait for its target to read notices. */
static struct operation *next_ready(struct domain *domain)
{
    struct operation *next;
    TAILQ_FOREACH(next, &domain->ready, link) {
        struct connection *connection = &next->endpoint->connections[next->peer];
        if (!raises_event(next) || connection->notices - connection->credits < MAILBOX_CREDITS)
            break;
    }
    return next;
}

static void launch(struct domain *domain)
{
    struct operation *next;
    while ((next = TAILQ_FIRST(&domain->late)) && next->due <= domain->polls)
        move(next, &domain->late, &domain->ready, false);
    while ((next = next_ready(domain))) {
        bool rma = is_rma(next), atomic = next->verb == UPDATE || next->verb == FETCH || next->verb == COMPARE;
        if (next->verb == READ && domain->failing_reads > 0) {
            domain->failing_reads--;
            TAILQ_REMOVE(&domain->ready, next, link);
            finish(next, FI_EIO, TRANSACTION_ERROR);
            continue;
        }
        bool fails = (rma || atomic) && next->failures < domain->injected_errors;
        if ((rma || atomic) && !fails && !model->needs_target) {
            bool done = access_directly(next);
            TAILQ_REMOVE(&domain->ready, next, link);
            finish(next, done ? 0 : FI_ECANCELED, done ? 0 : TRANSACTION_ERROR);
            continue;
        }
        ssize_t code = fails ? -FI_ECANCELED : forward(domain->inner.endpoint, next);
        if (code == -FI_EAGAIN)
            return;
        TAILQ_REMOVE(&domain->ready, next, link);
        if (fails && rma && !next->endpoint->datagram && ++next->failures < domain->max_tries)
            TAILQ_INSERT_TAIL(&domain->ready, next, link);
        else if (code)
            finish(next, (int)-code, fails ? TRANSACTION_ERROR : 0);
    }
}

static void post_inner_buffer(struct domain *domain, struct operation *buffer)
{
    if (forward(domain->inner.endpoint, buffer) != 0)
        abort();
}

void start_receiving(struct domain *domain)
{
    for (int count = 0; count < INNER_BUFFERS; count++) {
        struct operation *buffer = allocate(sizeof *buffer + MAX_MESSAGE);
        *buffer = (struct operation){.verb = RECEIVE, .local = {buffer + 1, MAX_MESSAGE}};
        post_inner_buffer(domain, buffer);
    }
}

static void arrive(struct domain *domain, struct fi_cq_data_entry *entry, void *payload)
{
    struct fi_cq_err_entry message = {.flags = FI_MSG | FI_RECV, .len = entry->len},
                           data = {.flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
                                   .data = entry->data};
    if (!(entry->flags & FI_REMOTE_CQ_DATA)) {
        memcpy(add_event(&domain->arrivals, message, message.len)->payload, payload, message.len);
        return;
    }
    struct notice *notice = payload;
    return_credit(notice);
    if (notice->has_data)
        add_event(&domain->arrivals, data, 0);
}

static void collect(struct domain *domain)
{
    struct fi_cq_data_entry entries[BATCH];
    /* The entry grew in later versions; the second one is room for that. */
    struct fi_cq_err_entry failure[2] = {0};
    ssize_t count = fi_cq_read(domain->inner.queue, entries, BATCH);
    if (count == -FI_EAVAIL && fi_cq_readerr(domain->inner.queue, failure, 0) > 0 && failure->op_context) {
        struct operation *operation = failure->op_context;
        if (operation->verb == RECEIVE)
            post_inner_buffer(domain, operation);
        else
            finish(operation, FI_ECANCELED, TRANSACTION_ERROR);
    }
    for (struct fi_cq_data_entry *entry = entries; entry - entries < count; entry++) {
        struct operation *operation = entry->op_context;
        if (operation->verb != RECEIVE) {
            finish(operation, 0, 0);
            continue;
        }
        arrive(domain, entry, operation->local.iov_base);
        post_inner_buffer(domain, operation);
    }
}

static void fill(struct domain *domain, struct operation *receive, struct event *arrival)
{
    struct fi_cq_err_entry entry = arrival->entry;
    bool multi = receive->flags & FI_MULTI_RECV;
    if (entry.len > receive->local.iov_len) {
        entry.err = -refuse(FI_ETRUNC, "a message is longer than the room in its buffer");
        entry.len = receive->local.iov_len;
    }
    memcpy(receive->local.iov_base, arrival->payload, entry.len);
    entry.buf = multi ? receive->local.iov_base : NULL;
    report(receive, entry);
    receive->local =
        (struct iovec){(char *)receive->local.iov_base + entry.len, receive->local.iov_len - entry.len};
    if (multi && receive->local.iov_len >= receive->endpoint->min_multi_recv)
        return;
    /* The release is an event of its own. */
    if (multi)
        report(receive, (struct fi_cq_err_entry){.flags = FI_MULTI_RECV});
    TAILQ_REMOVE(&domain->receives, receive, link);
    free(receive);
}

static void match(struct domain *domain)
{
    struct event *arrival;
    while ((arrival = TAILQ_FIRST(&domain->arrivals))) {
        if (arrival->entry.flags & FI_REMOTE_CQ_DATA)
            add_event(&domain->queue->completions, arrival->entry, 0);
        else if (TAILQ_EMPTY(&domain->receives))
            return;
        else
            fill(domain, TAILQ_FIRST(&domain->receives), arrival);
        TAILQ_REMOVE(&domain->arrivals, arrival, link);
        free(arrival);
    }
}

/* Takes the next completion, if it is of the kind that is asked for. */
static bool take(struct queue *queue, bool failure, void *entry, size_t size)
{
    struct event *event = TAILQ_FIRST(&queue->completions);
    if (!event || (event->entry.err != 0) != failure)
        return false;
    memcpy(entry, &event->entry, size);
    TAILQ_REMOVE(&queue->completions, event, link);
    free(event);
    return true;
}

static ssize_t read_queue(struct fid_cq *fid, void *entries, size_t room)
{
    struct queue *queue = (struct queue *)fid;
    struct domain *domain = queue->domain;
    struct fi_cq_data_entry *entry = entries;
    size_t count = 0;
    pthread_mutex_lock(&domain->lock);
    domain->polls++;
    launch(domain);
    collect(domain);
    launch(domain);
    match(domain);
    /* An error entry begins as a data entry does. */
    while (count < room && take(queue, false, entry + count, sizeof *entry))
        count++;
    ssize_t code = count ? (ssize_t)count : TAILQ_EMPTY(&queue->completions) ? -FI_EAGAIN : -FI_EAVAIL;
    pthread_mutex_unlock(&domain->lock);
    return code;
}

static ssize_t read_failure(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
    struct queue *queue = (struct queue *)fid;
    (void)flags;
    pthread_mutex_lock(&queue->domain->lock);
    bool found = take(queue, true, entry, sizeof *entry);
    pthread_mutex_unlock(&queue->domain->lock);
    return found ? 1 : -FI_EAGAIN;
}

struct fi_ops_cq queue_ops = {.size = sizeof queue_ops, .read = read_queue, .readerr = read_failure};
