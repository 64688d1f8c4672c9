/*
 * Applies FI_MPIVERBS_RAILS, _VLAN and _PKEY, and gives each port that stays its one address. An
 * item stands for addresses, not for ports: excluding one VLAN of a port leaves the port its
 * others.
 */
#include <arpa/inet.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <rdma/fi_errno.h>

#include "rail/survey.h"

#define SEPARATORS ", \t\r\n"

struct item {
	const char *text;
	bool excludes;
	struct mv_contact subnet; /* MV_FAMILY_NONE for a name */
	unsigned prefix;
};

struct selection {
	struct item *item;
	unsigned items;
	bool includes;			    /* whether any item does */
	const struct mv_settings *settings; /* NULL: any VLAN and partition will do */
};

/* An address alone is a subnet of one. Anything else is left as a name. */
static void parse_subnet(struct item *item)
{
	const char *slash = strchrnul(item->text, '/');
	bool ipv6 = strchr(item->text, ':');
	unsigned long prefix = ipv6 ? 128 : 32, most = prefix;
	char host[INET6_ADDRSTRLEN + 1] = "", *end;

	mv_text_append(host, sizeof(host), "%.*s", (int)(slash - item->text), item->text);
	if (*slash) {
		prefix = strtoul(slash + 1, &end, 10);
		if (!isdigit((unsigned char)slash[1]) || *end || prefix > most)
			return;
	}
	if (inet_pton(ipv6 ? AF_INET6 : AF_INET, host, item->subnet.address) != 1)
		return;
	item->subnet.family = ipv6 ? MV_FAMILY_IPV6 : MV_FAMILY_IPV4;
	item->prefix = prefix;
}

/* A ^ before the first item holds for all of them, as in FI_PROVIDER and Open MPI's lists. */
static void parse_selection(struct selection *selection, char *text)
{
	bool all_exclude = text[strspn(text, SEPARATORS)] == '^', excludes = false;
	char *rest;

	for (char *word = strtok_r(text, SEPARATORS, &rest); word;
	     word = strtok_r(NULL, SEPARATORS, &rest)) {
		struct item *item = &selection->item[selection->items];

		if (*word == '^') {
			excludes = true;
			if (!*++word)
				continue;
		}
		*item = (struct item){.text = word, .excludes = excludes || all_exclude};
		parse_subnet(item);
		selection->includes |= !item->excludes;
		selection->items++;
		excludes = false;
	}
}

static bool names_port(const struct item *item, const struct mv_survey_port *port)
{
	char name[MV_PORT_NAME_SIZE];

	return !strcasecmp(item->text, port->rail.device) ||
	       !strcasecmp(item->text, mv_port_name(port, name));
}

static bool names_address(const struct item *item, const struct mv_survey_port *port,
			  const struct mv_port_address *address)
{
	struct mv_contact contact = address->contact;

	/* GIDs are written as IPv6 addresses are. */
	if (contact.family == MV_FAMILY_GID)
		contact.family = MV_FAMILY_IPV6;
	return names_port(item, port) || !strcasecmp(item->text, address->interface) ||
	       mv_contact_shares_prefix(&item->subnet, &contact, item->prefix);
}

static bool names_any_port(const struct item *item, const struct mv_survey *survey)
{
	for (unsigned i = 0; i < survey->ports; i++) {
		const struct mv_survey_port *port = &survey->port[i];

		if (names_port(item, port))
			return true;
		for (unsigned j = 0; j < port->addresses; j++)
			if (names_address(item, port, &port->address[j]))
				return true;
	}
	return false;
}

/* It is harmless to exclude a subnet or an interface that no port is on. */
static bool is_meaningful(const struct item *item, const struct mv_survey *survey,
			  const struct ifaddrs *interfaces)
{
	if (!item->excludes)
		return names_any_port(item, survey);
	for (const struct ifaddrs *entry = interfaces; entry; entry = entry->ifa_next)
		if (!strcasecmp(item->text, entry->ifa_name))
			return true;
	return item->subnet.family != MV_FAMILY_NONE || names_any_port(item, survey);
}

static bool is_excluded(const struct selection *selection, const struct mv_survey_port *port,
			const struct mv_port_address *address)
{
	for (unsigned i = 0; i < selection->items; i++)
		if (selection->item[i].excludes &&
		    names_address(&selection->item[i], port, address))
			return true;
	return false;
}

/* With only one of the two settings, ports of the other link layer cannot satisfy it. */
static bool is_on_network(const struct mv_settings *settings, const struct mv_survey_port *port,
			  const struct mv_port_address *address)
{
	uint16_t pkey = address->contact.pkey ? address->contact.pkey : port->rail.contact.pkey;

	if (!settings || (settings->vlan == MV_UNSET && settings->pkey == MV_UNSET))
		return true;
	if (!port->rail.contact.infiniband)
		return address->vlan.id == settings->vlan;
	return settings->pkey != MV_UNSET && !((pkey ^ settings->pkey) & MV_PARTITION_BITS);
}

/* With no item, any address that is not excluded. */
static const struct mv_port_address *first_address(const struct selection *selection,
						   const struct item *item,
						   const struct mv_survey_port *port)
{
	bool ip_excluded = false;

	for (unsigned i = 0; i < port->addresses; i++) {
		const struct mv_port_address *address = &port->address[i];

		if ((item && !names_address(item, port, address)) ||
		    !is_on_network(selection->settings, port, address))
			continue;
		/* Whoever excludes ib0 does not mean the port to be used by its GID instead. */
		if (address->contact.family == MV_FAMILY_GID && ip_excluded)
			break;
		if (!is_excluded(selection, port, address))
			return address;
		ip_excluded = true;
	}
	return NULL;
}

static const struct mv_port_address *select_address(const struct selection *selection,
						    struct mv_survey_port *port)
{
	if (!selection->includes)
		return first_address(selection, NULL, port);
	for (port->item = 0; port->item < selection->items; port->item++) {
		const struct item *item = &selection->item[port->item];
		const struct mv_port_address *address = first_address(selection, item, port);

		if (address)
			return address;
	}
	return NULL;
}

static int refuse(struct mv_survey *survey, const struct item *item, const char *complaint)
{
	char *text = survey->fault;
	size_t size = sizeof(survey->fault);

	if (item)
		mv_text_append(text, size, "\"%.64s\" ", item->text);
	mv_text_append(text, size,
		       "%s; give devices, device:port, interfaces or subnets such as 10.1.0.0/16, "
		       "with ^ to exclude",
		       complaint);
	return mv_survey_refuse(survey, "RAILS");
}

static int refuse_network(struct mv_survey *survey, const struct mv_survey_port *port)
{
	char name[MV_PORT_NAME_SIZE];
	bool vlan = port->verdict == MV_PORT_OTHER_VLAN;

	mv_text_append(survey->fault, sizeof(survey->fault), "%s %s%s", mv_port_name(port, name),
		       vlan ? "has no address on that VLAN" : "is not in that partition",
		       survey->settings.rails ? " as FI_MPIVERBS_RAILS selects it"
					      : ", and no other port will do");
	return mv_survey_refuse(survey, vlan ? "VLAN" : "PKEY");
}

static enum mv_port_verdict judge(const struct selection *selection, struct mv_survey_port *port)
{
	const struct mv_settings *settings = selection->settings;
	const struct mv_port_address *address = select_address(selection, port);
	struct selection any_network = *selection;

	if (address) {
		mv_port_use_address(port, address);
		return MV_PORT_USED;
	}
	any_network.settings = NULL;
	if (!select_address(&any_network, port))
		return MV_PORT_NOT_SELECTED;
	if (settings->vlan == MV_UNSET ||
	    (port->rail.contact.infiniband && settings->pkey != MV_UNSET))
		return MV_PORT_OTHER_PARTITION;
	return MV_PORT_OTHER_VLAN;
}

/* A port on another VLAN or partition is passed over, unless the list asks for it. */
static int apply(struct mv_survey *survey, const struct selection *selection)
{
	const struct mv_survey_port *elsewhere = NULL;
	unsigned usable = 0, selected = 0;

	for (unsigned i = 0; i < survey->ports; i++) {
		struct mv_survey_port *port = &survey->port[i];

		if (port->verdict != MV_PORT_USED)
			continue;
		usable++;
		port->verdict = judge(selection, port);
		if (port->verdict == MV_PORT_USED)
			selected++;
		else if (port->verdict != MV_PORT_NOT_SELECTED && !elsewhere)
			elsewhere = port;
	}
	if (elsewhere && (!selected || selection->includes))
		return refuse_network(survey, elsewhere);
	if (!selected && (usable || selection->includes))
		return refuse(survey, NULL, "it leaves no usable port");
	return 0;
}

static int check(struct mv_survey *survey, const struct selection *selection,
		 const struct ifaddrs *interfaces)
{
	if (!selection->items)
		return refuse(survey, NULL, "it names nothing");
	for (unsigned i = 0; i < selection->items; i++)
		if (!is_meaningful(&selection->item[i], survey, interfaces))
			return refuse(survey, &selection->item[i], "matches no RDMA port");
	return 0;
}

int mv_survey_select(struct mv_survey *survey, const struct ifaddrs *interfaces)
{
	struct selection selection = {.settings = &survey->settings};
	const char *text = survey->settings.rails;
	int status = -FI_ENOMEM;
	char *words;

	if (!text)
		return apply(survey, &selection);
	words = strdup(text);
	selection.item = calloc(strlen(text) / 2 + 1, sizeof(*selection.item));
	if (words && selection.item) {
		parse_selection(&selection, words);
		status = check(survey, &selection, interfaces);
	}
	if (!status)
		status = apply(survey, &selection);
	free(selection.item);
	free(words);
	return status;
}
