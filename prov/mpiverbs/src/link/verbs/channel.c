/* A channel's start, its due work and its end. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/settings.h"
#include "link/verbs/state.h"

#define EAGER_LIMIT (16 * MV_KIB)
#define LONE_EAGER_LIMIT (40 * MV_KIB)
/* A goodbye only keeps the peer from taking us for dead, so it gets little time. */
#define BYE_TIME mv_min(MV_SECOND, mv_settings.timeout / 4)

static struct mv_verbs_channel *allocate(struct mv_verbs *verbs, const struct mv_name *name)
{
	struct mv_verbs_channel *channel = calloc(1, sizeof(*channel));

	if (!channel)
		return NULL;
	channel->verbs = verbs;
	channel->kept_end = &channel->kept;
	channel->window = MV_WINDOW;
	channel->gap_at = UINT32_MAX;
	channel->plain_mark = MV_NO_PLAIN_MARK;
	channel->heard_on = MV_RAILS_MAX;
	channel->membership = verbs->link->job_key ? MV_MEMBERSHIP_UNKNOWN : MV_MEMBERSHIP_EXTERNAL;
	channel->route.proof = (uint32_t)mv_session_create() & ~MV_PACKET_FLAGS;
	memcpy(channel->contact, name->contact, sizeof(name->contact));
	mv_list_init(&channel->due);
	mv_list_init(&channel->timed);
	mv_list_init(&channel->starved);
	mv_list_init(&channel->paced);
	mv_list_init(&channel->unstarted);
	mv_list_init(&channel->unflushed);
	mv_list_init(&channel->unlanded);
	mv_list_init(&channel->finished);
	mv_each_lane(channel, lane)
	{
		mv_list_init(&lane->cramped);
		lane->channel = channel;
		lane->port = &verbs->ports[lane - channel->lanes];
	}
	verbs->channel_count++;
	return channel;
}

static void destroy(struct mv_verbs_channel *channel)
{
	while (channel->kept) {
		struct mv_packet *packet = channel->kept;

		channel->kept = packet->next;
		mv_packet_release(packet);
	}
	mv_ring_destroy(channel);
	if (channel->ack)
		mv_packet_release(channel->ack);
	if (channel->route.id)
		mv_ids_remove(&channel->verbs->channels, channel->route.id);
	mv_list_unlink(&channel->due);
	mv_list_unlink(&channel->timed);
	mv_list_unlink(&channel->starved);
	mv_list_unlink(&channel->paced);
	channel->verbs->channel_count--;
	free(channel);
}

static bool greet(struct mv_verbs_channel *channel)
{
	struct mv_verbs *verbs = channel->verbs;
	struct ibv_mr *page = mv_nics_flush_page(verbs->nics);
	struct mv_hello hello = {.name = verbs->link->name};

	channel->ack =
		page ? mv_verbs_take_packet(channel, sizeof(*channel->ack->header), true) : NULL;
	if (!channel->ack)
		return false;
	channel->ack->length = sizeof(*channel->ack->header);
	for (unsigned i = 0; i < verbs->nics->rails->count; i++)
		hello.contact[i] = verbs->ports[i].contact;
	/* Soft-RoCE copies with a CPU, and only then acks. */
	hello.flush_address =
		mv_device_is_soft_roce(verbs->nics->device_of[0]) ? 0 : (uintptr_t)page->addr;
	hello.flush_key = page->rkey;
	return mv_verbs_announce(channel, MV_PACKET_HELLO, &hello, sizeof(hello));
}

static int enter(struct mv_verbs_channel *channel, const struct mv_name *name)
{
	struct mv_verbs *verbs = channel->verbs;

	if (!greet(channel)) {
		mv_nics_blame_memlock(verbs->nics, 0, "pin send buffers");
		return -FI_ENOMEM;
	}
	channel->route.id = mv_ids_add(&verbs->channels, channel);
	return channel->route.id ? mv_channel_add(&channel->base, verbs->link, name, EAGER_LIMIT)
				 : -FI_ENOMEM;
}

int mv_verbs_channel_create(struct mv_verbs *verbs, const struct mv_name *name,
			    struct mv_verbs_channel **channel)
{
	int error;

	*channel = allocate(verbs, name);
	if (!*channel)
		return -FI_ENOMEM;
	error = enter(*channel, name);
	if (error)
		destroy(*channel);
	return error;
}

static int prepare(struct mv_verbs_channel *channel, const struct mv_name *name)
{
	struct mv_lane *lane = mv_dial_first_lane(channel);
	char text[MV_NAME_TEXT_SIZE];

	if (lane)
		return mv_port_prepare(lane->port, mv_dial_wish(lane));
	mv_say("cannot reach %s from %s: %s", mv_name_text(name, text),
	       channel->verbs->nics->rails->rail[0].label,
	       name->contact[0].family ? "no rails of the two are on one network; see "
					 "FI_MPIVERBS_RAILS and mpiverbs-info on both nodes"
				       : "it has no RDMA port; run mpiverbs-info on its node");
	return -FI_EHOSTUNREACH;
}

int mv_verbs_connect(struct mv_verbs *verbs, const struct mv_name *name, struct mv_channel **result)
{
	struct mv_verbs_channel *channel = allocate(verbs, name);
	int error;

	if (!channel)
		return -FI_ENOMEM;
	error = prepare(channel, name);
	if (!error)
		error = enter(channel, name);
	if (error) {
		destroy(channel);
		return error;
	}
	mv_dial(channel, mv_now());
	*result = &channel->base;
	return 0;
}

void mv_verbs_learn_name(struct mv_channel *base, const struct mv_name *name)
{
	struct mv_verbs_channel *channel = mv_verbs_channel_of(base);

	if (channel->greeted)
		return;
	base->name = *name;
	memcpy(channel->contact, name->contact, sizeof(name->contact));
	mv_verbs_schedule(channel, MV_DUTY_DIAL);
}

/*
 * A lone message waits for each crossing, and a rendezvous takes two more. In a stream those
 * overlap, and what counts is that the CPUs copy nothing.
 */
size_t mv_verbs_push_limit(struct mv_channel *base)
{
	const struct mv_verbs_channel *channel = mv_verbs_channel_of(base);
	bool lone = channel->next - channel->acked <= 1 && !channel->open;

	return lone && mv_settings.eager_limit == MV_AUTOMATIC ? LONE_EAGER_LIMIT
							       : base->eager_limit;
}

void mv_verbs_await(struct mv_channel *channel)
{
	mv_verbs_start_timers(mv_verbs_channel_of(channel));
}

/* A goodbye follows only acked records, and the peer reads nothing after it. */
static bool has_unacked_records(const struct mv_verbs_channel *channel)
{
	const struct mv_packet *packet = channel->kept;

	while (packet && (packet->flags & (MV_PACKET_HELLO | MV_PACKET_RING)))
		packet = packet->next;
	return !channel->bye_sent && (channel->open || packet);
}

static void count_records(struct mv_undelivered *undelivered, const struct mv_packet *packet,
			  const char *end)
{
	if (packet->flags & (MV_PACKET_HELLO | MV_PACKET_RING | MV_PACKET_BYE))
		return;
	for (const char *next = (const char *)(packet->header + 1); next < end;) {
		const struct mv_record *record = (const void *)next;

		mv_undelivered_add(undelivered, record->flags, record->length);
		next += mv_round_up(record->length, sizeof(uint64_t));
	}
}

/* The HCA's own ACK does not count: a peer that has ended the session drops what arrives. */
static struct mv_undelivered count_undelivered(const struct mv_verbs_channel *channel)
{
	struct mv_undelivered undelivered = {};

	for (const struct mv_packet *packet = channel->kept; packet; packet = packet->next)
		count_records(&undelivered, packet, (const char *)packet->header + packet->length);
	if (channel->open)
		count_records(&undelivered, channel->open, channel->cursor);
	return undelivered;
}

void mv_verbs_fail(struct mv_channel *base, int error, const char *reason)
{
	struct mv_verbs_channel *channel = mv_verbs_channel_of(base);
	struct mv_undelivered undelivered = count_undelivered(channel);

	channel->ending = true;
	if (channel->knock)
		mv_qp_close(channel->knock);
	mv_each_lane(channel, lane)
	{
		mv_lane_leave(lane, (struct mv_trouble){.what = "a peer on the same queue failed"});
		if (lane->incoming)
			mv_qp_close(lane->incoming);
	}
	if (channel->open)
		mv_packet_release(channel->open);
	channel->open = NULL;
	channel->cursor = channel->limit = NULL;
	channel->window = 0;
	mv_bulk_fail_all(channel);
	mv_channel_end(base, error, reason, undelivered);
	destroy(channel);
}

void mv_verbs_doom(struct mv_verbs_channel *channel, int error, struct mv_trouble trouble)
{
	if (!channel->doom) {
		channel->doom = error;
		channel->trouble = trouble;
	}
	mv_verbs_schedule(channel, 0);
}

static void meet_doom(struct mv_verbs_channel *channel)
{
	struct mv_trouble trouble = channel->trouble;
	bool late = channel->doom == FI_ETIMEDOUT;
	char reason[400];

	snprintf(reason, sizeof(reason), "%sthrough %s: %s%s%s%s",
		 late ? "not reached within FI_MPIVERBS_TIMEOUT " : "",
		 channel->lanes[channel->trouble_rail].port->rail->label,
		 trouble.what ? trouble.what : "it does not answer", trouble.detail ? ": " : "",
		 trouble.detail ? trouble.detail : "",
		 late ? "; check that it runs, and the links and routes between the nodes" : "");
	/* After our goodbye, it is no fault of the peer's to have forgotten us. */
	mv_verbs_fail(&channel->base, channel->bye_sent ? FI_ECANCELED : channel->doom, reason);
}

void mv_verbs_serve(struct mv_verbs_channel *channel)
{
	unsigned duties = channel->duties;

	if (mv_unlikely(channel->doom)) {
		meet_doom(channel);
		return;
	}
	channel->duties &= ~(MV_DUTY_DIAL | MV_DUTY_WRITABLE);
	if (mv_unlikely(duties & MV_DUTY_DIAL))
		mv_dial(channel, mv_now());
	mv_bulk_report(channel);
	if ((duties & MV_DUTY_WRITABLE) && channel->blocked) {
		channel->blocked = false;
		mv_on_writable(&channel->base);
	}
	mv_verbs_write(channel);
	if (channel->ring)
		mv_ring_announce(channel->ring);
	mv_bulk_pump(channel);
}

bool mv_verbs_channel_settle(struct mv_verbs_channel *channel)
{
	static const uint64_t nothing;

	if (has_unacked_records(channel)) {
		if (channel->asked_up_to != channel->next + !!channel->open)
			mv_verbs_ask(channel);
		channel->asked_up_to = channel->next + !!channel->open;
		return false;
	}
	if (channel->bye_sent)
		return mv_verbs_has_said_bye(channel) || mv_now() > channel->bye_at + BYE_TIME;
	/* Nothing but hellos has been said. */
	if (!channel->lane && channel->expected <= 1 && channel->next <= 1)
		return true;
	/* A connection that is still being made for the first time will carry our acks. */
	if (!channel->lane && !channel->trouble.what)
		return false;
	if (!mv_verbs_announce(channel, MV_PACKET_BYE, &nothing, sizeof(nothing)))
		return true;
	channel->bye_sent = true;
	channel->bye_number = channel->next - 1;
	channel->bye_at = mv_now();
	return false;
}
