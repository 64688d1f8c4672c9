/*
 * Checks that libfabric finds the provider, and that an endpoint opens. libfabric reads its
 * environment once, so each question is asked in a child. No traffic is sent.
 */
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include "common/tool.h"
#include "info/node.h"

#define PROVIDER "mpiverbs"
#define PROBE_SECONDS 60

struct answer {
	bool yes;
	char said[1024]; /* on standard error, as one line */
};

static void collect(struct answer *answer, int messages, int status)
{
	ssize_t length = pread(messages, answer->said, sizeof(answer->said) - 1, 0);

	answer->yes = status == 0;
	for (ssize_t i = 0; i < length; i++)
		if (answer->said[i] == '\n')
			answer->said[i] = i + 1 < length ? ' ' : '\0';
	if (WIFSIGNALED(status))
		mv_text_append(answer->said, sizeof(answer->said), " (%s)",
			       WTERMSIG(status) == SIGALRM ? "it took too long"
							   : strsignal(WTERMSIG(status)));
}

static struct answer ask(bool (*question)(const struct mv_node *node), const struct mv_node *node)
{
	struct answer answer = {};
	int messages = memfd_create("messages", MFD_CLOEXEC), status;
	pid_t child;

	/* Ignored, it would be inherited, and waitpid would have no status to give. */
	signal(SIGCHLD, SIG_DFL);
	child = messages < 0 ? -1 : fork();
	if (child == 0) {
		dup2(messages, STDERR_FILENO);
		alarm(PROBE_SECONDS);
		unsetenv("FI_LOG_LEVEL");
		unsetenv(MV_SETTING_PREFIX "STATS");
		setenv("FI_PROVIDER", PROVIDER, 1);
		_exit(!question(node));
	}
	if (child < 0 || waitpid(child, &status, 0) < 0)
		mv_tool_fail("cannot run a child process: %s", strerror(errno));
	collect(&answer, messages, status);
	close(messages);
	return answer;
}

static bool is_listed([[maybe_unused]] const struct mv_node *node)
{
	struct fi_info *list = NULL;

	fi_getinfo(FI_VERSION(1, 17), NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &list);
	for (const struct fi_info *info = list; info; info = info->next)
		if (!strcmp(info->fabric_attr->prov_name, PROVIDER))
			return true;
	return false;
}

/* libfabric does not say why a plug-in did not load. */
static bool is_listed_from_own_folder(const struct mv_node *node)
{
	char *plugin = mv_tool_format("%s/%s", node->provider_folder, MV_PLUGIN_FILE);

	mv_tool_use_own_provider();
	if (!dlopen(plugin, RTLD_NOW))
		fprintf(stderr, "%s", dlerror());
	free(plugin);
	return is_listed(node);
}

static void check_filter(struct mv_node *node)
{
	const char *filter = getenv("FI_PROVIDER");

	if (filter && *filter && (*filter == '^') == (strcasestr(filter, PROVIDER) != NULL))
		mv_node_find(node, MV_WARNING, "provider-filtered",
			     mv_tool_format("FI_PROVIDER hides " PROVIDER " from programs"),
			     "Start jobs with mpiverbs-run, or set FI_PROVIDER=" PROVIDER ".");
}

void mv_check_search_path(struct mv_node *node)
{
	struct answer answer = {.said = "this tool has no " MV_PLUGIN_FILE " installed with it"};
	char *remedy;

	check_filter(node);
	if (ask(is_listed, node).yes)
		return;
	if (node->provider_folder)
		answer = ask(is_listed_from_own_folder, node);
	if (!answer.yes) {
		mv_node_find(
			node, MV_ERROR, "provider-missing",
			mv_tool_format("libfabric cannot load the provider: %s", answer.said),
			"Install mpiverbs again, or add the plug-in's folder to FI_PROVIDER_PATH.");
		return;
	}
	remedy = mv_tool_format("Start jobs with mpiverbs-run, or put %s in FI_PROVIDER_PATH.",
				node->provider_folder);
	mv_node_find(node, MV_WARNING, "provider-path",
		     mv_tool_format("the provider is not on libfabric's search path"), remedy);
	free(remedy);
}

#define SUCCEEDS(call, ...) succeeds(#call, call(__VA_ARGS__))

static bool succeeds(const char *call, int status)
{
	if (status)
		fprintf(stderr, "%s: %s", call, fi_strerror(-status));
	return !status;
}

/* The child's exit frees what is left open. */
static bool opens_endpoint([[maybe_unused]] const struct mv_node *node)
{
	struct fi_av_attr av_attributes = {.type = FI_AV_TABLE};
	struct fi_cq_attr cq_attributes = {.format = FI_CQ_FORMAT_TAGGED};
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fi_info *info;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;

	mv_tool_use_own_provider();
	return SUCCEEDS(fi_getinfo, FI_VERSION(1, 17), NULL, NULL, 0, NULL, &info) &&
	       SUCCEEDS(fi_fabric, info->fabric_attr, &fabric, NULL) &&
	       SUCCEEDS(fi_domain, fabric, info, &domain, NULL) &&
	       SUCCEEDS(fi_av_open, domain, &av_attributes, &av, NULL) &&
	       SUCCEEDS(fi_cq_open, domain, &cq_attributes, &cq, NULL) &&
	       SUCCEEDS(fi_endpoint, domain, info, &ep, NULL) &&
	       SUCCEEDS(fi_ep_bind, ep, &av->fid, 0) &&
	       SUCCEEDS(fi_ep_bind, ep, &cq->fid, FI_TRANSMIT | FI_RECV) &&
	       SUCCEEDS(fi_enable, ep) && SUCCEEDS(fi_close, &ep->fid);
}

void mv_check_endpoint(struct mv_node *node)
{
	const struct answer answer = ask(opens_endpoint, node);

	if (!answer.yes)
		mv_node_find(
			node, MV_ERROR, "endpoint",
			mv_tool_format("an endpoint cannot be opened: %s", answer.said),
			"Mend the warnings above. FI_LOG_LEVEL=info mpiverbs-perf shows more.");
}
