/* Protection domains and regions. Nothing is pinned, but what the kernel would refuse to pin is refused. */
#include "device.h"

#include <stdio.h>
#include <sys/mman.h>

#undef ibv_reg_mr

/* How much of a region's start is faulted in. All of it would make each job fill its heap. */
#define PROBED_BYTES (1 << 20)

static size_t pinned;

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct ibv_pd *pd = allocate(sizeof *pd);
    pd->context = context;
    return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    free(pd);
    return 0;
}

static bool fault_in(char *start, size_t len, bool writes)
{
    size_t lead = (uintptr_t)start % getpagesize();
    return madvise(start - lead, len + lead, writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0;
}

static bool can_pin(char *start, size_t len, int access)
{
    bool writes = access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    return fault_in(start, len < PROBED_BYTES ? len : PROBED_BYTES, writes) &&
           fault_in(start + len - 1, 1, writes);
}

static uint32_t free_key(void)
{
    static uint32_t key;
    for (size_t tried = 0; tried < MAX_REGIONS; tried++)
        if (!self->regions[++key % MAX_REGIONS].key)
            return key;
    return 0;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *start, size_t len, int access)
{
    LOCKED;
    uint32_t key = free_key();
    int error = len == 0                                                          ? EINVAL
                : !key || pinned + len > (size_t)setting("RIG_MEMLOCK", LONG_MAX) ? ENOMEM
                : !can_pin(start, len, access)                                    ? EFAULT
                                                                                  : 0;
    if (setting("RIG_TRACE", 0))
        fprintf(stderr, "device: register start=%p len=%zu remote_write=%d error=%d\n", start, len,
                !!(access & IBV_ACCESS_REMOTE_WRITE), error);
    if (error)
        return errno = error, NULL;

    struct region *region = &self->regions[key % MAX_REGIONS];
    region->access = access;
    region->rail = rail_of(pd->context);
    region->start = (uintptr_t)start;
    region->len = len;
    region->key = key;
    pinned += len;
    counts.registrations++;
    struct ibv_mr *mr = allocate(sizeof *mr);
    *mr = (struct ibv_mr){pd->context, pd, start, len, .lkey = key, .rkey = key};
    return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t len, uint64_t iova, unsigned access)
{
    return iova == (uintptr_t)start ? ibv_reg_mr(pd, start, len, access) : (errno = EOPNOTSUPP, NULL);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t len, uint64_t iova, int file,
                                 int access)
{
    (void)pd, (void)offset, (void)len, (void)iova, (void)file, (void)access;
    return errno = EOPNOTSUPP, NULL;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    LOCKED;
    self->regions[mr->lkey % MAX_REGIONS].key = 0;
    pinned -= mr->length;
    free(mr);
    return 0;
}

bool permits(struct host *host, int rail, uint32_t key, uint64_t start, uint64_t len, int access)
{
    struct region *region = &host->regions[key % MAX_REGIONS];
    if (len == 0)
        return true;
    if (!key || region->key != key || region->rail != rail || (region->access & access) != access)
        return false;
    uint64_t offset = start - region->start;
    return offset <= region->len && len <= region->len - offset;
}
