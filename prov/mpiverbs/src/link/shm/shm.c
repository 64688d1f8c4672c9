/* Opens and closes an endpoint's shared-memory link. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/fork.h"
#include "base/log.h"
#include "link/shm/state.h"

static int acquire(struct mv_shm *shm)
{
	void *doorbell = NULL;
	int error;

	if (shm->listener.descriptor < 0)
		return shm->listener.descriptor;
	shm->beacon_socket = mv_shm_beacon_open(shm->beacon);
	if (shm->beacon_socket < 0)
		return shm->beacon_socket;
	shm->doorbell_file = mv_shm_segment_create(sizeof(*shm->doorbell));
	if (shm->doorbell_file < 0)
		return shm->doorbell_file;
	error = mv_shm_segment_map(shm->doorbell_file, sizeof(*shm->doorbell), &doorbell);
	shm->doorbell = doorbell;
	return error;
}

int mv_shm_open(struct mv_link *link)
{
	struct mv_shm *shm = malloc(sizeof(*shm));
	int error;

	if (!shm)
		return -FI_ENOMEM;
	*shm = (struct mv_shm){.link = link,
			       .beacon = mv_session_create(),
			       .beacon_socket = -1,
			       .doorbell_file = -1};
	mv_list_init(&shm->busy);
	mv_list_init(&shm->timed);
	mv_shm_exposures_init(shm);
	mv_shm_listener_init(shm, mv_shm_socket_listen(link->name.token));
	error = acquire(shm);
	if (!error) {
		link->shm = shm;
		return 0;
	}
	if (error != -EADDRINUSE)
		mv_say("cannot open the shared-memory link: %s (FI_MPIVERBS_SHM=0 does without it)",
		       strerror(-error));
	mv_shm_close(shm);
	return error;
}

int mv_shm_start(struct mv_shm *shm)
{
	return mv_engine_watch(shm->link->engine, &shm->listener);
}

void mv_shm_close(struct mv_shm *shm)
{
	assert(!shm->channel_count);
	mv_shm_listener_close(shm);
	mv_fork_close(shm->beacon_socket);
	mv_fork_close(shm->doorbell_file);
	mv_shm_segment_unmap(shm->doorbell, sizeof(*shm->doorbell));
	mv_shm_exposures_fini(shm);
	free(shm->slots);
	free(shm);
}

/* A ring that was handed over lives on in the peer's socket or mapping, whatever becomes of us. */
bool mv_shm_settle(struct mv_shm *shm)
{
	mv_list_each(&shm->timed, struct mv_shm_channel, timed_member, channel)
		if (!channel->handed_over && mv_shm_writer_has_unread(&channel->out))
			return false;
	return true;
}

void mv_shm_report(const struct mv_shm *shm)
{
	uint64_t sent = shm->records_sent, received = shm->records_received;

	for (uint32_t slot = 0; slot < shm->slot_count; slot++) {
		const struct mv_shm_channel *channel = shm->slots[slot];

		if (channel) {
			sent += mv_shm_record_count(channel->out.stamp, channel->out.others);
			received += mv_shm_record_count(channel->in.stamp, channel->in.others);
		}
	}
	if (shm->peers)
		mv_say("link=shm peers=%" PRIu64 " records_sent=%" PRIu64
		       " records_received=%" PRIu64 " bytes_streamed=%" PRIu64
		       " bytes_attached=%" PRIu64,
		       shm->peers, sent, received, shm->bytes_streamed, shm->bytes_attached);
}
