/* The model's loop: doorbells, timers, and the calls of each process. */
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "card.h"

static LIST_HEAD(, client) clients;
static int listener, poller;

void contexts_notify(const struct port *port, enum ibv_event_type type)
{
	struct client *client;
	struct object *context;

	LIST_FOREACH(client, &clients, link)
		LIST_FOREACH(context, &client->objects[KIND_CONTEXT], link)
			if (context->port == port)
				event_post_async(context, type);
}

static int handle_attach(struct call_state *call)
{
	if (call->request->number >= arena->nodes || call->client->node != ANY)
		return EINVAL;
	call->client->node = call->request->number;
	node_make_sysfs(call->client->node);
	call->to_send = arena_descriptor;
	return 0;
}

/* A control command has a connection of its own. */
static const struct client *find_process(pid_t pid)
{
	const struct client *client;

	LIST_FOREACH(client, &clients, link)
		if (client->pid == pid && client->node != ANY)
			break;
	return client;
}

static int handle_control(struct call_state *call)
{
	int file = memfd_create("output", MFD_CLOEXEC), copy = file < 0 ? -1 : dup(file);
	FILE *output = copy < 0 ? NULL : fdopen(copy, "w");
	bool valid = true;

	if (call->received >= 0)
		close(call->received);
	/* So that it is closed once the reply has gone. */
	call->received = call->to_send = file;
	if (!output)
		return ENFILE;
	if (!strcmp(call->request->text, "counts"))
		counts_print(output, find_process(call->client->pid));
	else
		valid = faults_apply(call->request->text, call->client->pid, output);
	fclose(output);
	return valid ? 0 : EINVAL;
}

static int handle_report(struct call_state *call)
{
	if (call->request->rule >= RULES)
		return EINVAL;
	rule_broken(&(struct object){.client = call->client}, call->request->rule, "%s",
		    call->request->text);
	return 0;
}

/* Those with a name can be made to fail. */
static const struct handler {
	int (*run)(struct call_state *call);
	const char *name;
	bool in_context;
} handlers[CALLS] = {
	[CALL_ATTACH] = {.run = handle_attach},
	[CALL_CONTROL] = {.run = handle_control},
	[CALL_REPORT] = {.run = handle_report},
	[CALL_DESTROY] = {.run = handle_destroy},
	[CALL_GET_EVENT] = {.run = handle_get_event},
	[CALL_CM] = {.run = handle_cm},
	[CALL_QUERY_QP] = {.run = handle_query_qp},
	[CALL_OPEN_DEVICE] = {handle_open_device, "ibv_open_device", false},
	[CALL_ALLOC_PD] = {handle_alloc_pd, "ibv_alloc_pd", true},
	[CALL_REG_MR] = {handle_reg_mr, "ibv_reg_mr", true},
	[CALL_CREATE_AH] = {handle_create_ah, "ibv_create_ah", true},
	[CALL_OPEN_XRCD] = {handle_open_xrcd, "ibv_open_xrcd", true},
	[CALL_CREATE_CHANNEL] = {handle_create_channel, "ibv_create_comp_channel", true},
	[CALL_CREATE_CQ] = {handle_create_cq, "ibv_create_cq", true},
	[CALL_CREATE_SRQ] = {handle_create_srq, "ibv_create_srq", true},
	[CALL_MODIFY_SRQ] = {handle_modify_srq, "ibv_modify_srq", false},
	[CALL_CREATE_QP] = {handle_create_qp, "ibv_create_qp", true},
	[CALL_OPEN_QP] = {handle_open_qp, "ibv_open_qp", true},
	[CALL_MODIFY_QP] = {handle_modify_qp, "ibv_modify_qp", false},
	[CALL_CREATE_CM_CHANNEL] = {.run = handle_create_cm_channel},
};

bool call_can_fail(const char *name)
{
	for (size_t i = 0; i < COUNT(handlers); i++)
		if (handlers[i].name && !strcmp(name, handlers[i].name))
			return true;
	return cm_call_can_fail(name);
}

static int dispatch(struct call_state *call)
{
	const struct request *request = call->request;
	const struct handler *handler;

	if (request->call >= CALLS || (call->client->node == ANY && request->call > CALL_CONTROL))
		return EINVAL;
	handler = &handlers[request->call];
	if (handler->in_context) {
		call->context = object_find(call, request->handle, KIND_CONTEXT);
		if (!call->context || objects_exhausted())
			return call->context ? ENOMEM : EINVAL;
	}
	if (handler->name && fault_fails_call(call->client, handler->name))
		return ENOMEM;
	return handler->run(call);
}

static void drop_client(struct client *client)
{
	objects_destroy(client, NULL);
	LIST_REMOVE(client, link);
	close(client->socket);
	free(client);
}

static void serve_client(struct client *client)
{
	struct request request;
	struct reply reply;
	struct call_state call = {client, &request, &reply, NULL, -1, -1};
	ssize_t size = wire_receive(client->socket, &request, sizeof(request), &call.received);

	if (size <= 0) {
		drop_client(client);
		return;
	}
	/* A shorter message has only woken us. */
	if (size == sizeof(request)) {
		if (request.call == CALL_CONTROL || request.call == CALL_REPORT)
			request.text[sizeof(request.text) - 1] = '\0';
		/* What the process posted before this call has reached the card. */
		doorbells_answer();
		memset(&reply, 0, sizeof(reply));
		reply.error = dispatch(&call);
		wire_send(client->socket, &reply, sizeof(reply), call.to_send);
	}
	if (call.received >= 0)
		close(call.received);
}

static void watch(int descriptor, void *owner)
{
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = owner};

	if (epoll_ctl(poller, EPOLL_CTL_ADD, descriptor, &event))
		die("cannot watch a descriptor: %m");
}

static void accept_client(void)
{
	int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	struct ucred peer;
	struct client *client;

	if (socket < 0 ||
	    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}))
		die("cannot take another process (each needs a few descriptors here): %m");
	client = allocate(sizeof(*client));
	*client = (struct client){.socket = socket, .node = ANY, .pid = peer.pid};
	LIST_INSERT_HEAD(&clients, client, link);
	watch(socket, client);
}

void server_start(void)
{
	struct sockaddr_un address;

	listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	poller = epoll_create1(EPOLL_CLOEXEC);
	/* A test may change its user. The folder's unlistable name keeps others out. */
	if (listener < 0 || poller < 0 || wire_address(&address, settings.folder) ||
	    bind(listener, (struct sockaddr *)&address, sizeof(address)) ||
	    chmod(address.sun_path, 0666) || listen(listener, SOMAXCONN))
		die("cannot listen in %s: %m", settings.folder);
	watch(listener, &listener);
}

/* Passes a signal on to the command. Returns whether that has ended. */
static bool take_signal(int signals, pid_t command, int *status)
{
	struct signalfd_siginfo signal;
	pid_t ended;

	if (read(signals, &signal, sizeof(signal)) == sizeof(signal) &&
	    signal.ssi_signo != SIGCHLD && signal.ssi_code != SI_KERNEL)
		kill(command, signal.ssi_signo);
	while ((ended = waitpid(-1, status, WNOHANG)) > 0)
		if (ended == command)
			return true;
	return false;
}

static int wait_for_work(struct epoll_event *events, int room)
{
	struct timespec span = {};
	uint64_t next;
	int ready;

	doorbells_answer();
	clock_update();
	next = timers_run();
	clock_update();
	if (next > now) {
		/* Before the last look at the doorbells; a process rings, then looks here. */
		arena->asleep = now;
		if (!doorbells_rang())
			span = (struct timespec){(next - now) / (1000 * MILLISECOND),
						 (next - now) % (1000 * MILLISECOND)};
	}
	/* glibc has this call only from 2.35. */
	ready = (int)syscall(SYS_epoll_pwait2, poller, events, room,
			     next == NEVER && span.tv_sec ? NULL : &span, NULL, 0);
	if (ready < 0 && errno != EINTR)
		die("epoll_pwait2: %m");
	arena->asleep = 0;
	clock_update();
	return ready;
}

int server_run(pid_t command, int signals)
{
	struct epoll_event events[64];
	int status;

	watch(signals, NULL);
	for (bool ended = false; !ended;) {
		int ready = wait_for_work(events, COUNT(events));

		for (int i = 0; i < ready; i++)
			if (events[i].data.ptr == &listener)
				accept_client();
			else if (events[i].data.ptr)
				serve_client(events[i].data.ptr);
			else
				ended = take_signal(signals, command, &status);
	}
	doorbells_answer();
	while (!LIST_EMPTY(&clients))
		drop_client(LIST_FIRST(&clients));
	return status;
}
