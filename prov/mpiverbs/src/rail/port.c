/* Lists the ports of every RDMA device, and judges whether each could carry our traffic. */
#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rdma/fi_errno.h>

#include "rail/survey.h"

/* One open device. */
struct probe {
	struct mv_survey *survey;
	const struct ifaddrs *interfaces;
	struct ibv_context *context;
	struct mv_survey_port common; /* what its ports share */
};

const char *mv_port_verdict_text(const struct mv_survey_port *port)
{
	static const char *const texts[] = {
		[MV_PORT_USED] = "is usable",
		[MV_PORT_UNREADABLE] = "cannot be opened or queried",
		[MV_PORT_IWARP] = "is iWARP, which is not supported",
		[MV_PORT_NO_RC] = "has no reliable connections",
		[MV_PORT_NO_SRQ] = "has no shared receive queues",
		[MV_PORT_DOWN] = "is down",
		[MV_PORT_NO_MANAGER] = "waits for a subnet manager",
		[MV_PORT_NO_ADDRESS] = "has no IP address beyond link-local ones",
		[MV_PORT_NOT_SELECTED] = "is left out by FI_MPIVERBS_RAILS",
		[MV_PORT_OTHER_VLAN] = "has no address on the VLAN of FI_MPIVERBS_VLAN",
		[MV_PORT_OTHER_PARTITION] = "is not in the partition of FI_MPIVERBS_PKEY",
		[MV_PORT_SURPLUS] = "is left out for nearer or faster ports",
	};

	return texts[port->verdict];
}

const char *mv_port_name(const struct mv_survey_port *port, char name[MV_PORT_NAME_SIZE])
{
	snprintf(name, MV_PORT_NAME_SIZE, "%s", port->rail.device);
	if (port->rail.port)
		mv_text_append(name, MV_PORT_NAME_SIZE, ":%u", port->rail.port);
	return name;
}

/* Width and speed are each coded as one bit. */
static uint32_t rate_in_megabits(const struct ibv_port_attr *attributes)
{
	static const uint8_t lanes[] = {1, 4, 8, 12, 2};
	static const uint32_t lane_rates[] = {2500,  5000,  10000, 10000,
					      14000, 25000, 50000, 100000};
	unsigned width = __builtin_ffs(attributes->active_width) - 1;
	unsigned speed = __builtin_ffs(attributes->active_speed) - 1;

	if (width >= MV_COUNT(lanes) || speed >= MV_COUNT(lane_rates))
		return 0;
	return lanes[width] * lane_rates[speed];
}

/* The link named "device" leads to a folder such as 0000:3b:00.1. */
static struct mv_pci read_pci(const struct ibv_device *device)
{
	char path[sizeof(device->ibdev_path) + sizeof("/device")], target[PATH_MAX] = "";
	static const char ends[] = "::.";
	unsigned long part[sizeof(ends)];
	char *text, *end;

	snprintf(path, sizeof(path), "%s/device", device->ibdev_path);
	if (readlink(path, target, sizeof(target) - 1) < 0)
		return (struct mv_pci){};
	text = basename(target);
	for (size_t i = 0; i < MV_COUNT(part); i++, text = end + 1) {
		part[i] = strtoul(text, &end, 16);
		if (end == text || *end != ends[i] || part[i] > UINT16_MAX)
			return (struct mv_pci){};
	}
	return (struct mv_pci){.known = true,
			       .domain = part[0],
			       .bus = part[1],
			       .device = part[2],
			       .function = part[3]};
}

const char *mv_pci_text(const struct mv_pci *pci, char text[MV_PCI_TEXT_SIZE])
{
	snprintf(text, MV_PCI_TEXT_SIZE, "%04x:%02x:%02x.%x", pci->domain, pci->bus, pci->device,
		 pci->function);
	return pci->known ? text : NULL;
}

static struct mv_survey_port *add_port(struct probe *probe)
{
	struct mv_survey *survey = probe->survey;
	struct mv_survey_port *list = reallocarray(survey->port, survey->ports + 1, sizeof(*list));

	if (!list)
		return NULL;
	survey->port = list;
	list[survey->ports] = probe->common;
	return &list[survey->ports++];
}

static int leave_out_device(struct probe *probe, enum mv_port_verdict verdict, int error)
{
	probe->common.verdict = verdict;
	probe->common.error = error;
	return add_port(probe) ? 0 : -FI_ENOMEM;
}

static enum mv_port_verdict judge_state(const struct mv_survey_port *port)
{
	if (port->state == IBV_PORT_ACTIVE)
		return MV_PORT_USED;
	if (port->rail.contact.infiniband &&
	    (port->state == IBV_PORT_INIT || port->state == IBV_PORT_ARMED))
		return MV_PORT_NO_MANAGER;
	return MV_PORT_DOWN;
}

/*
 * Takes the first key of a full member, in the wanted partition if there is one; else that of a
 * limited member. An entry can cost a firmware command, so no more are read than that needs.
 */
static void find_pkey(const struct probe *probe, struct mv_survey_port *port, unsigned entries)
{
	uint16_t *chosen = &port->rail.contact.pkey;
	int wanted = probe->survey->settings.pkey;
	__be16 entry;

	for (unsigned i = 0; i < entries && *chosen <= MV_PARTITION_BITS; i++) {
		uint16_t pkey;

		if (ibv_query_pkey(probe->context, port->rail.port, (int)i, &entry))
			return;
		pkey = ntohs(entry);
		if (!(pkey & MV_PARTITION_BITS))
			continue;
		if (port->pkeys < MV_COUNT(port->pkey))
			port->pkey[port->pkeys++] = pkey;
		if ((wanted == MV_UNSET || !((pkey ^ wanted) & MV_PARTITION_BITS)) &&
		    (!*chosen || pkey > MV_PARTITION_BITS))
			*chosen = pkey;
	}
}

/* Returns the length of the port's GID table. */
static size_t query_port(const struct probe *probe, struct mv_survey_port *port)
{
	struct mv_contact *contact = &port->rail.contact;
	struct ibv_port_attr attributes = {};

	port->error = ibv_query_port(probe->context, port->rail.port, &attributes);
	if (port->error) {
		port->verdict = MV_PORT_UNREADABLE;
		return 0;
	}
	port->state = attributes.state;
	port->rail.megabits = rate_in_megabits(&attributes);
	contact->infiniband = attributes.link_layer != IBV_LINK_LAYER_ETHERNET;
	contact->mtu = attributes.active_mtu;
	contact->lid = attributes.lid;
	if (contact->infiniband)
		find_pkey(probe, port, attributes.pkey_tbl_len);
	port->verdict = judge_state(port);
	return attributes.gid_tbl_len;
}

/* `count` is a negative errno if the table could not be read. */
static int find_addresses(struct probe *probe, struct mv_survey_port *port,
			  const struct ibv_gid_entry *gids, ssize_t count)
{
	for (ssize_t i = 0; i < count; i++)
		if (gids[i].port_num == port->rail.port &&
		    mv_port_add_gid(port, &gids[i], probe->interfaces))
			return -FI_ENOMEM;
	if (port->verdict == MV_PORT_USED && !port->addresses) {
		port->verdict = count < 0 ? MV_PORT_UNREADABLE : MV_PORT_NO_ADDRESS;
		port->error = count < 0 ? -count : 0;
	}
	return 0;
}

static int list_device_ports(struct probe *probe, unsigned count)
{
	struct mv_survey *survey = probe->survey;
	unsigned first = survey->ports;
	struct ibv_gid_entry *gids;
	size_t room = 1;
	ssize_t found;
	int status = 0;

	for (unsigned number = 1; number <= count; number++) {
		struct mv_survey_port *port = add_port(probe);

		if (!port)
			return -FI_ENOMEM;
		port->rail.port = number;
		room += query_port(probe, port);
	}
	gids = calloc(room, sizeof(*gids));
	if (!gids)
		return -FI_ENOMEM;
	found = ibv_query_gid_table(probe->context, gids, room, 0);
	for (unsigned i = first; i < survey->ports && !status; i++)
		status = find_addresses(probe, &survey->port[i], gids, found);
	free(gids);
	return status;
}

static int query_device(struct probe *probe)
{
	struct mv_rail *rail = &probe->common.rail;
	struct ibv_device_attr attributes;
	int error = ibv_query_device(probe->context, &attributes);

	if (error)
		return leave_out_device(probe, MV_PORT_UNREADABLE, error);
	rail->xrc = attributes.device_cap_flags & IBV_DEVICE_XRC;
	rail->vendor = attributes.vendor_id;
	rail->part = attributes.vendor_part_id;
	rail->revision = attributes.hw_ver;
	mv_text_append(rail->firmware, sizeof(rail->firmware), "%.*s",
		       (int)sizeof(attributes.fw_ver), attributes.fw_ver);
	if (!attributes.max_srq)
		return leave_out_device(probe, MV_PORT_NO_SRQ, 0);
	return list_device_ports(probe, attributes.phys_port_cnt);
}

static int list_device(struct mv_survey *survey, struct ibv_device *device,
		       const struct ifaddrs *interfaces)
{
	struct probe probe = {survey, interfaces, NULL, {.distance = MV_FAR_AWAY}};
	struct mv_rail *rail = &probe.common.rail;
	int status;

	snprintf(rail->device, sizeof(rail->device), "%s", ibv_get_device_name(device));
	rail->pci = read_pci(device);
	if (device->transport_type == IBV_TRANSPORT_IWARP)
		return leave_out_device(&probe, MV_PORT_IWARP, 0);
	/* Such as EFA and usNIC. */
	if (device->transport_type != IBV_TRANSPORT_IB)
		return leave_out_device(&probe, MV_PORT_NO_RC, 0);
	probe.context = ibv_open_device(device);
	if (!probe.context)
		return leave_out_device(&probe, MV_PORT_UNREADABLE, errno);
	status = query_device(&probe);
	ibv_close_device(probe.context);
	return status;
}

int mv_survey_list_ports(struct mv_survey *survey, const struct ifaddrs *interfaces)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	int status = 0;

	if (!devices) {
		survey->error = errno;
		return 0;
	}
	for (struct ibv_device **device = devices; *device && !status; device++)
		status = list_device(survey, *device, interfaces);
	ibv_free_device_list(devices);
	return status;
}
