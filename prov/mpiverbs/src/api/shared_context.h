/* Contexts that several endpoints share. */
#ifndef MV_API_SHARED_CONTEXT_H
#define MV_API_SHARED_CONTEXT_H

#include "api/handle.h"

/* An endpoint holds no transmit queue that could be saved, so this one is only a name. */
struct mv_stx {
	struct fid_stx fid;
	struct mv_object object;
	struct mv_domain *domain;
};

/* One mailbox for all its endpoints. A receive is reported by the endpoint that it came through. */
struct mv_srx {
	struct mv_handle handle;
	struct mv_receiver receiver;
	struct mv_inbox inbox; /* holds the queue, if one is bound to the context itself */
	struct mv_mailbox mailbox;
	size_t size; /* what fi_rx_size_left reports */
	struct mv_list endpoints;
};

static inline struct mv_stx *mv_stx_of(struct fid *fid)
{
	return mv_container_of(fid, struct mv_stx, fid.fid);
}

static inline struct mv_srx *mv_srx_of(struct fid *fid)
{
	return mv_container_of(mv_handle_of(fid)->original, struct mv_srx, handle);
}

int mv_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **result,
		void *context);
int mv_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **result,
		void *context);

/* The calls below need the engine's lock. */

int mv_stx_attach(struct mv_endpoint *endpoint, struct mv_stx *stx);
int mv_srx_attach(struct mv_endpoint *endpoint, struct mv_srx *srx);
void mv_shared_detach(struct mv_endpoint *endpoint);

/* The first endpoint's vector becomes the context's, and the others must have the same. */
int mv_srx_adopt_vector(struct mv_srx *srx, struct mv_av *av);

/* Where a handle's probes and cancellations are reported. A shared context borrows a queue. */
const struct mv_sink *mv_receiver_sink(struct mv_handle *handle);

#endif
