/*
 * Three senders use one tag, and rank 0 posts directed and wildcard receives at random. Each match
 * must be the one that two plain lists give. All ranks draw the same steps from the seed, and each
 * arrival is settled before the next step, so the order of events is known.
 */
#include "harness/endpoint.h"

#define STEPS 180
#define SENDERS 3

struct event {
	int peer;
	size_t length;
	uint64_t id;
	struct operation *operation;
};

struct list {
	struct event events[STEPS];
	size_t count;
};

struct model {
	struct endpoint *endpoint;
	struct list posted, unexpected, sent;
	int known; /* rank 0 has inserted senders 1 to this */
	uint64_t random;
};

static const size_t lengths[] = {0, 8, 8, 100, 100, 9 * KIB, 70 * KIB};
#define LONGEST (70 * KIB)

static bool take_match(struct list *list, int peer, struct event *match)
{
	for (size_t i = 0; i < list->count; i++) {
		struct event *event = &list->events[i];

		if (peer == ANY_RANK || event->peer == ANY_RANK || event->peer == peer) {
			*match = *event;
			memmove(event, event + 1, (--list->count - i) * sizeof(*event));
			return true;
		}
	}
	return false;
}

static void expect_match(const struct model *model, struct operation *receive,
			 const struct event *message)
{
	receive->request.id = receive->request.data = message->id;
	AT(operation_finish_with(receive, message->length));
	CHECK(message->peer >= 0);
	EQUAL(receive->source, message->peer <= model->known
				       ? model->endpoint->addresses[message->peer]
				       : FI_ADDR_NOTAVAIL);
}

static void arrive(struct model *model, uint64_t id)
{
	struct event message = {.id = id}, receive;

	message.peer = 1 + random_below(&model->random, SENDERS);
	message.length = lengths[random_below(&model->random, COUNT(lengths))];
	BARRIER(model->endpoint);
	if (self.rank == message.peer)
		model->sent.events[model->sent.count++].operation =
			POST_SEND(model->endpoint, .peer = 0, .length = message.length, .id = id,
				  .form = FORM_DATA, .data = id);
	SETTLE(model->endpoint, message.peer, 0);
	if (self.rank != 0)
		return;
	if (take_match(&model->posted, message.peer, &receive))
		expect_match(model, receive.operation, &message);
	else
		model->unexpected.events[model->unexpected.count++] = message;
}

static void post(struct model *model, int peer)
{
	struct event receive = {.peer = peer}, message;

	if (self.rank != 0)
		return;
	receive.operation = POST_RECEIVE(model->endpoint, .peer = peer, .length = LONGEST);
	if (take_match(&model->unexpected, peer, &message))
		expect_match(model, receive.operation, &message);
	else
		model->posted.events[model->posted.count++] = receive;
}

static void drain(struct model *model)
{
	while (model->unexpected.count)
		post(model, ANY_RANK);
	for (size_t i = 0; i < model->posted.count; i++) {
		struct operation *receive = model->posted.events[i].operation;

		OK(fi_cancel(&model->endpoint->ep->fid, receive));
		EQUAL(WAIT(receive), -FI_ECANCELED);
		operation_release(receive, 0);
	}
	for (size_t i = 0; i < model->sent.count; i++)
		COMPLETE(model->sent.events[i].operation);
}

static void wrong_sender(void)
{
	static struct model model;

	model.endpoint = AT(endpoint_open(&(struct options){.caps = FI_SOURCE}));
	model.random = self.seed;
	endpoint_swap_names(model.endpoint);
	endpoint_insert(model.endpoint, 0);
	for (int step = 0; step < STEPS; step++) {
		/* Arrivals lead before each insertion and receives after it, so both lists fill. */
		int phase = step % (STEPS / SENDERS),
		    arrivals = phase < STEPS / SENDERS / 2 ? 1 : 3;

		note("step %d", step);
		if (phase == 0)
			endpoint_insert(model.endpoint, ++model.known);
		if (random_below(&model.random, 4) < (uint64_t)arrivals) {
			arrive(&model, step + 1);
		} else {
			int peer = random_below(&model.random, model.known + 1);

			post(&model, peer ? peer : ANY_RANK);
		}
	}
	drain(&model);
	FINISH(model.endpoint);
}
TEST("wrong-sender", wrong_sender, .ranks = 1 + SENDERS);
