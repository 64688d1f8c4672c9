/* The start and the end of a shared-memory channel, and how it calls its peer's attention. */
#include <errno.h>
#include <string.h>

#include "base/fork.h"
#include "base/settings.h"
#include "link/shm/state.h"

#define EAGER_LIMIT (64 * MV_KIB)
#define FIRST_SLOTS 16

static bool find_slot(struct mv_shm *shm)
{
	uint32_t count = mv_max(2 * shm->slot_count, FIRST_SLOTS);
	struct mv_shm_channel **slots;

	for (; shm->first_free_slot < shm->slot_count; shm->first_free_slot++)
		if (!shm->slots[shm->first_free_slot])
			return true;
	slots = reallocarray(shm->slots, count, sizeof(*slots));
	if (!slots)
		return false;
	memset(slots + shm->slot_count, 0, (count - shm->slot_count) * sizeof(*slots));
	shm->slots = slots;
	shm->slot_count = count;
	return true;
}

static bool open_writer(struct mv_shm_writer *out)
{
	void *ring = NULL;

	if (mv_shm_segment_map(-1, MV_SHM_RING_MAX, &ring))
		return false;
	mv_shm_writer_init(out, ring);
	return true;
}

static void destroy(struct mv_shm_channel *channel)
{
	mv_shm_segment_unmap(channel->out.ring, MV_SHM_RING_MAX);
	mv_shm_segment_unmap(channel->in.ring, MV_SHM_RING_MAX);
	mv_shm_segment_unmap(channel->doorbell, sizeof(*channel->doorbell));
	free(channel);
}

struct mv_shm_channel *mv_shm_channel_create(struct mv_shm *shm, const struct mv_name *name)
{
	struct mv_shm_channel *channel = calloc(1, sizeof(*channel));

	if (!channel)
		return NULL;
	if (!find_slot(shm) || !open_writer(&channel->out) ||
	    mv_channel_add(&channel->base, shm->link, name, EAGER_LIMIT)) {
		destroy(channel);
		return NULL;
	}
	channel->base.local = true;
	channel->shm = shm;
	channel->slot = shm->first_free_slot;
	channel->session = mv_session_create();
	channel->deadline = mv_now() + mv_settings.timeout;
	channel->in.stamp = MV_SHM_STAMP_STEP;
	mv_list_init(&channel->flushes);
	mv_list_init(&channel->unasked);
	mv_list_init(&channel->fetches);
	mv_list_init(&channel->streams);
	mv_list_init(&channel->busy_member);
	mv_list_init(&channel->timed_member);
	shm->slots[channel->slot] = channel;
	shm->channel_count++;
	shm->peers++;
	mv_shm_timer_start(channel);
	return channel;
}

void mv_shm_channel_wake(struct mv_shm_channel *channel)
{
	int result = mv_shm_socket_call(channel->base.name.token);

	mv_fork_close(result);
	/* A listener with a full backlog is readable already. */
	channel->owes_wake =
		result < 0 && result != -EAGAIN && result != -ECONNREFUSED && result != -EACCES;
}

MV_NOINLINE void mv_shm_channel_ring(struct mv_shm_channel *channel)
{
	struct mv_shm_doorbell *doorbell = channel->doorbell;

	if (!doorbell || !mv_shm_doorbell_press(doorbell, channel->bit) ||
	    !__atomic_exchange_n(&doorbell->armed, false, __ATOMIC_SEQ_CST))
		return;
	mv_shm_channel_wake(channel);
	if (channel->owes_wake)
		mv_shm_timer_start(channel);
}

static void forget(struct mv_shm_channel *channel)
{
	struct mv_shm *shm = channel->shm;

	if (channel->in.polled)
		mv_shm_reader_demote(channel);
	mv_list_leave(&channel->busy_member);
	mv_list_leave(&channel->timed_member);
	shm->slots[channel->slot] = NULL;
	shm->first_free_slot = mv_min(shm->first_free_slot, channel->slot);
	shm->channel_count--;
	shm->grown -= channel->out.size - MV_SHM_RING_FIRST;
	shm->records_sent += mv_shm_record_count(channel->out.stamp, channel->out.others);
	shm->records_received += mv_shm_record_count(channel->in.stamp, channel->in.others);
}

void mv_shm_channel_end(struct mv_shm_channel *channel, int error, const char *reason)
{
	struct mv_undelivered undelivered = mv_shm_writer_count_unread(&channel->out);

	channel->base.ready = false;
	mv_shm_bulk_abort(channel);
	mv_channel_end(&channel->base, error, reason, undelivered);
	MV_SHM_STORE(channel->out.ring->state,
		     error == FI_ECANCELED ? MV_SHM_CLOSED : MV_SHM_FAILED);
	mv_shm_channel_ring(channel);
	forget(channel);
	destroy(channel);
}

static uint32_t peer_state(const struct mv_shm_channel *channel)
{
	return channel->in.ring ? MV_SHM_LOAD(channel->in.ring->state) : MV_SHM_OPEN;
}

/* What the peer left in its ring says more about the end than the caller's guess. */
void mv_shm_fail(struct mv_channel *base, int error, const char *reason)
{
	struct mv_shm_channel *channel = mv_shm_channel_of(base);
	uint32_t state = peer_state(channel);
	const char *fault;

	if (error == FI_ECANCELED) {
		mv_shm_channel_end(channel, error, reason);
		return;
	}
	fault = state > MV_SHM_FAILED ? MV_SHM_CORRUPT : mv_shm_reader_drain(channel);
	if (fault)
		mv_shm_channel_end(channel, FI_EIO, fault);
	else if (state == MV_SHM_CLOSED)
		mv_shm_channel_end(channel, FI_ESHUTDOWN, "it closed its endpoint");
	else
		mv_shm_channel_end(channel, error, reason);
}

bool mv_shm_channel_check(struct mv_shm_channel *channel, bool gone)
{
	if (!gone && peer_state(channel) == MV_SHM_OPEN)
		return true;
	mv_shm_fail(&channel->base, FI_ECONNRESET,
		    gone ? "its process has ended" : "it gave up the connection");
	return false;
}
