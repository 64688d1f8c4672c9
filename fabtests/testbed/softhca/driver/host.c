/*
 * What makes a node: its host name and the interfaces of its ports. Only a process that has loaded
 * libibverbs sees them, so launchers and shells never try to use an address that exists nowhere.
 */
#include <ifaddrs.h>
#include <linux/if_link.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>

#include "driver.h"

#define IPOIB_ADDRESS_SIZE 20

union link_address {
	struct sockaddr any;
	struct sockaddr_ll link;
	uint8_t bytes[offsetof(struct sockaddr_ll, sll_addr) + IPOIB_ADDRESS_SIZE];
};

struct entry {
	struct ifaddrs link, ip;
	char name[IF_NAMESIZE];
	union link_address hardware, broadcast;
	struct sockaddr_in address, mask;
};

/* Our entries, followed by the machine's. The first one's ifa_data marks the list as ours. */
struct list {
	struct entry entry[MAX_RAILS * (1 + MAX_VLANS)];
	struct ifaddrs *real;
};
static struct rtnl_link_stats marker;

static bool uses_verbs(void)
{
	void *library = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);

	if (library)
		dlclose(library);
	return library;
}

int gethostname(char *name, size_t size)
{
	int node = session_node();

	/* Node 0 keeps the machine's name, under which the launcher runs. */
	if (node <= 0 || !uses_verbs())
		return NEXT(gethostname)(name, size);
	if ((size_t)snprintf(name, size, "softhca-node%d", node) < size)
		return 0;
	errno = ENAMETOOLONG;
	return -1;
}

static void describe_link(struct entry *entry, const struct port_info *port, unsigned index)
{
	static const uint8_t group[] = {0, 0xff, 0xff, 0xff, 0xff, 0x12, 0x40, 0x1b, 0xff, 0xff};
	const size_t start = offsetof(struct sockaddr_ll, sll_addr);
	struct ibv_gid_entry gid;

	entry->hardware.link = (struct sockaddr_ll){
		.sll_family = AF_PACKET,
		.sll_ifindex = port_ifindex(port, index),
		.sll_hatype = port->infiniband ? ARPHRD_INFINIBAND : ARPHRD_ETHER,
		.sll_halen = port->infiniband ? IPOIB_ADDRESS_SIZE : 6};
	entry->broadcast = entry->hardware;
	if (!port->infiniband)
		return;
	port_gid(port, 0, &gid);
	memcpy(&entry->hardware.bytes[start + 4], &gid.gid, sizeof(gid.gid));
	memcpy(&entry->broadcast.bytes[start], group, sizeof(group));
}

static void describe(struct entry *entry, unsigned rail, unsigned index)
{
	const struct port_info *port = session_port(rail);
	const struct interface *interface = &port->interface[index];

	snprintf(entry->name, sizeof(entry->name), interface->vlan ? "rail%hhu.%hu" : "rail%hhu",
		 (uint8_t)rail, interface->vlan);
	describe_link(entry, port, index);
	entry->address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {interface->ip}};
	entry->mask = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(0xffffff00)}};
	entry->link = (struct ifaddrs){.ifa_next = &entry->ip,
				       .ifa_name = entry->name,
				       .ifa_flags = IFF_UP | (port->up ? IFF_RUNNING : 0),
				       .ifa_addr = &entry->hardware.any,
				       .ifa_broadaddr = &entry->broadcast.any,
				       .ifa_data = &marker};
	entry->ip = (struct ifaddrs){.ifa_next = &entry[1].link,
				     .ifa_name = entry->name,
				     .ifa_flags = entry->link.ifa_flags,
				     .ifa_addr = (struct sockaddr *)&entry->address,
				     .ifa_netmask = (struct sockaddr *)&entry->mask};
}

static bool is_modelled(const struct sockaddr *address)
{
	if (!address || address->sa_family != AF_INET)
		return false;
	for (unsigned node = 0; node < arena->nodes; node++)
		for (unsigned rail = 0; rail < arena->rails; rail++)
			if (arena->port[node][rail].interface[0].ip ==
			    ((const struct sockaddr_in *)address)->sin_addr.s_addr)
				return true;
	return false;
}

/* A test may give the model's addresses to its loopback interface, for programs' own sockets. */
static void append_real(struct ifaddrs **end, struct ifaddrs *real)
{
	for (; real; real = real->ifa_next) {
		if (is_modelled(real->ifa_addr))
			continue;
		*end = real;
		end = &real->ifa_next;
	}
	*end = NULL;
}

int getifaddrs(struct ifaddrs **first)
{
	struct list *list;
	unsigned count = 0;

	if (NEXT(getifaddrs)(first))
		return -1;
	if (!uses_verbs() || session_start())
		return 0;
	list = calloc(1, sizeof(*list));
	if (!list) {
		NEXT(freeifaddrs)(*first);
		return -1;
	}
	for (unsigned rail = 0; rail < arena->rails; rail++)
		for (unsigned i = 0; i < session_port(rail)->interfaces; i++)
			describe(&list->entry[count++], rail, i);
	if (!count) {
		free(list);
		return 0;
	}
	list->real = *first;
	append_real(&list->entry[count - 1].ip.ifa_next, *first);
	*first = &list->entry[0].link;
	return 0;
}

void freeifaddrs(struct ifaddrs *first)
{
	bool ours = first && first->ifa_data == &marker;

	NEXT(freeifaddrs)(ours ? ((struct list *)first)->real : first);
	if (ours)
		free(first);
}
