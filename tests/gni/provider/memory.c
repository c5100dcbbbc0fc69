/* Regions. The inner provider learns of one only when it is live, so peers cannot reach it before that.
 *
 * A provider's key holds the number of the region's first page, from which a virtual address becomes an
 * offset. */
#include "provider.h"

#include <sys/mman.h>

#define SERIAL_BITS 24

static bool is_mapped(char *base, size_t len)
{
    size_t lead = (uintptr_t)base % PAGE;
    return msync(base - lead, len + lead, MS_ASYNC) == 0;
}

bool is_writable(void *base, size_t len)
{
    /* Asks about the two ends only, since asking makes a page resident. */
    for (int end = 0; len > 0 && end < 2; end++)
        if (madvise((void *)(((uintptr_t)base + end * (len - 1)) / PAGE * PAGE), PAGE, MADV_POPULATE_WRITE) !=
            0)
            return false;
    return true;
}

static int make_dead(struct region *region)
{
    if (region->window)
        region->window->access = 0;
    return region->inner ? fi_close(&region->inner->fid) : 0;
}

static int make_live(struct region *region, size_t len)
{
    struct domain *domain = region->domain;
    size_t lead = domain->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)region->base % PAGE : 0;
    region->live = len;
    region->fid.key = region->key;
    make_dead(region);
    return open_window(region, region->base - lead, len + lead)
               ?: fi_mr_reg(domain->inner.domain, region->base - lead, len + lead, region->access, 0,
                            region->inner_key, 0, &region->inner, NULL);
}

static int refresh(struct region *region, const struct fi_mr_attr *attr)
{
    if (!(region->domain->mr_mode & FI_MR_MMU_NOTIFY) || attr->iov_count != 1)
        return refuse(FI_EINVAL, "only a scalable region is refreshed");
    if (!is_mapped(attr->mr_iov->iov_base, attr->mr_iov->iov_len))
        return refuse(FI_EFAULT, "only mapped pages are refreshed");
    size_t start = (char *)attr->mr_iov->iov_base - region->base, end = start + attr->mr_iov->iov_len;
    if (start > region->live || end > region->len)
        return refuse(FI_EINVAL, "the stand-in refreshes a region from its start, and not past its end");
    return end > region->live ? make_live(region, end) : 0;
}

static int control(struct fid *fid, int command, void *argument)
{
    struct region *region = (struct region *)fid;
    if (command == FI_REFRESH)
        return refresh(region, &((struct fi_mr_modify *)argument)->attr);
    if (command != FI_ENABLE || !(region->domain->mr_mode & FI_MR_ENDPOINT))
        return refuse(FI_EOPNOTSUPP, "regions are not enabled");
    return region->bound ? make_live(region, region->len)
                         : refuse(FI_EINVAL, "a region is bound, then enabled");
}

static int bind_region(struct fid *fid, struct fid *other, uint64_t flags)
{
    struct region *region = (struct region *)fid;
    if (!(region->domain->mr_mode & FI_MR_ENDPOINT))
        return refuse(FI_ENOSYS, "regions are not bound");
    if (flags || other->fclass != FI_CLASS_EP || !((struct endpoint *)other)->enabled)
        return refuse(FI_EINVAL, "a region is bound to an enabled endpoint");
    region->bound = true;
    return 0;
}

static int close_region(struct fid *fid)
{
    struct region *region = (struct region *)fid;
    LIST_REMOVE(region, link);
    int code = make_dead(region);
    free(region);
    return code;
}

static int make_region(struct fid *fid, const void *base, size_t len, uint64_t access, uint64_t offset,
                       uint64_t key, uint64_t flags, struct fid_mr **made, void *context)
{
    static struct fi_ops ops = {
        .size = sizeof ops, .close = close_region, .bind = bind_region, .control = control};
    struct domain *domain = (struct domain *)fid;
    struct region *region;
    if (offset || flags || !base || !access)
        return refuse(FI_EINVAL, "a region has memory and access, and no offset or flags");
    if ((domain->mr_mode & FI_MR_ALLOCATED) && !is_mapped((char *)base, len))
        return refuse(FI_EFAULT, "only mapped pages are registered");
    if ((domain->mr_mode & FI_MR_ALLOCATED) && (access & (FI_RECV | FI_READ | FI_REMOTE_WRITE)) &&
        !is_writable((char *)base, len))
        return refuse(FI_EFAULT, "what the network may write must be writable");
    if (model->max_region && len > model->max_region)
        return refuse(FI_EOPNOTSUPP, "a region is under 4 GiB");
    if (domain->mr_mode & FI_MR_PROV_KEY)
        key = (uintptr_t)base / PAGE << SERIAL_BITS | domain->registrations++ % (1 << SERIAL_BITS);
    else if (model->gni && (uintptr_t)base % PAGE)
        return refuse(FI_EINVAL, "a scalable region starts on a page");
    else if (model->gni && key >= KEYS_PER_PE)
        return refuse(FI_EKEYREJECTED, "the shifted key is another PE's");
    LIST_FOREACH(region, &domain->regions, link)
        if (region->key == key)
            return refuse(FI_ENOKEY, "the key is in use");

    region = allocate(sizeof *region);
    *region = (struct region){.fid = {{FI_CLASS_MR, context, &ops}, region, FI_KEY_NOTAVAIL},
                              .domain = domain,
                              .base = (char *)base,
                              .len = len,
                              .access = access,
                              .key = key,
                              .inner_key = key + (domain->mr_mode & FI_MR_PROV_KEY ? 0 : domain->key_shift)};
    LIST_INSERT_HEAD(&domain->regions, region, link);
    *made = &region->fid;
    if (domain->mr_mode & FI_MR_ENDPOINT)
        return 0;
    region->fid.key = key;
    return domain->mr_mode & FI_MR_MMU_NOTIFY ? 0 : make_live(region, len);
}

struct fi_ops_mr region_maker = {.size = sizeof region_maker, .reg = make_region};

int check_descriptor(struct domain *domain, void *descriptor, struct iovec buffer, uint64_t access)
{
    struct region *region;
    if (!descriptor)
        return domain->mr_mode & FI_MR_LOCAL ? refuse(FI_EINVAL, "a local buffer needs a descriptor") : 0;
    LIST_FOREACH(region, &domain->regions, link) {
        size_t offset = (uintptr_t)buffer.iov_base - (uintptr_t)region->base;
        if (region == descriptor && (region->access & access) && offset <= region->live &&
            buffer.iov_len <= region->live - offset)
            return 0;
    }
    return refuse(FI_EINVAL, "the descriptor does not cover the buffer");
}

struct fi_rma_iov translate(struct domain *domain, fi_addr_t peer, struct fi_rma_iov remote)
{
    if (domain->mr_mode & FI_MR_VIRT_ADDR)
        remote.addr -= (remote.key >> SERIAL_BITS) * PAGE;
    if (!(domain->mr_mode & FI_MR_PROV_KEY))
        remote.key += domain->addresses[peer].key_shift;
    return remote;
}
