/* The one interface that the protocol sees of shared memory and verbs. See also channel.h. */
#ifndef MV_LINK_LINK_H
#define MV_LINK_LINK_H

#include <string.h>

#include "link/shm/shm.h"
#include "link/verbs/verbs.h"

/*
 * Takes a name: a sockaddr one at `source` (port 0: any), or with NULL a native one. Peers that
 * call wait until mv_link_start. The caller has set `engine`, `rails` and `secret`.
 */
int mv_link_open(struct mv_link *link, struct mv_nics *nics, const struct mv_contact *source);
int mv_link_start(struct mv_link *link);
/* Fails each channel with FI_ECANCELED. */
void mv_link_close(struct mv_link *link);

/* These four are as in struct mv_client. */
MV_INLINE bool mv_link_progress(struct mv_link *link)
{
	bool busy = link->shm && mv_shm_progress(link->shm);

	return (link->verbs && mv_verbs_progress(link->verbs)) || busy;
}

uint64_t mv_link_tick(struct mv_link *link, uint64_t now);
void mv_link_arm(struct mv_link *link);
bool mv_link_settle(struct mv_link *link);

/* Says the statistics. */
void mv_link_report(const struct mv_link *link);

/* Finds or makes the channel to a peer. It takes records at once, and connects meanwhile. */
int mv_link_connect(struct mv_link *link, const struct mv_name *name, struct mv_channel **channel);

/* The longest message that should now be pushed whole. It is at least the eager limit. */
static inline size_t mv_channel_push_limit(struct mv_channel *channel)
{
	return channel->local ? channel->eager_limit : mv_verbs_push_limit(channel);
}

/* How much of the `left` bytes of a payload should follow the next record's header. */
static inline size_t mv_channel_part(struct mv_channel *channel, size_t header_size, size_t left)
{
	if (!channel->local)
		return mv_verbs_part(channel, header_size, left);
	return header_size + left <= MV_RECORD_MAX ? left
						   : mv_min(left, mv_shm_part(channel, left));
}

/* Raises `awaited` for an operation that may send nothing. */
static inline void mv_channel_await(struct mv_channel *channel)
{
	channel->awaited++;
	if (!channel->local)
		mv_verbs_await(channel);
}

/* Has the peer's life probed for a while, although no operation is counted. */
static inline void mv_channel_watch(struct mv_channel *channel, uint64_t until)
{
	channel->watched_until = until;
	if (!channel->local)
		mv_verbs_await(channel);
}

/*
 * Room for a record of `length` bytes, to be filled and then committed with no other call between.
 * The most is MV_RECORD_MAX, or a header and what mv_channel_part has just given. NULL when the
 * channel is full: mv_on_writable follows. `more`: another record comes soon, so this one may wait
 * for it until the next progress run.
 */
MV_INLINE struct mv_record *mv_channel_reserve(struct mv_channel *channel, size_t length, bool more)
{
	return channel->local ? mv_shm_reserve(channel, length)
			      : mv_verbs_reserve(channel, length, more);
}

MV_INLINE void mv_channel_commit(struct mv_channel *channel, struct mv_record *record,
				 size_t length)
{
	if (channel->local)
		mv_shm_commit(channel, record, length);
	else
		mv_verbs_commit(channel, record, length);
}

/* Copies MV_COPY_LONG_MIN bytes or more into a reserved record. */
static inline void mv_channel_fill(struct mv_channel *channel, void *to, const void *from,
				   size_t length)
{
	if (channel->local)
		mv_shm_fill(channel, to, from, length);
	else
		memcpy(to, from, length);
}

/* Whether a record that is committed to a ready channel is thereby in the peer's memory. */
static inline bool mv_channel_lands_at_once(const struct mv_channel *channel)
{
	return channel->local;
}

/*
 * Done when each record committed so far is in the peer's memory, which needs nothing of its CPU
 * once the channel is ready. Only `done` is set by the caller. It fails only with the channel.
 */
static inline void mv_channel_flush(struct mv_channel *channel, struct mv_bulk *bulk)
{
	if (channel->local)
		mv_shm_flush(channel, bulk);
	else
		mv_verbs_flush(channel, bulk);
}

/*
 * Lets the peer fetch from a buffer until it is concealed, which must be no later than
 * mv_on_failed. NULL, with the key untouched, where a copy through records is the better way.
 */
static inline void *mv_channel_expose(struct mv_channel *channel, const void *buffer, size_t length,
				      struct mv_key *key)
{
	return channel->local ? mv_shm_expose(channel, buffer, length, key)
			      : mv_verbs_expose(channel, buffer, length, key);
}

static inline void mv_channel_conceal(struct mv_channel *channel, void *exposure)
{
	if (channel->local)
		mv_shm_conceal(channel, exposure);
	else
		mv_verbs_conceal(channel, exposure);
}

/* Whether concealing fails the peer's fetch. A cached registration goes on serving it. */
static inline bool mv_channel_conceals_at_once(const struct mv_channel *channel)
{
	return channel->local;
}

/* Starts to read from a buffer that the peer exposed. False where a copy is the better way. */
static inline bool mv_channel_fetch(struct mv_channel *channel, struct mv_bulk *bulk)
{
	return channel->local ? mv_shm_fetch(channel, bulk) : mv_verbs_fetch(channel, bulk);
}

/*
 * Starts an RDMA read or write of a peer's window, past its CPU. key.address is the remote address
 * and key.part[0] what mv_nics_register gave the peer.
 * False where the access must go through records.
 */
static inline bool mv_channel_access(struct mv_channel *channel, struct mv_bulk *bulk,
				     enum mv_bulk_kind kind)
{
	return !channel->local && mv_verbs_access(channel, bulk, kind);
}

#endif
