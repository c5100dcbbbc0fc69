/* IP addresses for the InfiniBand devices: rail N has the interface ibN, at 127.0.N+1.1. */
#include "device.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

struct interface {
    struct ifaddrs entry;
    struct sockaddr_in address, mask;
    char name[IFNAMSIZ];
};

static int interface_count(void)
{
    return is_efa() ? 0 : rail_count();
}

static in_addr_t address_of(int rail)
{
    return htonl(INADDR_LOOPBACK + ((rail + 1) << 8));
}

int rail_at(const struct sockaddr *address)
{
    for (int rail = 0; address->sa_family == AF_INET && rail < interface_count(); rail++)
        if (((const struct sockaddr_in *)address)->sin_addr.s_addr == address_of(rail))
            return rail;
    return -1;
}

/* Ours come before the machine's own. */
int getifaddrs(struct ifaddrs **list)
{
    int (*real)(struct ifaddrs **) = dlsym(RTLD_NEXT, "getifaddrs");
    if (real(list) != 0)
        return -1;
    for (int rail = interface_count() - 1; rail >= 0; rail--) {
        struct interface *it = allocate(sizeof *it);
        it->address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {address_of(rail)}};
        it->mask = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(0xffffff00)}};
        snprintf(it->name, sizeof it->name, "ib%d", rail);
        it->entry = (struct ifaddrs){.ifa_next = *list,
                                     .ifa_name = it->name,
                                     .ifa_flags = IFF_UP | IFF_RUNNING,
                                     .ifa_addr = (struct sockaddr *)&it->address,
                                     .ifa_netmask = (struct sockaddr *)&it->mask};
        *list = &it->entry;
    }
    return 0;
}

void freeifaddrs(struct ifaddrs *list)
{
    void (*real)(struct ifaddrs *) = dlsym(RTLD_NEXT, "freeifaddrs");
    for (int rail = 0; list && rail < interface_count(); rail++) {
        struct ifaddrs *ours = list;
        list = list->ifa_next;
        free(ours);
    }
    real(list);
}

struct ibv_context **rdma_get_devices(int *count)
{
    struct ibv_context **list = allocate((MAX_RAILS + 1) * sizeof *list);
    for (int rail = 0; rail < interface_count(); rail++)
        list[rail] = context_of(rail);
    if (count)
        *count = interface_count();
    return list;
}

void rdma_free_devices(struct ibv_context **list)
{
    free(list);
}

static struct sockaddr *duplicate(const struct sockaddr *address, socklen_t *len)
{
    *len = address ? sizeof(struct sockaddr_in) : 0;
    return address ? memcpy(allocate(*len), address, *len) : NULL;
}

int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
                     struct rdma_addrinfo **answer)
{
    struct sockaddr_in named = {.sin_family = AF_INET, .sin_port = htons(service ? atoi(service) : 0)};
    const struct sockaddr *source = hints->ai_src_addr, *destination = hints->ai_dst_addr;
    if (node && inet_pton(AF_INET, strcmp(node, "localhost") ? node : "127.0.0.1", &named.sin_addr) != 1)
        return errno = EINVAL, -1;
    if (node || service)
        *(hints->ai_flags & RAI_PASSIVE ? &source : &destination) = (struct sockaddr *)&named;
    struct rdma_addrinfo *info = *answer = allocate(sizeof *info);
    *info = (struct rdma_addrinfo){.ai_flags = hints->ai_flags,
                                   .ai_family = AF_INET,
                                   .ai_qp_type = IBV_QPT_RC,
                                   .ai_port_space = RDMA_PS_TCP};
    info->ai_src_addr = duplicate(source, &info->ai_src_len);
    info->ai_dst_addr = duplicate(destination, &info->ai_dst_len);
    return 0;
}

void rdma_freeaddrinfo(struct rdma_addrinfo *info)
{
    for (struct rdma_addrinfo *next; info; info = next) {
        next = info->ai_next;
        free(info->ai_src_addr);
        free(info->ai_dst_addr);
        free(info);
    }
}
