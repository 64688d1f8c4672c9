#include "endpoint.h"

#include <sys/epoll.h>

#include "base/settings.h"
#include "proto/arithmetic.h"
#include "proto/receive.h"
#include "proto/send.h"

#define WINDOWS 3
#define BUFFER_MAX (40 * MV_KIB)
#define TIMEOUT (2 * MV_SECOND)
/* A close waits for peers that cannot answer meanwhile. */
#define CLOSING_TIMEOUT (10 * MV_MICROSECOND)

struct operation {
	struct mv_list member;
	struct iovec iov[MV_IOV_LIMIT];
	size_t count, length;
	uint64_t flags;
};

struct mv_engine engine = {.mutex = PTHREAD_MUTEX_INITIALIZER};
struct mv_proto endpoint;
struct mv_name peers[PEERS];

static struct mv_book book;
static struct mv_windows windows;
static struct mv_window window[WINDOWS];
static struct mv_mailbox mailbox;
static struct mv_inbox inboxes[2]; /* the second takes no messages */
static struct mv_queue queue;
static struct mv_counter counter = {.bell = -1};
static const struct mv_sink sink = {.queue = &queue, .counter = &counter};
static struct mv_list operations;
static uint64_t time_skipped;

void prepare_endpoint(void)
{
	const struct mv_rails *rails;

	REQUIRE(!mv_rails_find(&rails));
	mv_list_init(&engine.clients);
	mv_list_init(&operations);
	engine.epoll = epoll_create1(EPOLL_CLOEXEC);
	mv_engine_lock(&engine);
	for (size_t i = 0; i < PEERS; i++)
		REQUIRE(!mv_name_create(&peers[i]));
}

static void open_window(size_t i, size_t length)
{
	static const uint64_t access[WINDOWS] = {FI_REMOTE_READ | FI_REMOTE_WRITE, FI_REMOTE_READ,
						 FI_REMOTE_WRITE};

	window[i] = (struct mv_window){.counter = &counter};
	REQUIRE(!mv_window_open(&window[i], &windows, allocate(length), length, access[i], false));
}

static void close_window(size_t i)
{
	static const char zeroes[BUFFER_MAX];

	mv_settings.timeout = CLOSING_TIMEOUT;
	mv_window_close(&window[i]);
	mv_settings.timeout = TIMEOUT;
	REQUIRE((window[i].access & FI_REMOTE_WRITE) ||
		!memcmp(window[i].base, zeroes, window[i].length));
	free(window[i].base);
}

/* A pool would hide a use after free. */
static void bypass_pools(void)
{
	endpoint.outbounds.room = endpoint.inbounds.room = endpoint.replies.room = 0;
	endpoint.unexpected.room = endpoint.query_pool.room = mailbox.receives.room = 0;
}

void open_endpoint(struct mv_nics *nics)
{
	/* Eager limits below and above the size of a record take different paths. */
	mv_settings.eager_limit = take_choice(2) ? 64 : 12 * MV_KIB;
	mv_settings.timeout = TIMEOUT;
	/* Small enough for a few messages to exceed. */
	mv_settings.unexpected_budget = 4 * MV_KIB;
	time_skipped = 0;
	for (size_t i = 0; i < PEERS; i++)
		REQUIRE(mv_book_insert(&book, &peers[i]) >= 0);
	windows = (struct mv_windows){.nics = nics};
	for (size_t i = 0; i < WINDOWS; i++)
		open_window(i, 20 * MV_KIB);
	REQUIRE(!mv_queue_init(&queue, 0));
	mv_mailbox_init(&mailbox);
	inboxes[0] = (struct mv_inbox){.mailbox = &mailbox,
				       .receive = sink,
				       .remote_read = &counter,
				       .remote_write = &counter,
				       .source_caps = take_choice(2) ? FI_SOURCE : 0,
				       .proto = &endpoint};
	inboxes[1] = (struct mv_inbox){.proto = &endpoint};
	endpoint = (struct mv_proto){.book = &book,
				     .windows = &windows,
				     .inboxes = inboxes,
				     .inbox_count = MV_COUNT(inboxes)};
	REQUIRE(!mv_proto_open(&endpoint, &engine, nics, NULL, NULL, 0) &&
		!mv_proto_start(&endpoint));
	bypass_pools();
}

static struct operation *create_operation(uint64_t flags, size_t count, size_t longest)
{
	struct operation *operation = allocate(sizeof(*operation));

	operation->flags = flags | FI_COMPLETION;
	operation->count = count;
	for (size_t i = 0; i < count; i++) {
		size_t length = take_number() % (longest + 1);

		operation->iov[i] = (struct iovec){allocate(length), length};
		operation->length += length;
	}
	mv_list_append(&operations, &operation->member);
	return operation;
}

static void destroy_operation(struct operation *operation)
{
	for (size_t i = 0; i < operation->count; i++)
		free(operation->iov[i].iov_base);
	mv_list_unlink(&operation->member);
	free(operation);
}

/* Remote writes and probes have no context. */
static void read_completions(void)
{
	for (struct mv_completion *oldest; (oldest = mv_queue_peek(&queue)); queue.head++) {
		struct operation *operation = oldest->entry.op_context;

		REQUIRE(!oldest->failure || (oldest->failure->error > 0 && *oldest->failure->text));
		free(oldest->failure);
		if (!operation)
			continue;
		REQUIRE(oldest->entry.len <= operation->length);
		if (!(operation->flags & FI_MULTI_RECV) || (oldest->entry.flags & FI_MULTI_RECV))
			destroy_operation(operation);
	}
}

static size_t take_count(void)
{
	return take_choice(2) ? take_choice(MV_IOV_LIMIT + 1) : 1;
}

static struct mv_receive_request take_request(uint64_t flags)
{
	static const uint64_t kinds[] = {FI_MSG, FI_TAGGED, FI_TAGGED, FI_TAGGED};
	struct mv_receive_request request = {.sink = &sink};
	unsigned kind = take_choice(MV_COUNT(kinds));

	request.flags = flags | kinds[kind] | FI_RECV | FI_COMPLETION;
	request.tag = kind == 1 ? take_number() : 0;
	request.ignore = kind == 1 ? 0 : UINT64_MAX;
	request.source = kind == 2 ? peers[0].token : MV_ANY_SOURCE;
	return request;
}

void post_receive(void)
{
	struct mv_receive_request request = take_request(take_choice(4) == 3 ? FI_MULTI_RECV : 0);
	struct operation *operation = create_operation(
		request.flags, request.flags & FI_MULTI_RECV ? 1 : take_count(), BUFFER_MAX);

	request.iov = operation->iov;
	request.count = operation->count;
	request.length = operation->length;
	request.context = operation;
	if (mv_receive(&mailbox, &request))
		destroy_operation(operation);
}

static void probe(void)
{
	static const uint64_t kinds[] = {FI_PEEK, FI_PEEK | FI_CLAIM, FI_PEEK | FI_DISCARD,
					 FI_CLAIM, FI_CLAIM | FI_DISCARD};
	struct mv_receive_request request = take_request(kinds[take_choice(MV_COUNT(kinds))]);

	mv_probe(&mailbox, &request);
}

static void cancel(void)
{
	if (!mv_list_empty(&operations))
		mv_cancel(&mailbox, mv_list_first(&operations, struct operation, member), &sink);
}

static struct mv_transmit take_transmit(uint64_t flags, size_t longest)
{
	static const uint64_t extras[] = {0,	     FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE,
					  FI_INJECT, FI_REMOTE_CQ_DATA,	   FI_FENCE,
					  FI_MORE};
	uint64_t extra = extras[take_choice(MV_COUNT(extras))];
	size_t count = take_count();
	struct operation *operation = create_operation(
		flags | extra, count,
		extra == FI_INJECT ? mv_min(longest, MV_INJECT_MAX / MV_IOV_LIMIT) : longest);

	return (struct mv_transmit){.iov = operation->iov,
				    .count = count,
				    .length = operation->length,
				    .index = take_choice(PEERS),
				    .flags = operation->flags,
				    .context = operation,
				    .sink = &sink};
}

static void send_message(void)
{
	struct mv_transmit transmit = take_transmit(FI_TAGGED | FI_SEND, BUFFER_MAX);

	if (mv_send(&endpoint, &transmit))
		destroy_operation(transmit.context);
}

static void access_remotely(void)
{
	struct mv_transmit local =
		take_transmit(FI_RMA | (take_choice(2) ? FI_READ : FI_WRITE), BUFFER_MAX);
	struct fi_rma_iov remote = {.len = local.length, .key = take_choice(2)};

	if (mv_rma(&endpoint, &local, &remote, 1))
		destroy_operation(local.context);
}

static void fetch_and_add(void)
{
	struct mv_transmit operand =
		take_transmit(FI_ATOMIC | FI_READ, MV_ATOMIC_MAX / MV_IOV_LIMIT);
	struct fi_rma_iov remote = {.len = operand.length};
	struct mv_atomic_request request = {.operand = operand,
					    .result = operand.iov,
					    .result_count = operand.count,
					    .remote = &remote,
					    .remote_count = 1,
					    .datatype = FI_UINT8,
					    .op = FI_SUM};

	if (mv_atomic(&endpoint, &request))
		destroy_operation(operand.context);
}

static void replace_window(void)
{
	size_t i = take_choice(WINDOWS);

	close_window(i);
	open_window(i, take_number() % BUFFER_MAX);
}

/* In place of the megabyte of sends that it would take. */
static void spend_credit(void)
{
	struct mv_channel *channel = mv_channel_find(&endpoint.link, peers[0].token);

	if (channel && channel->peer)
		channel->peer->credit = mv_min(channel->peer->credit, take_number());
}

void answer_watches(void)
{
	struct epoll_event event;

	for (int i = 0; i < 16 && epoll_wait(engine.epoll, &event, 1, 0) == 1; i++)
		((struct mv_watch *)event.data.ptr)->readable(event.data.ptr);
}

static void progress(void)
{
	mv_engine_progress(&engine);
}

static void let_time_pass(void)
{
	time_skipped += (UINT64_C(1) << take_choice(13)) * MV_MILLISECOND;
	endpoint.client.tick(&endpoint.client, mv_now() + time_skipped);
}

static void arm(void)
{
	endpoint.client.arm(&endpoint.client);
}

void take_application_step(void)
{
	static void (*const steps[])(void) = {
		progress,	post_receive,  send_message, access_remotely,
		fetch_and_add,	probe,	       cancel,	     replace_window,
		answer_watches, let_time_pass, arm,	     spend_credit};

	read_completions();
	steps[take_choice(MV_COUNT(steps))]();
	read_completions();
}

/* With no peer left, only posted receives may still be waiting. */
static void require_all_reported(void)
{
	while (!mv_list_empty(&endpoint.link.channels))
		mv_channel_fail(mv_list_first(&endpoint.link.channels, struct mv_channel, member),
				FI_ETIMEDOUT, "the input has ended");
	read_completions();
	mv_list_each(&operations, struct operation, member, operation)
		mv_cancel(&mailbox, operation, &sink);
	read_completions();
	REQUIRE(mv_list_empty(&operations) && mv_list_empty(&endpoint.ready_peers));
}

void close_endpoint(void)
{
	/* Of the configurations, one closes with everything under way. */
	if (mv_settings.eager_limit > MV_RECORD_PAYLOAD || inboxes[0].source_caps)
		require_all_reported();
	mv_settings.timeout = CLOSING_TIMEOUT;
	mv_proto_close(&endpoint);
	read_completions();
	mv_mailbox_fini(&mailbox);
	while (!mv_list_empty(&operations))
		destroy_operation(mv_list_take(&operations, struct operation, member));
	for (size_t i = 0; i < WINDOWS; i++)
		close_window(i);
	mv_ids_fini(&windows.ids);
	mv_queue_fini(&queue);
	mv_book_fini(&book);
	book = (struct mv_book){};
}

/* Half of the offers are of a payload that comes whole. */
static void take_offer(struct mv_offer *offer, size_t payload)
{
	offer->id = take_choice(2);
	offer->length = offer->pushed = payload;
	if (take_choice(2))
		return;
	offer->pushed += take_number();
	offer->length = offer->pushed + take_number();
	offer->key.valid = take_choice(4);
}

/* Returns the size of the header. */
static size_t take_access(struct mv_wire_access *request, size_t length)
{
	request->query = take_choice(2);
	request->count = take_choice(MV_SEGMENTS_MAX + 1);
	request->kind = take_choice(MV_ATOMIC_COMPARE + 1);
	request->datatype = take_choice(FI_UINT128 + 1);
	request->op = take_choice(FI_MSWAP + 1);
	for (unsigned i = 0; i < request->count; i++) {
		const struct mv_window *target = &window[take_choice(WINDOWS)];

		request->segment[i].key = target->key;
		request->segment[i].address = (uintptr_t)target->base + take_number();
		request->segment[i].length = take_choice(2) ? take_number() : length;
	}
	return mv_wire_access_size(request->count);
}

union any_header {
	union mv_wire_header wire;
	struct mv_wire_control control;
};

/* Returns its size. */
static size_t take_header(union any_header *header, size_t payload)
{
	switch (header->wire.record.type) {
	case MV_RECORD_MESSAGE:
		header->wire.envelope.tag = take_number();
		return sizeof(header->wire.envelope);
	case MV_RECORD_LONG_MESSAGE:
		header->wire.envelope.tag = take_number();
		take_offer(&header->wire.long_message.offer, payload);
		return sizeof(header->wire.long_message);
	case MV_RECORD_DATA:
		return sizeof(header->wire.record);
	case MV_RECORD_WRITE:
	case MV_RECORD_READ:
	case MV_RECORD_ATOMIC:
		return take_access(&header->wire.access, payload);
	case MV_RECORD_LONG_WRITE:
		take_offer(&header->wire.long_write.offer, payload);
		take_access(&header->wire.access, header->wire.long_write.offer.length);
		return sizeof(header->wire.long_write);
	case MV_RECORD_ANSWER:
	case MV_RECORD_LONG_ANSWER:
		header->wire.answer.query = take_number();
		header->wire.answer.error = take_choice(MV_REFUSAL_COUNT + 1);
		if (header->wire.record.type == MV_RECORD_ANSWER)
			return sizeof(header->wire.answer);
		take_offer(&header->wire.long_answer.offer, payload);
		return sizeof(header->wire.long_answer);
	default:
		header->control.id = take_number();
		header->control.error = take_choice(MV_REFUSAL_COUNT + 1);
		header->control.amount = take_number();
		return sizeof(header->control);
	}
}

struct mv_record *take_record(size_t *length)
{
	size_t payload = take_number() % (MV_RECORD_PAYLOAD + 1), size;
	union any_header header;
	struct mv_record *record;

	memset(&header, 0, sizeof(header));
	header.wire.record.type = take_choice(MV_RECORD_LONG_ANSWER + 1);
	header.wire.record.flags = take_choice(2 * MV_RECORD_ABORTED);
	size = take_header(&header, payload);
	take_damage(&header, size);
	*length = size + payload;
	if (take_choice(8) == 7)
		*length = sizeof(*record) + take_number() % (MV_RECORD_MAX - sizeof(*record) + 1);
	record = memset(allocate(*length), 0xa5, *length);
	memcpy(record, &header, mv_min(size, *length));
	record->length = *length;
	return record;
}
