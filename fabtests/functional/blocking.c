/* A rank that sleeps in libfabric, or on its descriptor, wakes for whatever it must serve. */
#include <poll.h>
#include <pthread.h>
#include <time.h>

#include <rdma/fi_eq.h>

#include "harness/endpoint.h"

static struct fid_cq *queue_of(const struct operation *operation)
{
	return operation->is_send ? operation->endpoint->tx_cq : operation->endpoint->rx_cq;
}

static void by_sread(struct operation *operation, uint64_t count)
{
	struct fi_cq_err_entry entry = {};

	(void)count;
	if (operation->done)
		return;
	EQUAL(AT(fi_cq_sread(queue_of(operation), &entry, 1, NULL, -1)), 1);
	operation_complete(&entry, FI_ADDR_NOTAVAIL, NULL);
}

static void by_counter(struct operation *operation, uint64_t count)
{
	const struct endpoint *endpoint = operation->endpoint;

	OK(fi_cntr_wait(operation->is_send ? endpoint->tx_counter : endpoint->rx_counter, count,
			-1));
}

static void by_descriptor(struct operation *operation, uint64_t count)
{
	struct fid *queue = &queue_of(operation)->fid;
	struct pollfd readable = {.events = POLLIN};

	(void)count;
	OK(fi_control(queue, FI_GETWAIT, &readable.fd));
	while (!operation->done) {
		int outcome = fi_trywait(operation->endpoint->fabric, &queue, 1);

		if (outcome != -FI_EAGAIN) {
			EQUAL(outcome, 0);
			EQUAL(AT(poll(&readable, 1, -1)), 1);
		}
		progress(operation->endpoint);
	}
}

static void (*const ways[])(struct operation *, uint64_t) = {by_sread, by_counter, by_descriptor};

static struct endpoint *start_blocking(void)
{
	return START(.counters = true,
		     .wait = ways[self.variant] == by_descriptor ? FI_WAIT_FD : FI_WAIT_UNSPEC);
}

/* Both ranks block. They are late in turn, so each side of each protocol is met asleep. */
static void wake(void)
{
	struct endpoint *endpoint = start_blocking();

	for (size_t i = 0; i < 2 * PROTOCOL_SIZES; i++) {
		struct request request = {
			.peer = !self.rank, .length = protocol_size(endpoint, i / 2), .id = i};

		note("%zu bytes, rank %zu late", request.length, i % 2);
		if ((size_t)self.rank == i % 2)
			sleep_us(i ? 10000 : 100000);

		struct operation *operation = POST(endpoint, &request, !self.rank);

		ways[self.variant](operation, i + 1);
		COMPLETE(operation);
	}
	FINISH(endpoint);
}
TEST("blocking-wait/sread", wake, .variant = 0);
TEST("blocking-wait/counter", wake, .variant = 1);
TEST("blocking-wait/descriptor", wake, .variant = 2);

/* Replies come just as the rank goes to sleep, which is when a wake-up can be lost. */
static void ping_pong(void)
{
	struct endpoint *endpoint = start_blocking();
	uint64_t random = self.seed + self.rank;

	for (uint64_t id = 0; id < 600; id++) {
		note("message %d", (int)id);
		if (id % 2 == (uint64_t)self.rank) {
			progress_for(endpoint, random_below(&random, 200));
			SEND(endpoint, .peer = !self.rank, .length = 8, .id = id,
			     .form = FORM_INJECT);
			continue;
		}

		struct operation *receive =
			POST_RECEIVE(endpoint, .peer = !self.rank, .length = 8, .id = id);

		ways[self.variant](receive, id / 2 + 1);
		COMPLETE(receive);
	}
	FINISH(endpoint);
}
TEST("blocking-wait/sread-ping-pong", ping_pong, .variant = 0);
TEST("blocking-wait/descriptor-ping-pong", ping_pong, .variant = 2);

/* A process that spun would use all of the time, or its share of it. */
static void idle(void)
{
	struct endpoint *endpoint = START(.wait = FI_WAIT_UNSPEC);
	struct fi_cq_tagged_entry entry;

	ALL_TO_ALL(endpoint, 8);
	BARRIER(endpoint);
	EQUAL(fi_cq_sread(endpoint->rx_cq, &entry, 1, NULL, 0), -FI_EAGAIN);
	EQUAL(fi_cq_sread(endpoint->rx_cq, &entry, 1, NULL, 100), -FI_EAGAIN);

	uint64_t start = now_us();
	clock_t used = clock();

	EQUAL(AT(fi_cq_sread(endpoint->rx_cq, &entry, 1, NULL, 800)), -FI_EAGAIN);
	used = clock() - used;
	CHECK(now_us() - start >= 798000);
	if (used > CLOCKS_PER_SEC / 4)
		FAIL("an idle wait of 800 ms used %ld ms of CPU", used * 1000 / CLOCKS_PER_SEC);
	FINISH(endpoint);
}
TEST("blocking-wait/idle", idle);

static void *signal_later(void *cq)
{
	sleep_us(50000);
	OK(fi_cq_signal(cq));
	return NULL;
}

static void signalled(void)
{
	struct endpoint *endpoint = START(.wait = FI_WAIT_UNSPEC, .thread_safe = true);
	struct fi_cq_tagged_entry entry;
	pthread_t thread;

	OK(pthread_create(&thread, NULL, signal_later, endpoint->rx_cq));

	ssize_t outcome = AT(fi_cq_sread(endpoint->rx_cq, &entry, 1, NULL, -1));

	/* fi_cq(3) gives the first, and libfabric's own providers return either. */
	CHECK(outcome == -FI_EAGAIN || outcome == -FI_ECANCELED);
	OK(pthread_join(thread, NULL));
	FINISH(endpoint);
}
TEST("blocking-wait/signal", signalled, .ranks = 1);

/* The condition is a number in a pointer's place. The second message comes late. */
static void threshold(void)
{
	struct fi_cq_attr attributes = {.format = FI_CQ_FORMAT_TAGGED,
					.wait_obj = FI_WAIT_UNSPEC,
					.wait_cond = FI_CQ_COND_THRESHOLD};
	struct options options = {};
	struct endpoint *endpoint =
		AT(endpoint_prepare(endpoint_info(endpoint_hints(&options)), &options));
	struct fi_cq_tagged_entry entries[3];

	OK(fi_close(&endpoint->rx_cq->fid));
	OK(fi_cq_open(endpoint->domain, &attributes, &endpoint->rx_cq, NULL));
	OK(fi_endpoint(endpoint->domain, endpoint->info, &endpoint->ep, NULL));
	AT(endpoint_enable(endpoint, &options));
	AT(endpoint_join(endpoint));
	if (self.rank == 0) {
		SEND(endpoint, .peer = 1);
		sleep_us(300000);
		SEND(endpoint, .peer = 1);
	} else {
		POST_RECEIVE(endpoint, .peer = 0);
		POST_RECEIVE(endpoint, .peer = 0);
		EQUAL(AT(fi_cq_sread(endpoint->rx_cq, entries, COUNT(entries), (void *)2, -1)), 2);
	}
	FINISH(endpoint);
}
TEST("blocking-wait/threshold", threshold);
