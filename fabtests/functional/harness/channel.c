/* Frames over TCP between the hub and the processes that it started. */
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "launch.h"

void channel_resolve(struct sockaddr_in *address, const char *host, const char *port)
{
	struct addrinfo hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM}, *found;
	int error = getaddrinfo(host, port, &hints, &found);

	if (error) {
		fprintf(stderr, "mpiverbs-test: address %s: %s\n", host, gai_strerror(error));
		exit(2);
	}
	memcpy(address, found->ai_addr, sizeof(*address));
	freeaddrinfo(found);
}

/* Accepted sockets inherit the option from their listener. */
static int open_socket(void)
{
	int channel = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;

	if (channel < 0 || setsockopt(channel, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)))
		die("socket");
	return channel;
}

int channel_listen(struct sockaddr_in *address)
{
	socklen_t size = sizeof(*address);
	int listener = open_socket();

	if (bind(listener, (struct sockaddr *)address, size) || listen(listener, MAX_RANKS) ||
	    getsockname(listener, (struct sockaddr *)address, &size))
		die("listening for ranks");
	return listener;
}

int channel_accept(int listener, int seconds)
{
	struct pollfd ready = {.fd = listener, .events = POLLIN};

	errno = ETIMEDOUT;
	if (poll(&ready, 1, seconds * 1000) != 1)
		return -1;
	return accept4(listener, NULL, NULL, SOCK_CLOEXEC);
}

int channel_connect(const struct sockaddr_in *address)
{
	int channel = open_socket();

	if (connect(channel, (const struct sockaddr *)address, sizeof(*address)))
		die("connecting to the hub");
	return channel;
}

bool channel_send(int channel, enum frame_kind kind, const void *data, size_t size)
{
	struct frame frame = {kind, size};
	struct iovec parts[] = {{&frame, sizeof(frame)}, {(void *)data, size}};
	struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT(parts)};

	return sendmsg(channel, &message, MSG_NOSIGNAL) == (ssize_t)(sizeof(frame) + size);
}

bool channel_read(int channel, void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t got = read(channel, (char *)data + done, size - done);

		if (got > 0)
			done += got;
		else if (got == 0 || errno != EINTR)
			return false;
	}
	return true;
}

bool channel_read_order(int channel, struct order *order)
{
	struct frame frame;

	return channel_read(channel, &frame, sizeof(frame)) && frame.kind == FRAME_ORDER &&
	       channel_read(channel, order, sizeof(*order)) && test_at(order->test) &&
	       order->rank < (uint32_t)test_at(order->test)->ranks;
}
