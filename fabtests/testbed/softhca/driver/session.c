/* This process's connection to the model. It starts at first use, and afresh in a forked child. */
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "driver.h"

/* The real library waits for ever. */
#define ACK_PATIENCE_MS 2000

struct arena *arena;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int model = -1, node;

int session_node(void)
{
	static const char *const ranks[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"};
	const char *count = getenv("SOFTHCA_NODES"), *text = getenv("SOFTHCA_NODE");
	unsigned long nodes = count ? strtoul(count, NULL, 10) : 0, number;
	char *end;

	if (arena)
		return node;
	if (!nodes)
		return -1;
	if (text) {
		number = strtoul(text, &end, 10);
		return end != text && !*end && number < nodes ? (int)number : -1;
	}
	for (size_t i = 0; i < COUNT(ranks); i++)
		if ((text = getenv(ranks[i])))
			return strtoul(text, NULL, 10) % nodes;
	return 0;
}

static void leave_in_child(void)
{
	if (model >= 0)
		close(model);
	model = -1;
	arena = NULL;
	pthread_mutex_init(&lock, NULL);
	cm_forget_channels();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, leave_in_child);
}

static int map_arena(void)
{
	struct request request = {.call = CALL_ATTACH, .number = node};
	struct reply reply;
	int memory = -1, error = wire_call(model, &request, &reply, &memory);
	void *mapping;

	if (error || memory < 0)
		return error ? error : EMFILE;
	mapping = mmap(NULL, ARENA_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
	close(memory);
	if (mapping == MAP_FAILED)
		return ENOMEM;
	/* As on hardware, a child cannot touch its parent's queues. */
	madvise(mapping, ARENA_SIZE, MADV_DONTFORK);
	madvise(mapping, ARENA_SIZE, MADV_DONTDUMP);
	arena = mapping;
	return 0;
}

static int attach(void)
{
	int error;

	node = session_node();
	if (node < 0) {
		fputs("softhca: SOFTHCA_NODE names no node of a running model\n", stderr);
		return ENODEV;
	}
	model = wire_connect();
	if (model < 0)
		return errno;
	error = map_arena();
	if (error) {
		close(model);
		model = -1;
	}
	return error;
}

/* A thread that was cancelled half way would leave its reply to the next caller. */
static int exchange(const struct request *request, struct reply *reply, int *descriptor)
{
	int error, cancellation;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	pthread_mutex_lock(&lock);
	error = arena ? 0 : attach();
	if (!error && request)
		error = wire_call(model, request, reply, descriptor);
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancellation, NULL);
	if (error)
		errno = error;
	return error;
}

int session_start(void)
{
	return exchange(NULL, NULL, NULL);
}

const struct port_info *session_port(unsigned rail)
{
	return session_start() ? NULL : &arena->port[node][rail];
}

int call(const struct request *request, struct reply *reply)
{
	int descriptor = request->call == CALL_OPEN_XRCD ? request->xrcd.file : -1;

	return exchange(request, reply, &descriptor);
}

int call_for_descriptor(const struct request *request, struct reply *reply, int *descriptor)
{
	int error;

	*descriptor = -1;
	error = exchange(request, reply, descriptor);
	if (error || *descriptor >= 0)
		return error;
	destroy(reply->handle, NULL, NULL);
	return errno = EMFILE;
}

int call_for_event(int descriptor, const struct request *request, struct reply *reply)
{
	struct pollfd events = {.fd = descriptor, .events = POLLIN};
	int flags = fcntl(descriptor, F_GETFL), error = EAGAIN;

	if (flags < 0)
		return errno;
	do {
		if (poll(&events, 1, flags & O_NONBLOCK ? 0 : -1) > 0)
			error = call(request, reply);
	} while (error == EAGAIN && !(flags & O_NONBLOCK));
	return errno = error;
}

void *create(size_t size, struct request *request, struct reply *reply)
{
	if (!request->cookie)
		request->cookie = calloc(1, size);
	if (!request->cookie || !call(request, reply))
		return request->cookie;
	free(request->cookie);
	return NULL;
}

static uint32_t load(const uint32_t *count)
{
	return count ? __atomic_load_n(count, __ATOMIC_ACQUIRE) : 0;
}

int destroy(uint32_t handle, const uint32_t *acked, const uint32_t *also_acked)
{
	struct request request = {.call = CALL_DESTROY, .handle = handle};
	struct reply reply;
	int error = call(&request, &reply);

	for (int waited = 0; !error && acked && load(acked) + load(also_acked) < reply.number;
	     waited++) {
		if (waited == ACK_PATIENCE_MS)
			return report(
				0, RULE_UNACKED_EVENTS,
				"destroying an object would hang: %u of its %u events are acked",
				load(acked) + load(also_acked), reply.number);
		usleep(1000);
	}
	return error;
}

int report(int error, enum rule rule, const char *format, ...)
{
	struct request request = {.call = CALL_REPORT, .rule = rule};
	struct reply reply;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(request.text, sizeof(request.text), format, arguments);
	va_end(arguments);
	call(&request, &reply);
	return error;
}

void ring_doorbell(uint32_t bell)
{
	uint64_t sleep;
	int cancellation;

	/* Ordered before the load of `asleep`; the model sets that before its last look here. */
	atomic_fetch_or(&arena->doorbell[bell / 64], 1ul << bell % 64);
	atomic_fetch_or(&arena->summary[bell / 64 / 64], 1ul << bell / 64 % 64);
	sleep = arena->asleep;
	if (!sleep)
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	send(model, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
	pthread_setcancelstate(cancellation, NULL);
	/* Only now: had we been stopped before the send, others would have to do it. */
	atomic_compare_exchange_strong(&arena->asleep, &sleep, 0);
}
