/*
 * RDMA reads and writes between user buffers, in chunks over the lanes that have a key.
 *
 * A transfer's `pending` counts its works, and one more while it is on a list of the channel. A
 * failed chunk fails the transfer, and the protocol then copies.
 */
#include <string.h>

#include "link/verbs/state.h"

#define CHUNK_MAX MV_MIB
/* Packets share the queue, and must not wait behind more than this. */
#define IN_FLIGHT_MAX (4 * MV_MIB)
#define STRIPE_MIN (128 * MV_KIB)

static unsigned count_rails(const struct mv_verbs_channel *channel)
{
	unsigned theirs = 0;

	for (unsigned i = 0; channel->greeted && i < MV_RAILS_MAX; i++)
		theirs += !!channel->contact[i].family;
	return mv_min(theirs, channel->verbs->nics->rails->count);
}

static struct ibv_mr *pin(void *region, const struct mv_port *port)
{
	return mv_region_mr(region, port->device->index, port->device->job_pd.handle);
}

void *mv_verbs_expose(struct mv_channel *base, const void *buffer, size_t length,
		      struct mv_key *key)
{
	struct mv_verbs_channel *channel = mv_verbs_channel_of(base);
	struct mv_cache *cache = channel->verbs->nics->cache;
	/* While the membership is unknown a key does no harm: an external peer's QP refuses it. */
	struct mv_region *region =
		channel->membership == MV_MEMBERSHIP_EXTERNAL
			? NULL
			: mv_cache_acquire(cache, buffer, length, MV_ACCESS_EXPOSED);
	/* Short of striping, the peer reads through the lane that its packets take. */
	bool all = !channel->lane || channel->heard_on == MV_RAILS_MAX ||
		   (length >= STRIPE_MIN && count_rails(channel) > 1);
	struct mv_key result = {.address = (uintptr_t)buffer};

	if (!region)
		return NULL;
	mv_each_lane(channel, lane)
	{
		unsigned rail = lane->port->index;
		struct ibv_mr *mr =
			all || rail == channel->heard_on ? pin(region, lane->port) : NULL;

		if (mr) {
			result.valid |= 1U << rail;
			result.part[rail] = mr->rkey;
		}
	}
	if (!result.valid) {
		mv_cache_release(cache, region);
		return NULL;
	}
	*key = result;
	return region;
}

void mv_verbs_conceal(struct mv_channel *base, void *exposure)
{
	mv_cache_release(mv_verbs_channel_of(base)->verbs->nics->cache, exposure);
}

static void release(struct mv_verbs_channel *channel, struct mv_bulk *bulk)
{
	if (--bulk->pending)
		return;
	if (bulk->handle)
		mv_cache_release(channel->verbs->nics->cache, bulk->handle);
	mv_list_append(&channel->finished, &bulk->member);
	mv_verbs_schedule(channel, 0);
}

static bool has_key(const struct mv_lane *lane, const struct mv_bulk *bulk)
{
	return lane->up && (bulk->key.valid >> lane->remote & 1);
}

static struct mv_lane *first_lane(struct mv_verbs_channel *channel, const struct mv_bulk *bulk)
{
	mv_each_lane(channel, lane) if (has_key(lane, bulk)) return lane;
	return NULL;
}

/* A transfer with no region is small, and goes inline or through a packet buffer. */
static bool describe_local(struct mv_work *work, struct mv_post *post)
{
	struct mv_bulk *bulk = work->bulk;
	struct mv_port *port = work->lane->port;
	bool write = post->opcode == IBV_WR_RDMA_WRITE;
	struct ibv_mr *mr = NULL;

	if (write && work->length <= work->lane->qp->inline_size) {
		post->flags |= IBV_SEND_INLINE;
		return true;
	}
	if (bulk->handle) {
		mr = pin(bulk->handle, port);
	} else if ((work->packet =
			    mv_verbs_take_packet(work->lane->channel, work->length, false))) {
		mr = mv_packet_mr(work->packet, &port->device->job_pd);
		post->buffer = work->packet->header;
		if (write)
			memcpy(work->packet->header, bulk->local, work->length);
	}
	if (mr)
		post->lkey = mr->lkey;
	return mr;
}

static void post_chunk(struct mv_lane *lane, struct mv_bulk *bulk, size_t length)
{
	struct mv_work *work = mv_lane_expect(lane, bulk);
	bool last = bulk->started + length == bulk->length;
	struct mv_post post = {
		.opcode = bulk->kind == MV_BULK_READ ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
		.flags = last && bulk->kind == MV_BULK_VISIBLE_WRITE ? 0 : IBV_SEND_SIGNALED,
		.buffer = (char *)bulk->local + bulk->started,
		.length = (uint32_t)length,
		.address = bulk->key.address + bulk->offset + bulk->started,
		.rkey = bulk->key.part[lane->remote],
		.srq = lane->srq,
	};

	if (!work) {
		bulk->failed = true;
		return;
	}
	work->length = (uint32_t)length;
	bulk->pending++;
	bulk->started += length;
	mv_stripe_on_start(lane, length);
	if (describe_local(work, &post)) {
		mv_qp_post(lane->qp, post);
	} else {
		mv_list_unlink(&work->member);
		mv_work_end(work, false);
	}
}

void mv_bulk_on_chunk(struct mv_work *work, bool succeeded)
{
	struct mv_lane *lane = work->lane;
	struct mv_bulk *bulk = work->bulk;

	if (work->length)
		mv_stripe_on_end(lane, work->length, succeeded);
	if (!succeeded) {
		bulk->failed = true;
	} else if (bulk->kind != MV_BULK_READ) {
		lane->port->counts.bytes_written += work->length;
	} else {
		lane->port->counts.bytes_read += work->length;
		if (work->packet)
			memcpy(bulk->local, work->packet->header, work->length);
	}
	release(lane->channel, bulk);
	if (!mv_list_empty(&lane->channel->unstarted))
		mv_verbs_schedule(lane->channel, 0);
}

static size_t next_chunk(struct mv_lane *lane, unsigned usable, const struct mv_bulk *bulk)
{
	size_t left = bulk->length - bulk->started;

	if (bulk->failed || !left || !(usable >> lane->port->index & 1))
		return 0;
	if (usable & (usable - 1))
		left = mv_stripe_share(lane, usable, left);
	else if (lane->in_flight >= IN_FLIGHT_MAX)
		return 0;
	left = mv_min(left, mv_min(CHUNK_MAX, lane->port->message_max));
	return left && mv_lane_has_room(lane) ? left : 0;
}

/* True once nothing of it is left to start. */
static bool start_chunks(struct mv_verbs_channel *channel, struct mv_bulk *bulk)
{
	unsigned usable = 0;
	bool moved = true;

	mv_each_lane(channel,
		     lane) if (has_key(lane, bulk) && (!usable || bulk->length >= STRIPE_MIN / 2))
		usable |= 1U << lane->port->index;
	bulk->failed |= !usable;
	while (moved) {
		moved = false;
		mv_each_lane(channel, lane)
		{
			size_t length = next_chunk(lane, usable, bulk);

			if (length)
				post_chunk(lane, bulk, length);
			moved |= length;
		}
	}
	return bulk->failed || bulk->started == bulk->length;
}

static void on_started(struct mv_verbs_channel *channel, struct mv_bulk *bulk)
{
	if (bulk->kind == MV_BULK_VISIBLE_WRITE && !bulk->failed) {
		mv_list_append(&channel->unflushed, &bulk->member);
		mv_verbs_schedule(channel, 0);
	} else {
		release(channel, bulk);
	}
}

static MV_NOINLINE void start_waiting(struct mv_verbs_channel *channel)
{
	while (!mv_list_empty(&channel->unstarted) &&
	       start_chunks(channel, mv_list_first(&channel->unstarted, struct mv_bulk, member)))
		on_started(channel, mv_list_take(&channel->unstarted, struct mv_bulk, member));
}

/* An HCA acks a write before it reaches memory, but answers a read only after all earlier ones. */
static void flush_writes(struct mv_verbs_channel *channel)
{
	struct mv_lane *lane =
		first_lane(channel, mv_list_first(&channel->unflushed, struct mv_bulk, member));
	struct ibv_mr *mr = lane ? mv_packet_mr(channel->ack, lane->qp->pd) : NULL;

	if (lane && !mv_lane_has_room(lane))
		return;
	while (!mv_list_empty(&channel->unflushed)) {
		struct mv_bulk *bulk = mv_list_take(&channel->unflushed, struct mv_bulk, member);

		if (!mr || !mv_lane_expect(lane, bulk)) {
			bulk->failed = true;
			release(channel, bulk);
		}
	}
	/* The byte lands behind the ack's header, where nothing is kept. */
	if (mr)
		mv_qp_post(lane->qp, (struct mv_post){IBV_WR_RDMA_READ, IBV_SEND_SIGNALED,
						      channel->ack->header + 1, 1, mr->lkey,
						      channel->flush_address, channel->flush_key,
						      .srq = lane->srq});
	else if (lane) /* The last chunks are not signalled. */
		mv_lane_nudge(lane);
}

void mv_bulk_pump(struct mv_verbs_channel *channel)
{
	if (!mv_list_empty(&channel->unstarted))
		start_waiting(channel);
	if (!mv_list_empty(&channel->unflushed))
		flush_writes(channel);
}

static bool start(struct mv_verbs_channel *channel, struct mv_bulk *bulk, enum mv_bulk_kind kind)
{
	struct mv_lane *lane = first_lane(channel, bulk);

	if (!lane)
		return false;
	bulk->handle = NULL;
	if (bulk->length > MV_RECORD_PAYLOAD) {
		bulk->handle =
			mv_cache_acquire(channel->verbs->nics->cache, bulk->local, bulk->length,
					 kind == MV_BULK_READ ? MV_ACCESS_SINK : MV_ACCESS_SOURCE);
		if (!bulk->handle)
			return false;
	}
	bulk->kind = kind;
	bulk->started = 0;
	bulk->pending = 1;
	bulk->failed = false;
	/* A small transfer is one chunk, and needs no sharing out. */
	if (!bulk->handle && bulk->length <= lane->port->message_max &&
	    mv_list_empty(&channel->unstarted) && mv_qp_has_room(lane->qp)) {
		post_chunk(lane, bulk, bulk->length);
		on_started(channel, bulk);
	} else {
		mv_list_append(&channel->unstarted, &bulk->member);
		start_waiting(channel);
	}
	mv_verbs_start_timers(channel);
	return true;
}

bool mv_verbs_fetch(struct mv_channel *base, struct mv_bulk *bulk)
{
	struct mv_verbs_channel *channel = mv_verbs_channel_of(base);

	if (channel->membership != MV_MEMBERSHIP_JOB)
		return false;
	if (bulk->length >= STRIPE_MIN / 2 && (bulk->key.valid & (bulk->key.valid - 1)) &&
	    !channel->wants_rails) {
		channel->wants_rails = true;
		mv_verbs_schedule(channel, MV_DUTY_DIAL);
	}
	return start(channel, bulk, MV_BULK_READ);
}

/* A window's key is for one rail. An offer has all, so what is worth striping goes in records. */
bool mv_verbs_access(struct mv_channel *base, struct mv_bulk *bulk, enum mv_bulk_kind kind)
{
	struct mv_verbs_channel *channel = mv_verbs_channel_of(base);

	if (channel->membership != MV_MEMBERSHIP_JOB)
		return false;
	bulk->key.valid = 1;
	/* A fence behind it would take the packets' lane, and nothing orders two cards. */
	if (kind == MV_BULK_WRITE && first_lane(channel, bulk) != channel->lane)
		kind = MV_BULK_VISIBLE_WRITE;
	if (kind == MV_BULK_VISIBLE_WRITE && !channel->flush_address)
		kind = MV_BULK_WRITE;
	return channel->greeted && (bulk->length < STRIPE_MIN || count_rails(channel) < 2) &&
	       start(channel, bulk, kind);
}

void mv_bulk_on_landed(struct mv_verbs_channel *channel, uint32_t landed)
{
	if (mv_precedes(channel->landed, landed))
		channel->landed = landed;
	if (mv_unlikely(!mv_list_empty(&channel->unlanded)))
		mv_verbs_schedule(channel, 0);
}

void mv_bulk_report(struct mv_verbs_channel *channel)
{
	while (!mv_list_empty(&channel->unlanded)) {
		struct mv_bulk *flush = mv_list_first(&channel->unlanded, struct mv_bulk, member);
		bool landed = !mv_precedes(channel->landed, (uint32_t)flush->started);

		if (!landed && !channel->ending)
			break;
		mv_list_pop(&channel->unlanded);
		flush->done(flush, landed);
	}
	while (!mv_list_empty(&channel->finished)) {
		struct mv_bulk *bulk = mv_list_take(&channel->finished, struct mv_bulk, member);

		bulk->done(bulk, !bulk->failed);
	}
}

/* With no lane left, whatever waits for one fails. */
void mv_bulk_fail_all(struct mv_verbs_channel *channel)
{
	mv_bulk_pump(channel);
	do
		mv_bulk_report(channel);
	while (!mv_list_empty(&channel->unlanded));
}
