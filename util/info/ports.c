/* Checks the RDMA devices and their ports. */
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/tool.h"
#include "info/node.h"

static bool is_surveyed(const struct mv_survey *survey, const char *device)
{
	for (unsigned i = 0; i < survey->ports; i++)
		if (!strcmp(survey->port[i].rail.device, device))
			return true;
	return false;
}

/* libibverbs leaves out a device that has no driver in user space, or no node in /dev. */
void mv_check_devices(struct mv_node *node)
{
	DIR *folder = opendir("/sys/class/infiniband");
	const struct dirent *entry;

	if (!folder)
		return;
	while ((entry = readdir(folder)))
		if (*entry->d_name != '.' && !is_surveyed(&node->survey, entry->d_name))
			mv_node_find(
				node, MV_WARNING, "device-hidden",
				mv_tool_format("the kernel has %s, but libibverbs does not list it",
					       entry->d_name),
				"Install ibverbs-providers and run modprobe ib_uverbs. A container "
				"needs /dev/infiniband passed in.");
	closedir(folder);
}

static void check_verdict(struct mv_node *node, const struct mv_survey_port *port)
{
	static const struct {
		const char *name, *remedy;
	} traps[] = {
		[MV_PORT_UNREADABLE] =
			{"device-access",
			 "Make /dev/infiniband/* readable and writable by this user (rdma-core's "
			 "udev rules do). A container needs them passed in."},
		[MV_PORT_DOWN] =
			{"port-down",
			 "If it should be in use, check the cable and the switch, and on RoCE "
			 "bring its interface up (ip link set INTERFACE up)."},
		[MV_PORT_NO_MANAGER] =
			{"no-subnet-manager",
			 "Start opensm on one node of this fabric, or the switch's manager."},
		[MV_PORT_NO_ADDRESS] =
			{"no-address",
			 "Give its interface an IP address (ip address add ADDRESS/BITS dev "
			 "INTERFACE); rdma link names the interface."},
	};
	char name[MV_PORT_NAME_SIZE];

	if (port->verdict >= MV_COUNT(traps) || !traps[port->verdict].name)
		return;
	mv_node_find(node, MV_WARNING, traps[port->verdict].name,
		     mv_tool_format("%s %s%s%s", mv_port_name(port, name),
				    mv_port_verdict_text(port), port->error ? ": " : "",
				    port->error ? strerror(port->error) : ""),
		     traps[port->verdict].remedy);
}

static bool has_arp_setting(const struct mv_rail *rail, const char *setting)
{
	return mv_read_number("/proc/sys/net/ipv4/conf/all/%s", setting) > 0 ||
	       mv_read_number("/proc/sys/net/ipv4/conf/%s/%s", rail->interface, setting) > 0;
}

/* By default Linux answers ARP for any of its addresses on any interface. */
static bool answers_for_others(const struct mv_rail *rail)
{
	return rail->contact.family == MV_FAMILY_IPV4 && !has_arp_setting(rail, "arp_ignore") &&
	       !has_arp_setting(rail, "arp_filter");
}

static void check_subnets(struct mv_node *node, const struct mv_rail *a, const struct mv_rail *b)
{
	if (mv_rail_reach(a, &b->contact) != MV_REACH_SUBNET || !strcmp(a->interface, b->interface))
		return;
	if (answers_for_others(a) || answers_for_others(b))
		mv_node_find(
			node, MV_WARNING, "same-subnet",
			mv_tool_format("%s and %s are in one subnet, so either may answer ARP for "
				       "the other",
				       a->label, b->label),
			"Give each port a subnet of its own; or set net.ipv4.conf.all.arp_ignore=1 "
			"and arp_announce=2, and route by source address.");
}

void mv_check_ports(struct mv_node *node)
{
	const struct mv_rails *rails = &node->survey.rails;

	for (unsigned i = 0; i < node->survey.ports; i++)
		check_verdict(node, &node->survey.port[i]);
	for (unsigned i = 0; i < rails->count; i++)
		for (unsigned j = i + 1; j < rails->count; j++)
			check_subnets(node, &rails->rail[i], &rails->rail[j]);
}
