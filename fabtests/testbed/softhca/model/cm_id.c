/* The commands of rdmacm, the life of its IDs, and their events. */
#include "cm.h"

static struct channel *channel_of(const struct cm_id *id)
{
	return (struct channel *)id->object.context;
}

void cm_post(struct cm_id *id, enum rdma_cm_event_type type, int status,
	     const struct ucma_abi_event_resp *details)
{
	union event event = {};

	if (!id->uid)
		return;
	if (details)
		event.cm = *details;
	event.cm.uid = id->uid;
	event.cm.event = type;
	event.cm.status = status;
	if (!event.cm.id)
		event.cm.id = id->object.handle;
	event_post(channel_of(id), &id->object, &event);
}

/* The first of a listener's requests that its process has not read. */
static struct cm_id *first_unread(const struct cm_id *listener, const struct object *channel)
{
	struct object *object;

	if (listener->state != CM_LISTENING)
		return NULL;
	LIST_FOREACH(object, &listener->object.client->objects[KIND_CM_ID], link)
		if (((struct cm_id *)object)->listener == listener->object.handle &&
		    object->context == channel)
			break;
	return (struct cm_id *)object;
}

static void finish_id(struct object *object)
{
	struct cm_id *id = (struct cm_id *)object, *request;

	while ((request = first_unread(id, object->context)))
		object_destroy(&request->object);
	cm_unbind(id);
	cm_hang_up(id);
	timer_stop(&id->timer);
}

struct cm_id *cm_create(struct client *client, struct object *channel, uint16_t port_space)
{
	struct cm_id *id = object_create(NULL, KIND_CM_ID, sizeof(*id));

	object_adopt(&id->object, client);
	id->object.context = channel;
	id->object.finish = finish_id;
	id->port_space = port_space;
	id->psn = random_below(1 << 24);
	return id;
}

static int create_id(struct channel *channel, const struct call_state *call)
{
	const struct ucma_abi_create_id *command = &call->request->cm.create_id;
	bool datagram = command->ps == RDMA_PS_UDP || command->ps == RDMA_PS_IPOIB;
	struct cm_id *id;

	if (!datagram && command->ps != RDMA_PS_TCP && command->ps != RDMA_PS_IB)
		return EINVAL;
	id = cm_create(call->client, &channel->object, command->ps);
	id->uid = command->uid;
	id->datagram = datagram || (command->ps == RDMA_PS_IB && command->qp_type == IBV_QPT_UD);
	call->reply->word = id->object.handle;
	return 0;
}

static int get_event(struct channel *channel, const struct call_state *call)
{
	const struct ucma_abi_event_resp *event = &call->reply->event.cm;
	int error = event_take(channel, &call->reply->event);
	struct cm_id *request;

	if (error || event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		return error;
	request = object_at(event->id, KIND_CM_ID);
	((struct cm_id *)object_at(request->listener, KIND_CM_ID))->backlog++;
	request->listener = 0;
	return 0;
}

static int destroy_id(struct cm_id *id, const struct call_state *call)
{
	call->reply->word = id->object.events_reported;
	object_destroy(&id->object);
	return 0;
}

static int migrate_id(struct cm_id *id, const struct call_state *call)
{
	struct channel *to = object_at(call->request->handle, KIND_CM_CHANNEL);
	struct cm_id *request;

	while (to != channel_of(id) && (request = first_unread(id, id->object.context)))
		request->object.context = &to->object;
	events_move(channel_of(id), &id->object, to);
	id->object.context = &to->object;
	call->reply->word = id->object.events_reported;
	return 0;
}

#define ID_OF(command) offsetof(struct ucma_abi_##command, id)

/* Those with a name can be made to fail. */
static const struct command {
	int (*run)(struct cm_id *id, const struct call_state *call);
	size_t id_offset;
	const char *name;
} commands[] = {
	[UCMA_CMD_CREATE_ID] = {.name = "rdma_create_id"},
	[UCMA_CMD_DESTROY_ID] = {destroy_id, ID_OF(destroy_id), NULL},
	[UCMA_CMD_RESOLVE_ROUTE] = {cm_resolve_route, ID_OF(resolve_route), "rdma_resolve_route"},
	[UCMA_CMD_CONNECT] = {cm_connect, ID_OF(connect), "rdma_connect"},
	[UCMA_CMD_LISTEN] = {cm_listen, ID_OF(listen), "rdma_listen"},
	[UCMA_CMD_ACCEPT] = {cm_accept, ID_OF(accept), "rdma_accept"},
	[UCMA_CMD_REJECT] = {cm_reject, ID_OF(reject), NULL},
	[UCMA_CMD_DISCONNECT] = {cm_disconnect, ID_OF(disconnect), NULL},
	[UCMA_CMD_INIT_QP_ATTR] = {cm_init_qp_attributes, ID_OF(init_qp_attr), "rdma_init_qp_attr"},
	[UCMA_CMD_SET_OPTION] = {cm_set_option, ID_OF(set_option), "rdma_set_option"},
	[UCMA_CMD_NOTIFY] = {cm_notify, ID_OF(notify), NULL},
	[UCMA_CMD_MIGRATE_ID] = {migrate_id, ID_OF(migrate_id), NULL},
	[UCMA_CMD_QUERY] = {cm_query, ID_OF(query), NULL},
	[UCMA_CMD_BIND] = {cm_bind, ID_OF(bind), "rdma_bind_addr"},
	[UCMA_CMD_RESOLVE_ADDR] = {cm_resolve_address, ID_OF(resolve_addr), "rdma_resolve_addr"},
};

bool cm_call_can_fail(const char *name)
{
	for (size_t i = 0; i < COUNT(commands); i++)
		if (commands[i].name && !strcmp(name, commands[i].name))
			return true;
	return false;
}

int handle_create_cm_channel(struct call_state *call)
{
	return channel_create(call, KIND_CM_CHANNEL);
}

/* librdmacm probes for AF_IB in RDMA_PS_IB, and after a failure would use commands that we lack. */
static bool fails(const struct call_state *call, uint16_t port_space, const struct command *command)
{
	return command->name && port_space != RDMA_PS_IB &&
	       (objects_exhausted() || fault_fails_call(call->client, command->name));
}

int handle_cm(struct call_state *call)
{
	struct channel *channel = object_find(call, call->request->handle, KIND_CM_CHANNEL);
	const union cm_command *cm = &call->request->cm;
	const struct command *command = &commands[MIN(cm->header.cmd, COUNT(commands) - 1)];
	uint32_t handle;
	struct cm_id *id;

	if (!channel)
		return EINVAL;
	if (cm->header.cmd == UCMA_CMD_GET_EVENT)
		return get_event(channel, call);
	if (cm->header.cmd == UCMA_CMD_CREATE_ID)
		return fails(call, cm->create_id.ps, command) ? ENOMEM : create_id(channel, call);
	if (cm->header.cmd >= COUNT(commands) || !command->run)
		return ENOSYS;
	memcpy(&handle, (const char *)cm + command->id_offset, sizeof(handle));
	id = object_find(call, handle, KIND_CM_ID);
	if (!id)
		return ENOENT;
	return fails(call, id->port_space, command) ? ENOMEM : command->run(id, call);
}
