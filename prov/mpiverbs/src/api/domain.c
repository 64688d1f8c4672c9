#include "api/domain.h"

#include <stdlib.h>

#include "api/address.h"
#include "api/atomic.h"
#include "api/av.h"
#include "api/cntr.h"
#include "api/cq.h"
#include "api/deferred.h"
#include "api/endpoint.h"
#include "api/eq.h"
#include "api/info.h"
#include "api/mr.h"
#include "api/poll_set.h"
#include "api/shared_context.h"
#include "api/unsupported.h"

/* FI_REG_MR, which the headers of libfabric 2 warn about. */
#define REG_MR (UINT64_C(1) << 59)

static const struct mv_domain *owner_of(struct fid *fid)
{
	switch (fid->fclass) {
	case FI_CLASS_AV:
		return mv_av_of(fid)->domain;
	case FI_CLASS_CQ:
		return mv_cq_of(fid)->domain;
	case FI_CLASS_CNTR:
		return mv_cntr_of(fid)->domain;
	case FI_CLASS_STX_CTX:
		return mv_stx_of(fid)->domain;
	default:
		return mv_is_handle(fid) ? mv_handle_of(fid)->domain : NULL;
	}
}

int mv_domain_check_member(const struct mv_domain *domain, struct fid *fid, size_t class)
{
	if (!fid || fid->fclass != class)
		return mv_refuse(FI_EINVAL, "an object is missing, or of the wrong kind");
	if (owner_of(fid) != domain)
		return mv_refuse(FI_EINVAL, "an object does not belong to this domain");
	return 0;
}

static int domain_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct mv_domain *domain = mv_container_of(fid, struct mv_domain, fid.fid);
	int error;

	if (flags & ~REG_MR)
		return mv_refuse(FI_EBADFLAGS, "fi_domain_bind takes no flag but FI_REG_MR");
	mv_engine_lock(&domain->engine);
	error = mv_eq_attach(&domain->eq, other);
	if (!error)
		domain->reports_registrations = flags;
	mv_engine_unlock(&domain->engine);
	return error;
}

static int domain_control(struct fid *fid, int command, void *argument)
{
	struct mv_domain *domain = mv_container_of(fid, struct mv_domain, fid.fid);

	switch (command) {
	case FI_QUEUE_WORK:
		return mv_deferred_queue(domain, argument);
	case FI_CANCEL_WORK:
		return mv_deferred_cancel(domain, argument);
	case FI_FLUSH_WORK:
		return mv_deferred_flush(domain, argument);
	case FI_MAP_RAW_MR:
		return mv_mr_map_raw(argument);
	case FI_UNMAP_KEY:
		/* A mapped key is the raw key's own bytes, and holds nothing. */
		return 0;
	default:
		return mv_no_control(fid, command, argument);
	}
}

static int domain_endpoint2(struct fid_domain *fid, struct fi_info *info, struct fid_ep **result,
			    uint64_t flags, void *context)
{
	if (flags)
		return mv_refuse(FI_EBADFLAGS, "fi_endpoint2 supports no flags");
	return mv_endpoint_open(fid, info, result, context);
}

static int domain_close(struct fid *fid)
{
	struct mv_domain *domain = mv_container_of(fid, struct mv_domain, fid.fid);
	int result;

	if (mv_object_stays(&domain->object, "domain", &result))
		return result;
	mv_engine_lock(&domain->engine);
	if (domain->nics)
		mv_nics_close(domain->nics);
	mv_engine_unlock(&domain->engine);
	mv_engine_close(&domain->engine);
	mv_ids_fini(&domain->windows.ids);
	mv_agenda_fini(&domain->agenda);
	mv_eq_detach(domain->eq);
	mv_object_fini(&domain->object);
	fi_freeinfo(domain->info);
	free(domain);
	return 0;
}

static struct fi_ops fid_ops = MV_FID_OPS(domain_close, domain_bind, domain_control);

static struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = mv_av_open,
	.cq_open = mv_cq_open,
	.endpoint = mv_endpoint_open,
	.scalable_ep = mv_endpoint_open_scalable,
	.cntr_open = mv_cntr_open,
	.poll_open = mv_poll_set_open,
	.stx_ctx = mv_stx_open,
	.srx_ctx = mv_srx_open,
	.query_atomic = mv_atomic_query,
	.query_collective = mv_no_query_collective,
	.endpoint2 = domain_endpoint2,
};

static int start(struct mv_domain *domain)
{
	const struct mv_rails *rails;
	int error = mv_rails_find(&rails);

	if (!error)
		error = mv_engine_open(&domain->engine,
				       domain->info->domain_attr->threading == FI_THREAD_DOMAIN);
	if (error)
		return error;
	mv_engine_lock(&domain->engine);
	error = mv_nics_open(&domain->engine, rails, &domain->nics);
	mv_engine_unlock(&domain->engine);
	if (error)
		mv_engine_close(&domain->engine);
	return error;
}

int mv_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **result,
		   void *context)
{
	struct mv_domain *domain;
	int error;

	if (!info || !info->domain_attr)
		return mv_refuse(FI_EINVAL, "fi_domain needs an fi_info from fi_getinfo");
	if (info->addr_format != FI_FORMAT_UNSPEC && info->addr_format != FI_SOCKADDR &&
	    !mv_address_size(info->addr_format, NULL))
		return mv_refuse(FI_EINVAL, "address format %u is not supported",
				 info->addr_format);
	domain = calloc(1, sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	domain->info = fi_dupinfo(info);
	error = domain->info ? start(domain) : -FI_ENOMEM;
	if (error) {
		fi_freeinfo(domain->info);
		free(domain);
		return error;
	}
	if (info->addr_format == FI_FORMAT_UNSPEC)
		domain->info->addr_format = FI_ADDR_MPIVERBS;
	domain->fid =
		(struct fid_domain){{FI_CLASS_DOMAIN, context, &fid_ops}, &domain_ops, &mv_mr_ops};
	domain->fabric = mv_fabric_of(fabric);
	domain->windows.nics = domain->nics;
	domain->windows.scalable =
		(info->caps & FI_RMA_EVENT) &&
		!(info->domain_attr->mr_mode & (MV_MR_BASIC | FI_MR_VIRT_ADDR | FI_MR_PROV_KEY));
	mv_agenda_init(&domain->agenda, &domain->engine);
	mv_object_init(&domain->object, &domain->fabric->object);
	*result = &domain->fid;
	return 0;
}
