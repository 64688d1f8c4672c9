/*
 * How ranks are started and heard from.
 *
 * The hub runs one test at a time. For each rank it forks a warden, or has the agent on the other
 * node fork one. The warden connects to the hub, forks the rank and reports how it ended. None of
 * the three calls libfabric, so each rank meets the library fresh. All run the same binary.
 */
#ifndef HARNESS_LAUNCH_H
#define HARNESS_LAUNCH_H

#include <netinet/in.h>

#include "test.h"

#define TEXT_SIZE 1024

enum verdict {
	PASSED,
	FAILED,
	SKIPPED,
	STOPPED, /* by the hub, before it had a result */
};

struct result {
	enum verdict verdict;
	char text[TEXT_SIZE];
};

/* What a warden is to start. It is also the first thing that the warden sends to the hub. */
struct order {
	uint32_t test, rank;
	uint64_t seed;
	int job, rails;
	int deadline; /* seconds */
	bool full, two_nodes, verbs, no_ip, separate_jobs;
};

enum frame_kind {
	FRAME_ORDER,
	FRAME_GATHER,
	FRAME_RESULT,
};

struct frame {
	uint32_t kind, size;
};

struct hub {
	struct sockaddr_in address;
	int listener;
	int agent;	    /* -1: every rank runs here */
	pid_t launcher;	    /* the command that started the agent */
	struct order order; /* what all orders have in common */
};

/* main.c */
const struct test *test_at(uint32_t index);
[[noreturn]] void die(const char *what);

/* channel.c. The calls that return bool give false once the other end has gone. */
void channel_resolve(struct sockaddr_in *address, const char *host, const char *port);
int channel_listen(struct sockaddr_in *address);
int channel_accept(int listener, int seconds);
int channel_connect(const struct sockaddr_in *address);
bool channel_send(int channel, enum frame_kind kind, const void *data, size_t size);
bool channel_read(int channel, void *data, size_t size);
bool channel_read_order(int channel, struct order *order);

/* warden.c */
void warden_start(const struct sockaddr_in *hub, const struct order *order);

/* rank.c: what a rank leaves for its warden, in memory that they share. */
struct testament {
	struct result result;
	char note[256];
	const char *_Atomic file;
	_Atomic int line;
	_Atomic bool decided;
	bool dying; /* the rank kills itself as part of the test */
};

[[noreturn]] void rank_run(const struct order *order, int channel, struct testament *testament);

/* agent.c */
void agent_start(struct hub *hub, const char *remote);
void agent_stop(struct hub *hub);
void agent_serve(const struct sockaddr_in *hub);

/* hub.c */
void hub_run(const struct hub *hub, uint32_t test, struct result *result);

#endif
