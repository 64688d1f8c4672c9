/* Event queues. One belongs to the fabric, so it has a mutex of its own, taken after any other. */
#ifndef MV_API_EQ_H
#define MV_API_EQ_H

#include "api/fabric.h"
#include "api/wait.h"

struct mv_eq {
	struct fid_eq fid;
	struct mv_object object;
	struct mv_fabric *fabric;
	pthread_mutex_t mutex;
	struct mv_list events, failures;
	int bell;
	struct mv_waitable waitable;
	bool writable;
};

static inline struct mv_eq *mv_eq_of(struct fid *fid)
{
	return mv_container_of(fid, struct mv_eq, fid.fid);
}

int mv_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **result,
	       void *context);

/* Binds the queue `fid` to an object that keeps it in `slot`. mv_eq_detach takes NULL too. */
int mv_eq_attach(struct mv_eq **slot, struct fid *fid);
void mv_eq_detach(struct mv_eq *eq);

/* Queues an event or, with a positive `error`, a failure. 0 or -FI_ENOMEM. */
int mv_eq_report(struct mv_eq *eq, uint32_t kind, const struct fi_eq_entry *entry, int error);

#endif
