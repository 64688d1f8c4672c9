#include "common/tool.h"

#include <errno.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void complain(const char *format, va_list arguments)
{
	char text[1024];

	vsnprintf(text, sizeof(text), format, arguments);
	fprintf(stderr, "%s: %s\n", program_invocation_short_name, text);
}

void mv_tool_fail(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	complain(format, arguments);
	va_end(arguments);
	exit(1);
}

[[noreturn]] static void exit_with_usage(void)
{
	fputs(mv_tool_usage, stderr);
	exit(2);
}

void mv_tool_refuse(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	complain(format, arguments);
	va_end(arguments);
	exit_with_usage();
}

int mv_tool_option(int count, char **arguments, const char *letters, const struct option *options)
{
	int option = getopt_long(count, arguments, letters, options, NULL);

	if (option == '?')
		exit_with_usage();
	if (option == 'h')
		printf("%s\n%s", mv_tool_usage, mv_tool_help);
	else if (option == 'V')
		printf("%s %s\n", program_invocation_short_name, PACKAGE_VERSION);
	else
		return option;
	mv_tool_flush();
	exit(0);
}

void mv_tool_flush(void)
{
	if (fflush(stdout) || ferror(stdout))
		mv_tool_fail("cannot write to standard output: %s", strerror(errno));
}

char *mv_tool_format(const char *format, ...)
{
	va_list arguments;
	char *text;
	int length;

	va_start(arguments, format);
	length = vasprintf(&text, format, arguments);
	va_end(arguments);
	if (length < 0)
		mv_tool_fail("out of memory");
	return text;
}

static char *folder_if_it_has_plugin(const char *base, const char *relative)
{
	char *folder = mv_tool_format("%s/%s", base, relative);
	char *plugin = mv_tool_format("%s/%s", folder, MV_PLUGIN_FILE);
	char *found = access(plugin, F_OK) ? NULL : realpath(folder, NULL);

	free(plugin);
	free(folder);
	return found;
}

/* Relative to the program, so that an installed tree may be moved or staged. */
char *mv_tool_provider_folder(void)
{
	char *program = realpath("/proc/self/exe", NULL), *base, *folder;

	if (!program)
		return NULL;
	base = dirname(program);
	folder = folder_if_it_has_plugin(base, MV_PROVIDER_FROM_BINDIR);
	if (!folder)
		folder = folder_if_it_has_plugin(base, "../.libs"); /* a build tree */
	free(program);
	return folder;
}

bool mv_tool_use_own_provider(void)
{
	const char *others = getenv("FI_PROVIDER_PATH");
	char *folder = mv_tool_provider_folder(), *path;
	bool ordered;

	if (!folder)
		return false;
	if (strchr(folder, ':'))
		mv_tool_fail("libfabric cannot search a folder with a colon in its name: %s",
			     folder);
	others = others ? others : "";
	/* A leading @ is a flag for the whole list. */
	ordered = *others == '@';
	others += ordered;
	path = mv_tool_format("%s%s%s%s", ordered ? "@" : "", folder, *others ? ":" : "", others);
	setenv("FI_PROVIDER_PATH", path, 1);
	free(path);
	free(folder);
	return true;
}
