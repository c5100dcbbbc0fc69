/* A stand-in for an RDMA device, preloaded in place of libibverbs, libefa and librdmacm under the real
 * providers.
 *
 * Each process is a host of its own. The initiator does the NIC's work, so the target's CPU takes no part:
 * reads and writes go straight to the target's memory, once their key has been checked against its regions,
 * and a message goes into the inbox of the target's queue pair, where it waits for a receive. Nothing goes on
 * any network.
 *
 * It shows that the library and the provider work together, and nothing about hardware or speed. It has no
 * shared receive queues, XRC, verbs datagrams or verbs atomics. The scripts beside this folder set its
 * variables, RIG_*. */
#ifndef RIG_DEVICE_H
#define RIG_DEVICE_H

#define _GNU_SOURCE

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <unistd.h>

#include <infiniband/efadv.h>
#include <infiniband/verbs.h>

/* What is declared from here to the end of this file is not exported. */
#pragma GCC visibility push(hidden)

#define MAX_RAILS 4
#define MAX_REGIONS 65536
#define MAX_QUEUES 512
#define MAX_PIECES 4
#define MAX_INLINE 256
#define INBOX_BYTES (512 << 10)
#define EFA_MTU 8928

#define CONTAINER(pointer, type, field) ((type *)((char *)(pointer) - offsetof(type, field)))

/* One lock guards all of a process's private state. This holds it to the end of the block. */
#define LOCKED __attribute__((cleanup(unlock), unused)) int locked = lock()
int lock(void);
void unlock(int *locked);

/* host.c: what a process shows to the others. A key or number of 0 marks a free slot. */

struct region {
    _Atomic uint32_t key;
    int access, rail;
    uint64_t start, len;
};

/* A completion queue's request for an event. */
struct notifier {
    atomic_bool armed;
    int channel;
};

/* Headers and payloads, end to end in a ring. Only senders take the lock, so a stopped owner holds up nobody.
 */
struct inbox {
    _Atomic uint32_t number;
    atomic_bool closed;
    atomic_flag lock;
    int notifier;
    _Atomic size_t head, tail;
    char bytes[INBOX_BYTES];
};

struct host {
    pid_t pid;
    struct region regions[MAX_REGIONS];
    struct notifier notifiers[MAX_QUEUES];
    struct inbox inboxes[MAX_QUEUES];
};

/* The name of a queue pair, or of a channel, in the whole rig. */
struct address {
    pid_t pid;
    uint32_t number;
};

extern struct host *self;
extern struct counts {
    size_t sends, writes, reads, registrations;
} counts;

/* Makes `self`, once. */
void join(void);
/* Null if that process has gone. */
struct host *find_host(pid_t pid);
/* Whether RIG_NAME is `value`. */
bool setting_is(const char *name, const char *value);
long setting(const char *name, long otherwise);
/* The path of a file in the rig's folder. */
__attribute__((format(printf, 2, 3))) char *rig_path(char path[PATH_MAX], const char *format, ...);
/* Ends the process, for what the stand-in cannot do. */
_Noreturn void give_up(const char *why);
/* Zeroed memory. */
void *allocate(size_t size);
/* A channel is a pipe with a name, for events of a fixed size. This returns its descriptor. */
int open_channel(int *number);
void close_channel(int descriptor, int number);
bool post_event(struct address channel, const void *event, size_t size);

/* context.c */

struct context {
    struct ibv_context ibv;
    int rail;
};
bool is_efa(void);
int rail_count(void);
int rail_of(struct ibv_context *context);
struct ibv_context *context_of(int rail);
bool rail_is_down(int rail);
/* An EFA address holds a process and a rail. */
union ibv_gid gid_of(pid_t pid, int rail);
pid_t pid_of(union ibv_gid gid);

/* memory.c */

/* Whether `key` gives `access` to that range of a host's memory. */
bool permits(struct host *host, int rail, uint32_t key, uint64_t start, uint64_t len, int access);

/* completions.c */

struct completion {
    STAILQ_ENTRY(completion) link;
    struct ibv_wc wc;
    pid_t source;
    bool unsolicited;
};

struct cq {
    union {
        struct ibv_cq ibv;
        struct ibv_cq_ex ex;
    };
    struct efadv_cq efa;
    /* How many queues of queue pairs report to it. */
    int users;
    int notifier;
    STAILQ_HEAD(, completion) completions;
    /* The one that the extended interface is reading. */
    struct completion current;
};
void complete(struct cq *cq, struct completion completion);
/* Drops the entries of a queue pair that is destroyed, as the real libraries do. */
void forget_completions(struct cq *cq, uint32_t number);
/* Raises an event, if that queue asked for one. */
void notify(struct host *host, int notifier);
bool next_completion(struct cq *cq, struct completion *completion);
int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *entries);
int arm_cq(struct ibv_cq *cq, int solicited_only);

/* queues.c and transfer.c */

struct request {
    TAILQ_ENTRY(request) link;
    uint64_t id;
    enum ibv_wr_opcode opcode;
    unsigned flags;
    struct address to;
    uint32_t immediate, key;
    uint64_t remote;
    int count;
    struct ibv_sge pieces[MAX_PIECES];
    /* When it first found its link down, in seconds. */
    double stalled_since;
    char inlined[MAX_INLINE];
};
TAILQ_HEAD(requests, request);

struct qp {
    union {
        struct ibv_qp ibv;
        struct ibv_qp_ex ex;
    };
    LIST_ENTRY(qp) link;
    struct inbox *inbox;
    struct ibv_qp_cap limits;
    struct requests sends, receives;
    size_t posted_receives;
    /* The other end of a connection. */
    struct address peer;
    /* The request that the extended interface is putting together. */
    struct request draft;
    bool signals_all, unsolicited, failed;
};

void set_pieces(struct request *request, const struct ibv_sge *pieces, size_t count);
int submit(struct qp *qp, const struct request *request);
int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
/* Moves the queue pairs that report to `cq`. Returns whether any has requests that must wait. */
bool progress(struct cq *cq);
/* Completes the oldest receive, unless the completion is unsolicited. */
void finish_receive(struct qp *qp, struct completion completion);
/* Puts a connection into the error state, which flushes its queues. */
void fail_qp(struct qp *qp);

/* Performs a request, and gives its status. False if it must be tried again. */
bool transmit(struct qp *qp, struct request *request, enum ibv_wc_status *status);
/* Matches what is in the inbox with receives. */
void deliver(struct qp *qp);
size_t length_of(const struct request *request);

/* efa.c */

pid_t pid_behind(struct ibv_ah *ah);

/* addresses.c */

/* The rail whose interface has that address, or -1. */
int rail_at(const struct sockaddr *address);

#pragma GCC visibility pop

#endif
