/* Messages. The function that finds a fault reports it, once; its callers only pass the code on. */
#ifndef MV_BASE_LOG_H
#define MV_BASE_LOG_H

#include <rdma/providers/fi_log.h>

#include "base/common.h"

/* libfabric knows us by this object. api/provider.c fills in its calls. */
extern struct fi_provider mv_provider;

/* Shown under FI_LOG_LEVEL=warn and =info. The text has no final newline. */
#define mv_warn(text, ...) FI_WARN(&mv_provider, FI_LOG_CORE, text "\n" __VA_OPT__(, ) __VA_ARGS__)
#define mv_info(text, ...) FI_INFO(&mv_provider, FI_LOG_CORE, text "\n" __VA_OPT__(, ) __VA_ARGS__)

/*
 * One line on standard error, starting with "mpiverbs HOST:PID: ". For what a user must see
 * although libfabric's log is off by default: bad settings, lost peers, statistics.
 */
void mv_say(const char *format, ...) MV_PRINTF(1, 2);

/* Appends to the string in `text`, as far as it fits. */
void mv_text_append(char *text, size_t size, const char *format, ...) MV_PRINTF(3, 4);

/* Replaces control characters, so that text from outside cannot steer a terminal. */
void mv_text_tame(char *text);

#endif
