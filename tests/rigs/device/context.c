/* The devices, one for each rail, and what they say of themselves: an EFA, or a ConnectX-6 on InfiniBand. */
#include "device.h"

#include <stdio.h>

#undef ibv_query_port

static struct ibv_device devices[MAX_RAILS];
static struct context contexts[MAX_RAILS];

bool is_efa(void)
{
    static _Atomic int known = -1;
    if (known < 0)
        known = setting_is("RIG_DEVICE", "efa");
    return known;
}

int rail_count(void)
{
    static _Atomic int known;
    if (!known)
        known = setting("RIG_RAILS", 1);
    return known;
}

int rail_of(struct ibv_context *context)
{
    return CONTAINER(context, struct context, ibv)->rail;
}

bool rail_is_down(int rail)
{
    char path[PATH_MAX];
    /* A lone rail cannot be cut, which spares most tests a system call for each request. */
    return rail_count() > 1 && access(rig_path(path, "down-%d", rail), F_OK) == 0;
}

struct ibv_context *context_of(int rail)
{
    LOCKED;
    struct ibv_device *device = &devices[rail];
    char path[PATH_MAX];
    join();
    if (!contexts[rail].ibv.device) {
        device->node_type = is_efa() ? IBV_NODE_UNSPECIFIED : IBV_NODE_CA;
        device->transport_type = is_efa() ? IBV_TRANSPORT_UNSPECIFIED : IBV_TRANSPORT_IB;
        snprintf(device->name, sizeof device->name, "%s_%d", is_efa() ? "efa" : "mlx5", rail);
        strncat(device->ibdev_path, rig_path(path, "%s", device->name), sizeof device->ibdev_path - 1);
        struct ibv_context_ops ops = {
            .post_send = post_send, .post_recv = post_recv, .poll_cq = poll_cq, .req_notify_cq = arm_cq};
        contexts[rail] = (struct context){{.device = device, .ops = ops, .async_fd = -1}, rail};
    }
    return &contexts[rail].ibv;
}

struct ibv_device **ibv_get_device_list(int *count)
{
    struct ibv_device **list = allocate((MAX_RAILS + 1) * sizeof *list);
    for (int rail = 0; rail < rail_count(); rail++)
        list[rail] = context_of(rail)->device;
    if (count)
        *count = rail_count();
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    free(list);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
    return device->name;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    return context_of(device - devices);
}

int ibv_close_device(struct ibv_context *context)
{
    (void)context;
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
    (void)context;
    *attr = (struct ibv_device_attr){.vendor_id = is_efa() ? 0x1d0f : 0x2c9,
                                     .vendor_part_id = is_efa() ? setting("RIG_PART", 0xefa2) : 4123,
                                     .max_mr_size = is_efa() ? 96ul << 30 : UINT64_MAX,
                                     .max_qp = MAX_QUEUES,
                                     .max_cq = MAX_QUEUES,
                                     .max_mr = MAX_REGIONS,
                                     .max_cqe = is_efa() ? 32768 : (1 << 22) - 1,
                                     .max_qp_wr = is_efa() ? 4096 : 32768,
                                     .max_sge = is_efa() ? 2 : MAX_PIECES,
                                     .max_sge_rd = is_efa() ? 2 : MAX_PIECES,
                                     .max_qp_rd_atom = 16,
                                     .max_qp_init_rd_atom = 16,
                                     .phys_port_cnt = 1};
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *old_attr)
{
    /* The old structure is the start of the new. */
    struct ibv_port_attr *attr = (struct ibv_port_attr *)old_attr;
    (void)context, (void)port;
    attr->state = IBV_PORT_ACTIVE;
    attr->max_msg_sz = is_efa() ? EFA_MTU : 1 << 30;
    attr->max_mtu = attr->active_mtu = IBV_MTU_4096;
    attr->active_speed = 32;
    attr->active_width = 2;
    /* With entries here, the verbs provider would also list addresses of the family AF_IB. */
    attr->gid_tbl_len = attr->pkey_tbl_len = 0;
    attr->link_layer = is_efa() ? IBV_LINK_LAYER_UNSPECIFIED : IBV_LINK_LAYER_INFINIBAND;
    return 0;
}

union ibv_gid gid_of(pid_t pid, int rail)
{
    union ibv_gid gid = {.raw = {0xfe, 0x80, [8] = rail}};
    memcpy(gid.raw + sizeof gid - sizeof pid, &pid, sizeof pid);
    return gid;
}

pid_t pid_of(union ibv_gid gid)
{
    pid_t pid;
    memcpy(&pid, gid.raw + sizeof gid - sizeof pid, sizeof pid);
    return pid;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
    (void)port, (void)index;
    *gid = gid_of(self->pid, rail_of(context));
    return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key)
{
    (void)context, (void)port, (void)index;
    *key = 0xffff;
    return 0;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return IBV_FORK_UNNEEDED;
}
