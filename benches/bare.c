/* What a libfabric provider takes for the messages that a call is made of, with no library above it.
 *
 *   cc -O2 bare.c -lfabric -o bare && ./bare PROVIDER
 *
 * Two processes of this machine, on the first two cores that it may use. Prints the median of nine batches for each row.
 * The native TCP provider is `net` in libfabric 1.17, and `tcp` afterwards.
 */
#define _GNU_SOURCE
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SMALL = 64, LARGEST = 4 << 20, POSTED = 4, BATCHES = 9, NAME = 256 };

static struct fid_ep *endpoint;
static struct fid_cq *queue;
static fi_addr_t peer;
static char *source, *landing;
static int is_first;
static long arrived, sent, unposted = POSTED;

#define TRY(call) check((call), #call)

static void check(long code, const char *what)
{
    if (code < 0) {
        fprintf(stderr, "bare: %s: %s\n", what, fi_strerror((int)-code));
        exit(1);
    }
}

/* Buffers are posted here, so that no answer waits for that. */
static void poll_queue(void)
{
    struct fi_cq_msg_entry entries[POSTED];
    for (; unposted > 0; unposted--)
        TRY(fi_recv(endpoint, landing, LARGEST, NULL, FI_ADDR_UNSPEC, NULL));
    long count = fi_cq_read(queue, entries, POSTED);
    check(count == -FI_EAGAIN ? 0 : count, "a message failed");
    for (long i = 0; i < count; i++) {
        int is_arrival = (entries[i].flags & FI_RECV) != 0;
        arrived += is_arrival, unposted += is_arrival, sent += !is_arrival;
    }
}

static void take(long *count)
{
    while (*count == 0)
        poll_queue();
    --*count;
}

static void give(size_t len)
{
    long code;
    while ((code = len == SMALL ? fi_inject(endpoint, source, len, peer) : fi_send(endpoint, source, len, NULL, peer, NULL)) ==
           -FI_EAGAIN)
        poll_queue();
    check(code, "sending");
    if (len != SMALL)
        take(&sent);
}

static void answered(size_t len)
{
    if (!is_first)
        take(&arrived);
    give(is_first ? len : SMALL);
    if (is_first)
        take(&arrived);
}

static void exchange(size_t len)
{
    give(len);
    take(&arrived);
}

static void broadcast(size_t len)
{
    if (is_first)
        give(len);
    else
        take(&arrived);
    exchange(SMALL);
}

static const struct {
    const char *name;
    void (*step)(size_t);
    size_t len;
    int times;
} ROWS[] = {
    {"round trip", answered, SMALL, 4000},
    {"exchange", exchange, SMALL, 4000},
    {"64 KiB and an exchange", broadcast, 64 << 10, 1000},
    {"4 MiB and an answer", answered, LARGEST, 40},
};

static void open_endpoint(const char *provider, int socket)
{
    struct fi_info *hints = fi_allocinfo(), *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *addresses;
    char name[NAME] = {0};
    size_t len = NAME;
    const char *node = strcmp(provider, "shm") == 0 ? NULL : "127.0.0.1";
    hints->caps = FI_MSG;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->fabric_attr->prov_name = strdup(provider);
    TRY(fi_getinfo(FI_VERSION(1, 17), node, NULL, node ? FI_SOURCE : 0, hints, &info));
    TRY(fi_fabric(info->fabric_attr, &fabric, NULL));
    TRY(fi_domain(fabric, info, &domain, NULL));
    TRY(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &addresses, NULL));
    TRY(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_MSG}, &queue, NULL));
    TRY(fi_endpoint(domain, info, &endpoint, NULL));
    TRY(fi_ep_bind(endpoint, &addresses->fid, 0));
    TRY(fi_ep_bind(endpoint, &queue->fid, FI_TRANSMIT | FI_RECV));
    TRY(fi_enable(endpoint));
    TRY(fi_getname(&endpoint->fid, name, &len));
    check(write(socket, name, NAME) == NAME && read(socket, name, NAME) == NAME ? 0 : -FI_EIO, "trading names");
    check(fi_av_insert(addresses, name, 1, &peer, 0, NULL) == 1 ? 0 : -FI_EINVAL, "naming the peer");
}

static void bind_to_core(int skipped)
{
    cpu_set_t cores;
    sched_getaffinity(0, sizeof cores, &cores);
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &cores) && skipped-- != 0)
            CPU_CLR(core, &cores);
    sched_setaffinity(0, sizeof cores, &cores);
}

static double microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int by_time(const void *a, const void *b)
{
    double gap = *(const double *)a - *(const double *)b;
    return (gap > 0) - (gap < 0);
}

int main(int argc, char **argv)
{
    int sockets[2];
    if (argc != 2 || socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) != 0) {
        fputs("usage: bare PROVIDER\n", stderr);
        return 2;
    }
    is_first = fork() != 0;
    if (!is_first)
        prctl(PR_SET_PDEATHSIG, SIGTERM);
    close(sockets[!is_first]);
    bind_to_core(!is_first);
    source = memset(malloc(LARGEST), 1, LARGEST), landing = memset(malloc(LARGEST), 2, LARGEST);
    open_endpoint(argv[1], sockets[is_first]);
    for (size_t row = 0; row < sizeof ROWS / sizeof *ROWS; row++) {
        double times[BATCHES];
        for (int batch = 0; batch < BATCHES; batch++) {
            double start = microseconds();
            for (int i = 0; i < ROWS[row].times; i++)
                ROWS[row].step(ROWS[row].len);
            times[batch] = (microseconds() - start) / ROWS[row].times;
        }
        qsort(times, BATCHES, sizeof *times, by_time);
        if (is_first)
            printf("%-24s %10.2f us\n", ROWS[row].name, times[BATCHES / 2]);
    }
    /* The first has had its last answer once it closes the socket. */
    if (is_first)
        close(sockets[1]), wait(NULL);
    else
        check(read(sockets[0], landing, 1), "waiting for the end");
    return fi_close(&endpoint->fid) != 0;
}
