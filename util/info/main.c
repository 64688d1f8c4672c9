/* mpiverbs-info: what the provider would use on this node, and what stands in its way. */
#include <stdio.h>
#include <stdlib.h>

#include "common/tool.h"
#include "info/node.h"

const char mv_tool_usage[] = "usage: mpiverbs-info [--json] [--require-rdma]\n"
			     "       mpiverbs-info --provider-path\n";

const char mv_tool_help[] =
	"Lists this node's RDMA ports, the rails that this process would use and the settings in\n"
	"force, and checks for the usual faults. The status is 0 if the provider can run, else 1.\n"
	"\n"
	"  -j, --json           print one line of JSON\n"
	"  -r, --require-rdma   count a node with no usable RDMA port as unable to run\n"
	"      --provider-path  print the FI_PROVIDER_PATH that finds this installation's "
	"provider\n"
	"  -h, --help\n"
	"  -V, --version\n";

static int print_provider_path(void)
{
	if (!mv_tool_use_own_provider())
		mv_tool_fail(MV_PLUGIN_FILE " is not installed with this tool");
	puts(getenv("FI_PROVIDER_PATH"));
	mv_tool_flush();
	return 0;
}

int main(int count, char **arguments)
{
	static const struct option table[] = {
		{"json", no_argument, NULL, 'j'},
		{"require-rdma", no_argument, NULL, 'r'},
		{"provider-path", no_argument, NULL, 'P'},
		MV_TOOL_OPTIONS,
	};
	bool json = false, needs_rdma = false, path = false;
	struct mv_node node;
	int option;

	while ((option = mv_tool_option(count, arguments, "jrhV", table)) != -1) {
		json |= option == 'j';
		needs_rdma |= option == 'r';
		path |= option == 'P';
	}
	if (optind < count)
		mv_tool_refuse("unexpected argument \"%s\"", arguments[optind]);
	if (path && (json || needs_rdma))
		mv_tool_refuse("--provider-path takes no other option");
	if (path)
		return print_provider_path();
	mv_node_examine(&node, needs_rdma);
	(json ? mv_print_json : mv_print_text)(&node);
	mv_tool_flush();
	mv_node_free(&node);
	return !node.can_run;
}
