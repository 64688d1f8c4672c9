/*
 * Completion queues. Entries leave in the order in which they came, failures included. Any read
 * that cannot fill its array progresses the whole domain.
 */
#ifndef MV_API_CQ_H
#define MV_API_CQ_H

#include "api/address.h"
#include "api/domain.h"
#include "api/wait.h"

/* The failures that were read last keep their text for fi_cq_strerror. */
#define MV_TEXTS_KEPT 8

struct mv_failure_text {
	int number; /* the entry's prov_errno */
	char text[512];
};

struct mv_cq {
	struct fid_cq fid;
	struct mv_engine *engine;
	struct mv_queue queue;
	enum fi_cq_format format;
	unsigned empty_reads;
	struct mv_idler idler;
	bool has_threshold;
	struct mv_object object;
	struct mv_domain *domain;
	struct mv_waitable waitable;
	uint64_t signals;
	bool signal_pending; /* no wait has been ended by the last signal yet */
	unsigned failures_read;
	struct mv_failure_text texts[MV_TEXTS_KEPT];
	char sender[MV_ADDRESS_SIZE_MAX]; /* err_data, for a caller with no buffer */
};

static inline struct mv_cq *mv_cq_of(struct fid *fid)
{
	return mv_container_of(fid, struct mv_cq, fid.fid);
}

MV_INLINE bool mv_cq_has_entries(const struct mv_cq *cq)
{
	return cq->queue.head != cq->queue.tail || cq->queue.overrun;
}

int mv_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **result,
	       void *context);

/* Keeps a queue open while `slot` points to it. The slot may be empty when it is cleared. */
void mv_cq_attach(struct mv_queue **slot, struct mv_cq *cq);
void mv_cq_detach(struct mv_queue **slot);

#endif
