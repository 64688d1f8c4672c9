#include "api/mr.h"

#include <stdlib.h>

#include "api/cntr.h"
#include "api/eq.h"
#include "api/handle.h"

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

struct mv_mr {
	struct fid_mr fid;
	struct mv_object object;
	struct mv_domain *domain;
	bool remote, counted;
	struct mv_window window; /* open if `remote` */
};

static struct mv_mr *mr_of(struct fid *fid)
{
	return mv_container_of(fid, struct mv_mr, fid.fid);
}

static int bind_counter(struct mv_mr *mr, struct fid *other, uint64_t flags)
{
	int error = mv_domain_check_member(mr->domain, other, FI_CLASS_CNTR);

	if (error)
		return error;
	if (flags != FI_REMOTE_WRITE)
		return mv_refuse(FI_EBADFLAGS, "a region's counter counts FI_REMOTE_WRITE only");
	if (!mr->counted)
		return mv_refuse(FI_EINVAL, "counting needs FI_RMA_EVENT on the domain or region");
	if (mr->window.counter)
		return mv_refuse(FI_EINVAL, "the region has a counter already");
	mv_cntr_attach(&mr->window.counter, mv_cntr_of(other));
	return 0;
}

static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct mv_mr *mr = mr_of(fid);
	int error;

	/* Each endpoint of the domain reaches the region already. */
	if (other && mv_is_handle(other))
		return mv_domain_check_member(mr->domain, other, other->fclass);
	mv_engine_lock(&mr->domain->engine);
	error = bind_counter(mr, other, flags);
	mv_engine_unlock(&mr->domain->engine);
	return error;
}

static int give_raw(const struct mv_mr *mr, struct fi_mr_raw_attr *raw)
{
	size_t room = *raw->key_size;

	*raw->key_size = sizeof(mr->fid.key);
	if (room < sizeof(mr->fid.key))
		return -FI_ETOOSMALL;
	*raw->base_addr = mr->domain->windows.scalable ? 0 : (uintptr_t)mr->window.base;
	memcpy(raw->raw_key, &mr->fid.key, sizeof(mr->fid.key));
	return 0;
}

int mv_mr_map_raw(struct fi_mr_map_raw *map)
{
	if (map->key_size != sizeof(*map->key))
		return mv_refuse(FI_EINVAL, "a raw key has 8 bytes, not %zu", map->key_size);
	memcpy(map->key, map->raw_key, sizeof(*map->key));
	return 0;
}

static int mr_control(struct fid *fid, int command, void *argument)
{
	switch (command) {
	case FI_ENABLE:
		/* A region is enabled from the start. */
		return 0;
	case FI_GET_RAW_MR:
		return give_raw(mr_of(fid), argument);
	default:
		return mv_no_control(fid, command, argument);
	}
}

static int mr_close(struct fid *fid)
{
	struct mv_mr *mr = mr_of(fid);
	int result;

	if (mv_object_stays(&mr->object, "memory region", &result))
		return result;
	if (mr->remote || mr->window.counter) {
		mv_engine_lock(&mr->domain->engine);
		if (mr->remote)
			mv_window_close(&mr->window);
		mv_cntr_detach(&mr->window.counter);
		mv_engine_unlock(&mr->domain->engine);
	}
	mv_object_fini(&mr->object);
	free(mr);
	return 0;
}

static struct fi_ops fid_ops = MV_FID_OPS(mr_close, mr_bind, mr_control);

static int check(const struct iovec *iov, size_t count, uint64_t offset, uint64_t flags)
{
	if (count > 1 || (count && !iov))
		return mv_refuse(FI_EINVAL, "a region is one buffer: mr_iov_limit is 1");
	if (count && iov->iov_len > UINTPTR_MAX - (uintptr_t)iov->iov_base)
		return mv_refuse(FI_EINVAL, "the region runs past the end of memory");
	if (offset)
		return mv_refuse(FI_EINVAL, "a region's offset is reserved, and must be 0");
	if (flags & ~FI_RMA_EVENT)
		return mv_refuse(FI_EBADFLAGS, "a region takes no flag but FI_RMA_EVENT");
	return 0;
}

static int open_window(struct mv_mr *mr, struct iovec range, uint64_t access)
{
	struct mv_domain *domain = mr->domain;
	int error;

	mv_engine_lock(&domain->engine);
	error = mv_window_open(&mr->window, &domain->windows, range.iov_base, range.iov_len,
			       access & REMOTE_ACCESS, mr->counted);
	mv_engine_unlock(&domain->engine);
	return error;
}

/* Hands the region over, with an event where the domain was bound with FI_REG_MR. */
static int announce(struct mv_mr *mr, struct fid_mr **result)
{
	struct fi_eq_entry entry = {.fid = &mr->fid.fid, .context = mr->fid.fid.context};
	int error = 0;

	*result = &mr->fid;
	if (mr->domain->reports_registrations)
		error = mv_eq_report(mr->domain->eq, FI_MR_COMPLETE, &entry, 0);
	if (error)
		mr_close(&mr->fid.fid);
	return error;
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **result,
		   void *context)
{
	struct mv_domain *domain = mv_container_of(fid, struct mv_domain, fid.fid);
	struct mv_mr *mr;
	int error = check(iov, count, offset, flags);

	if (error)
		return error;
	mr = calloc(1, sizeof(*mr));
	if (!mr)
		return -FI_ENOMEM;
	mr->domain = domain;
	mr->remote = access & REMOTE_ACCESS;
	mr->counted = (domain->info->caps | flags) & FI_RMA_EVENT;
	mr->window.key = requested_key;
	if (mr->remote)
		error = open_window(mr, count ? *iov : (struct iovec){}, access);
	if (error) {
		free(mr);
		return error;
	}
	mr->fid = (struct fid_mr){{FI_CLASS_MR, context, &fid_ops}, mr, mr->window.key};
	mv_object_init(&mr->object, &domain->object);
	return announce(mr, result);
}

static int mr_reg(struct fid *fid, const void *buffer, size_t length, uint64_t access,
		  uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **result,
		  void *context)
{
	struct iovec iov = {(void *)buffer, length};

	return mr_regv(fid, &iov, 1, access, offset, requested_key, flags, result, context);
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **result)
{
	struct mv_domain *domain = mv_container_of(fid, struct mv_domain, fid.fid);

	if (!attr)
		return mv_refuse(FI_EINVAL, "fi_mr_regattr needs attributes");
	/* `iface` is not read: without FI_HMEM it means nothing, and may be uninitialised. */
	if (domain->fabric->fid.api_version >= FI_VERSION(1, 5) && attr->auth_key_size)
		return mv_refuse(FI_ENOSYS, "a region cannot have an auth_key of its own");
	return mr_regv(fid, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
		       attr->requested_key, flags, result, attr->context);
}

struct fi_ops_mr mv_mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
