/*
 * Hands rings over. Each side of a channel sends one hello, on a connection that lasts for just
 * that, whether it calls first, answers, or both call at once. A connection with no hello is a
 * wake-up.
 */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/log.h"
#include "base/settings.h"
#include "link/shm/state.h"

#define ACCEPTS_MAX 64
#define LISTENER_PAUSE (10 * MV_MILLISECOND)

struct caller {
	struct mv_watch watch;
	struct mv_list member;
	struct mv_shm *shm;
	pid_t process;
};

/* A hello with what came with it. */
struct offer {
	struct mv_shm_hello hello;
	struct mv_shm_files files;
	pid_t process;
	void *ring, *doorbell;
};

static void note_readiness(struct mv_shm_channel *channel)
{
	channel->base.ready = channel->handed_over && channel->in.ring;
	if (mv_shm_has_bulk(channel))
		mv_list_join(&channel->shm->busy, &channel->busy_member);
}

static int send_hello(struct mv_shm_channel *channel, int connection, int ring_file)
{
	struct mv_shm *shm = channel->shm;
	struct mv_shm_hello hello = {.name = shm->link->name,
				     .peer_token = channel->base.name.token,
				     .secret = shm->link->secret,
				     .session = channel->session,
				     .peer_session = channel->peer_session,
				     .beacon = shm->beacon,
				     .bit = channel->slot % MV_SHM_DOORBELL_BITS};

	return mv_shm_socket_send(connection, &hello,
				  (struct mv_shm_files){ring_file, shm->doorbell_file});
}

/* Moves the ring from private memory, where it needs no descriptor while it waits, to a segment. */
static int hand_over(struct mv_shm_channel *channel, int connection)
{
	struct mv_shm_writer *out = &channel->out;
	int file = mv_shm_segment_create(MV_SHM_RING_MAX);
	void *ring = NULL;
	int error = file < 0 ? file : mv_shm_segment_map(file, MV_SHM_RING_MAX, &ring);

	if (!error) {
		memcpy(ring, out->ring, out->head);
		error = send_hello(channel, connection, file);
	}
	mv_fork_close(file);
	mv_shm_segment_unmap(error ? ring : out->ring, MV_SHM_RING_MAX);
	if (!error)
		out->ring = ring;
	return error;
}

/* Takes the result of mv_shm_socket_call. */
static void greet_on(struct mv_shm_channel *channel, int connection)
{
	channel->call_error = connection < 0 ? connection : hand_over(channel, connection);
	channel->handed_over = !channel->call_error;
	mv_fork_close(connection);
	note_readiness(channel);
}

static void greet(struct mv_shm_channel *channel)
{
	if (!channel->handed_over)
		greet_on(channel, mv_shm_socket_call(channel->base.name.token));
}

int mv_shm_connect(struct mv_shm *shm, const struct mv_name *name, bool last_resort,
		   struct mv_channel **result)
{
	int connection = mv_shm_socket_call(name->token);
	struct mv_shm_channel *channel;

	if (!last_resort && (connection == -ECONNREFUSED || connection == -EACCES))
		return -FI_ECONNREFUSED;
	channel = mv_shm_channel_create(shm, name);
	if (!channel) {
		mv_fork_close(connection);
		mv_say("cannot make a shared-memory ring: out of memory, or of mappings "
		       "(sysctl vm.max_map_count)");
		return -FI_ENOMEM;
	}
	greet_on(channel, connection);
	*result = &channel->base;
	return 0;
}

static const char *refusal_text(uint32_t refusal)
{
	switch (refusal) {
	case MV_SHM_REFUSED_VERSION:
		return "it runs another version of mpiverbs";
	case MV_SHM_REFUSED_KEY:
		return "its auth_key differs from ours";
	case MV_SHM_REFUSED_SESSION:
		return "it gave up the connection";
	case MV_SHM_REFUSED_MEMORY:
		return "it cannot map our ring (out of memory, or sysctl vm.max_map_count)";
	default:
		return MV_SHM_CORRUPT;
	}
}

void mv_shm_handshake_refused(struct mv_shm_channel *channel)
{
	mv_shm_fail(&channel->base, FI_ECONNREFUSED,
		    refusal_text(MV_SHM_LOAD(channel->out.ring->refusal)));
}

/* Whether the peer's listener is gone for good. That of a sockaddr may be yet to come. */
static bool is_unreachable(struct mv_shm_channel *channel)
{
	int result;

	if (!channel->handed_over)
		return channel->call_error == -ECONNREFUSED &&
		       (channel->in.ring || !(channel->base.name.flags & MV_NAME_SOCKADDR));
	/* A call disturbs the peer, which as a rule is about to answer. */
	if (channel->pause < MV_SECOND / 4)
		return false;
	result = mv_shm_socket_call(channel->base.name.token);
	mv_fork_close(result);
	return result == -ECONNREFUSED;
}

static void time_out(struct mv_shm_channel *channel)
{
	char reason[160];

	snprintf(reason, sizeof(reason),
		 "its socket could not be called within FI_MPIVERBS_TIMEOUT (%s)",
		 strerror(-channel->call_error));
	mv_shm_fail(&channel->base, FI_ETIMEDOUT, reason);
}

/* A listener proves that the peer lives, so silence is no failure. Returns false if it ended. */
static bool keep_hoping(struct mv_shm_channel *channel, uint64_t now)
{
	char name[MV_NAME_TEXT_SIZE];

	if (now <= channel->deadline)
		return true;
	if (!channel->handed_over) {
		time_out(channel);
		return false;
	}
	channel->deadline = MV_NEVER;
	mv_say("still waiting for peer %s: it is stopped, or its endpoint is not enabled",
	       mv_name_text(&channel->base.name, name));
	return true;
}

/* A peer that has closed may have left its hello, and messages, in our listener's backlog. */
static bool may_have_answered(const struct mv_shm_channel *channel)
{
	return channel->handed_over && mv_engine_has_events(channel->shm->link->engine);
}

bool mv_shm_handshake_continue(struct mv_shm_channel *channel, uint64_t now)
{
	greet(channel);
	if (channel->base.ready)
		return true;
	if (MV_SHM_LOAD(channel->out.ring->refusal))
		mv_shm_handshake_refused(channel);
	else if (channel->call_error == -EACCES)
		mv_shm_fail(
			&channel->base, FI_EACCES,
			"it is another user's, and shared memory joins only one user's processes");
	else if (is_unreachable(channel) && !may_have_answered(channel))
		mv_shm_fail(&channel->base, FI_ECONNREFUSED,
			    "its endpoint is closed, or in another network namespace");
	else
		return keep_hoping(channel, now);
	return false;
}

static void attach(struct mv_shm_channel *channel, struct offer *offer)
{
	channel->base.name = offer->hello.name;
	channel->peer_session = offer->hello.session;
	channel->beacon = offer->hello.beacon;
	channel->bit = offer->hello.bit;
	channel->process = offer->process;
	channel->attaches = offer->process;
	channel->doorbell = offer->doorbell;
	channel->in.ring = offer->ring;
	channel->in.frame = mv_shm_frame_at(offer->ring, MV_SHM_RING_START);
	offer->ring = offer->doorbell = NULL;
	MV_SHM_STORE(channel->in.ring->no_fetch, !channel->attaches);
	MV_SHM_STORE(channel->out.ring->has_doorbell, true);
	/* For the records that we wrote with no doorbell to press. */
	if (channel->handed_over && mv_shm_writer_has_unread(&channel->out))
		mv_shm_channel_ring(channel);
	greet(channel);
	note_readiness(channel);
	mv_shm_reader_recheck(channel);
	mv_shm_timer_start(channel);
}

/* Returns our channel to the hello's sender, if it has yet to get a hello. */
static struct mv_shm_channel *find_waiting(struct mv_shm *shm, const struct mv_shm_hello *hello)
{
	struct mv_channel *base = mv_channel_find(shm->link, hello->name.token);

	return base && base->local && !mv_shm_channel_of(base)->in.ring ? mv_shm_channel_of(base)
									: NULL;
}

/* Returns 0, or a refusal. */
static uint32_t join(struct mv_shm *shm, struct offer *offer)
{
	const struct mv_shm_hello *hello = &offer->hello;
	struct mv_channel *old = mv_channel_find(shm->link, hello->name.token);
	struct mv_shm_channel *channel = find_waiting(shm, hello);

	if (hello->peer_session && (!channel || channel->session != hello->peer_session))
		return MV_SHM_REFUSED_SESSION;
	if (old && !channel) {
		mv_channel_fail(old, FI_ECONNRESET, "it started a new connection");
		/* The protocol may have called the peer again from its handler. */
		channel = find_waiting(shm, hello);
		if (!channel && mv_channel_find(shm->link, hello->name.token))
			return MV_SHM_REFUSED_SESSION;
	}
	if (!channel)
		channel = mv_shm_channel_create(shm, &hello->name);
	if (!channel)
		return MV_SHM_REFUSED_MEMORY;
	attach(channel, offer);
	return 0;
}

/* Returns 0, or a refusal. */
static uint32_t consider(struct mv_shm *shm, struct offer *offer)
{
	const struct mv_shm_hello *hello = &offer->hello;

	if (hello->name.magic != MV_WIRE_MAGIC || hello->name.version != MV_WIRE_VERSION)
		return MV_SHM_REFUSED_VERSION;
	if (hello->peer_token != shm->link->name.token || hello->secret != shm->link->secret ||
	    !hello->name.token)
		return MV_SHM_REFUSED_KEY;
	if (mv_shm_segment_map(offer->files.ring, MV_SHM_RING_MAX, &offer->ring) ||
	    mv_shm_segment_map(offer->files.doorbell, sizeof(struct mv_shm_doorbell),
			       &offer->doorbell))
		return MV_SHM_REFUSED_MEMORY;
	return join(shm, offer);
}

/* Returns the result of mv_shm_socket_receive. */
static int hear(struct mv_shm *shm, int connection, pid_t process)
{
	struct offer offer = {.process = process};
	int error = mv_shm_socket_receive(connection, &offer.hello, &offer.files);
	uint32_t refusal;

	if (error)
		return error;
	refusal = consider(shm, &offer);
	if (refusal && pwrite(offer.files.ring, &refusal, sizeof(refusal), 0) < 0)
		mv_info("cannot tell a local caller that it is refused: %s", strerror(errno));
	mv_shm_segment_unmap(offer.ring, MV_SHM_RING_MAX);
	mv_shm_segment_unmap(offer.doorbell, sizeof(struct mv_shm_doorbell));
	mv_fork_close(offer.files.ring);
	mv_fork_close(offer.files.doorbell);
	return 0;
}

/* A watch is level-triggered, so one that we cannot serve now must be taken out for a while. */
static void pause_watch(struct mv_shm *shm, struct mv_watch *watch)
{
	mv_engine_unwatch(shm->link->engine, watch);
	shm->resume = mv_min(shm->resume, mv_now() + LISTENER_PAUSE);
}

static void dismiss(struct caller *caller)
{
	mv_engine_unwatch(caller->shm->link->engine, &caller->watch);
	mv_fork_close(caller->watch.descriptor);
	mv_list_unlink(&caller->member);
	free(caller);
}

static void on_caller(struct mv_watch *watch)
{
	struct caller *caller = mv_container_of(watch, struct caller, watch);
	struct mv_shm *shm = caller->shm;
	int error = hear(shm, watch->descriptor, caller->process);

	if (error == -EMFILE) {
		pause_watch(shm, watch);
		pause_watch(shm, &shm->listener);
	} else if (error != -EAGAIN) {
		dismiss(caller);
	}
}

static void resume_watch(struct mv_shm *shm, struct mv_watch *watch)
{
	mv_engine_unwatch(shm->link->engine, watch);
	if (mv_engine_watch(shm->link->engine, watch))
		pause_watch(shm, watch);
}

/* Returns false if there is no more to accept for now. */
static bool accept_one(struct mv_shm *shm)
{
	/* First, because a caller that is accepted and then dropped would wait for ever. */
	struct caller *caller = malloc(sizeof(*caller));
	pid_t process = 0;
	int connection =
		caller ? mv_shm_socket_accept(shm->listener.descriptor, &process) : -ENOMEM;
	int error = connection < 0 ? connection : hear(shm, connection, process);

	if (connection >= 0 && (error == -EAGAIN || error == -EMFILE)) {
		*caller = (struct caller){{connection, on_caller}, .shm = shm, .process = process};
		mv_list_append(&shm->callers, &caller->member);
		resume_watch(shm, &caller->watch);
	} else {
		mv_fork_close(connection);
		free(caller);
	}
	if (error == -EMFILE || error == -ENFILE || error == -ENOMEM || error == -ENOBUFS) {
		pause_watch(shm, &shm->listener);
		return false;
	}
	return connection != -EAGAIN;
}

static void accept_some(struct mv_shm *shm)
{
	for (int i = 0; i < ACCEPTS_MAX && accept_one(shm); i++)
		;
}

static void on_listener(struct mv_watch *watch)
{
	accept_some(mv_container_of(watch, struct mv_shm, listener));
}

void mv_shm_listener_init(struct mv_shm *shm, int descriptor)
{
	shm->listener = (struct mv_watch){descriptor, on_listener};
	shm->resume = MV_NEVER;
	mv_list_init(&shm->callers);
}

/* It also serves each, in case there is still no watch to be had. */
void mv_shm_listener_resume(struct mv_shm *shm)
{
	shm->resume = MV_NEVER;
	mv_list_each(&shm->callers, struct caller, member, caller) {
		resume_watch(shm, &caller->watch);
		on_caller(&caller->watch);
	}
	resume_watch(shm, &shm->listener);
	accept_some(shm);
}

void mv_shm_listener_close(struct mv_shm *shm)
{
	mv_list_each(&shm->callers, struct caller, member, caller)
		dismiss(caller);
	mv_engine_unwatch(shm->link->engine, &shm->listener);
	mv_fork_close(shm->listener.descriptor);
}
