/* The connection manager. A port is a file in the rig's folder, which names the listener that has it. */
#include "device.h"

#include <fcntl.h>
#include <rdma/rdma_cma.h>

#define FIRST_PORT 20000
/* InfiniBand's reasons for a rejection. */
enum { NO_LISTENER = 8, BY_CONSUMER = 28 };

struct channel {
    struct rdma_event_channel rdma;
    int number;
};

/* Where an identifier's events go, and its queue pair. */
struct end {
    struct address channel;
    uint32_t id, qp;
};

struct id {
    struct rdma_cm_id rdma;
    LIST_ENTRY(id) link;
    uint32_t number;
    struct end peer;
    bool has_port, connected;
};

/* What travels in a channel. */
struct message {
    enum rdma_cm_event_type type;
    int status;
    uint32_t id;
    struct end from;
    struct sockaddr_in source;
    uint8_t len, data[UINT8_MAX];
};

struct event {
    struct rdma_cm_event rdma;
    struct message message;
};

static LIST_HEAD(, id) ids;

struct rdma_event_channel *rdma_create_event_channel(void)
{
    struct channel *channel = allocate(sizeof *channel);
    channel->rdma.fd = open_channel(&channel->number);
    return &channel->rdma;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
    close_channel(channel->fd, ((struct channel *)channel)->number);
    free(channel);
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **made, void *context,
                   enum rdma_port_space space)
{
    LOCKED;
    static uint32_t created;
    struct id *id = allocate(sizeof *id);
    id->rdma = (struct rdma_cm_id){.channel = channel, .context = context, .ps = space};
    id->number = ++created;
    LIST_INSERT_HEAD(&ids, id, link);
    *made = &id->rdma;
    return 0;
}

int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
    id->channel = channel;
    return 0;
}

static struct end end_of(struct rdma_cm_id *id)
{
    struct channel *channel = (struct channel *)id->channel;
    return (struct end){
        {getpid(), channel ? channel->number : 0}, ((struct id *)id)->number, id->qp ? id->qp->qp_num : 0};
}

static bool tell(struct rdma_cm_id *id, struct end to, enum rdma_cm_event_type type, int status,
                 const void *data, uint8_t len)
{
    struct message message = {type, status, to.id, end_of(id), id->route.addr.src_sin, len, {0}};
    if (len)
        memcpy(message.data, data, len);
    return post_event(to.channel, &message, sizeof message);
}

static int tell_self(struct rdma_cm_id *id, enum rdma_cm_event_type type, int status)
{
    tell(id, end_of(id), type, status, NULL, 0);
    return 0;
}

static int open_port(in_port_t port, int flags)
{
    char path[PATH_MAX];
    return open(rig_path(path, "port-%d", ntohs(port)), flags | O_CLOEXEC, 0600);
}

static bool claim_port(in_port_t port)
{
    int file = open_port(port, O_CREAT | O_EXCL);
    return file >= 0 && close(file) == 0;
}

static int attach(struct rdma_cm_id *id, const struct sockaddr *address)
{
    int rail = rail_at(address);
    struct sockaddr_in ip = *(const struct sockaddr_in *)address;
    /* These two are bound to no device. */
    bool wild = ip.sin_addr.s_addr == htonl(INADDR_LOOPBACK) || ip.sin_addr.s_addr == htonl(INADDR_ANY);
    if (rail < 0 && !(ip.sin_family == AF_INET && wild))
        return errno = ENODEV, -1;
    id->route.addr.src_sin = ip;
    id->verbs = rail < 0 ? NULL : context_of(rail);
    id->port_num = 1;
    return 0;
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *address)
{
    if (attach(id, address) != 0)
        return -1;
    in_port_t *port = &id->route.addr.src_sin.sin_port;
    if (*port && !claim_port(*port))
        return errno = EADDRINUSE, -1;
    /* From a place of its own, so that a port is not soon used again by another process. */
    for (int next = FIRST_PORT + getpid() % 4096 * 8; !*port; next++) {
        if (next > UINT16_MAX)
            return errno = EADDRNOTAVAIL, -1;
        *port = claim_port(htons(next)) ? htons(next) : 0;
    }
    ((struct id *)id)->has_port = true;
    return 0;
}

__be16 rdma_get_src_port(struct rdma_cm_id *id)
{
    return id->route.addr.src_sin.sin_port;
}

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
    struct end listener = end_of(id);
    int file = open_port(rdma_get_src_port(id), O_WRONLY);
    bool written = write(file, &listener, sizeof listener) == sizeof listener;
    (void)backlog;
    close(file);
    return written ? 0 : -1;
}

/* Every host has the same address on a rail, so the destination's is also the source's. */
int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *source, struct sockaddr *destination,
                      int timeout)
{
    struct sockaddr_in any_port = id->route.addr.dst_sin = *(struct sockaddr_in *)destination;
    (void)source, (void)timeout;
    any_port.sin_port = 0;
    if (!id->verbs && rdma_bind_addr(id, (struct sockaddr *)&any_port) != 0)
        return -1;
    return tell_self(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout)
{
    (void)timeout;
    return tell_self(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
    return (id->qp = ibv_create_qp(pd, attr)) ? 0 : -1;
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
    struct end listener;
    if (rail_is_down(rail_of(id->verbs)))
        return tell_self(id, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
    int file = open_port(id->route.addr.dst_sin.sin_port, O_RDONLY);
    bool listens = read(file, &listener, sizeof listener) == sizeof listener;
    close(file);
    if (listens &&
        tell(id, listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0, param->private_data, param->private_data_len))
        return 0;
    return tell_self(id, RDMA_CM_EVENT_REJECTED, NO_LISTENER);
}

static void connect_qp(struct id *id)
{
    id->connected = true;
    ((struct qp *)id->rdma.qp)->peer = (struct address){id->peer.channel.pid, id->peer.qp};
}

int rdma_accept(struct rdma_cm_id *rdma, struct rdma_conn_param *param)
{
    LOCKED;
    struct id *id = (struct id *)rdma;
    connect_qp(id);
    /* Before the peer can hear of it, and disconnect. */
    tell_self(rdma, RDMA_CM_EVENT_ESTABLISHED, 0);
    tell(rdma, id->peer, RDMA_CM_EVENT_CONNECT_RESPONSE, 0, param->private_data, param->private_data_len);
    return 0;
}

int rdma_reject(struct rdma_cm_id *id, const void *data, uint8_t len)
{
    tell(id, ((struct id *)id)->peer, RDMA_CM_EVENT_REJECTED, BY_CONSUMER, data, len);
    return 0;
}

static void hang_up(struct id *id)
{
    if (id->connected && !rail_is_down(rail_of(id->rdma.verbs)))
        tell(&id->rdma, id->peer, RDMA_CM_EVENT_DISCONNECTED, 0, NULL, 0);
    id->connected = false;
}

int rdma_disconnect(struct rdma_cm_id *rdma)
{
    LOCKED;
    struct id *id = (struct id *)rdma;
    if (rdma->qp)
        fail_qp((struct qp *)rdma->qp);
    if (id->connected)
        tell_self(rdma, RDMA_CM_EVENT_DISCONNECTED, 0);
    hang_up(id);
    return 0;
}

int rdma_destroy_id(struct rdma_cm_id *rdma)
{
    LOCKED;
    struct id *id = (struct id *)rdma;
    char path[PATH_MAX];
    hang_up(id);
    if (id->has_port)
        unlink(rig_path(path, "port-%d", ntohs(rdma_get_src_port(rdma))));
    LIST_REMOVE(id, link);
    free(id);
    return 0;
}

void rdma_destroy_ep(struct rdma_cm_id *id)
{
    if (id->qp)
        ibv_destroy_qp(id->qp);
    id->qp = NULL;
    rdma_destroy_id(id);
}

static struct id *find_id(uint32_t number)
{
    struct id *id;
    LIST_FOREACH(id, &ids, link)
        if (id->number == number)
            break;
    return id;
}

/* Acts on an event's message, and fills in the rest. False if the event is for nobody. */
static bool receive(struct event *event)
{
    LOCKED;
    struct message *message = &event->message;
    struct id *id = find_id(message->id);
    if (!id)
        return false;
    event->rdma = (struct rdma_cm_event){.id = &id->rdma, .event = message->type, .status = message->status};
    event->rdma.param.conn.private_data = message->len ? message->data : NULL;
    event->rdma.param.conn.private_data_len = message->len;
    if (message->type == RDMA_CM_EVENT_CONNECT_REQUEST) {
        event->rdma.listen_id = &id->rdma;
        rdma_create_id(id->rdma.channel, &event->rdma.id, id->rdma.context, id->rdma.ps);
        attach(event->rdma.id, &id->rdma.route.addr.src_addr);
        event->rdma.id->route.addr.dst_sin = message->source;
        ((struct id *)event->rdma.id)->peer = message->from;
    } else if (message->type == RDMA_CM_EVENT_CONNECT_RESPONSE) {
        id->peer = message->from;
        connect_qp(id);
        event->rdma.event = RDMA_CM_EVENT_ESTABLISHED;
    } else if (message->type == RDMA_CM_EVENT_DISCONNECTED) {
        id->connected = false;
    }
    return true;
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **next)
{
    struct event *event = allocate(sizeof *event);
    while (read(channel->fd, &event->message, sizeof event->message) == sizeof event->message)
        if (receive(event))
            return *next = &event->rdma, 0;
    free(event);
    return -1;
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
    free(event);
    return 0;
}
