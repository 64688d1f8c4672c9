#include "api/fabric.h"

#include <stdlib.h>

#include "api/cntr.h"
#include "api/cq.h"
#include "api/eq.h"
#include "api/unsupported.h"
#include "api/wait_set.h"
#include "base/settings.h"

static int try_one(struct fid *fid)
{
	switch (fid ? fid->fclass : FI_CLASS_UNSPEC) {
	case FI_CLASS_CQ:
		return mv_waitable_try(&mv_cq_of(fid)->waitable);
	case FI_CLASS_CNTR:
		return mv_waitable_try(&mv_cntr_of(fid)->waitable);
	case FI_CLASS_EQ:
		return mv_waitable_try(&mv_eq_of(fid)->waitable);
	case FI_CLASS_WAIT:
		return mv_wait_set_try(mv_container_of(fid, struct fid_wait, fid));
	default:
		return mv_refuse(FI_EINVAL, "fi_trywait takes queues, counters and wait sets only");
	}
}

static int fabric_trywait([[maybe_unused]] struct fid_fabric *fid, struct fid **fids, int count)
{
	int error = 0;

	for (int i = 0; i < count && !error; i++)
		error = try_one(fids[i]);
	return error;
}

static int fabric_domain2(struct fid_fabric *fid, struct fi_info *info, struct fid_domain **result,
			  uint64_t flags, void *context)
{
	if (flags)
		return mv_refuse(FI_EBADFLAGS, "fi_domain2 supports no flags");
	return mv_domain_open(fid, info, result, context);
}

static int fabric_close(struct fid *fid)
{
	struct mv_fabric *fabric = mv_container_of(fid, struct mv_fabric, fid.fid);
	int result;

	if (mv_object_stays(&fabric->object, "fabric", &result))
		return result;
	free(fabric);
	return 0;
}

static struct fi_ops fid_ops = MV_FID_OPS(fabric_close, mv_no_bind, mv_no_control);

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(struct fi_ops_fabric),
	.domain = mv_domain_open,
	.passive_ep = mv_no_passive_ep,
	.eq_open = mv_eq_open,
	.wait_open = mv_wait_set_open,
	.trywait = fabric_trywait,
	.domain2 = fabric_domain2,
};

int mv_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **result, void *context)
{
	struct mv_fabric *fabric;
	int error = mv_settings_read();

	if (error)
		return error;
	fabric = calloc(1, sizeof(*fabric));
	if (!fabric)
		return -FI_ENOMEM;
	fabric->fid = (struct fid_fabric){
		{FI_CLASS_FABRIC, context, &fid_ops}, &fabric_ops, attr->api_version};
	mv_object_init(&fabric->object, NULL);
	*result = &fabric->fid;
	return 0;
}
