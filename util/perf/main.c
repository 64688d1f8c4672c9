/* mpiverbs-perf: times any libfabric provider between two processes, with no MPI. */
#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/wait.h>

#include "common/tool.h"
#include "perf/session.h"

static void bind_to(uint64_t cpu)
{
	cpu_set_t set;

	if (cpu == MV_ANY_CPU)
		return;
	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		mv_tool_fail("cannot bind to CPU %u: %s", (unsigned)cpu, strerror(errno));
}

static void run_on_one_host(struct mv_fabric *fabric, const struct mv_options *options)
{
	pid_t child = mv_control_fork(&fabric->control);
	int status;

	bind_to(options->cpu[child == 0]);
	if (child == 0) {
		mv_session_follow(fabric, options->domain);
		return;
	}
	mv_session_lead(fabric, options);
	if (waitpid(child, &status, 0) == child && status)
		mv_tool_fail("the second process failed");
}

int main(int count, char **arguments)
{
	static struct mv_options options;
	static struct mv_fabric fabric;

	mv_options_parse(&options, count, arguments);
	mv_tool_use_own_provider();
	fabric.control.timeout = options.timeout;
	if (options.listen) {
		bind_to(options.cpu[0]);
		mv_control_accept(&fabric.control, options.listen);
		mv_session_follow(&fabric, options.domain);
	} else if (options.connect) {
		bind_to(options.cpu[0]);
		mv_control_connect(&fabric.control, options.connect);
		mv_session_lead(&fabric, &options);
	} else {
		run_on_one_host(&fabric, &options);
	}
	return 0;
}
