/*
 * One endpoint and its one peer, opened and used as an MPI library would: tagged calls with CQ
 * data, directed receives with an ignored bit, and no descriptors. Every fault ends the tool.
 */
#ifndef MV_PERF_FABRIC_H
#define MV_PERF_FABRIC_H

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include "perf/control.h"

/* What the leader chooses for both sides. */
struct mv_needs {
	char provider[64];
	uint64_t caps;	   /* beyond tagged messages */
	uint64_t receives; /* posted at once, at most */
	bool threads;
};

struct mv_fabric {
	struct mv_control control;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	fi_addr_t peer;
	/* Operations that mv_fabric_wait waits for. */
	uint64_t pending;
	/* Contexts are taken in turn, and all are free again when nothing is pending. */
	struct fi_context2 *contexts;
	size_t contexts_used;
	uint64_t empty_polls, idle_since;
};

/* The peer's memory. */
struct mv_remote {
	uint64_t address, key;
};

/* `fabric->control` is connected already. `domain` may be NULL. */
void mv_fabric_open(struct mv_fabric *fabric, const struct mv_needs *needs, const char *domain);
void mv_fabric_close(struct mv_fabric *fabric);

struct fid_mr *mv_fabric_expose(struct mv_fabric *fabric, void *memory, size_t size,
				struct mv_remote *remote);

void mv_fabric_send(struct mv_fabric *fabric, const void *buffer, size_t size, uint64_t tag);
void mv_fabric_receive(struct mv_fabric *fabric, void *buffer, size_t size, uint64_t tag);
/* An empty receive that is not waited for until the caller adds it to `pending`. */
void mv_fabric_park(struct mv_fabric *fabric, uint64_t tag, struct fi_context2 *context);

/* It completes when the data is in the peer's memory. */
void mv_fabric_put(struct mv_fabric *fabric, void *buffer, size_t size, struct mv_remote to);
void mv_fabric_get(struct mv_fabric *fabric, void *buffer, size_t size, struct mv_remote from);
void mv_fabric_fetch_add(struct mv_fabric *fabric, uint64_t *fetched, struct mv_remote word);

void mv_fabric_wait(struct mv_fabric *fabric);

/* Reads the control connection while making progress, which the peer's last send may need. */
void mv_fabric_listen(struct mv_fabric *fabric, uint64_t *numbers, size_t count);

#endif
