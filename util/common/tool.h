/* What every tool does alike: failing, --help and --version, and finding the provider. */
#ifndef MV_UTIL_TOOL_H
#define MV_UTIL_TOOL_H

#include <getopt.h>

#include "base/common.h"

#define MV_PLUGIN_FILE "libmpiverbs-fi.so"

/* Each tool defines these two. */
extern const char mv_tool_usage[];
extern const char mv_tool_help[];

/* These print one line on standard error and exit: with 1, and with the usage and 2. */
[[noreturn]] void mv_tool_fail(const char *format, ...) MV_PRINTF(1, 2);
[[noreturn]] void mv_tool_refuse(const char *format, ...) MV_PRINTF(1, 2);

/* Ends a tool's table of options. */
#define MV_TOOL_OPTIONS {"help", no_argument, NULL, 'h'}, {"version", no_argument, NULL, 'V'}, {0}

/* getopt_long, which itself answers --help, --version and bad flags. */
int mv_tool_option(int count, char **arguments, const char *letters, const struct option *options);

/* Fails if standard output could not be written. */
void mv_tool_flush(void);

/* The caller frees the text. */
char *mv_tool_format(const char *format, ...) MV_PRINTF(1, 2);

/* The folder of the plug-in that was installed or built with this tool, or NULL. Free it. */
char *mv_tool_provider_folder(void);

/* Puts that folder first in FI_PROVIDER_PATH. False if there is no such folder. */
bool mv_tool_use_own_provider(void);

#endif
