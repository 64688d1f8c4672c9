/* The domain: every rail, under one engine whose lock guards all the domain's objects. */
#ifndef MV_API_DOMAIN_H
#define MV_API_DOMAIN_H

#include <rdma/fi_domain.h>

#include "api/agenda.h"
#include "api/fabric.h"
#include "proto/window.h"

struct mv_domain {
	struct fid_domain fid;
	struct mv_engine engine;
	struct mv_object object;
	struct mv_fabric *fabric;
	struct fi_info *info; /* our copy; its addr_format is never FI_FORMAT_UNSPEC */
	struct mv_nics *nics;
	struct mv_windows windows;
	struct mv_agenda agenda;
	struct mv_eq *eq;	    /* or NULL */
	bool reports_registrations; /* FI_REG_MR */
};

static inline struct mv_domain *mv_domain_of(struct fid_domain *fid)
{
	return mv_container_of(fid, struct mv_domain, fid);
}

int mv_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **result,
		   void *context);

/* 0 if `fid` is an open object of that class in this domain. Logs the cause otherwise. */
int mv_domain_check_member(const struct mv_domain *domain, struct fid *fid, size_t class);

#endif
