/* The made-up node, and the calls that show it. */
#include "node.h"

#include <arpa/inet.h>
#include <errno.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <linux/dcbnl.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/route/link/vlan.h>
#include <rdma/fi_errno.h>

struct mv_survey survey;
struct mv_settings settings;

struct interface_entry {
	struct ifaddrs entry;
	char name[IF_NAMESIZE];
	struct sockaddr_storage address, mask, broadcast;
	uint8_t priority;
	struct dcb_app rule[4];
	unsigned rules;
};

static struct {
	struct node_device device[8];
	struct ibv_device *list[8 + 1];
	unsigned devices;
	struct interface_entry entry[48];
	unsigned entries;
	int open; /* lists and contexts */
	const struct interface_entry *asked_for_dcb;
} node;

static const char *link_path(const struct node_device *device)
{
	static char path[sizeof(device->device.ibdev_path) + sizeof("/device")];

	snprintf(path, sizeof(path), "%s/device", device->device.ibdev_path);
	return path;
}

int node_clear(void **)
{
	int open = node.open;

	for (unsigned i = 0; i < node.devices; i++) {
		if (!*node.device[i].device.ibdev_path)
			continue;
		unlink(link_path(&node.device[i]));
		rmdir(node.device[i].device.ibdev_path);
	}
	memset(&node, 0, sizeof(node));
	mv_survey_free(&survey);
	memset(&survey, 0, sizeof(survey));
	settings = mv_settings_default();
	return open;
}

int take_survey(const char *selection)
{
	mv_survey_free(&survey);
	settings.rails = selection;
	return mv_survey_take(&survey, &settings);
}

void expect_rails(const char *selection, const char *labels)
{
	char found[512] = "";

	if (take_survey(selection))
		fail_msg("%s: %s", survey.culprit, survey.fault);
	for (unsigned i = 0; i < survey.rails.count; i++)
		mv_text_append(found, sizeof(found), "%s%s", i ? " " : "",
			       survey.rails.rail[i].label);
	assert_string_equal(found, labels);
}

void expect_fault(const char *selection, const char *part)
{
	assert_int_equal(take_survey(selection), -FI_EINVAL);
	assert_contains(survey.fault, part);
}

struct mv_contact node_contact(const char *address, uint16_t port)
{
	bool ipv6 = strchr(address, ':');
	struct mv_contact contact = {.family = ipv6 ? MV_FAMILY_IPV6 : MV_FAMILY_IPV4,
				     .port = htons(port)};
	char host[INET6_ADDRSTRLEN];

	snprintf(host, sizeof(host), "%.*s", (int)strcspn(address, "/"), address);
	assert_int_equal(inet_pton(ipv6 ? AF_INET6 : AF_INET, host, contact.address), 1);
	return contact;
}

void assert_contains(const char *text, const char *part)
{
	if (!strstr(text, part))
		fail_msg("\"%s\" lacks \"%s\"", text, part);
}

static struct interface_entry *add_entry(const char *interface)
{
	struct interface_entry *added = &node.entry[node.entries++];

	assert_true(node.entries <= MV_COUNT(node.entry));
	snprintf(added->name, sizeof(added->name), "%s", interface);
	added->entry = (struct ifaddrs){.ifa_name = added->name,
					.ifa_flags = IFF_UP,
					.ifa_addr = (struct sockaddr *)&added->address};
	if (added != node.entry)
		added[-1].entry.ifa_next = &added->entry;
	return added;
}

/* The interface's link entry, which is made on first use. Its index is its place, plus one. */
static struct interface_entry *find_link(const char *interface)
{
	struct sockaddr_ll link = {.sll_family = AF_PACKET, .sll_hatype = ARPHRD_ETHER};
	char name[IF_NAMESIZE];
	struct interface_entry *added;

	snprintf(name, sizeof(name), "%.*s", (int)strcspn(interface, ":"), interface);
	for (unsigned i = 0; i < node.entries; i++)
		if (!strcmp(node.entry[i].name, name))
			return &node.entry[i];
	added = add_entry(name);
	link.sll_ifindex = node.entries;
	memcpy(&added->address, &link, sizeof(link));
	return added;
}

void node_add_address(const char *interface, const char *address)
{
	struct mv_contact contact = node_contact(address, 0), mask = {.family = contact.family};
	unsigned long prefix = strtoul(strchr(address, '/') + 1, NULL, 10);
	struct interface_entry *added;

	for (unsigned bit = 0; bit < prefix; bit++)
		mask.address[bit / 8] |= 0x80 >> bit % 8;
	find_link(interface);
	added = add_entry(interface);
	mv_contact_to_sockaddr(&contact, &added->address);
	mv_contact_to_sockaddr(&mask, &added->mask);
	added->entry.ifa_netmask = (struct sockaddr *)&added->mask;
}

void node_add_gid(struct node_device *device, const char *interface, const char *address,
		  enum ibv_gid_type type)
{
	struct mv_contact contact = node_contact(address, 0);
	struct ibv_gid_entry *gid = &device->gid[device->gids++];

	gid->port_num = device->attributes.phys_port_cnt;
	gid->gid_type = type;
	gid->ndev_ifindex = interface ? find_link(interface) - node.entry + 1 : 0;
	if (contact.family == MV_FAMILY_IPV6) {
		memcpy(gid->gid.raw, contact.address, 16);
	} else {
		memset(gid->gid.raw + 10, 0xff, 2);
		memcpy(gid->gid.raw + 12, contact.address, 4);
	}
}

void node_add_roce(struct node_device *device, const char *interface, const char *address)
{
	node_add_address(interface, address);
	node_add_gid(device, interface, address, IBV_GID_TYPE_ROCE_V1);
	node_add_gid(device, interface, address, IBV_GID_TYPE_ROCE_V2);
}

static void set_ipoib_address(struct sockaddr_storage *address, const union ibv_gid *gid)
{
	struct sockaddr_ll link = {
		.sll_family = AF_PACKET, .sll_hatype = ARPHRD_INFINIBAND, .sll_halen = 20};

	memcpy(address, &link, sizeof(link));
	memcpy((char *)address + offsetof(struct sockaddr_ll, sll_addr) + 4, gid, sizeof(*gid));
}

void node_add_ipoib(struct node_device *device, const char *interface, uint16_t pkey)
{
	union ibv_gid group = {.raw = {0xff, 0x12, 0x40, 0x1b, pkey >> 8, pkey & 0xff}};
	struct interface_entry *link = find_link(interface);

	set_ipoib_address(&link->address, &device->gid[device->gids - 1].gid);
	set_ipoib_address(&link->broadcast, &group);
	link->entry.ifa_broadaddr = (struct sockaddr *)&link->broadcast;
}

void node_set_vlan_priority(const char *interface, uint8_t priority)
{
	find_link(interface)->priority = priority;
}

void node_map_dscp(const char *interface, uint8_t dscp, uint8_t priority)
{
	struct interface_entry *link = find_link(interface);

	link->rule[link->rules++] = (struct dcb_app){IEEE_8021QAZ_APP_SEL_DSCP, priority, dscp};
}

void node_add_port(struct node_device *device, uint8_t link_layer)
{
	unsigned number = ++device->attributes.phys_port_cnt;
	char gid[32];

	device->port[number - 1] = (struct ibv_port_attr){
		.state = IBV_PORT_ACTIVE,
		.link_layer = link_layer,
		.active_mtu = IBV_MTU_1024,
		.active_width = 2,
		.active_speed = SPEED_100G,
		.gid_tbl_len = MV_COUNT(device->gid),
		.pkey_tbl_len = MV_COUNT(device->pkey),
	};
	if (link_layer == IBV_LINK_LAYER_ETHERNET)
		return;
	device->port[number - 1].active_mtu = IBV_MTU_4096;
	device->port[number - 1].lid = 10 * node.devices + number;
	snprintf(gid, sizeof(gid), "fe80::%u:%u", node.devices, number);
	node_add_gid(device, NULL, gid, IBV_GID_TYPE_IB);
}

struct node_device *node_add_device(const char *name, uint8_t link_layer)
{
	struct node_device *device = &node.device[node.devices];

	node.list[node.devices++] = &device->device;
	snprintf(device->device.name, sizeof(device->device.name), "%s", name);
	device->device.transport_type = IBV_TRANSPORT_IB;
	device->attributes.max_srq = 64;
	device->pkey[0] = 0xffff;
	node_add_port(device, link_layer);
	return device;
}

struct node_device *node_add_card(const char *name, const char *interface, const char *address)
{
	struct node_device *device = node_add_device(name, IBV_LINK_LAYER_ETHERNET);

	node_add_roce(device, interface, address);
	return device;
}

void node_place(struct node_device *device, const char *pci_address)
{
	char target[64];

	snprintf(device->device.ibdev_path, sizeof(device->device.ibdev_path),
		 P_tmpdir "/mpiverbs-device.XXXXXX");
	assert_non_null(mkdtemp(device->device.ibdev_path));
	snprintf(target, sizeof(target), "../../../%s", pci_address);
	assert_int_equal(symlink(target, link_path(device)), 0);
}

int getifaddrs(struct ifaddrs **list)
{
	*list = node.entries ? &node.entry[0].entry : NULL;
	node.open++;
	return 0;
}

void freeifaddrs([[maybe_unused]] struct ifaddrs *list)
{
	node.open--;
}

struct ibv_device **(ibv_get_device_list)([[maybe_unused]] int *count)
{
	node.open++;
	return node.list;
}

void ibv_free_device_list([[maybe_unused]] struct ibv_device **list)
{
	node.open--;
}

static struct node_device *device_of(struct ibv_device *device)
{
	return mv_container_of(device, struct node_device, device);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context;

	errno = device_of(device)->open_error;
	context = errno ? NULL : calloc(1, sizeof(*context));
	if (context) {
		context->device = device;
		node.open++;
	}
	return context;
}

int ibv_close_device(struct ibv_context *context)
{
	free(context);
	node.open--;
	return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
	*attributes = device_of(context->device)->attributes;
	return 0;
}

int(ibv_query_port)(struct ibv_context *context, uint8_t port,
		    struct _compat_ibv_port_attr *attributes)
{
	memcpy(attributes, &device_of(context->device)->port[port - 1],
	       sizeof(struct ibv_port_attr));
	return 0;
}

int ibv_query_pkey(struct ibv_context *context, [[maybe_unused]] uint8_t port, int index,
		   __be16 *pkey)
{
	struct node_device *device = device_of(context->device);

	device->pkey_queries++;
	*pkey = htons(device->pkey[index]);
	return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
			     size_t room, [[maybe_unused]] uint32_t flags,
			     [[maybe_unused]] size_t entry_size)
{
	const struct node_device *device = device_of(context->device);

	if (room < device->gids)
		return -EINVAL;
	memcpy(entries, device->gid, device->gids * sizeof(*entries));
	return device->gids;
}

int rtnl_link_get_kernel([[maybe_unused]] struct nl_sock *socket, [[maybe_unused]] int index,
			 const char *name, struct rtnl_link **link)
{
	const char *dot = strchr(name, '.');
	char parent[IF_NAMESIZE];

	*link = dot ? rtnl_link_vlan_alloc() : rtnl_link_alloc();
	if (!dot)
		return 0;
	snprintf(parent, sizeof(parent), "%.*s", (int)(dot - name), name);
	rtnl_link_set_link(*link, (int)(find_link(parent) - node.entry + 1));
	rtnl_link_vlan_set_id(*link, strtoul(dot + 1, NULL, 10));
	rtnl_link_vlan_set_egress_map(*link, 0, find_link(name)->priority);
	return rtnl_link_vlan_set_egress_map(*link, 6, 1);
}

char *if_indextoname(unsigned index, char name[IF_NAMESIZE])
{
	return memcpy(name, node.entry[index - 1].name, IF_NAMESIZE);
}

int nl_send_auto([[maybe_unused]] struct nl_sock *socket, struct nl_msg *request)
{
	struct nlmsghdr *header = nlmsg_hdr(request);
	const struct dcbmsg *dcb = nlmsg_data(header);

	assert_true(header->nlmsg_type == RTM_GETDCB && dcb->cmd == DCB_CMD_IEEE_GET);
	node.asked_for_dcb =
		find_link(nla_get_string(nlmsg_find_attr(header, sizeof(*dcb), DCB_ATTR_IFNAME)));
	return (int)header->nlmsg_len;
}

/* Every interface has a rule by Ethernet type, which says nothing about the DSCP. */
int nl_recv([[maybe_unused]] struct nl_sock *socket, [[maybe_unused]] struct sockaddr_nl *sender,
	    unsigned char **bytes, [[maybe_unused]] struct ucred **credentials)
{
	const struct dcb_app by_type = {IEEE_8021QAZ_APP_SEL_ETHERTYPE, 5, 0};
	struct nl_msg *reply = nlmsg_alloc_simple(RTM_GETDCB, 0);
	struct dcbmsg dcb = {.cmd = DCB_CMD_IEEE_GET};
	struct nlattr *ieee, *table;
	uint32_t length;

	nlmsg_append(reply, &dcb, sizeof(dcb), NLMSG_ALIGNTO);
	ieee = nla_nest_start(reply, DCB_ATTR_IEEE);
	table = nla_nest_start(reply, DCB_ATTR_IEEE_APP_TABLE);
	nla_put(reply, DCB_ATTR_IEEE_APP, sizeof(by_type), &by_type);
	for (unsigned i = 0; i < node.asked_for_dcb->rules; i++)
		nla_put(reply, DCB_ATTR_IEEE_APP, sizeof(by_type), &node.asked_for_dcb->rule[i]);
	nla_nest_end(reply, table);
	nla_nest_end(reply, ieee);
	length = nlmsg_hdr(reply)->nlmsg_len;
	*bytes = malloc(length);
	assert_non_null(*bytes);
	memcpy(*bytes, nlmsg_hdr(reply), length);
	nlmsg_free(reply);
	return (int)length;
}
