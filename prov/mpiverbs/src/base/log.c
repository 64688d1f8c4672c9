#include "base/log.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct fi_provider mv_provider = {.name = "mpiverbs"};

void mv_say(const char *format, ...)
{
	char host[HOST_NAME_MAX + 1] = "";
	char text[1024];
	int saved = errno;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	gethostname(host, sizeof(host) - 1);
	/* One write, so that the lines of ranks that share a terminal do not mix. */
	dprintf(STDERR_FILENO, "mpiverbs %s:%d: %s\n", host, (int)getpid(), text);
	errno = saved;
}

void mv_text_append(char *text, size_t size, const char *format, ...)
{
	size_t used = strnlen(text, size);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text + used, size - used, format, arguments);
	va_end(arguments);
}

void mv_text_tame(char *text)
{
	for (; *text; text++)
		if (iscntrl((unsigned char)*text))
			*text = '?';
}
