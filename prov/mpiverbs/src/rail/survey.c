/* Runs the steps of a survey, and sums up why one found no rail or refused a setting. */
#include "rail/survey.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include "rail/qos.h"

static void explain_absence(struct mv_survey *survey)
{
	char *text = survey->rails.absence, name[MV_PORT_NAME_SIZE];
	size_t size = sizeof(survey->rails.absence);

	if (survey->error == ENOSYS)
		mv_text_append(text, size, "the kernel has no RDMA support loaded");
	else if (survey->error)
		mv_text_append(text, size, "RDMA devices cannot be listed (%s)",
			       strerror(survey->error));
	else if (!survey->ports)
		mv_text_append(text, size, "this node has no RDMA device");
	for (unsigned i = 0; i < survey->ports; i++) {
		const struct mv_survey_port *port = &survey->port[i];

		mv_text_append(text, size, "%s%s %s", i ? "; " : "", mv_port_name(port, name),
			       mv_port_verdict_text(port));
		if (port->error)
			mv_text_append(text, size, " (%s)", strerror(port->error));
	}
}

static void describe_address(char *text, size_t size, const struct mv_port_address *address)
{
	char host[MV_CONTACT_TEXT_SIZE];

	mv_text_append(text, size, " [%s%s%s/%u", address->interface,
		       *address->interface ? " " : "",
		       mv_contact_host_text(&address->contact, host), address->prefix);
	if (address->vlan.id)
		mv_text_append(text, size, " VLAN %u", address->vlan.id);
	mv_text_append(text, size, "]");
}

static void describe_port(char *text, size_t size, const struct mv_survey_port *port)
{
	char name[MV_PORT_NAME_SIZE];

	mv_text_append(text, size, "%s", mv_port_name(port, name));
	/* A RoCE v1 address repeats its v2 twin. */
	for (unsigned i = 0; i < port->addresses; i++)
		if (port->address[i].routable == port->address[0].routable)
			describe_address(text, size, &port->address[i]);
	for (unsigned i = 0; i < port->pkeys; i++)
		mv_text_append(text, size, "%s 0x%04x", i ? "" : " pkey", port->pkey[i]);
	if (port->verdict != MV_PORT_USED && port->verdict < MV_PORT_NOT_SELECTED)
		mv_text_append(text, size, ", which %s", mv_port_verdict_text(port));
}

int mv_survey_refuse(struct mv_survey *survey, const char *culprit)
{
	char *text = survey->fault;
	size_t size = sizeof(survey->fault);

	survey->culprit = culprit;
	mv_text_append(text, size, ". This node has %s", survey->ports ? "" : "no RDMA device");
	for (unsigned i = 0; i < survey->ports; i++) {
		mv_text_append(text, size, "%s", i ? "; " : "");
		describe_port(text, size, &survey->port[i]);
	}
	return -FI_EINVAL;
}

/* The setting that cannot hold on the rail, or NULL. */
static const char *find_culprit(struct mv_survey *survey, const struct mv_rail *rail)
{
	struct mv_qos qos;

	if (survey->settings.transport != MV_TRANSPORT_XRC || rail->xrc)
		return mv_qos_choose(rail, &survey->settings, FI_TC_UNSPEC, &qos, survey->fault,
				     sizeof(survey->fault));
	mv_text_append(survey->fault, sizeof(survey->fault),
		       "%s has no XRC; give rc or auto, or leave it out with FI_MPIVERBS_RAILS",
		       rail->label);
	return "TRANSPORT";
}

static int check_rails(struct mv_survey *survey)
{
	for (unsigned i = 0; i < survey->rails.count; i++) {
		const char *culprit = find_culprit(survey, &survey->rails.rail[i]);

		if (culprit)
			return mv_survey_refuse(survey, culprit);
	}
	return 0;
}

int mv_survey_take(struct mv_survey *survey, const struct mv_settings *settings)
{
	struct ifaddrs *interfaces;
	int status;

	*survey = (struct mv_survey){.settings = *settings};
	/* InfiniBand and shared memory work without, and a RoCE port is then said to lack one. */
	if (getifaddrs(&interfaces))
		interfaces = NULL;
	status = mv_survey_list_ports(survey, interfaces);
	if (!status)
		status = mv_survey_select(survey, interfaces);
	if (!status)
		status = mv_survey_choose(survey);
	if (!status)
		status = check_rails(survey);
	if (!status && !survey->rails.count)
		explain_absence(survey);
	freeifaddrs(interfaces);
	return status;
}

void mv_survey_free(struct mv_survey *survey)
{
	for (unsigned i = 0; i < survey->ports; i++)
		free(survey->port[i].address);
	free(survey->port);
}
