/* The report, for people and for scripts. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fabric.h>

#include "common/json.h"
#include "common/tool.h"
#include "info/node.h"

static const char *const severities[] = {[MV_WARNING] = "warning", [MV_ERROR] = "error"};

static long numa_node(const struct mv_rail *rail)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	long number = -1;

	if (!devices)
		return -1;
	for (struct ibv_device **device = devices; *device; device++)
		if (!strcmp(ibv_get_device_name(*device), rail->device))
			number = mv_read_number("%s/device/numa_node", (*device)->ibdev_path);
	ibv_free_device_list(devices);
	return number;
}

/* Whether the port answered, so that its attributes mean something. */
static bool is_known(const struct mv_survey_port *port)
{
	return port->state != IBV_PORT_NOP;
}

static const char *link_layer(const struct mv_survey_port *port)
{
	return port->rail.contact.infiniband ? "InfiniBand" : "Ethernet";
}

static const char *address_kind(const struct mv_survey_port *port,
				const struct mv_port_address *address)
{
	if (port->rail.contact.infiniband)
		return address->contact.family == MV_FAMILY_GID ? "GID" : "IPoIB";
	return address->routable ? "RoCE v2" : "RoCE v1";
}

static const char *setting_in_force(const struct mv_setting *setting)
{
	const char *value = mv_setting_value(setting);

	return value && *value ? value : setting->fallback;
}

/* One line. Names and values come from outside, and must not steer the terminal. */
static MV_PRINTF(1, 2) void line(const char *format, ...)
{
	char text[4096];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	mv_text_tame(text);
	puts(text);
}

static void print_address(const struct mv_survey_port *port, const struct mv_port_address *address)
{
	char host[MV_CONTACT_TEXT_SIZE], more[64] = "";

	if (*address->interface)
		mv_text_append(more, sizeof(more), " on %s", address->interface);
	if (address->vlan.id)
		mv_text_append(more, sizeof(more), ", VLAN %u", address->vlan.id);
	line("    %s %s/%u%s", address_kind(port, address),
	     mv_contact_host_text(&address->contact, host), address->prefix, more);
}

static void print_attributes(const struct mv_survey_port *port)
{
	const struct mv_rail *rail = &port->rail;
	const long numa = numa_node(rail);
	char pci[MV_PCI_TEXT_SIZE], more[128] = "";

	if (rail->contact.infiniband)
		mv_text_append(more, sizeof(more), ", LID %u, pkey 0x%04x", rail->contact.lid,
			       rail->contact.pkey);
	if (mv_pci_text(&rail->pci, pci))
		mv_text_append(more, sizeof(more), ", PCI %s", pci);
	if (numa >= 0)
		mv_text_append(more, sizeof(more), ", NUMA node %ld", numa);
	line("    %s, %s, %g Gb/s, MTU %u, %s%s", ibv_port_state_str(port->state), link_layer(port),
	     rail->megabits / 1e3, mv_contact_mtu_bytes(&rail->contact),
	     rail->xrc ? "XRC" : "no XRC", more);
}

static void print_port(const struct mv_node *node, const struct mv_survey_port *port)
{
	const int rail = mv_node_rail_of(node, port);
	char name[MV_PORT_NAME_SIZE];

	if (rail >= 0)
		line("  %s is rail %d", node->survey.rails.rail[rail].label, rail);
	else
		line("  %s %s", mv_port_name(port, name), mv_port_verdict_text(port));
	if (is_known(port))
		print_attributes(port);
	for (unsigned i = 0; i < port->addresses; i++)
		print_address(port, &port->address[i]);
}

static void print_verdict(const struct mv_node *node)
{
	const struct mv_rails *rails = &node->survey.rails;

	if (!node->can_run)
		line("mpiverbs cannot run.");
	else if (!rails->count)
		line("mpiverbs can run on this node alone, over shared memory: %s.",
		     rails->absence);
	else
		line("mpiverbs can run, over %u RDMA rail%s%s.", rails->count,
		     rails->count > 1 ? "s" : "",
		     node->survey.settings.shm ? " and shared memory" : "");
}

void mv_print_text(const struct mv_node *node)
{
	line("mpiverbs %s on %s, with libfabric %u.%u", PACKAGE_VERSION, node->host,
	     FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
	printf("\nPorts\n%s", node->survey.ports ? "" : "  none\n");
	for (unsigned i = 0; i < node->survey.ports; i++)
		print_port(node, &node->survey.port[i]);
	puts("\nSettings");
	for (const struct mv_setting *setting = mv_setting_table; setting->name; setting++)
		line("  " MV_SETTING_PREFIX "%s=%s%s", setting->name, setting_in_force(setting),
		     mv_setting_value(setting) ? "  (set)" : "");
	putchar('\n');
	for (unsigned i = 0; i < node->findings; i++) {
		const struct mv_finding *finding = &node->finding[i];

		line("%s [%s]: %s", severities[finding->severity], finding->name, finding->text);
		line("  %s", finding->remedy);
	}
	print_verdict(node);
}

/* null for a negative number. */
static void json_index(const char *key, long number)
{
	if (number < 0)
		mv_json_text(key, NULL);
	else
		mv_json_count(key, number);
}

static void json_address(const struct mv_survey_port *port, const struct mv_port_address *address)
{
	char host[MV_CONTACT_TEXT_SIZE];

	mv_json_open(NULL, '{');
	mv_json_text("kind", address_kind(port, address));
	mv_json_text("address", mv_contact_host_text(&address->contact, host));
	mv_json_count("prefix", address->prefix);
	mv_json_text("interface", *address->interface ? address->interface : NULL);
	json_index("vlan", address->vlan.id ? address->vlan.id : -1);
	mv_json_close('}');
}

static void json_attributes(const struct mv_survey_port *port)
{
	const struct mv_contact *contact = &port->rail.contact;
	const bool known = is_known(port), infiniband = known && contact->infiniband;
	char pci[MV_PCI_TEXT_SIZE];

	mv_json_text("state", known ? ibv_port_state_str(port->state) : NULL);
	mv_json_text("link_layer", known ? link_layer(port) : NULL);
	json_index("megabits_per_second", known ? (long)port->rail.megabits : -1);
	json_index("mtu", known ? (long)mv_contact_mtu_bytes(contact) : -1);
	json_index("lid", infiniband ? contact->lid : -1);
	json_index("pkey", infiniband ? contact->pkey : -1);
	mv_json_truth("xrc", port->rail.xrc);
	mv_json_text("firmware", *port->rail.firmware ? port->rail.firmware : NULL);
	mv_json_text("pci", mv_pci_text(&port->rail.pci, pci));
	json_index("numa_node", numa_node(&port->rail));
}

static void json_port(const struct mv_node *node, const struct mv_survey_port *port)
{
	const int rail = mv_node_rail_of(node, port);

	mv_json_open(NULL, '{');
	mv_json_text("device", port->rail.device);
	json_index("port", port->rail.port ? port->rail.port : -1);
	json_index("rail", rail);
	mv_json_text("verdict", mv_port_verdict_text(port));
	json_attributes(port);
	mv_json_open("addresses", '[');
	for (unsigned i = 0; i < port->addresses; i++)
		json_address(port, &port->address[i]);
	mv_json_close(']');
	mv_json_close('}');
}

static void json_settings(void)
{
	mv_json_open("settings", '{');
	for (const struct mv_setting *setting = mv_setting_table; setting->name; setting++) {
		mv_json_open(setting->name, '{');
		mv_json_text("value", setting_in_force(setting));
		mv_json_truth("set", mv_setting_value(setting));
		mv_json_close('}');
	}
	mv_json_close('}');
}

static void json_findings(const struct mv_node *node)
{
	mv_json_open("findings", '[');
	for (unsigned i = 0; i < node->findings; i++) {
		const struct mv_finding *finding = &node->finding[i];

		mv_json_open(NULL, '{');
		mv_json_text("name", finding->name);
		mv_json_text("severity", severities[finding->severity]);
		mv_json_text("text", finding->text);
		mv_json_text("remedy", finding->remedy);
		mv_json_close('}');
	}
	mv_json_close(']');
}

void mv_print_json(const struct mv_node *node)
{
	char libfabric[16];

	snprintf(libfabric, sizeof(libfabric), "%u.%u", FI_MAJOR(fi_version()),
		 FI_MINOR(fi_version()));
	mv_json_open(NULL, '{');
	mv_json_text("version", PACKAGE_VERSION);
	mv_json_text("host", node->host);
	mv_json_text("libfabric", libfabric);
	mv_json_truth("can_run", node->can_run);
	mv_json_open("rails", '[');
	for (unsigned i = 0; i < node->survey.rails.count; i++)
		mv_json_text(NULL, node->survey.rails.rail[i].label);
	mv_json_close(']');
	mv_json_open("ports", '[');
	for (unsigned i = 0; i < node->survey.ports; i++)
		json_port(node, &node->survey.port[i]);
	mv_json_close(']');
	json_settings();
	json_findings(node);
	mv_json_close('}');
}
