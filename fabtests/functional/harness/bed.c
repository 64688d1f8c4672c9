#include "bed.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

typedef int control_call(const char *command, char **output);

const char *bed_rail_command;

static control_call *model_entry(void)
{
	return (control_call *)dlsym(RTLD_DEFAULT, "softhca_control");
}

bool bed_is_model(void)
{
	return model_entry();
}

/* The caller frees the answer. */
static char *model_ask(const char *command)
{
	char *output;
	int error = model_entry()(command, &output);

	if (error)
		FAIL("softhca refuses '%s': %s", command, output ? output : strerror(error));
	return output;
}

void model_place(int node)
{
	const char *nodes = getenv("SOFTHCA_NODES");
	char text[16];

	if (nodes && node >= strtol(nodes, NULL, 10))
		skip("it needs more nodes than softhca's %s", nodes);
	snprintf(text, sizeof(text), "%d", node);
	SYSTEM(!setenv("SOFTHCA_NODE", text, 1));
}

void model_fault(const char *format, ...)
{
	char command[256];
	va_list arguments;

	if (!bed_is_model())
		return;
	va_start(arguments, format);
	vsnprintf(command, sizeof(command), format, arguments);
	va_end(arguments);
	free(model_ask(command));
}

void model_calm(void)
{
	model_fault("port-up=*:*,qp-error-rate=0,lost-cqe-rate=0,port-flap-rate=0,"
		    "route-failure-rate=0,cm-loss-rate=0,fail-call=0");
}

long node_count(const char *name)
{
	char key[80];

	if (!bed_is_model())
		return 0;
	snprintf(key, sizeof(key), "\nnode%s.%s ", getenv("SOFTHCA_NODE"), name);

	char *counts = model_ask("counts");
	const char *line = strstr(counts, key);

	if (!line)
		FAIL("softhca has no count '%s'", name);

	long value = strtol(line + strlen(key), NULL, 10);

	free(counts);
	return value;
}

long pinned_kib(void)
{
	return bed_is_model() ? node_count("registered_bytes") / (long)KIB
			      : process_status("VmPin");
}

void rail_set(int rail, bool up)
{
	char number[16];

	if (bed_is_model()) {
		model_fault("port-%s=0:%d", up ? "up" : "down", rail);
		return;
	}
	if (!bed_rail_command)
		skip("it cuts a rail, and there is no --rail-command");
	snprintf(number, sizeof(number), "%d", rail);

	pid_t child = child_start();

	if (child == 0)
		SYSTEM(!execl("/bin/sh", "sh", "-c", "eval \"$0 $*\"", bed_rail_command, number,
			      up ? "up" : "down", (char *)NULL));
	child_expect_success(child);
}

void rails_set(bool up)
{
	for (int rail = 0; rail < self.rails; rail++)
		rail_set(rail, up);
}
