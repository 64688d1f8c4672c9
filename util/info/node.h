/* What mpiverbs-info learns about this node, and what it concludes. */
#ifndef MV_INFO_NODE_H
#define MV_INFO_NODE_H

#include "rail/survey.h"

#define MV_SETTING_PREFIX "FI_MPIVERBS_"

enum mv_severity {
	MV_WARNING,
	MV_ERROR, /* the provider cannot run */
};

struct mv_finding {
	enum mv_severity severity;
	const char *name; /* the trap's, as the manual lists it */
	char *text, *remedy;
};

struct mv_node {
	char host[256];
	char *provider_folder; /* the one beside this tool, or NULL */
	struct mv_survey survey;
	struct mv_finding *finding;
	unsigned findings;
	bool can_run;
};

/* Runs every check. This process must not have used libfabric, because its children will. */
void mv_node_examine(struct mv_node *node, bool needs_rdma);
void mv_node_free(struct mv_node *node);

/* Takes over `text`, which comes from mv_tool_format. */
void mv_node_find(struct mv_node *node, enum mv_severity severity, const char *name, char *text,
		  const char *remedy);

/* The variable's value, or NULL if it is unset. */
const char *mv_setting_value(const struct mv_setting *setting);

/* The port's place among the rails, or -1. */
int mv_node_rail_of(const struct mv_node *node, const struct mv_survey_port *port);

/* The number in a file of /proc or /sys, or -1. */
long mv_read_number(const char *format, ...) MV_PRINTF(1, 2);

/* The checks, each of which adds its findings. */
struct mv_settings mv_check_settings(struct mv_node *node);
void mv_check_spelling(struct mv_node *node);
void mv_check_search_path(struct mv_node *node);
void mv_check_endpoint(struct mv_node *node);
void mv_check_devices(struct mv_node *node);
void mv_check_ports(struct mv_node *node);
void mv_check_kernel(struct mv_node *node);

void mv_print_text(const struct mv_node *node);
void mv_print_json(const struct mv_node *node);

#endif
