/* Binding, listening, and the look-ups of addresses and paths. */
#include "cm.h"

#define FIRST_FREE_PORT 32768
#define FREE_PORTS 28232
#define MAX_BACKLOG 1024
#define PACKET_LIFETIME 16
#define EXACTLY (2 << 6) /* a path record's selector */
#define USABLE_PATH (IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL)

static void *bindings;

static size_t address_size(const union address *address)
{
	switch (address->family) {
	case AF_INET:
		return sizeof(address->in);
	case AF_INET6:
		return sizeof(address->in6);
	default:
		return address->family == AF_IB ? sizeof(address->ib) : 0;
	}
}

uint16_t address_port(const union address *address)
{
	if (address->family == AF_IB)
		return be64toh(address->ib.sib_sid & address->ib.sib_sid_mask);
	return ntohs(address->in.sin_port);
}

static void set_port(union address *address, uint16_t port_space, uint16_t port)
{
	if (address->family != AF_IB) {
		address->in.sin_port = htons(port);
		return;
	}
	address->ib.sib_sid = htobe64((uint64_t)port_space << 16 | port);
	address->ib.sib_sid_mask = UINT64_MAX;
}

/* A wildcard or loopback address, which names no device. */
static bool is_any(const union address *address)
{
	struct in6_addr wide = address->in6.sin6_addr;

	if (address->family == AF_INET)
		return !address->in.sin_addr.s_addr ||
		       ntohl(address->in.sin_addr.s_addr) >> 24 == 127;
	if (address->family == AF_IB)
		memcpy(&wide, &address->ib.sib_addr, sizeof(wide));
	return IN6_IS_ADDR_UNSPECIFIED(&wide) || IN6_IS_ADDR_LOOPBACK(&wide);
}

static bool same_host(const union address *a, const union address *b)
{
	if (a->family != b->family)
		return false;
	if (a->family == AF_IB)
		return !memcmp(&a->ib.sib_addr, &b->ib.sib_addr, sizeof(a->ib.sib_addr));
	return a->family == AF_INET && a->in.sin_addr.s_addr == b->in.sin_addr.s_addr;
}

/* Whether the port has the address, and if so under which GID. */
static bool port_has(const struct port *port, const union address *address, union ibv_gid *gid)
{
	struct ibv_gid_entry entry;
	int index = -1;

	if (address->family == AF_IB && port->info->infiniband)
		index = port_find_gid(port, (const union ibv_gid *)&address->ib.sib_addr);
	if (address->family == AF_INET)
		index = port_find_ip(port, address->in.sin_addr.s_addr);
	if (index < 0)
		return false;
	port_gid(port->info, port->info->infiniband ? 0 : LINK_LOCAL_GIDS + 2 * index, &entry);
	*gid = entry.gid;
	return true;
}

/* Under RDMA_PS_IB the service ID chooses the port space. */
static uint16_t space_of(const struct cm_id *id, const union address *address)
{
	uint16_t named = be64toh(address->ib.sib_sid) >> 16;

	return id->port_space == RDMA_PS_IB && address->family == AF_IB && named ? named
										 : id->port_space;
}

static uint64_t binding_key(unsigned node, uint16_t port_space, uint16_t port)
{
	return (uint64_t)node << 32 | (uint64_t)port_space << 16 | port;
}

static bool conflicts(const struct binding *binding, const struct cm_id *id, bool reuse)
{
	const struct cm_id *other;

	LIST_FOREACH(other, &binding->ids, binding_link)
		if (other != id && !(reuse && other->reuse_address) &&
		    (is_any(&id->source) || is_any(&other->source) ||
		     same_host(&id->source, &other->source)))
			return true;
	return false;
}

static uint16_t find_free_port(unsigned node, uint16_t port_space)
{
	static unsigned last[MAX_NODES];

	for (unsigned tried = 0; tried < FREE_PORTS; tried++) {
		uint16_t port = FIRST_FREE_PORT + last[node]++ % FREE_PORTS;

		if (!map_find(&bindings, binding_key(node, port_space, port)))
			return port;
	}
	return 0;
}

static int take_port(struct cm_id *id)
{
	uint16_t space = space_of(id, &id->source), port = address_port(&id->source);
	unsigned node = id->object.client->node;
	struct binding *binding;

	if (!port && !(port = find_free_port(node, space)))
		return EADDRNOTAVAIL;
	binding = (struct binding *)map_find(&bindings, binding_key(node, space, port));
	if (binding && conflicts(binding, id, id->reuse_address))
		return EADDRINUSE;
	if (!binding) {
		binding = allocate(sizeof(*binding));
		binding->key = binding_key(node, space, port);
		map_add(&bindings, &binding->key);
	}
	id->binding = binding;
	LIST_INSERT_HEAD(&binding->ids, id, binding_link);
	set_port(&id->source, space, port);
	return 0;
}

void cm_unbind(struct cm_id *id)
{
	if (id->state == CM_LISTENING)
		count_level(&id->object, COUNT_LISTENERS, -1);
	if (!id->binding)
		return;
	LIST_REMOVE(id, binding_link);
	if (!LIST_EMPTY(&id->binding->ids))
		return;
	map_remove(&bindings, &id->binding->key);
	free(id->binding);
}

static struct place node_of(const struct cm_id *id)
{
	return (struct place){id->object.client->node, ANY};
}

static int find_device(struct cm_id *id)
{
	int index = 0;

	each_port(port, node_of(id)) {
		if (!port_has(port, &id->source, &id->source_gid))
			continue;
		if (id->source.family == AF_IB && id->source.ib.sib_pkey)
			index = port_find_pkey(port, ntohs(id->source.ib.sib_pkey));
		if (index < 0)
			return EINVAL;
		id->pkey_index = index;
		object_place(&id->object, port);
		return 0;
	}
	return id->source.family == AF_IB ? ENODEV : EADDRNOTAVAIL;
}

static int bind_to(struct cm_id *id, const union address *address)
{
	int error;

	if (id->state != CM_IDLE)
		return EINVAL;
	if (!address_size(address))
		return EAFNOSUPPORT;
	memset(&id->source, 0, sizeof(id->source));
	memcpy(&id->source, address, address_size(address));
	error = is_any(address) ? 0 : find_device(id);
	if (error || (error = take_port(id))) {
		object_place(&id->object, NULL);
		return error;
	}
	id->state = CM_BOUND;
	return 0;
}

int cm_bind(struct cm_id *id, const struct call_state *call)
{
	return bind_to(id, (const union address *)&call->request->cm.bind.addr);
}

int cm_listen(struct cm_id *id, const struct call_state *call)
{
	uint32_t backlog = call->request->cm.listen.backlog;
	int error = id->state == CM_IDLE
			    ? bind_to(id, &(union address){.storage.ss_family = AF_INET})
			    : 0;

	if (error || id->state != CM_BOUND)
		return error ? error : EINVAL;
	if (conflicts(id->binding, id, false))
		return EADDRINUSE;
	id->reuse_address = false;
	id->backlog = backlog && backlog < MAX_BACKLOG ? backlog : MAX_BACKLOG;
	id->state = CM_LISTENING;
	count_level(&id->object, COUNT_LISTENERS, 1);
	return 0;
}

struct cm_id *cm_find_listener(const struct cm_id *active)
{
	const union address *wanted = &active->destination;
	uint64_t key =
		binding_key(active->route.to->node, space_of(active, wanted), address_port(wanted));
	struct binding *binding = (struct binding *)map_find(&bindings, key);
	struct cm_id *id = NULL;

	if (binding)
		LIST_FOREACH(id, &binding->ids, binding_link)
			if (id->state == CM_LISTENING && id->datagram == active->datagram &&
			    (id->source.family == AF_IB) == (wanted->family == AF_IB) &&
			    (is_any(&id->source) || same_host(&id->source, wanted)))
				break;
	return id;
}

static void copy_host(union address *to, const struct port *port, unsigned interface)
{
	struct ibv_gid_entry entry;

	if (to->family == AF_INET) {
		to->in.sin_addr.s_addr = port->info->interface[interface].ip;
	} else if (port_gid(port->info, 0, &entry)) {
		memcpy(&to->ib.sib_addr, &entry.gid, sizeof(entry.gid));
	}
}

/* As a routing table would: an interface in the destination's subnet, else one that reaches it. */
static unsigned suitability(const struct port *port, unsigned interface, const union address *to)
{
	union ibv_gid gid;

	if (to->family == AF_IB)
		return !interface && port->info->infiniband ? 1 + port->info->up : 0;
	if (to->family != AF_INET || interface >= port->info->interfaces)
		return 0;
	if (!((port->info->interface[interface].ip ^ to->in.sin_addr.s_addr) & htonl(0xffffff00)))
		return 2;
	each_port(other, EVERYWHERE)
		if (ports_are_cabled(port, other) && port_has(other, to, &gid))
			return 1;
	return is_any(to);
}

static int choose_source(struct cm_id *id)
{
	unsigned best = 0;

	each_port(port, node_of(id))
		for (unsigned i = 0; i <= MAX_VLANS; i++) {
			unsigned score = suitability(port, i, &id->destination);

			if (score > best)
				copy_host(&id->source, port, i);
			best = MAX(best, score);
		}
	if (id->source.family == AF_IB)
		id->source.ib.sib_pkey = id->destination.ib.sib_pkey;
	return best ? find_device(id) : ENETUNREACH;
}

struct ibv_ah_attr cm_path_address(const struct cm_id *id)
{
	uint8_t hops = ntohl(id->path.flowlabel_hoplimit);
	struct ibv_ah_attr address = {.dlid = ntohs(id->path.dlid),
				      .sl = ntohs(id->path.qosclass_sl) & 0xf,
				      .port_num = 1};

	if (id->object.port->info->infiniband && hops <= 1)
		return address;
	address.is_global = true;
	address.grh = (struct ibv_global_route){
		.dgid = id->path.dgid,
		.sgid_index = port_find_gid(id->object.port, &id->path.sgid),
		.hop_limit = hops,
		.traffic_class = id->path.tclass};
	return address;
}

/* The port that answers to the destination's address now, if there is one. */
static struct port *find_destination(struct cm_id *id)
{
	struct port *from = id->object.port;

	each_port(port, EVERYWHERE) {
		struct ibv_ah_attr address = {
			.is_global = true, .dlid = port->info->lid, .port_num = 1};
		struct route route = {};

		if (!port_has(port, &id->destination, &address.grh.dgid))
			continue;
		address.grh.sgid_index = port_find_gid(from, &id->source_gid);
		if (route_resolve(&route, from, &address) || !route_is_up(&route))
			continue;
		id->destination_gid = address.grh.dgid;
		return port;
	}
	return NULL;
}

static void end_query(struct timer *timer)
{
	struct cm_id *id = CONTAINER(timer, struct cm_id, timer);
	bool address = id->state == CM_ADDRESS_QUERY;

	id->state = address ? CM_BOUND : CM_ADDRESS_RESOLVED;
	cm_post(id, address ? RDMA_CM_EVENT_ADDR_ERROR : RDMA_CM_EVENT_ROUTE_ERROR, -ETIMEDOUT,
		NULL);
}

static int leave_unanswered(struct cm_id *id, enum cm_state query, uint32_t milliseconds)
{
	id->state = query;
	id->timer.expire = end_query;
	timer_set(&id->timer, after_timeout(milliseconds * MILLISECOND));
	return 0;
}

int cm_resolve_address(struct cm_id *id, const struct call_state *call)
{
	const struct ucma_abi_resolve_addr *command = &call->request->cm.resolve_addr;
	const union address *to = (const union address *)&command->dst_addr;
	union address from = {.storage = command->src_addr};
	int error = 0;

	if (!command->src_size || !from.family)
		from = (union address){.storage.ss_family = to->family};
	if (id->state == CM_IDLE)
		error = bind_to(id, &from);
	if (error || id->state != CM_BOUND || id->source.family != to->family)
		return error ? error : EINVAL;
	id->destination = *to;
	if (!id->object.port && (error = choose_source(id))) {
		cm_post(id, RDMA_CM_EVENT_ADDR_ERROR, -error, NULL);
		return 0;
	}
	if (is_any(to)) {
		id->destination = id->source;
		set_port(&id->destination, space_of(id, to), address_port(to));
	}
	/* A GID needs no look-up, so nothing shows yet whether anybody has it. */
	if (to->family == AF_IB)
		memcpy(&id->destination_gid, &id->destination.ib.sib_addr, sizeof(union ibv_gid));
	else if (!find_destination(id))
		return leave_unanswered(id, CM_ADDRESS_QUERY, command->timeout_ms);
	id->state = CM_ADDRESS_RESOLVED;
	cm_post(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0, NULL);
	return 0;
}

static void use_path(struct cm_id *id, const struct ibv_path_record *path)
{
	id->path = *path;
	id->has_path = true;
	id->state = CM_ROUTE_RESOLVED;
	cm_post(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0, NULL);
}

static struct ibv_path_record make_path(const struct cm_id *id, const struct port *to)
{
	const struct port *from = id->object.port;
	struct ibv_path_record path = {.dgid = id->destination_gid,
				       .sgid = id->source_gid,
				       .reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1,
				       .pkey = htons(pkeys[id->pkey_index]),
				       .mtu = EXACTLY | from->info->mtu,
				       .rate = EXACTLY | IBV_RATE_100_GBPS,
				       .packetlifetime = EXACTLY | PACKET_LIFETIME};

	if (from->info->infiniband) {
		path.dlid = htons(to->info->lid);
		path.slid = htons(from->info->lid);
		path.qosclass_sl = htons(from->sl);
		path.mtu = EXACTLY | MIN(from->info->mtu, to->info->mtu);
		return path;
	}
	path.flowlabel_hoplimit = htonl(64);
	path.tclass = id->tos;
	if (id->has_timeout)
		path.packetlifetime = EXACTLY | (id->timeout ? id->timeout - 1 : 0);
	return path;
}

int cm_resolve_route(struct cm_id *id, const struct call_state *call)
{
	struct port *from = id->object.port, *to = NULL;
	struct ibv_path_record path;

	if (id->state != CM_ADDRESS_RESOLVED)
		return EINVAL;
	if (from->info->infiniband)
		count(from, COUNT_SA_QUERIES, 1);
	if (fault_strikes(faults.route_failures, from))
		return leave_unanswered(id, CM_ROUTE_QUERY, 0);
	if (from->info->infiniband && !from->info->up)
		return leave_unanswered(id, CM_ROUTE_QUERY,
					call->request->cm.resolve_route.timeout_ms);
	if (from->info->infiniband &&
	    (!(to = find_destination(id)) || !pkeys_match(id->pkey_index, id->pkey_index))) {
		cm_post(id, RDMA_CM_EVENT_ROUTE_ERROR, -EINVAL, NULL);
		return 0;
	}
	path = make_path(id, to);
	use_path(id, &path);
	return 0;
}

static int set_path(struct cm_id *id, const struct ibv_path_data *paths, size_t size)
{
	if (size % sizeof(*paths) || id->state != CM_ADDRESS_RESOLVED)
		return EINVAL;
	for (size_t i = 0; i < size / sizeof(*paths); i++)
		if (paths[i].flags == USABLE_PATH) {
			use_path(id, &paths[i].path);
			return 0;
		}
	return EINVAL;
}

int cm_set_option(struct cm_id *id, const struct call_state *call)
{
	const union cm_command *command = &call->request->cm;
	uint32_t name = command->set_option.optname, size = command->set_option.optlen;
	bool byte = name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT;

	if (command->set_option.level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH)
		return set_path(id, command->value.paths, size);
	if (command->set_option.level != RDMA_OPTION_ID || name > RDMA_OPTION_ID_ACK_TIMEOUT)
		return ENOSYS;
	if (size != (byte ? 1 : sizeof(int)) ||
	    (name == RDMA_OPTION_ID_ACK_TIMEOUT && id->datagram))
		return EINVAL;
	if (name == RDMA_OPTION_ID_TOS)
		id->tos = command->value.byte;
	if (name == RDMA_OPTION_ID_REUSEADDR)
		id->reuse_address = command->value.number;
	if (name == RDMA_OPTION_ID_ACK_TIMEOUT) {
		id->timeout = command->value.byte;
		id->has_timeout = true;
	}
	return 0;
}

void cm_mirror(struct cm_id *passive, const struct cm_id *active)
{
	struct ibv_ah_attr address;

	object_place(&passive->object, active->route.to);
	passive->source = active->destination;
	passive->destination = active->source;
	passive->pkey_index = active->pkey_index;
	passive->has_path = true;
	passive->path = active->path;
	passive->path.sgid = passive->source_gid = active->path.dgid;
	passive->path.dgid = passive->destination_gid = active->path.sgid;
	passive->path.slid = active->path.dlid;
	passive->path.dlid = active->path.slid;
	address = cm_path_address(passive);
	route_resolve(&passive->route, passive->object.port, &address);
}

static struct sockaddr_storage gid_address(const union ibv_gid *gid, __be16 pkey)
{
	union address address = {};

	address.ib.sib_family = AF_IB;
	address.ib.sib_pkey = pkey;
	memcpy(&address.ib.sib_addr, gid, sizeof(*gid));
	return address.storage;
}

int cm_query(struct cm_id *id, const struct call_state *call)
{
	struct ucma_abi_query_addr_resp *answer = &call->reply->address;
	uint32_t option = call->request->cm.query.option;
	const struct port *port = id->object.port;

	if (option == UCMA_QUERY_PATH) {
		call->reply->path.count = id->has_path;
		call->reply->path.data =
			(struct ibv_path_data){.flags = USABLE_PATH, .path = id->path};
		return 0;
	}
	if (port) {
		answer->node_guid = htobe64(port->info->guid);
		answer->ibdev_index = port->rail;
		answer->port_num = 1;
		answer->pkey = htons(pkeys[id->pkey_index]);
	}
	if (option == UCMA_QUERY_GID) {
		answer->src_addr = gid_address(&id->source_gid, answer->pkey);
		answer->dst_addr = gid_address(&id->destination_gid, answer->pkey);
		answer->src_size = answer->dst_size = sizeof(struct sockaddr_ib);
		return 0;
	}
	answer->src_addr = id->source.storage;
	answer->dst_addr = id->destination.storage;
	answer->src_size = address_size(&id->source);
	answer->dst_size = address_size(&id->destination);
	return option == UCMA_QUERY_ADDR ? 0 : ENOSYS;
}
