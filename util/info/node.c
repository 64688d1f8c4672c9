#include "info/node.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rdma/fi_errno.h>

#include "common/tool.h"

void mv_node_find(struct mv_node *node, enum mv_severity severity, const char *name, char *text,
		  const char *remedy)
{
	node->finding = reallocarray(node->finding, node->findings + 1, sizeof(*node->finding));
	if (!node->finding)
		mv_tool_fail("out of memory");
	node->finding[node->findings++] =
		(struct mv_finding){severity, name, text, mv_tool_format("%s", remedy)};
	node->can_run &= severity != MV_ERROR;
}

int mv_node_rail_of(const struct mv_node *node, const struct mv_survey_port *port)
{
	const struct mv_rails *rails = &node->survey.rails;

	for (unsigned i = 0; i < rails->count; i++)
		if (rails->rail[i].port == port->rail.port &&
		    !strcmp(rails->rail[i].device, port->rail.device))
			return (int)i;
	return -1;
}

long mv_read_number(const char *format, ...)
{
	char path[512], text[32] = "", *end;
	va_list arguments;
	FILE *file;
	long number;

	va_start(arguments, format);
	vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);
	file = fopen(path, "re");
	if (!file)
		return -1;
	number = strtol(fgets(text, sizeof(text), file) ? text : "", &end, 10);
	fclose(file);
	return *text && end != text ? number : -1;
}

static void survey(struct mv_node *node, const struct mv_settings *settings)
{
	int status = mv_survey_take(&node->survey, settings);

	if (status == -FI_EINVAL)
		mv_node_find(node, MV_ERROR, "bad-setting",
			     mv_tool_format(MV_SETTING_PREFIX "%s cannot hold here: %s",
					    node->survey.culprit, node->survey.fault),
			     "Change or unset it; fi_mpiverbs(7) describes it.");
	else if (status)
		mv_tool_fail("cannot survey the RDMA ports: %s", fi_strerror(-status));
}

static void check_reach(struct mv_node *node, bool needs_rdma)
{
	const struct mv_survey *survey = &node->survey;

	if (survey->rails.count || survey->culprit || (survey->settings.shm && !needs_rdma))
		return;
	mv_node_find(node, MV_ERROR, "no-rail",
		     mv_tool_format("no RDMA port can be used: %s", survey->rails.absence),
		     needs_rdma ? "Mend the ports, or keep jobs that span nodes off this one."
				: "Unset " MV_SETTING_PREFIX "SHM to run on one node.");
}

void mv_node_examine(struct mv_node *node, bool needs_rdma)
{
	struct mv_settings settings;

	*node = (struct mv_node){.provider_folder = mv_tool_provider_folder(), .can_run = true};
	gethostname(node->host, sizeof(node->host) - 1);
	settings = mv_check_settings(node);
	mv_check_spelling(node);
	mv_check_search_path(node);
	survey(node, &settings);
	mv_check_devices(node);
	mv_check_ports(node);
	check_reach(node, needs_rdma);
	mv_check_kernel(node);
	/* The last word, for faults that no check above knows. */
	if (node->can_run)
		mv_check_endpoint(node);
}

void mv_node_free(struct mv_node *node)
{
	for (unsigned i = 0; i < node->findings; i++) {
		free(node->finding[i].text);
		free(node->finding[i].remedy);
	}
	free(node->finding);
	free(node->provider_folder);
	mv_survey_free(&node->survey);
}
