/*
 * Protocol records, each in a block of its exact size. The link is made up, through the linker's
 * --wrap: it keeps the promises of link/channel.h, and the input decides all that they leave open.
 */
#include "endpoint.h"

struct channel {
	struct mv_channel base;
	struct mv_list flushes, transfers;
	size_t exposures;
	unsigned room; /* in records */
	bool blocked;
};

static struct channel *channel_of(struct mv_channel *base)
{
	return mv_container_of(base, struct channel, base);
}

STAND_IN(int, mv_link_open, struct mv_link *link, [[maybe_unused]] struct mv_nics *nics,
	 [[maybe_unused]] const struct mv_contact *source)
{
	mv_list_init(&link->channels);
	return 0;
}

STAND_IN(int, mv_link_connect, struct mv_link *link, const struct mv_name *name,
	 struct mv_channel **base)
{
	struct channel *channel;

	*base = mv_channel_find(link, name->token);
	if (*base)
		return 0;
	channel = allocate(sizeof(*channel));
	mv_list_init(&channel->flushes);
	mv_list_init(&channel->transfers);
	channel->room = 8;
	*base = &channel->base;
	return mv_channel_add(*base, link, name, 0);
}

STAND_IN(struct mv_record *, mv_verbs_reserve, struct mv_channel *base, size_t length,
	 [[maybe_unused]] bool more)
{
	struct channel *channel = channel_of(base);

	REQUIRE(length >= sizeof(struct mv_record) && length <= MV_RECORD_MAX);
	channel->blocked |= !channel->room;
	return channel->room ? allocate(length) : NULL;
}

STAND_IN(void, mv_verbs_commit, struct mv_channel *base, struct mv_record *record,
	 [[maybe_unused]] size_t length)
{
	channel_of(base)->room--;
	free(record);
}

STAND_IN(void, mv_verbs_flush, struct mv_channel *base, struct mv_bulk *bulk)
{
	mv_list_append(&channel_of(base)->flushes, &bulk->member);
}

STAND_IN(size_t, mv_verbs_push_limit, struct mv_channel *base)
{
	return base->eager_limit << take_choice(2);
}

STAND_IN(size_t, mv_verbs_part, [[maybe_unused]] struct mv_channel *base,
	 [[maybe_unused]] size_t header_size, size_t left)
{
	return mv_min(left, MV_RECORD_PAYLOAD >> take_choice(4));
}

STAND_IN(void, mv_verbs_await, [[maybe_unused]] struct mv_channel *base)
{
}

STAND_IN(void *, mv_verbs_expose, struct mv_channel *base, [[maybe_unused]] const void *buffer,
	 [[maybe_unused]] size_t length, struct mv_key *key)
{
	if (!take_choice(2))
		return NULL;
	key->valid = 1;
	channel_of(base)->exposures++;
	return allocate(1);
}

STAND_IN(void, mv_verbs_conceal, struct mv_channel *base, void *exposure)
{
	channel_of(base)->exposures--;
	free(exposure);
}

static bool start_transfer(struct mv_channel *base, struct mv_bulk *bulk)
{
	if (!base->ready || take_choice(4) == 3)
		return false;
	mv_list_append(&channel_of(base)->transfers, &bulk->member);
	return true;
}

STAND_IN(bool, mv_verbs_fetch, struct mv_channel *base, struct mv_bulk *bulk)
{
	return start_transfer(base, bulk);
}

STAND_IN(bool, mv_verbs_access, struct mv_channel *base, struct mv_bulk *bulk,
	 [[maybe_unused]] enum mv_bulk_kind kind)
{
	return start_transfer(base, bulk);
}

/* Each of these returns false if there was none. */
static bool finish_transfer(struct channel *channel, bool succeeded)
{
	struct mv_bulk *bulk;

	if (mv_list_empty(&channel->transfers))
		return false;
	bulk = mv_list_take(&channel->transfers, struct mv_bulk, member);
	memset(bulk->local, 0xa5, bulk->length);
	bulk->done(bulk, succeeded);
	return true;
}

static bool finish_flush(struct channel *channel, bool succeeded)
{
	struct mv_bulk *bulk;

	if (mv_list_empty(&channel->flushes))
		return false;
	bulk = mv_list_take(&channel->flushes, struct mv_bulk, member);
	bulk->done(bulk, succeeded);
	return true;
}

STAND_IN(void, mv_verbs_fail, struct mv_channel *base, int error, const char *reason)
{
	struct channel *channel = channel_of(base);

	base->ready = false;
	while (finish_transfer(channel, false) || finish_flush(channel, false))
		continue;
	mv_channel_end(base, error, reason, (struct mv_undelivered){});
	REQUIRE(!channel->exposures);
	free(channel);
}

static void deliver_record(struct channel *channel)
{
	size_t length;
	struct mv_record *record = take_record(&length);
	const char *fault = mv_on_record(&channel->base, record, length);

	free(record);
	if (fault)
		mv_channel_fail(&channel->base, FI_EIO, fault);
}

static void change_room(struct channel *channel)
{
	channel->room = take_choice(8);
	if (channel->room && channel->blocked) {
		channel->blocked = false;
		mv_on_writable(&channel->base);
	}
}

static void take_link_step(struct channel *channel)
{
	channel->base.ready = true;
	switch (take_choice(8)) {
	case 0:
		change_room(channel);
		break;
	case 1:
		finish_transfer(channel, take_choice(2));
		break;
	case 2:
		finish_flush(channel, true);
		break;
	default:
		deliver_record(channel);
	}
}

void prepare(void)
{
	prepare_endpoint();
}

void fuzz(void)
{
	open_endpoint(NULL);
	post_receive();
	while (input_left()) {
		unsigned actor = take_choice(2 * PEERS);
		struct mv_channel *channel;

		if (actor >= PEERS) {
			take_application_step();
			continue;
		}
		REQUIRE(!mv_link_connect(&endpoint.link, &peers[actor], &channel));
		take_link_step(channel_of(channel));
	}
	close_endpoint();
}
