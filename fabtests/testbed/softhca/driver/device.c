/* Devices, their attributes, and asynchronous events. */
#include <limits.h>

#include "driver.h"

#undef ibv_query_port

#define GID_TABLE_SIZE 16
#define NO_LIMIT (1 << 18)

/* Exported by libibverbs, and declared only in its private headers. */
const char *ibv_get_sysfs_path(void);
int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned index, int *type);

static struct device devices[MAX_RAILS];
static pthread_mutex_t devices_lock = PTHREAD_MUTEX_INITIALIZER;

static const struct port_info *port_of(struct ibv_device *device)
{
	return session_port(CONTAINER(device, struct device, ibv)->rail);
}

const char *ibv_get_sysfs_path(void)
{
	static thread_local char path[IBV_SYSFS_PATH_MAX / 2];

	if (session_start())
		return "/sys";
	snprintf(path, sizeof(path), "%s/node%d", getenv("SOFTHCA_FOLDER"), session_node());
	return path;
}

/* A forked child may be on another node than its parent, so nothing here is done only once. */
static void describe_device(unsigned rail)
{
	struct device device = {
		.ibv = {.node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB},
		.rail = rail};
	const char *name = session_port(rail)->name, *sysfs = ibv_get_sysfs_path();

	snprintf(device.ibv.name, sizeof(device.ibv.name), "%s", name);
	snprintf(device.ibv.dev_name, sizeof(device.ibv.dev_name), "uverbs%u", rail);
	snprintf(device.ibv.ibdev_path, sizeof(device.ibv.ibdev_path), "%s/class/infiniband/%s",
		 sysfs, name);
	memcpy(device.ibv.dev_path, device.ibv.ibdev_path, sizeof(device.ibv.dev_path));
	pthread_mutex_lock(&devices_lock);
	if (strcmp(devices[rail].ibv.ibdev_path, device.ibv.ibdev_path) != 0)
		devices[rail] = device;
	pthread_mutex_unlock(&devices_lock);
}

struct ibv_device **ibv_get_device_list(int *count)
{
	struct ibv_device **list = session_start() ? NULL : calloc(MAX_RAILS + 1, sizeof(*list));
	int found = 0;

	for (unsigned rail = 0; list && rail < arena->rails; rail++) {
		if (!session_port(rail)->guid)
			continue;
		describe_device(rail);
		list[found++] = &devices[rail].ibv;
	}
	if (count)
		*count = found;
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

__be64 ibv_get_device_guid(struct ibv_device *device)
{
	return htobe64(port_of(device)->guid);
}

int ibv_get_device_index(struct ibv_device *device)
{
	return CONTAINER(device, struct device, ibv)->rail;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
	__be64 guid = ibv_get_device_guid(context->device);
	const struct profile *profile = &arena->profile;

	*attributes = (struct ibv_device_attr){
		.fw_ver = "1.0.0",
		.node_guid = guid,
		.sys_image_guid = guid,
		.max_mr_size = UINT64_MAX,
		.page_size_cap = ~0xffful,
		.vendor_id = 0x02c9, /* that of mlx5, whose rules the model follows */
		.max_qp = profile->qp,
		.max_qp_wr = profile->qp_wr,
		.device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_PORT_ACTIVE_EVENT |
				    IBV_DEVICE_SYS_IMAGE_GUID | (profile->xrc ? IBV_DEVICE_XRC : 0),
		.max_sge = profile->sge,
		.max_sge_rd = profile->sge,
		.max_cq = NO_LIMIT,
		.max_cqe = profile->cqe,
		.max_mr = NO_LIMIT,
		.max_pd = NO_LIMIT,
		.max_qp_rd_atom = profile->read_depth,
		.max_res_rd_atom = profile->read_depth * profile->qp,
		.max_qp_init_rd_atom = profile->read_depth,
		.atomic_cap = IBV_ATOMIC_HCA,
		.max_ah = NO_LIMIT,
		.max_srq = NO_LIMIT,
		.max_srq_wr = profile->srq_wr,
		.max_srq_sge = profile->sge,
		.max_pkeys = COUNT(pkeys),
		.phys_port_cnt = 1,
	};
	return 0;
}

static int query_device_ex(struct ibv_context *context,
			   const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attributes, size_t size)
{
	(void)input;
	memset(attributes, 0, size);
	return ibv_query_device(context, &attributes->orig_attr);
}

/* The slowest width and speed that carry the port's rate; 4x EDR if it has none. */
static void code_rate(uint32_t megabits, struct ibv_port_attr *attributes)
{
	static const struct {
		uint32_t megabits;
		uint8_t width, speed;
	} codes[] = {{2500, 1, 1},    {5000, 1, 2},    {10000, 1, 4},	{20000, 2, 2},
		     {25000, 1, 32},  {40000, 2, 4},   {50000, 1, 64},	{56000, 2, 16},
		     {100000, 2, 32}, {200000, 2, 64}, {400000, 2, 128}};
	size_t i = 0;

	while (i + 1 < COUNT(codes) && codes[i].megabits < (megabits ? megabits : 100000))
		i++;
	attributes->active_width = codes[i].width;
	attributes->active_speed = codes[i].speed;
}

static int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *output,
		      size_t size)
{
	const struct port_info *port = port_of(context->device);
	struct ibv_port_attr attributes = {
		.state = port->up	   ? IBV_PORT_ACTIVE
			 : port->unmanaged ? IBV_PORT_INIT
					   : IBV_PORT_DOWN,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = port->mtu,
		.gid_tbl_len = GID_TABLE_SIZE,
		.max_msg_sz = arena->profile.message,
		.pkey_tbl_len = port->infiniband ? COUNT(pkeys) : 1,
		.lid = port->infiniband ? port->lid : 0,
		.sm_lid = port->infiniband,
		.max_vl_num = 4,
		.subnet_timeout = port->infiniband ? 18 : 0,
		.phys_state = port->up ? 5 : 2,
		.link_layer =
			port->infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
		.flags = port->infiniband ? 0 : IBV_QPF_GRH_REQUIRED,
	};

	if (number != 1)
		return errno = EINVAL;
	code_rate(port->megabits, &attributes);
	memset(output, 0, size);
	memcpy(output, &attributes, size < sizeof(attributes) ? size : sizeof(attributes));
	return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t number,
		   struct _compat_ibv_port_attr *output)
{
	return query_port(context, number, (struct ibv_port_attr *)output,
			  offsetof(struct ibv_port_attr, port_cap_flags2));
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
		      struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
	if (port != 1 || index >= GID_TABLE_SIZE || flags || size < sizeof(*entry))
		return EINVAL;
	return port_gid(port_of(context->device), index, entry) ? 0 : ENODATA;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
			     size_t room, uint32_t flags, size_t size)
{
	struct ibv_gid_entry entry;
	size_t count = 0;

	if (flags || size != sizeof(entry))
		return -EINVAL;
	for (; port_gid(port_of(context->device), count, &entry); count++) {
		if (count == room)
			return -EINVAL;
		entries[count] = entry;
	}
	return count;
}

/* The older calls show an empty entry as zeros. */
static int query_any_gid(struct ibv_context *context, uint8_t port, unsigned index,
			 struct ibv_gid_entry *entry)
{
	*entry = (struct ibv_gid_entry){};
	if (ibv_query_gid_ex(context, port, index, entry, 0) != EINVAL)
		return 0;
	errno = EINVAL;
	return -1;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	struct ibv_gid_entry entry;
	int status = query_any_gid(context, port, index, &entry);

	*gid = entry.gid;
	return status;
}

int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned index, int *type)
{
	struct ibv_gid_entry entry;
	int status = query_any_gid(context, port, index, &entry);

	*type = entry.gid_type == IBV_GID_TYPE_ROCE_V2;
	return status;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	if (port != 1 ||
	    (size_t)index >= (port_of(context->device)->infiniband ? COUNT(pkeys) : 1)) {
		errno = EINVAL;
		return -1;
	}
	*pkey = htons(pkeys[index]);
	return 0;
}

int ibv_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 pkey)
{
	__be16 entry;

	for (int index = 0; !ibv_query_pkey(context, port, index, &entry); index++)
		if (entry == pkey)
			return index;
	return -1;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct request request = {.call = CALL_OPEN_DEVICE, .number = ibv_get_device_index(device)};
	struct context *context = calloc(1, sizeof(*context));
	struct ibv_context *ibv;
	struct reply reply;

	if (!context)
		return NULL;
	ibv = &context->verbs.context;
	if (call_for_descriptor(&request, &reply, &ibv->async_fd)) {
		free(context);
		return NULL;
	}
	context->handle = reply.handle;
	context->verbs.sz = sizeof(context->verbs);
	context->verbs.query_port = query_port;
	context->verbs.query_device_ex = query_device_ex;
	memory_operations(&context->verbs);
	queue_operations(&context->verbs);
	post_operations(&context->verbs);
	ibv->device = device;
	ibv->cmd_fd = -1;
	ibv->num_comp_vectors = 1;
	ibv->abi_compat = __VERBS_ABI_IS_EXTENDED;
	return ibv;
}

int ibv_close_device(struct ibv_context *context)
{
	destroy(context_handle(context), NULL, NULL);
	close(context->async_fd);
	free(CONTAINER(context, struct context, verbs.context));
	return 0;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct request request = {.call = CALL_GET_EVENT, .handle = context_handle(context)};
	struct reply reply;

	if (call_for_event(context->async_fd, &request, &reply))
		return -1;
	*event = (struct ibv_async_event){.element.qp = reply.event.cookie,
					  .event_type = reply.event.type};
	if (!reply.event.cookie)
		event->element.port_num = 1;
	return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	uint32_t *acked;

	switch (event->event_type) {
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
		return;
	case IBV_EVENT_CQ_ERR:
		acked = &event->element.cq->async_events_completed;
		break;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		acked = &event->element.srq->events_completed;
		break;
	default:
		acked = &event->element.qp->events_completed;
	}
	__atomic_fetch_add(acked, 1, __ATOMIC_RELEASE);
}

int ibv_fork_init(void)
{
	return 0;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}
