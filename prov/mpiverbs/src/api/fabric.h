/* The fabric: the parent of domains, event queues and wait sets. */
#ifndef MV_API_FABRIC_H
#define MV_API_FABRIC_H

#include "api/object.h"

struct mv_fabric {
	struct fid_fabric fid; /* libfabric fills in its api_version */
	struct mv_object object;
};

static inline struct mv_fabric *mv_fabric_of(struct fid_fabric *fid)
{
	return mv_container_of(fid, struct mv_fabric, fid);
}

int mv_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **result, void *context);

#endif
