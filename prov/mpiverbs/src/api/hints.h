/* The steps of fi_getinfo. Each logs why it refuses, and then gives -FI_ENODATA. */
#ifndef MV_API_HINTS_H
#define MV_API_HINTS_H

#include <rdma/fi_errno.h>

#include "api/info.h"
#include "rail/rail.h"

/* A call's arguments. No attribute is NULL: zeros stand in for those that were not given. */
struct mv_hints {
	uint32_t version;
	const char *node, *service;
	uint64_t flags;
	const struct fi_info *info;
	const struct fi_tx_attr *tx;
	const struct fi_rx_attr *rx;
	const struct fi_ep_attr *ep;
	const struct fi_domain_attr *domain;
	const struct fi_fabric_attr *fabric;
	bool given, has_domain; /* whether `info` and `domain` are the caller's */
};

int mv_hints_refuse(const char *format, ...) MV_PRINTF(1, 2);

/* Checks what does not depend on the node. */
int mv_hints_check(const struct mv_hints *hints);

/* Fills in capabilities, modes and limits, for hints that passed the check. */
int mv_hints_grant(const struct mv_hints *hints, struct fi_info *info);

/* Fills in the address format, the source and the destination. */
int mv_hints_route(const struct mv_hints *hints, const struct mv_rails *rails,
		   struct fi_info *info);

/* The nic attribute, which fi_freeinfo frees. NULL without memory. */
struct fid_nic *mv_nic_create(const struct mv_rail *rail);

#endif
