/* The verbs link. Each call is the one of the same name in link/link.h. */
#ifndef MV_LINK_VERBS_VERBS_H
#define MV_LINK_VERBS_VERBS_H

#include "link/channel.h"

/* A domain's devices: their contexts, protection domains and registration cache. */
struct mv_nics;

/* Gives NULL where there are no rails. Both need the engine's lock. */
int mv_nics_open(struct mv_engine *engine, const struct mv_rails *rails, struct mv_nics **nics);
void mv_nics_close(struct mv_nics *nics);

/*
 * The registrations are shared by the domain's endpoints, so they are open to one job only: the
 * first that an endpoint has. Returns `job_key` if it is that job's, and otherwise 0.
 */
uint64_t mv_nics_claim_for_job(struct mv_nics *nics, uint64_t job_key);

/*
 * Opens memory to the job's RDMA through the first rail, and gives its key, which is never 0. NULL
 * if it cannot be pinned. `access` holds FI_REMOTE_READ, FI_REMOTE_WRITE or both.
 */
void *mv_nics_register(struct mv_nics *nics, void *base, size_t length, uint64_t access,
		       uint32_t *key);
void mv_nics_deregister(void *registration);

/*
 * Listens on each rail, and sets link->verbs and the contacts in link->name. With `source`, the
 * rail of that address comes first and listens on its port; if there is none, nothing is opened.
 */
int mv_verbs_open(struct mv_link *link, struct mv_nics *nics, const struct mv_contact *source);
int mv_verbs_start(struct mv_verbs *verbs);
/* The link's channels have been failed already. */
void mv_verbs_close(struct mv_verbs *verbs);

bool mv_verbs_progress(struct mv_verbs *verbs);
uint64_t mv_verbs_tick(struct mv_verbs *verbs, uint64_t now);
void mv_verbs_arm(struct mv_verbs *verbs);
bool mv_verbs_settle(struct mv_verbs *verbs);
void mv_verbs_report(const struct mv_verbs *verbs);

int mv_verbs_connect(struct mv_verbs *verbs, const struct mv_name *name,
		     struct mv_channel **channel);
/* For a peer that has called us first, and may not have said where it listens. */
void mv_verbs_learn_name(struct mv_channel *channel, const struct mv_name *name);
void mv_verbs_await(struct mv_channel *channel);
MV_NOINLINE void mv_verbs_fail(struct mv_channel *channel, int error, const char *reason);

size_t mv_verbs_push_limit(struct mv_channel *channel);
size_t mv_verbs_part(struct mv_channel *channel, size_t header_size, size_t left);
struct mv_record *mv_verbs_reserve(struct mv_channel *channel, size_t length, bool more);
void mv_verbs_commit(struct mv_channel *channel, struct mv_record *record, size_t length);
void mv_verbs_flush(struct mv_channel *channel, struct mv_bulk *bulk);

void *mv_verbs_expose(struct mv_channel *channel, const void *buffer, size_t length,
		      struct mv_key *key);
void mv_verbs_conceal(struct mv_channel *channel, void *exposure);
bool mv_verbs_fetch(struct mv_channel *channel, struct mv_bulk *bulk);
bool mv_verbs_access(struct mv_channel *channel, struct mv_bulk *bulk, enum mv_bulk_kind kind);

#endif
