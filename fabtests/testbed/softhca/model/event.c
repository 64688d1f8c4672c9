/* Queues of events. A process polls an eventfd, and takes each event with a call. */
#include <sys/eventfd.h>
#include <sys/uio.h>

#include "model.h"

static void remove_event(struct channel *channel, struct queued_event *queued)
{
	eventfd_t value;

	TAILQ_REMOVE(&channel->events, queued, link);
	queued->subject->events_queued--;
	free(queued);
	/* Whether the descriptor blocks is the process's choice. */
	if (TAILQ_EMPTY(&channel->events))
		preadv2(channel->descriptor, &(struct iovec){&value, sizeof(value)}, 1, -1,
			RWF_NOWAIT);
}

static void finish_channel(struct object *object)
{
	struct channel *channel = (struct channel *)object;
	struct object *id;

	/* Closing a CM channel destroys its IDs, whose `context` it is. */
	do {
		LIST_FOREACH(id, &object->client->objects[KIND_CM_ID], link)
			if (id->context == object)
				break;
		if (id)
			object_destroy(id);
	} while (id);
	events_move(channel, object, NULL);
	close(channel->descriptor);
}

int channel_create(struct call_state *call, enum kind kind)
{
	int descriptor = eventfd(0, EFD_CLOEXEC);
	struct channel *channel;

	if (descriptor < 0)
		return ENFILE;
	channel = object_create(call, kind, sizeof(*channel));
	channel->object.finish = finish_channel;
	call->to_send = channel->descriptor = descriptor;
	TAILQ_INIT(&channel->events);
	return 0;
}

void event_post(struct channel *channel, struct object *subject, const union event *event)
{
	struct queued_event *queued = allocate(sizeof(*queued));

	queued->subject = subject;
	queued->event = *event;
	subject->events_queued++;
	TAILQ_INSERT_TAIL(&channel->events, queued, link);
	eventfd_write(channel->descriptor, 1);
}

void event_post_async(struct object *subject, enum ibv_event_type type)
{
	struct object *context = subject->context ? subject->context : subject;
	union event event = {};

	event.cookie = subject->cookie;
	event.type = type;
	event_post((struct channel *)context, subject, &event);
}

void events_move(struct channel *from, struct object *subject, struct channel *to)
{
	struct queued_event *queued = TAILQ_FIRST(&from->events), *next;

	for (; queued && subject->events_queued && from != to; queued = next) {
		next = TAILQ_NEXT(queued, link);
		if (queued->subject != subject)
			continue;
		if (to)
			event_post(to, subject, &queued->event);
		remove_event(from, queued);
	}
}

int event_take(struct channel *channel, union event *event)
{
	struct queued_event *queued = TAILQ_FIRST(&channel->events);

	if (!queued)
		return EAGAIN;
	*event = queued->event;
	queued->subject->events_reported++;
	remove_event(channel, queued);
	return 0;
}

int handle_get_event(struct call_state *call)
{
	struct channel *channel = object_find(call, call->request->handle, KIND_CHANNEL);

	if (!channel)
		channel = object_find(call, call->request->handle, KIND_CONTEXT);
	return channel ? event_take(channel, &call->reply->event) : EINVAL;
}
