/* Breaks each of the stand-in provider's rules once, beside the same call made properly: `rules RULE`.
 * It uses libfabric directly, and its only peer is itself. */
#include "../c/common.h"

#include <stdbool.h>
#include <sys/mman.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include "extension.h"

#define BASIC (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define SCALABLE FI_MR_MMU_NOTIFY
#define PAGE 4096

static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *table;
static struct fid_cq *queue;
static struct fid_ep *endpoint;
static struct fid_mr *region;
static struct fi_context2 contexts[64], *context = contexts;
static _Alignas(PAGE) char target[2 * PAGE];
static uint64_t write_order;
static _Alignas(8) char source[128] = "ab";

static int ask(int mr_mode, uint64_t caps, uint64_t mode, enum fi_ep_type type)
{
    struct fi_info *hints = fi_allocinfo();
    hints->fabric_attr->prov_name = getenv("STAND_IN_FOR");
    hints->caps = FI_MSG | FI_RMA | caps;
    hints->mode = mode;
    hints->tx_attr->msg_order = write_order;
    hints->ep_attr->type = type;
    hints->domain_attr->mr_mode = mr_mode;
    return fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info);
}

static struct fid_ep *new_endpoint(void)
{
    struct fid_ep *made;
    REQUIRE(fi_endpoint(domain, info, &made, NULL) == 0);
    REQUIRE(fi_ep_bind(made, &table->fid, 0) == 0 && fi_ep_bind(made, &queue->fid, FI_SEND | FI_RECV) == 0);
    return made;
}

static int enter(void *base, uint64_t key, struct fid_mr **made)
{
    uint64_t access = FI_READ | FI_WRITE | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE;
    return fi_mr_reg(domain, base, PAGE, access, 0, key, 0, made, NULL);
}

static void start(int mr_mode, uint64_t caps, uint64_t mode, enum fi_ep_type type)
{
    uint64_t name[8];
    size_t size = sizeof name;
    REQUIRE(ask(mr_mode, caps, mode, type) == 0);
    REQUIRE(fi_fabric(info->fabric_attr, &fabric, NULL) == 0 && fi_domain(fabric, info, &domain, NULL) == 0);
    REQUIRE(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &table, NULL) == 0);
    REQUIRE(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_DATA}, &queue, NULL) == 0);
    REQUIRE(fi_enable(endpoint = new_endpoint()) == 0);
    REQUIRE(fi_getname(&endpoint->fid, name, &size) == 0 && fi_av_insert(table, name, 1, NULL, 0, NULL) == 1);
    REQUIRE(enter(target, 1, &region) == 0);
}

static void start_basic(uint64_t caps)
{
    start(BASIC, caps, 0, FI_EP_RDM);
}

static uint64_t remote_address(void)
{
    return info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)target : 0;
}

struct write {
    char *from;
    size_t extra_bytes, extra_pieces;
    uint64_t flags, data, key;
    struct fid_mr *local;
    struct fid_ep *through;
    bool no_context;
};

/* By default one byte of `source`, to the start of `target`. */
#define WRITE(...) post_write((struct write){__VA_ARGS__})
static ssize_t post_write(struct write how)
{
    size_t len = 1 + how.extra_bytes, pieces = 1 + how.extra_pieces;
    struct iovec local = {how.from ?: source, len};
    struct fi_rma_iov remote = {remote_address(), len, how.key ?: fi_mr_key(region)};
    struct fi_msg_rma message = {(struct iovec[]){local, local},
                                 (void *[]){how.local ? fi_mr_desc(how.local) : NULL, NULL},
                                 pieces,
                                 0,
                                 (struct fi_rma_iov[]){remote, remote},
                                 pieces,
                                 how.no_context ? NULL : context++,
                                 how.data};
    return fi_writemsg(how.through ?: endpoint, &message, how.flags | (how.data ? FI_REMOTE_CQ_DATA : 0));
}

/* Sends, or posts a receive for, a message of one byte. */
static void message(bool send, struct fid_mr *local)
{
    struct fi_msg one = {&(struct iovec){target + 64 + send, 1},
                         &(void *){local ? fi_mr_desc(local) : NULL},
                         1,
                         0,
                         context++,
                         0};
    REQUIRE((send ? fi_sendmsg(endpoint, &one, 0) : fi_recvmsg(endpoint, &one, 0)) == 0);
}

static ssize_t atomic(enum fi_datatype type, enum fi_op op, size_t offset, size_t count)
{
    struct fi_msg_atomic one = {&(struct fi_ioc){source, count},
                                NULL,
                                1,
                                0,
                                &(struct fi_rma_ioc){remote_address() + offset, count, fi_mr_key(region)},
                                1,
                                type,
                                op,
                                context++,
                                0};
    return fi_fetch_atomicmsg(endpoint, &one, &(struct fi_ioc){source + 64, count}, NULL, 1, 0);
}

static struct fi_cq_err_entry next(void)
{
    struct fi_cq_err_entry entry[2] = {0};
    for (ssize_t code; (code = fi_cq_read(queue, entry, 1)) != 1; nap_us(100))
        if (code == -FI_EAVAIL && fi_cq_readerr(queue, entry, 0) == 1)
            break;
    return entry[0];
}

static struct fi_cq_err_entry next_arrival(void)
{
    for (;;) {
        struct fi_cq_err_entry entry = next();
        REQUIRE(entry.err == 0);
        if (entry.flags & (FI_RECV | FI_REMOTE_WRITE))
            return entry;
    }
}

static bool lands(ssize_t posted)
{
    REQUIRE(posted == 0);
    return next().err == 0;
}

static int refresh(void *base)
{
    return fi_mr_refresh(region, &(struct iovec){base, PAGE}, 1, 0);
}

static void *unmapped_page(void)
{
    void *page = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(page != MAP_FAILED && munmap(page, PAGE) == 0);
    return page;
}

static void mr_modes(void)
{
    struct fid_domain *other;
    REQUIRE(ask(0, 0, 0, FI_EP_RDM) == -FI_ENODATA && ask(FI_MR_PROV_KEY, 0, 0, FI_EP_RDM) == -FI_ENODATA);
    start_basic(0);
    REQUIRE(refresh(target) == -FI_EINVAL && fi_mr_enable(region) == -FI_EOPNOTSUPP);
    REQUIRE(fi_mr_bind(region, &endpoint->fid, 0) == -FI_ENOSYS);
    REQUIRE(ask(SCALABLE, 0, 0, FI_EP_RDM) == 0 && fi_domain(fabric, info, &other, NULL) == -FI_EINVAL);
}

static void basic_keys(void)
{
    start_basic(0);
    REQUIRE(lands(WRITE()) && !lands(WRITE(.key = 1)));
}

static void scalable_keys(void)
{
    struct fid_mr *other;
    start(SCALABLE, 0, 0, FI_EP_RDM);
    REQUIRE(enter(target, 1, &other) == -FI_ENOKEY && enter(target, 3, &other) == -FI_EKEYREJECTED);
    REQUIRE(enter(target + 8, 2, &other) == -FI_EINVAL && enter(target, 2, &other) == 0);
    REQUIRE(refresh(unmapped_page()) == -FI_EFAULT && refresh(target) == 0);
    REQUIRE(fi_mr_key(region) == 1 && lands(WRITE()) && *target == 'a');
}

static void no_refresh(void)
{
    start(SCALABLE, 0, 0, FI_EP_RDM);
    REQUIRE(!lands(WRITE()) && *target == 0);
}

static void stx(void)
{
    struct fid_domain *other;
    struct fid_stx *own, *foreign;
    start_basic(0);
    REQUIRE(fi_domain(fabric, info, &other, NULL) == 0);
    REQUIRE(fi_stx_context(domain, NULL, &own, NULL) == 0 &&
            fi_stx_context(other, NULL, &foreign, NULL) == 0);
    REQUIRE(fi_ep_bind(new_endpoint(), &own->fid, 0) == -FI_EOPBADSTATE);
    info->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
    struct fid_ep *sharing = new_endpoint();
    REQUIRE(fi_enable(sharing) == -FI_EOPBADSTATE && WRITE(.through = sharing) == -FI_EOPBADSTATE);
    REQUIRE(fi_ep_bind(sharing, &foreign->fid, 0) == -FI_EINVAL);
    REQUIRE(fi_ep_bind(sharing, &own->fid, 0) == 0 && fi_enable(sharing) == 0);
    REQUIRE(fi_ep_bind(sharing, &own->fid, 0) == -FI_EOPBADSTATE && lands(WRITE(.through = sharing)));
}

static void sizes(void)
{
    size_t none = 0;
    start_basic(0);
    REQUIRE(WRITE(.extra_bytes = 64, .flags = FI_INJECT) == -FI_EINVAL);
    REQUIRE(lands(WRITE(.extra_bytes = 63, .flags = FI_INJECT)) && lands(WRITE(.extra_bytes = 64)));
    REQUIRE(WRITE(.extra_pieces = 1) == -FI_EINVAL);
    REQUIRE(fi_setopt(&endpoint->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &none, sizeof none) ==
            -FI_EINVAL);
}

static void order(void)
{
    start_basic(FI_FENCE);
    REQUIRE(WRITE() == 0 && lands(WRITE(.from = source + 1)) && next().err == 0 && *target == 'a');
    REQUIRE(WRITE() == 0 && lands(WRITE(.from = source + 1, .flags = FI_FENCE)) && next().err == 0 &&
            *target == 'b');
}

/* The data of a write that has completed, if it arrives before a message that is sent afterwards. */
static uint64_t data_before_message(struct fid_ep *through)
{
    message(false, NULL);
    REQUIRE(lands(WRITE(.data = 7, .through = through)));
    message(true, NULL);
    return next_arrival().data;
}

static void data_with_events(void)
{
    start_basic(FI_RMA_EVENT);
    REQUIRE(data_before_message(endpoint) == 7);
}

static void data_without_events(void)
{
    start_basic(0);
    REQUIRE(data_before_message(endpoint) == 0);
}

static void data_on_another_endpoint(void)
{
    start_basic(FI_RMA_EVENT);
    struct fid_ep *other = new_endpoint();
    REQUIRE(fi_enable(other) == 0 && data_before_message(other) == 0 && next_arrival().data == 7);
}

static void atomics(void)
{
    start_basic(FI_ATOMIC);
    REQUIRE(atomic(FI_DOUBLE, FI_SUM, 0, 1) == -FI_EOPNOTSUPP &&
            atomic(FI_UINT64, FI_MIN, 0, 1) == -FI_EOPNOTSUPP);
    REQUIRE(atomic(FI_INT64, FI_PROD, 0, 1) == -FI_EOPNOTSUPP &&
            atomic(FI_UINT16, FI_SUM, 0, 1) == -FI_EOPNOTSUPP);
    REQUIRE(atomic(FI_UINT64, FI_SUM, 4, 1) == -FI_EINVAL && atomic(FI_UINT64, FI_SUM, 0, 2) == -FI_EINVAL);
    REQUIRE(lands(atomic(FI_UINT64, FI_SUM, 0, 1)) && *target == 'a');
}

static void set(int setting, uint32_t value)
{
    struct domain_ops *ops;
    REQUIRE(fi_open_ops(&domain->fid, DOMAIN_OPS, 0, (void **)&ops, NULL) == 0);
    REQUIRE(ops->set(&domain->fid, setting, &value) == 0);
}

static void rdm_errors(void)
{
    start_basic(FI_ATOMIC);
    set(ERR_INJECT_COUNT, 5);
    REQUIRE(WRITE() == 0 && next().prov_errno == TRANSACTION_ERROR && *target == 0);
    set(MAX_RETRANSMITS, 6);
    REQUIRE(!lands(atomic(FI_UINT64, FI_SUM, 0, 1)) && *target == 0);
    REQUIRE(lands(WRITE()) && *target == 'a');
}

static void dgram_errors(void)
{
    start(BASIC, 0, 0, FI_EP_DGRAM);
    REQUIRE(lands(WRITE()));
    set(ERR_INJECT_COUNT, 1);
    REQUIRE(!lands(WRITE()));
}

static void local_memory(void)
{
    struct fid_mr *other;
    start(BASIC | FI_MR_LOCAL, 0, 0, FI_EP_RDM);
    REQUIRE(enter(unmapped_page(), 0, &other) == -FI_EFAULT);
    REQUIRE(WRITE() == -FI_EINVAL && WRITE(.local = region) == -FI_EINVAL);
    REQUIRE(lands(WRITE(.from = target + 8, .local = region)) && lands(WRITE(.flags = FI_INJECT)));
}

static void read_only_sources(void)
{
    static const char constant[sizeof target] = "c";
    struct fid_mr *local;
    start_basic(0);
    REQUIRE(fi_mr_reg(domain, target, sizeof target, FI_REMOTE_WRITE, 0, 0, 0, &region, NULL) == 0);
    struct write whole = {.from = (char *)constant, .extra_bytes = sizeof constant - 1};
    REQUIRE(lands(WRITE(.from = whole.from)) && post_write(whole) == -FI_EFAULT);
    REQUIRE(enter(whole.from, 0, &local) == -FI_EFAULT);
    REQUIRE(fi_mr_reg(domain, constant, sizeof constant, FI_WRITE, 0, 0, 0, &whole.local, NULL) == 0);
    REQUIRE(lands(post_write(whole)));
}

static void cxi_regions(void)
{
    REQUIRE(ask(BASIC, 0, 0, FI_EP_RDM) == -FI_ENODATA);
    start(FI_MR_ENDPOINT | FI_MR_ALLOCATED, 0, 0, FI_EP_RDM);
    REQUIRE(fi_mr_key(region) == FI_KEY_NOTAVAIL && fi_mr_enable(region) == -FI_EINVAL);
    REQUIRE(fi_mr_bind(region, &endpoint->fid, 0) == 0 && fi_mr_enable(region) == 0);
    REQUIRE(lands(WRITE()) && WRITE(.data = 1) == -FI_EBADFLAGS);
}

static void cxi_order(void)
{
    for (int asked = 0; asked < 2; asked++) {
        write_order = asked ? FI_ORDER_RMA_WAW : 0;
        start(FI_MR_ENDPOINT | FI_MR_ALLOCATED, 0, 0, FI_EP_RDM);
        REQUIRE(fi_mr_bind(region, &endpoint->fid, 0) == 0 && fi_mr_enable(region) == 0);
        REQUIRE(WRITE() == 0 && lands(WRITE(.from = source + 1)) && next().err == 0);
        REQUIRE(*target == (asked ? 'b' : 'a'));
    }
}

static void opx_data(void)
{
    start(0, 0, FI_CONTEXT2, FI_EP_RDM);
    REQUIRE(data_before_message(endpoint) == (fi_version() < FI_VERSION(2, 1) ? 0 : 7));
    REQUIRE(WRITE(.flags = FI_FENCE) == -FI_EBADFLAGS);
}

static void opx_regions(void)
{
    struct fid_mr *other;
    start(0, 0, FI_CONTEXT2, FI_EP_RDM);
    REQUIRE(fi_mr_reg(domain, target, 4 * GIB, FI_REMOTE_WRITE, 0, 2, 0, &other, NULL) == -FI_EOPNOTSUPP);
    REQUIRE(fi_mr_reg(domain, target, 4 * GIB - 1, FI_REMOTE_WRITE, 0, 2, 0, &other, NULL) == 0);
}

static void opx_contexts(void)
{
    struct fid_ep *second;
    REQUIRE(ask(0, 0, FI_CONTEXT, FI_EP_RDM) == -FI_ENODATA);
    REQUIRE(ask(FI_MR_BASIC, 0, FI_CONTEXT2, FI_EP_RDM) == -FI_ENODATA);
    start(0, 0, FI_CONTEXT2, FI_EP_RDM);
    REQUIRE(fi_endpoint(domain, info, &second, NULL) == -FI_EBUSY);
    REQUIRE(WRITE(.no_context = true) == -FI_EINVAL && lands(WRITE()) && WRITE() == 0);
    context[-1].internal[7] = NULL;
    REQUIRE(next().err == FI_EINVAL);
}

int main(int argc, char **argv)
{
#define RULE(provider, name)  \
    {                         \
        provider, #name, name \
    }
    static const struct {
        const char *provider, *name;
        void (*check)(void);
    } rules[] = {
        RULE("gni", mr_modes),
        RULE("gni", basic_keys),
        RULE("gni", scalable_keys),
        RULE("gni", no_refresh),
        RULE("gni", stx),
        RULE("gni", sizes),
        RULE("gni", order),
        RULE("gni", data_with_events),
        RULE("gni", data_without_events),
        RULE("gni", data_on_another_endpoint),
        RULE("gni", atomics),
        RULE("gni", rdm_errors),
        RULE("gni", dgram_errors),
        RULE("gni", local_memory),
        RULE("gni", read_only_sources),
        RULE("cxi", cxi_regions),
        RULE("cxi", cxi_order),
        RULE("opx", opx_data),
        RULE("opx", opx_regions),
        RULE("opx", opx_contexts),
    };
    /* With no argument, it lists them. */
    for (size_t at = 0; at < COUNT_OF(rules); at++) {
        if (argc == 1) {
            puts(rules[at].name);
        } else if (same(argv[1], rules[at].name)) {
            setenv("STAND_IN_FOR", rules[at].provider, 1);
            rules[at].check();
            /* Nothing was closed, which the providers' destructors do not expect. */
            _exit(0);
        }
    }
    return argc != 1;
}
