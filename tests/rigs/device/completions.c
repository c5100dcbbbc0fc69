/* Completion queues, and the channels on which they raise events. */
#include "device.h"

struct channel {
    struct ibv_comp_channel ibv;
    int number;
};

/* By the index of their notifiers, which is what an event holds. */
static struct cq *queues[MAX_QUEUES];

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    struct channel *channel = allocate(sizeof *channel);
    channel->ibv.context = context;
    channel->ibv.fd = open_channel(&channel->number);
    return &channel->ibv;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *ibv)
{
    struct channel *channel = CONTAINER(ibv, struct channel, ibv);
    close_channel(ibv->fd, channel->number);
    free(channel);
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **context)
{
    for (int notifier; read(channel->fd, &notifier, sizeof notifier) == sizeof notifier;) {
        LOCKED;
        if (queues[notifier]) {
            *cq = &queues[notifier]->ibv;
            *context = (*cq)->cq_context;
            return 0;
        }
    }
    return -1;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
    (void)cq, (void)count;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *user,
                             struct ibv_comp_channel *channel, int vector)
{
    LOCKED;
    struct ibv_device_attr device;
    int notifier = 0;
    (void)vector;
    ibv_query_device(context, &device);
    if (size < 1 || size > device.max_cqe)
        return errno = EINVAL, NULL;
    while (queues[notifier])
        if (++notifier == MAX_QUEUES)
            return errno = ENOMEM, NULL;
    struct cq *cq = queues[notifier] = allocate(sizeof *cq);
    cq->ibv = (struct ibv_cq){.context = context, .channel = channel, .cq_context = user, .cqe = size};
    cq->notifier = notifier;
    STAILQ_INIT(&cq->completions);
    self->notifiers[notifier].armed = false;
    self->notifiers[notifier].channel = channel ? CONTAINER(channel, struct channel, ibv)->number : 0;
    return &cq->ibv;
}

static bool take(struct cq *cq, struct completion *completion)
{
    struct completion *first = STAILQ_FIRST(&cq->completions);
    if (!first)
        return false;
    *completion = *first;
    STAILQ_REMOVE_HEAD(&cq->completions, link);
    free(first);
    return true;
}

int ibv_destroy_cq(struct ibv_cq *ibv)
{
    LOCKED;
    struct cq *cq = (struct cq *)ibv;
    if (cq->users)
        return EBUSY;
    while (take(cq, &cq->current))
        continue;
    queues[cq->notifier] = NULL;
    free(cq);
    return 0;
}

void notify(struct host *host, int index)
{
    struct notifier *notifier = &host->notifiers[index];
    if (notifier->armed && atomic_exchange(&notifier->armed, false))
        post_event((struct address){host->pid, notifier->channel}, &index, sizeof index);
}

void complete(struct cq *cq, struct completion completion)
{
    struct completion *entry = allocate(sizeof *entry);
    *entry = completion;
    STAILQ_INSERT_TAIL(&cq->completions, entry, link);
    notify(self, cq->notifier);
}

void forget_completions(struct cq *cq, uint32_t number)
{
    struct completion *entry = STAILQ_FIRST(&cq->completions), *next;
    STAILQ_INIT(&cq->completions);
    for (; entry; entry = next) {
        next = STAILQ_NEXT(entry, link);
        if (entry->wc.qp_num == number)
            free(entry);
        else
            STAILQ_INSERT_TAIL(&cq->completions, entry, link);
    }
}

bool next_completion(struct cq *cq, struct completion *completion)
{
    LOCKED;
    if (STAILQ_EMPTY(&cq->completions))
        progress(cq);
    return take(cq, completion);
}

int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *entries)
{
    int count = 0;
    for (struct completion completion; count < room && next_completion((struct cq *)cq, &completion);)
        entries[count++] = completion.wc;
    return count;
}

int arm_cq(struct ibv_cq *ibv, int solicited_only)
{
    LOCKED;
    struct cq *cq = (struct cq *)ibv;
    (void)solicited_only;
    self->notifiers[cq->notifier].armed = true;
    /* Only polling tries a request again, so the caller must not sleep. */
    if (progress(cq))
        notify(self, cq->notifier);
    return 0;
}
