#include "rail/netlink.h"

#include <stdlib.h>
#include <string.h>

#include <linux/dcbnl.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/route/link/vlan.h>

static struct nl_sock *open_socket(void)
{
	struct nl_sock *socket = nl_socket_alloc();

	if (socket && !nl_connect(socket, NETLINK_ROUTE))
		return socket;
	nl_socket_free(socket);
	return NULL;
}

static struct mv_vlan read_vlan(struct rtnl_link *link)
{
	struct mv_vlan vlan = {.id = rtnl_link_vlan_get_id(link),
			       .parent = rtnl_link_get_link(link)};
	int entries = 0;
	const struct vlan_map *map = rtnl_link_vlan_get_egress_map(link, &entries);

	for (int i = 0; i < entries; i++)
		if (!map[i].vm_from)
			vlan.priority = map[i].vm_to;
	return vlan;
}

struct mv_vlan mv_netlink_vlan(const char *interface)
{
	struct nl_sock *socket = open_socket();
	struct rtnl_link *link = NULL;
	struct mv_vlan vlan = {};

	if (socket && !rtnl_link_get_kernel(socket, 0, interface, &link) && rtnl_link_is_vlan(link))
		vlan = read_vlan(link);
	rtnl_link_put(link);
	nl_socket_free(socket);
	return vlan;
}

static bool ask_for_dcb(struct nl_sock *socket, int interface)
{
	struct dcbmsg header = {.dcb_family = AF_UNSPEC, .cmd = DCB_CMD_IEEE_GET};
	struct nl_msg *request = nlmsg_alloc_simple(RTM_GETDCB, 0);
	char name[IF_NAMESIZE];
	bool sent = request && if_indextoname(interface, name) &&
		    !nlmsg_append(request, &header, sizeof(header), NLMSG_ALIGNTO) &&
		    !nla_put_string(request, DCB_ATTR_IFNAME, name) &&
		    nl_send_auto(socket, request) > 0;

	nlmsg_free(request);
	return sent;
}

static bool read_dscp_priorities(struct nlmsghdr *reply, uint8_t priority[MV_DSCP_COUNT])
{
	struct nlattr *ieee = nlmsg_find_attr(reply, sizeof(struct dcbmsg), DCB_ATTR_IEEE);
	struct nlattr *table = NULL, *entry;
	bool found = false;
	int rest;

	if (ieee)
		table = nla_find(nla_data(ieee), nla_len(ieee), DCB_ATTR_IEEE_APP_TABLE);
	if (!table)
		return false;
	nla_for_each_nested(entry, table, rest)
	{
		struct dcb_app rule = {};

		nla_memcpy(&rule, entry, sizeof(rule));
		if (rule.selector == IEEE_8021QAZ_APP_SEL_DSCP && rule.protocol < MV_DSCP_COUNT) {
			priority[rule.protocol] = rule.priority;
			found = true;
		}
	}
	return found;
}

bool mv_netlink_dscp_priorities(int interface, uint8_t priority[MV_DSCP_COUNT])
{
	struct nl_sock *socket = open_socket();
	struct nlmsghdr *reply = NULL;
	struct sockaddr_nl sender;
	bool found;

	memset(priority, 0, MV_DSCP_COUNT);
	found = socket && ask_for_dcb(socket, interface) &&
		nl_recv(socket, &sender, (unsigned char **)&reply, NULL) > 0 &&
		reply->nlmsg_type == RTM_GETDCB && read_dscp_priorities(reply, priority);
	free(reply);
	nl_socket_free(socket);
	return found;
}
