/*
 * The addresses of a port. rdmacm binds only what a network interface of this namespace holds, so
 * a RoCE GID counts only if getifaddrs shows its address too.
 */
#include <net/if_arp.h>
#include <netinet/in.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_errno.h>

#include "rail/netlink.h"
#include "rail/survey.h"

/* An IPoIB hardware address is a queue pair number and a GID; the broadcast one holds the pkey. */
#define IPOIB_ADDRESS_SIZE 20
#define IPOIB_GUID_OFFSET 12
#define IPOIB_PKEY_OFFSET 8
#define GID_PREFIX_BITS 64

static bool read_address(const struct ifaddrs *entry, struct mv_port_address *address)
{
	struct mv_contact mask;

	*address = (struct mv_port_address){.routable = true};
	if (!entry->ifa_addr || mv_contact_from_sockaddr(&address->contact, entry->ifa_addr))
		return false;
	/* An alias, such as eth0:1, belongs to eth0. */
	snprintf(address->interface, sizeof(address->interface), "%.*s",
		 (int)strcspn(entry->ifa_name, ":"), entry->ifa_name);
	if (entry->ifa_netmask && !mv_contact_from_sockaddr(&mask, entry->ifa_netmask))
		for (size_t i = 0; i < sizeof(mask.address); i++)
			address->prefix += __builtin_popcount(mask.address[i]);
	return true;
}

static bool read_usable_address(const struct ifaddrs *entry, struct mv_port_address *address)
{
	return (entry->ifa_flags & IFF_UP) && read_address(entry, address) &&
	       !mv_contact_is_link_local(&address->contact);
}

/*
 * Lower is better: RoCE v2 before v1, then IPv4, IPv6 and the bare GID. VLANs and partitions go by
 * number, the default one first, because each node's tables have an order of their own.
 */
static unsigned preference(const struct mv_port_address *address)
{
	unsigned kind = (address->routable ? 0 : MV_FAMILY_GID) + address->contact.family;
	unsigned partition = (address->contact.pkey + 1) & MV_PARTITION_BITS;

	return kind << 16 | (address->contact.pkey ? partition : address->vlan.id);
}

static int add_address(struct mv_survey_port *port, const struct mv_port_address *address)
{
	struct mv_port_address *list =
		reallocarray(port->address, port->addresses + 1, sizeof(*list));
	unsigned at = port->addresses;

	if (!list)
		return -FI_ENOMEM;
	for (; at && preference(&list[at - 1]) > preference(address); at--)
		list[at] = list[at - 1];
	list[at] = *address;
	port->address = list;
	port->addresses++;
	return 0;
}

static const struct sockaddr_ll *as_link(const struct sockaddr *address)
{
	return address && address->sa_family == AF_PACKET ? (const void *)address : NULL;
}

/* It is longer than sll_addr, and getifaddrs has made room for it. */
static const uint8_t *ipoib_address(const struct sockaddr *address)
{
	const struct sockaddr_ll *link = as_link(address);

	if (!link || link->sll_hatype != ARPHRD_INFINIBAND || link->sll_halen != IPOIB_ADDRESS_SIZE)
		return NULL;
	return (const uint8_t *)address + offsetof(struct sockaddr_ll, sll_addr);
}

static int add_ipoib_addresses(struct mv_survey_port *port, const struct ifaddrs *link,
			       const struct ifaddrs *interfaces)
{
	const uint8_t *broadcast = ipoib_address(link->ifa_broadaddr);
	struct mv_port_address address;
	int status = 0;

	for (const struct ifaddrs *entry = interfaces; entry && !status; entry = entry->ifa_next) {
		if (!read_usable_address(entry, &address) ||
		    strcmp(address.interface, link->ifa_name) != 0)
			continue;
		if (broadcast)
			address.contact.pkey = broadcast[IPOIB_PKEY_OFFSET] << 8 |
					       broadcast[IPOIB_PKEY_OFFSET + 1];
		status = add_address(port, &address);
	}
	return status;
}

static int add_infiniband_gid(struct mv_survey_port *port, const union ibv_gid *gid,
			      const struct ifaddrs *interfaces)
{
	struct mv_port_address bare = {
		.contact.family = MV_FAMILY_GID, .prefix = GID_PREFIX_BITS, .routable = true};
	int status;

	/* Unassigned entries have the subnet prefix and no GUID. */
	if (!gid->global.interface_id)
		return 0;
	memcpy(bare.contact.address, gid->raw, sizeof(gid->raw));
	status = add_address(port, &bare);
	for (const struct ifaddrs *entry = interfaces; entry && !status; entry = entry->ifa_next) {
		const uint8_t *hardware = ipoib_address(entry->ifa_addr);

		if (hardware && !memcmp(hardware + IPOIB_GUID_OFFSET, &gid->global.interface_id,
					sizeof(gid->global.interface_id)))
			status = add_ipoib_addresses(port, entry, interfaces);
	}
	return status;
}

static struct mv_contact roce_contact(const union ibv_gid *gid)
{
	struct mv_contact contact = {.family = MV_FAMILY_IPV6};
	struct in6_addr ip;
	size_t skip = 0;

	memcpy(&ip, gid->raw, sizeof(ip));
	if (IN6_IS_ADDR_V4MAPPED(&ip)) {
		contact.family = MV_FAMILY_IPV4;
		skip = sizeof(ip) - sizeof(struct in_addr);
	}
	memcpy(contact.address, gid->raw + skip, sizeof(ip) - skip);
	return contact;
}

/* Whether the interface is known to have another index. */
static bool has_other_index(const char *name, uint32_t index, const struct ifaddrs *interfaces)
{
	for (const struct ifaddrs *entry = interfaces; entry; entry = entry->ifa_next)
		if (as_link(entry->ifa_addr) && !strcmp(entry->ifa_name, name))
			return index && (uint32_t)as_link(entry->ifa_addr)->sll_ifindex != index;
	return false;
}

static int add_roce_gid(struct mv_survey_port *port, const struct ibv_gid_entry *gid,
			const struct ifaddrs *interfaces)
{
	struct mv_contact wanted = roce_contact(&gid->gid);
	struct mv_port_address address;

	for (const struct ifaddrs *entry = interfaces; entry; entry = entry->ifa_next) {
		if (!read_usable_address(entry, &address) ||
		    !mv_contact_shares_prefix(&address.contact, &wanted, MV_WHOLE_ADDRESS) ||
		    has_other_index(address.interface, gid->ndev_ifindex, interfaces))
			continue;
		address.routable = gid->gid_type == IBV_GID_TYPE_ROCE_V2;
		address.vlan = mv_netlink_vlan(address.interface);
		return add_address(port, &address);
	}
	return 0;
}

int mv_port_add_gid(struct mv_survey_port *port, const struct ibv_gid_entry *gid,
		    const struct ifaddrs *interfaces)
{
	if (port->rail.contact.infiniband)
		return add_infiniband_gid(port, &gid->gid, interfaces);
	return add_roce_gid(port, gid, interfaces);
}

void mv_port_use_address(struct mv_survey_port *port, const struct mv_port_address *address)
{
	struct mv_rail *rail = &port->rail;
	char name[MV_PORT_NAME_SIZE], host[MV_CONTACT_TEXT_SIZE];

	rail->contact.family = address->contact.family;
	memcpy(rail->contact.address, address->contact.address, sizeof(rail->contact.address));
	if (address->contact.pkey)
		rail->contact.pkey = address->contact.pkey;
	rail->prefix = address->prefix;
	rail->routable = address->routable;
	memcpy(rail->interface, address->interface, sizeof(rail->interface));
	rail->vlan = address->vlan;
	rail->label[0] = '\0';
	mv_text_append(rail->label, sizeof(rail->label), "%s (%s%s%s)", mv_port_name(port, name),
		       address->interface, *address->interface ? ", " : "GID ",
		       mv_contact_host_text(&rail->contact, host));
}

bool mv_contact_is_local(const struct mv_contact *contact, const struct mv_rails *rails)
{
	const struct mv_rail *rail = mv_rails_best(rails, contact);
	struct mv_port_address address;
	struct ifaddrs *interfaces;
	bool found = false;

	if (mv_contact_is_loopback(contact) ||
	    (rail && mv_rail_reach(rail, contact) == MV_REACH_SELF))
		return true;
	if (getifaddrs(&interfaces))
		return false;
	for (const struct ifaddrs *entry = interfaces; entry && !found; entry = entry->ifa_next)
		found = read_address(entry, &address) &&
			mv_contact_shares_prefix(&address.contact, contact, MV_WHOLE_ADDRESS);
	freeifaddrs(interfaces);
	return found;
}
