/* The cluster: ports, their addresses, and which of them reach each other. */
#include <arpa/inet.h>
#include <limits.h>
#include <sys/stat.h>

#include "model.h"

struct port ports[MAX_NODES][MAX_RAILS];
uint16_t vlans[1 + MAX_VLANS];

/* The first two are rxe-pair's. All are set aside for documentation or benchmarks. */
static in_addr_t default_ip(const struct port *port)
{
	static const uint32_t subnets[] = {0xc6336400, 0xcb007100};

	return htonl(
		(port->rail < COUNT(subnets) ? subnets[port->rail] : 0xc6120000 | port->rail << 8) +
		port->node + 1);
}

static void set_link(struct port *port, bool infiniband)
{
	port->info->infiniband = infiniband;
	port->info->mtu = infiniband ? IBV_MTU_4096 : IBV_MTU_1024;
	port->info->interfaces = !infiniband;
	port->network = infiniband ? 0 : port->rail;
}

void ports_start(void)
{
	for (unsigned i = 0; i < arena->nodes * arena->rails; i++) {
		unsigned node = i / arena->rails, rail = i % arena->rails;
		struct port_info *info = &arena->port[node][rail];
		struct port *port = &ports[node][rail];

		/* As on hardware, every card starts from the same numbers. */
		*port = (struct port){.info = info,
				      .node = node,
				      .rail = rail,
				      .last_qp_number = 0xff,
				      .last_srq_number = 0x3f};
		snprintf(info->name, sizeof(info->name), "softhca%u", (uint8_t)rail);

		info->lid = 1 + node * MAX_RAILS + rail;
		info->guid = 0x0200000000010000ul + info->lid;
		info->up = true;
		info->interface[0].ip = default_ip(port);
		set_link(port, false);
	}
}

static bool parse_choice(const char *text, unsigned count, int *choice)
{
	uint64_t number = 0;
	bool valid = !strcmp(text, "*") || parse_number(text, count - 1, &number);

	*choice = *text == '*' ? ANY : (int)number;
	return valid;
}

bool place_parse(const char *text, struct place *place)
{
	char node[8], rail[8], rest;

	return sscanf(text, "%7[^:]:%7s%c", node, rail, &rest) == 2 &&
	       parse_choice(node, arena->nodes, &place->node) &&
	       parse_choice(rail, arena->rails, &place->rail);
}

bool place_holds(struct place place, const struct port *port)
{
	return (place.node == ANY || place.node == (int)port->node) &&
	       (place.rail == ANY || place.rail == (int)port->rail);
}

struct port *place_next(struct place place, struct port *port)
{
	unsigned i = port ? port->node * arena->rails + port->rail + 1 : 0;

	for (; i < arena->nodes * arena->rails; i++) {
		port = &ports[i / arena->rails][i % arena->rails];
		if (port->info->guid && place_holds(place, port))
			return port;
	}
	return NULL;
}

static bool add_vlan(struct port *port, uint16_t vlan)
{
	struct port_info *info = port->info;
	unsigned slot = 1;

	while (slot <= MAX_VLANS && vlans[slot] && vlans[slot] != vlan)
		slot++;
	if (!vlan || slot > MAX_VLANS || info->infiniband || info->interfaces > MAX_VLANS)
		return false;
	vlans[slot] = vlan;
	info->interface[info->interfaces++] = (struct interface){
		htonl((0xc6130000 | (slot * 10 + port->rail) << 8) + port->node + 1), vlan};
	return true;
}

static bool set_ip(struct port *port, const char *value)
{
	port->info->interfaces = strcmp(value, "none") != 0;
	return !port->info->interfaces || !strcmp(value, "auto") ||
	       inet_pton(AF_INET, value, &port->info->interface[0].ip) == 1;
}

static void set_down(struct port *port, bool unmanaged)
{
	port->info->up = false;
	port->info->unmanaged = unmanaged;
}

static bool set_name(char name[16], const char *value)
{
	return *value && !strchr(value, '/') && snprintf(name, 16, "%s", value) < 16;
}

static bool set_number(struct port *port, const char *key, uint64_t number)
{
	if (!strcmp(key, "rate"))
		port->info->megabits = number;
	else if (!strcmp(key, "delay"))
		port->delay = number * MICROSECOND;
	else if (!strcmp(key, "network"))
		port->network = number;
	else if (!strcmp(key, "sl") && number < 16)
		port->sl = number;
	else if (!strcmp(key, "mtu") && number >= 256 && number <= 4096 && powerof2(number))
		port->info->mtu = __builtin_ctzl(number / 128);
	else
		return !strcmp(key, "vlan") && number < 4095 && add_vlan(port, number);
	return true;
}

bool port_configure(struct port *port, const char *key, const char *value)
{
	uint64_t number;

	if (!strcmp(key, "link") && (!strcmp(value, "ib") || !strcmp(value, "roce")))
		set_link(port, !strcmp(value, "ib"));
	else if (!strcmp(key, "state") && (!strcmp(value, "down") || !strcmp(value, "init")))
		set_down(port, !strcmp(value, "init"));
	else if (!strcmp(key, "state") && !strcmp(value, "absent"))
		*port->info = (struct port_info){};
	else if (!strcmp(key, "ip"))
		return set_ip(port, value);
	else if (!strcmp(key, "name"))
		return set_name(port->info->name, value);
	else if (!strcmp(key, "pci"))
		return set_name(port->info->pci, value);
	else
		return parse_number(value, UINT32_MAX, &number) && set_number(port, key, number);
	return true;
}

/* Makes every folder in `path` that a slash follows. */
static void make_folders(char *path)
{
	for (char *slash = path + strlen(settings.folder); (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0755);
		*slash = '/';
	}
}

void node_make_sysfs(unsigned node)
{
	static bool made[MAX_NODES];
	char path[PATH_MAX], target[PATH_MAX];

	if (made[node])
		return;
	made[node] = true;
	each_port(port, ((struct place){node, ANY})) {
		snprintf(path, sizeof(path), "%s/node%u/class/infiniband/%s/device",
			 settings.folder, node, port->info->name);
		snprintf(target, sizeof(target), "../../../devices/%s", port->info->pci);
		make_folders(path);
		/* None by default: MPICH crashes on an address that hwloc does not know. */
		if (*port->info->pci && symlink(target, path))
			die("cannot make %s: %m", path);
	}
}

int port_find_ip(const struct port *port, in_addr_t ip)
{
	for (int i = 0; i < port->info->interfaces; i++)
		if (port->info->interface[i].ip == ip)
			return i;
	return -1;
}

/* From the end, so that RoCE v2 is preferred. */
int port_find_gid(const struct port *port, const union ibv_gid *gid)
{
	struct ibv_gid_entry entry;

	for (int i = LINK_LOCAL_GIDS + 2 * port->info->interfaces; i--;)
		if (port_gid(port->info, i, &entry) && !memcmp(&entry.gid, gid, sizeof(*gid)))
			return i;
	return -1;
}

/* As in the kernel, membership is not compared. */
int port_find_pkey(const struct port *port, uint16_t pkey)
{
	for (size_t i = 0; i < (port->info->infiniband ? COUNT(pkeys) : 1); i++)
		if (!((pkeys[i] ^ pkey) & 0x7fff))
			return i;
	return -1;
}

bool pkeys_match(unsigned a, unsigned b)
{
	return a == b && (pkeys[a] & 0x8000);
}

bool ports_are_cabled(const struct port *a, const struct port *b)
{
	return a->network == b->network && a->info->infiniband == b->info->infiniband;
}

static unsigned interface_of(unsigned gid_index)
{
	return gid_index < LINK_LOCAL_GIDS ? 0 : (gid_index - LINK_LOCAL_GIDS) / 2;
}

static bool answers_to(const struct port *port, const struct route *route,
		       const struct ibv_ah_attr *address)
{
	int index;

	if (port->info->infiniband)
		return port->info->lid == address->dlid &&
		       (!address->is_global || port_find_gid(port, &address->grh.dgid) >= 0);
	index = port_find_gid(port, &address->grh.dgid);
	return index >= 0 && port->info->interface[interface_of(index)].vlan ==
				     route->from->info->interface[route->interface].vlan;
}

int route_resolve(struct route *route, struct port *from, const struct ibv_ah_attr *address)
{
	bool infiniband = from->info->infiniband;
	struct ibv_gid_entry source;

	if (address->port_num != 1 || address->sl > 15 || (!infiniband && !address->is_global) ||
	    (address->is_global && !port_gid(from->info, address->grh.sgid_index, &source)))
		return EINVAL;
	*route = (struct route){.from = from, .sl = address->sl, .pkey_index = route->pkey_index};
	if (address->is_global) {
		route->traffic_class = address->grh.traffic_class;
		route->interface = interface_of(address->grh.sgid_index);
	}
	each_port(port, EVERYWHERE)
		if (ports_are_cabled(from, port) && answers_to(port, route, address))
			route->to = port;
	/* For RoCE the kernel looks up the neighbour now. Nobody checks a LID. */
	return route->to || infiniband ? 0 : ETIMEDOUT;
}

bool route_is_blackhole(const struct route *route)
{
	return route->to && (route->from->blackhole || route->to->blackhole);
}

bool route_is_up(const struct route *route)
{
	return route->to && route->from->info->up && route->to->info->up &&
	       !route_is_blackhole(route);
}
