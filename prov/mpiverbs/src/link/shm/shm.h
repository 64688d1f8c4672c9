/* The shared-memory link. Each call is the one of the same name in link/link.h. */
#ifndef MV_LINK_SHM_SHM_H
#define MV_LINK_SHM_SHM_H

#include "link/channel.h"

/* Listens under link->name and sets link->shm. -FI_EADDRINUSE, unsaid, if the name is taken. */
int mv_shm_open(struct mv_link *link);
int mv_shm_start(struct mv_shm *shm);
/* The link's channels have been failed already. */
void mv_shm_close(struct mv_shm *shm);

bool mv_shm_progress(struct mv_shm *shm);
uint64_t mv_shm_tick(struct mv_shm *shm, uint64_t now);
void mv_shm_arm(struct mv_shm *shm);
bool mv_shm_settle(struct mv_shm *shm);
void mv_shm_report(const struct mv_shm *shm);

/*
 * -FI_ECONNREFUSED, unsaid, if the peer's socket cannot be reached and this is not the
 * `last_resort`: the NIC is used instead. As the last resort the channel is made anyway, and fails
 * later: a sockaddr name may get its listener within the timeout, a native name never.
 */
int mv_shm_connect(struct mv_shm *shm, const struct mv_name *name, bool last_resort,
		   struct mv_channel **channel);
void mv_shm_fail(struct mv_channel *channel, int error, const char *reason);

size_t mv_shm_part(struct mv_channel *channel, size_t left);
struct mv_record *mv_shm_reserve(struct mv_channel *channel, size_t length);
void mv_shm_commit(struct mv_channel *channel, struct mv_record *record, size_t length);
void mv_shm_flush(struct mv_channel *channel, struct mv_bulk *bulk);

void mv_shm_fill(struct mv_channel *channel, void *to, const void *from, size_t length);

void *mv_shm_expose(struct mv_channel *channel, const void *buffer, size_t length,
		    struct mv_key *key);
void mv_shm_conceal(struct mv_channel *channel, void *exposure);
bool mv_shm_fetch(struct mv_channel *channel, struct mv_bulk *bulk);

#endif
