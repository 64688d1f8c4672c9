/* Endpoints. A plain one is a scalable one with a side of each kind, both on its own handle. */
#ifndef MV_API_ENDPOINT_H
#define MV_API_ENDPOINT_H

#include <rdma/fi_cm.h>

#include "api/handle.h"

/* FI_OPT_MIN_MULTI_RECV, until it is set. */
#define MV_MULTI_MINIMUM 64

struct mv_endpoint {
	struct mv_handle handle;
	struct mv_proto proto;
	struct mv_av *av;
	size_t inject_size;
	struct fi_info *info; /* our copy */
	size_t transmitter_count, receiver_count;
	struct mv_transmitter *transmitters;
	struct mv_receiver *receivers;
	/* One of each for each receiver. */
	struct mv_inbox *inboxes;
	struct mv_mailbox *mailboxes;
	struct mv_eq *eq;
	struct mv_stx *stx;
	struct mv_srx *srx;
	struct mv_list av_member, srx_member;
	bool named; /* the protocol is open */
};

extern struct fi_ops_cm mv_endpoint_cm_ops;

int mv_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **result,
		     void *context);
int mv_endpoint_open_scalable(struct fid_domain *domain, struct fi_info *info,
			      struct fid_ep **result, void *context);

int mv_tx_context_open(struct fid_ep *scalable, int index, struct fi_tx_attr *attr,
		       struct fid_ep **result, void *context);
int mv_rx_context_open(struct fid_ep *scalable, int index, struct fi_rx_attr *attr,
		       struct fid_ep **result, void *context);

/* Lets peers in, unless that has been done. Needs the engine's lock and an address vector. */
int mv_endpoint_start(struct mv_endpoint *endpoint);

#endif
