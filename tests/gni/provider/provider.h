/* A strict stand-in for the hardware providers whose real code cannot run without their hardware.
 *
 * It is gni of libfabric 1.20.2, or what STAND_IN_FOR names: cxi or opx. It refuses or drops what that
 * provider would, and uses each freedom that the provider has against its caller. It shows that a caller
 * keeps the rules, and nothing about hardware. Messages go over tcp on loopback, and so does all of
 * opx's; the others' reads, writes and atomics need no help from the target. STAND_IN_ERRORS presets gni's count of injected
 * errors, and STAND_IN_FAILING_READS fails that many reads. With STAND_IN_TRACE it says what a caller asks
 * for that would cost speed.
 *
 * Its own limits: a domain has one address vector, one list of receives and one lock; only the `*msg` forms of
 * the verbs exist; closed objects are not freed. */
#ifndef GNI_PROVIDER_H
#define GNI_PROVIDER_H

#define _GNU_SOURCE

#include <netinet/in.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include "../extension.h"

#define API FI_VERSION(1, 17)
#define BASIC_BITS (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define INJECT_SIZE 64
#define MAX_PEERS 64
#define MAX_MESSAGE (16 << 10)
#define MAX_WINDOWS 32
#define PAGE 4096
/* From this size, gni registers a write's source by itself. */
#define RDMA_THRESHOLD (8 << 10)
/* How many of gni's notices a target can leave unread. */
#define MAILBOX_CREDITS 64
/* gni divides 192 keys among the PEs of a node, here taken to be 64. */
#define KEYS_PER_PE 3

/* One provider's rules. */
struct model {
    const char *name;
    /* It has gni's shared contexts, datagram endpoints, domain operations and two MR modes. */
    bool gni;
    uint64_t caps, mode;
    int mr_required, mr_optional;
    /* It orders writes for a caller that asks, which costs the fast packet format. */
    bool orders_writes;
    /* The site chooses the size of a completion queue, unless the caller does. */
    bool site_sizes_queues;
    /* Reads, writes and atomics need the target's CPU. */
    bool needs_target;
    bool refuses_write_data;
    /* The version of libfabric before which it drops a write's CQ data. */
    uint32_t write_data_since;
    size_t data_size, max_endpoints, max_region;
};
extern const struct model *model;

/* A live region that peers can reach. One without access is free. */
struct window {
    uint64_t key, access;
    char *base;
    size_t len;
};

struct address {
    struct sockaddr_in inner;
    uint64_t key_shift, pid;
    struct window *windows;
};

/* The message that follows a read or write, for CQ data or for an RMA event. */
struct notice {
    pid_t pid;
    bool has_data;
    /* The sender's count of the notices that have been read, if it keeps one. */
    uint64_t *credits;
};

enum verb { SEND, WRITE, READ, UPDATE, FETCH, COMPARE, NOTICE, RECEIVE };

struct operation {
    struct fi_context2 inner_context;
    TAILQ_ENTRY(operation) link;
    enum verb verb;
    struct endpoint *endpoint;
    fi_addr_t peer;
    struct iovec local;
    struct fi_rma_iov remote;
    uint64_t flags, data;
    void *context;
    uint32_t failures;
    /* The poll at which a late notice leaves. */
    uint64_t due;
    enum fi_datatype datatype;
    enum fi_op op;
    uint64_t operand, comparand;
    char injected[INJECT_SIZE];
};
TAILQ_HEAD(operations, operation);

/* What one endpoint has on its way to one peer. */
struct connection {
    struct operations waiting;
    size_t started;
    uint64_t notices, credits;
};

struct endpoint {
    struct fid_ep fid;
    struct domain *domain;
    struct queue *queue;
    uint64_t caps;
    size_t number, min_multi_recv;
    bool ordered, datagram, wants_stx, has_stx, enabled;
    struct connection connections[MAX_PEERS];
};

struct region {
    struct fid_mr fid;
    LIST_ENTRY(region) link;
    struct domain *domain;
    char *base;
    /* Only the first `live` bytes can be used yet. */
    size_t len, live;
    uint64_t access, key, inner_key;
    bool bound;
    struct fid_mr *inner;
    struct window *window;
};

struct event {
    TAILQ_ENTRY(event) link;
    struct fi_cq_err_entry entry;
    char payload[];
};
TAILQ_HEAD(events, event);

struct queue {
    struct fid_cq fid;
    struct domain *domain;
    struct events completions;
};

struct domain {
    struct fid_domain fid;
    /* Held while an operation is posted or a queue is read. */
    pthread_mutex_t lock;
    struct fid_av table;
    int mr_mode;
    uint32_t max_tries, injected_errors, failing_reads;
    uint64_t key_shift, registrations, polls;
    size_t endpoints, peers;
    struct address addresses[MAX_PEERS];
    struct window windows[MAX_WINDOWS];
    LIST_HEAD(, region) regions;
    struct operations ready, late, receives;
    /* The queue of the first endpoint, which is the one that peers address. */
    struct queue *queue;
    struct events arrivals;
    struct {
        struct fid_fabric *fabric;
        struct fid_domain *domain;
        struct fid_av *table;
        struct fid_cq *queue;
        struct fid_ep *endpoint;
    } inner;
};

/* Says on standard error which rule was broken, and returns the negative of `code`. */
int refuse(int code, const char *rule);
/* Under STAND_IN_TRACE, says what would be slow. */
void remark(const char *cost);
/* Zeroed memory. */
void *allocate(size_t size);
int close_nothing(struct fid *fid);

int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context);
int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **endpoint, void *context);
int open_stx(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **stx, void *context);

extern struct fi_ops_mr region_maker;
/* Checks the descriptor that came with a local buffer. */
int check_descriptor(struct domain *domain, void *descriptor, struct iovec buffer, uint64_t access);
bool is_writable(void *base, size_t len);
/* Turns the caller's name for a peer's memory into the inner provider's. */
struct fi_rma_iov translate(struct domain *domain, fi_addr_t peer, struct fi_rma_iov remote);

int open_window(struct region *region, char *base, size_t len);
/* Performs a read, a write or an atomic, if the peer's regions allow it. */
bool access_directly(struct operation *operation);
void return_credit(struct notice *notice);

extern struct fi_ops_msg message_verbs;
extern struct fi_ops_rma rma_verbs;
extern struct fi_ops_atomic atomic_verbs;

extern struct fi_ops_cq queue_ops;
/* Posts the inner provider's receive buffers. */
void start_receiving(struct domain *domain);
/* Takes over an operation that has passed the checks. */
void submit(struct operation *operation);

#endif
