/*
 * The control connection, over which the leader tells the follower what to run. It carries 64-bit
 * numbers and short strings of bytes, never the traffic that is timed. Every fault ends the tool.
 */
#ifndef MV_PERF_CONTROL_H
#define MV_PERF_CONTROL_H

#include <sys/types.h>

#include "base/common.h"

#define MV_CONTROL_PORT "18520"

struct mv_control {
	int socket;
	uint64_t timeout; /* nanoseconds that the other side may stay silent */
};

/* `place` is HOST, HOST:PORT, an IPv6 address or [ADDRESS]:PORT. */
void mv_control_accept(struct mv_control *control, const char *place);
void mv_control_connect(struct mv_control *control, const char *place);

/* Returns as fork does, with the two processes connected. */
pid_t mv_control_fork(struct mv_control *control);

void mv_control_put(struct mv_control *control, const uint64_t *numbers, size_t count);
void mv_control_get(struct mv_control *control, uint64_t *numbers, size_t count);
void mv_control_put_bytes(struct mv_control *control, const void *bytes, size_t size);
/* Leaves at least the last byte of `room` as it was. */
void mv_control_get_bytes(struct mv_control *control, void *bytes, size_t room);

/* Whether a get would find data or the end, after waiting that long at most. */
bool mv_control_is_ready(const struct mv_control *control, int milliseconds);

/* Fails if the other side has gone, or if the timeout has passed `since` that time. */
void mv_control_check(const struct mv_control *control, uint64_t since);

#endif
