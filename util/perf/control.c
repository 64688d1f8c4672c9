#include "perf/control.h"

#include <endian.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/tool.h"

#define RETRY_MILLISECONDS 100
#define GONE "the other side has ended; its own messages say why"

static const int on = 1;

/* getaddrinfo would take the low 16 bits of a larger number. */
static bool is_port(const char *text)
{
	return *text && !text[strspn(text, "0123456789")] && strtoul(text, NULL, 10) <= UINT16_MAX;
}

static struct addrinfo *resolve(const char *place)
{
	const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
	char *copy = mv_tool_format("%s", place), *host = copy, *colon = strrchr(copy, ':');
	const char *port = MV_CONTROL_PORT;
	struct addrinfo *found;
	int error;

	if (colon && (colon == strchr(copy, ':') || colon[-1] == ']')) {
		*colon = '\0';
		port = colon + 1;
	}
	if (*host == '[' && host[strlen(host) - 1] == ']') {
		host[strlen(host) - 1] = '\0';
		host++;
	}
	if (!*host || !is_port(port))
		mv_tool_refuse("\"%s\" is not HOST or HOST:PORT, with a port up to 65535", place);
	error = getaddrinfo(host, port, &hints, &found);
	if (error)
		mv_tool_fail("cannot look up \"%s\": %s", host, gai_strerror(error));
	free(copy);
	return found;
}

static int open_socket(const struct addrinfo *address)
{
	int descriptor = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (descriptor < 0)
		mv_tool_fail("cannot open a socket: %s", strerror(errno));
	/* An accepted socket inherits this. */
	setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	return descriptor;
}

static void announce(int listener)
{
	char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
	struct sockaddr_storage address;
	socklen_t size = sizeof(address);

	getsockname(listener, (struct sockaddr *)&address, &size);
	getnameinfo((struct sockaddr *)&address, size, host, sizeof(host), port, sizeof(port),
		    NI_NUMERICHOST | NI_NUMERICSERV);
	fprintf(stderr, "Listening on %s port %s\n", host, port);
}

void mv_control_accept(struct mv_control *control, const char *place)
{
	struct addrinfo *address = resolve(place);
	int listener = open_socket(address);

	setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
	if (bind(listener, address->ai_addr, address->ai_addrlen) || listen(listener, 1))
		mv_tool_fail("cannot listen on %s: %s", place, strerror(errno));
	freeaddrinfo(address);
	announce(listener);
	control->socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	if (control->socket < 0)
		mv_tool_fail("cannot accept a connection on %s: %s", place, strerror(errno));
	close(listener);
}

/* Returns 0 or an errno. */
static int try_connect(struct mv_control *control, const struct addrinfo *address)
{
	const struct timeval limit = {(time_t)(control->timeout / MV_SECOND),
				      (suseconds_t)(control->timeout % MV_SECOND / MV_MICROSECOND)};
	int error;

	control->socket = open_socket(address);
	setsockopt(control->socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
	if (!connect(control->socket, address->ai_addr, address->ai_addrlen))
		return 0;
	error = errno == EINPROGRESS ? ETIMEDOUT : errno;
	close(control->socket);
	return error;
}

/* A refusal is tried again, so that the two sides may start in either order. */
void mv_control_connect(struct mv_control *control, const char *place)
{
	struct addrinfo *addresses = resolve(place), *address = addresses;
	const uint64_t deadline = mv_now() + control->timeout;
	bool refused = false;
	int error;

	while ((error = try_connect(control, address))) {
		refused |= error == ECONNREFUSED;
		address = address->ai_next;
		if (address)
			continue;
		if (!refused || mv_now() > deadline)
			mv_tool_fail("cannot connect to %s: %s. Is mpiverbs-perf --listen running "
				     "there?",
				     place, strerror(error));
		poll(NULL, 0, RETRY_MILLISECONDS);
		address = addresses;
	}
	freeaddrinfo(addresses);
}

pid_t mv_control_fork(struct mv_control *control)
{
	int pair[2];
	pid_t child = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) ? -1 : fork();

	if (child < 0)
		mv_tool_fail("cannot start a second process: %s", strerror(errno));
	control->socket = pair[child == 0];
	close(pair[child != 0]);
	return child;
}

static bool has_event(const struct mv_control *control, short event, int milliseconds)
{
	struct pollfd watch = {.fd = control->socket, .events = event};

	return poll(&watch, 1, milliseconds) > 0;
}

bool mv_control_is_ready(const struct mv_control *control, int milliseconds)
{
	return has_event(control, POLLIN, milliseconds);
}

void mv_control_check(const struct mv_control *control, uint64_t since)
{
	if (has_event(control, POLLRDHUP, 0))
		mv_tool_fail(GONE);
	if (mv_now() - since > control->timeout)
		mv_tool_fail("nothing has moved for %g s (--timeout)",
			     (double)control->timeout / MV_SECOND);
}

static void put_all(struct mv_control *control, const void *bytes, size_t size)
{
	if (send(control->socket, bytes, size, MSG_NOSIGNAL) != (ssize_t)size)
		mv_tool_fail(GONE);
}

static void get_all(struct mv_control *control, void *bytes, size_t size)
{
	const uint64_t since = mv_now();

	for (size_t done = 0; done < size;) {
		ssize_t got;

		if (!mv_control_is_ready(control, RETRY_MILLISECONDS)) {
			if (mv_now() - since > control->timeout)
				mv_control_check(control, since);
			continue;
		}
		got = recv(control->socket, (char *)bytes + done, size - done, 0);
		if (got <= 0)
			mv_tool_fail(GONE);
		done += got;
	}
}

void mv_control_put(struct mv_control *control, const uint64_t *numbers, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		uint64_t number = htobe64(numbers[i]);

		put_all(control, &number, sizeof(number));
	}
}

void mv_control_get(struct mv_control *control, uint64_t *numbers, size_t count)
{
	get_all(control, numbers, count * sizeof(*numbers));
	for (size_t i = 0; i < count; i++)
		numbers[i] = be64toh(numbers[i]);
}

void mv_control_put_bytes(struct mv_control *control, const void *bytes, size_t size)
{
	mv_control_put(control, &(uint64_t){size}, 1);
	put_all(control, bytes, size);
}

void mv_control_get_bytes(struct mv_control *control, void *bytes, size_t room)
{
	uint64_t size;

	mv_control_get(control, &size, 1);
	if (size >= room)
		mv_tool_fail("the other side sent a name of more than %zu bytes", room - 1);
	get_all(control, bytes, size);
}
