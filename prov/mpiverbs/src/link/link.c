/* Chooses between the two links, and keeps the directory of channels. */
#include "link/link.h"

#include <arpa/inet.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/settings.h"
#include "link/job.h"

/* With no NIC a port is only part of a name, so any free one of the dynamic range will do. */
#define FIRST_DYNAMIC_PORT 49152
#define PORT_TRIES 64

/* Unlike a token it need only be distinct, so the time will do where the kernel refuses. */
uint64_t mv_session_create(void)
{
	uint64_t session;

	if (getentropy(&session, sizeof(session)))
		session = mv_now() * MV_GOLDEN_RATIO;
	return session | 1;
}

static int open_shm_at(struct mv_link *link, struct mv_contact contact)
{
	int tries = contact.port ? 1 : PORT_TRIES, error = -FI_EADDRINUSE;
	bool any = !contact.port;
	char text[MV_CONTACT_TEXT_SIZE];

	while (error == -FI_EADDRINUSE && tries--) {
		if (any)
			contact.port =
				htons(FIRST_DYNAMIC_PORT +
				      mv_session_create() % (UINT16_MAX - FIRST_DYNAMIC_PORT));
		mv_name_from_contact(&link->name, &contact);
		error = mv_shm_open(link);
	}
	if (error == -FI_EADDRINUSE)
		mv_say("cannot listen at %s: another endpoint does",
		       mv_contact_text(&contact, text));
	return error;
}

static int open_both(struct mv_link *link, struct mv_nics *nics, const struct mv_contact *source)
{
	int error = source ? 0 : mv_name_create(&link->name);

	if (!error && nics) {
		link->job_key = mv_nics_claim_for_job(nics, mv_job_derive_key(link->secret));
		error = mv_verbs_open(link, nics, source);
	}
	if (error)
		return error;
	if (source && link->verbs) {
		struct mv_contact bound = link->name.contact[0];

		mv_name_from_contact(&link->name, &bound);
		return mv_settings.shm ? open_shm_at(link, bound) : 0;
	}
	if (mv_settings.shm)
		return source ? open_shm_at(link, *source) : mv_shm_open(link);
	if (link->verbs)
		return 0;
	mv_say("FI_MPIVERBS_SHM is off, and the endpoint's address is no RDMA port's");
	return -FI_EADDRNOTAVAIL;
}

int mv_link_open(struct mv_link *link, struct mv_nics *nics, const struct mv_contact *source)
{
	int error;

	mv_list_init(&link->channels);
	error = open_both(link, nics, source);
	if (error)
		mv_link_close(link);
	return error;
}

int mv_link_start(struct mv_link *link)
{
	int error = link->shm ? mv_shm_start(link->shm) : 0;

	return error || !link->verbs ? error : mv_verbs_start(link->verbs);
}

void mv_link_close(struct mv_link *link)
{
	while (!mv_list_empty(&link->channels))
		mv_channel_fail(mv_list_first(&link->channels, struct mv_channel, member),
				FI_ECANCELED, "our endpoint was closed");
	if (link->shm)
		mv_shm_close(link->shm);
	if (link->verbs)
		mv_verbs_close(link->verbs);
	link->shm = NULL;
	link->verbs = NULL;
}

uint64_t mv_link_tick(struct mv_link *link, uint64_t now)
{
	return mv_min(link->shm ? mv_shm_tick(link->shm, now) : MV_NEVER,
		      link->verbs ? mv_verbs_tick(link->verbs, now) : MV_NEVER);
}

void mv_link_arm(struct mv_link *link)
{
	if (link->shm)
		mv_shm_arm(link->shm);
	if (link->verbs)
		mv_verbs_arm(link->verbs);
}

bool mv_link_settle(struct mv_link *link)
{
	bool settled;

	link->closing = true;
	settled = !link->shm || mv_shm_settle(link->shm);
	return (!link->verbs || mv_verbs_settle(link->verbs)) && settled;
}

void mv_link_report(const struct mv_link *link)
{
	if (link->shm)
		mv_shm_report(link->shm);
	if (link->verbs)
		mv_verbs_report(link->verbs);
}

int mv_link_connect(struct mv_link *link, const struct mv_name *name, struct mv_channel **channel)
{
	bool local = mv_name_is_local(name, link->rails);
	char text[MV_NAME_TEXT_SIZE];

	*channel = mv_channel_find(link, name->token);
	if (*channel && !(*channel)->local)
		mv_verbs_learn_name(*channel, name);
	if (*channel)
		return 0;
	/* Containers on one node may differ in host name, so with no NIC the socket decides. */
	if (link->shm && (local || !link->verbs)) {
		int error = mv_shm_connect(link->shm, name, local && !link->verbs, channel);

		if (error != -FI_ECONNREFUSED)
			return error;
	}
	if (link->verbs)
		return mv_verbs_connect(link->verbs, name, channel);
	mv_say("cannot reach %s: it is not on this node, and no RDMA port was found (%s)",
	       mv_name_text(name, text),
	       link->rails->count ? "none has the endpoint's address" : link->rails->absence);
	return -FI_EHOSTUNREACH;
}

/* The tree holds the addresses of the channels' tokens. */
struct mv_channel *mv_channel_find(struct mv_link *link, uint64_t token)
{
	uint64_t **found = tfind(&token, &link->by_token, mv_compare_words);

	return found ? mv_container_of(*found, struct mv_channel, name.token) : NULL;
}

int mv_channel_add(struct mv_channel *channel, struct mv_link *link, const struct mv_name *name,
		   size_t eager_limit)
{
	assert(!mv_channel_find(link, name->token));
	channel->link = link;
	channel->name = *name;
	channel->eager_limit =
		mv_settings.eager_limit == MV_AUTOMATIC ? eager_limit : mv_settings.eager_limit;
	if (!tsearch(&channel->name.token, &link->by_token, mv_compare_words))
		return -FI_ENOMEM;
	mv_list_append(&link->channels, &channel->member);
	return 0;
}

void mv_channel_end(struct mv_channel *channel, int error, const char *reason,
		    struct mv_undelivered undelivered)
{
	bool orderly = error == FI_ESHUTDOWN || error == FI_ECANCELED;
	bool missed = undelivered.bytes || channel->awaited;
	struct mv_failure_effect effect;
	char name[MV_NAME_TEXT_SIZE], text[512];

	tdelete(&channel->name.token, &channel->link->by_token, mv_compare_words);
	mv_list_unlink(&channel->member);
	snprintf(text, sizeof(text), "peer %s: %s", mv_name_text(&channel->name, name), reason);
	effect = mv_on_failed(channel, error, text, &undelivered);
	/* An MPI library shows only the error's number, and an injected message has no entry. */
	if (effect.unreported_count || (effect.lost_count && !orderly))
		mv_say("%s. Possibly lost: %zu operation(s), %zu of them already reported "
		       "complete, and %zu "
		       "unacknowledged bytes. Later operations with this peer fail until its "
		       "address "
		       "is removed and inserted again",
		       text, mv_max(effect.lost_count, effect.unreported_count),
		       effect.unreported_count, undelivered.bytes);
	else if (!orderly && (missed || effect.has_failed_receives))
		mv_say("%s", text);
	else
		mv_info("%s", text);
}

void mv_channel_fail(struct mv_channel *channel, int error, const char *reason)
{
	if (channel->local)
		mv_shm_fail(channel, error, reason);
	else
		mv_verbs_fail(channel, error, reason);
}
