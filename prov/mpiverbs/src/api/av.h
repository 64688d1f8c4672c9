/* Address vectors. A map is a table too: each fi_addr_t is an index in the book. */
#ifndef MV_API_AV_H
#define MV_API_AV_H

#include "api/domain.h"
#include "proto/proto.h"

/* A receive context's number has 16 bits on the wire. */
#define MV_CONTEXT_BITS_MAX 16

struct mv_av {
	struct fid_av fid;
	struct mv_book book;
	uint64_t index_mask; /* the bits of an fi_addr_t that name no receive context */
	unsigned context_bits;
	struct mv_journal *journal; /* NULL unless the vector is named */
	struct mv_client client;    /* follows the journal */
	fi_addr_t *map;		    /* a named vector's map_addr */
	struct mv_list endpoints;
	struct mv_object object;
	struct mv_domain *domain;
	struct mv_eq *eq;
	uint64_t flags;
};

static inline struct mv_av *mv_av_of(struct fid *fid)
{
	return mv_container_of(fid, struct mv_av, fid.fid);
}

int mv_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **result,
	       void *context);

/* The calls below need the engine's lock. */

/* Makes the changes that other users of a named vector have made. */
MV_NOINLINE int mv_av_catch_up(struct mv_av *av);

/* The receive context that fi_rx_addr put into an address. */
static inline uint16_t mv_av_context(const struct mv_av *av, fi_addr_t address)
{
	return av->context_bits ? (uint16_t)(address >> (64 - av->context_bits)) : 0;
}

/* For av_insert.c. Changes are made between mv_av_begin, if that succeeds, and mv_av_end. */
int mv_av_begin(struct mv_av *av);
void mv_av_end(struct mv_av *av);
ssize_t mv_av_add(struct mv_av *av, const struct mv_name *name);

int mv_av_insert(struct fid_av *fid, const void *addresses, size_t count, fi_addr_t *results,
		 uint64_t flags, void *context);
int mv_av_insert_service(struct fid_av *fid, const char *node, const char *service,
			 fi_addr_t *result, uint64_t flags, void *context);
int mv_av_insert_range(struct fid_av *fid, const char *node, size_t nodes, const char *service,
		       size_t services, fi_addr_t *results, uint64_t flags, void *context);

#endif
