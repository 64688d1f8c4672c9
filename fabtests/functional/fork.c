/* A rank forks with transfers in flight. Neither the child's life nor its exit may harm them. */
#include <unistd.h>

#include "harness/endpoint.h"

static const size_t lengths[] = {8, 12 * KIB, RENDEZVOUS_SIZE, ZERO_COPY_SIZE};

struct traffic {
	struct endpoint *endpoint;
	void *buffers[2 * COUNT(lengths)];
	struct operation *operations[2 * COUNT(lengths)];
	uint64_t round;
};

static void traffic_open(struct traffic *traffic)
{
	*traffic = (struct traffic){.endpoint = START()};
	for (size_t i = 0; i < COUNT(traffic->buffers); i++)
		traffic->buffers[i] = map_pages(lengths[i / 2]);
}

/* Each round writes new contents to the same buffers, and sends them both ways. */
static void traffic_post(struct traffic *traffic)
{
	note("round %d", (int)++traffic->round);
	for (size_t i = 0; i < COUNT(traffic->buffers); i++) {
		bool send = i % 2;
		struct request request = {
			.peer = !self.rank,
			.buffer = traffic->buffers[i],
			.length = lengths[i / 2],
			.tag = i / 2,
			.id = traffic->round * 100 + i / 2 * 2 + (send ? self.rank : !self.rank),
		};

		traffic->operations[i] = POST(traffic->endpoint, &request, send);
	}
}

static void traffic_complete(struct traffic *traffic)
{
	for (size_t i = 0; i < COUNT(traffic->operations); i++)
		COMPLETE(traffic->operations[i]);
}

static void traffic_run(struct traffic *traffic, int rounds)
{
	for (int round = 0; round < rounds; round++) {
		traffic_post(traffic);
		traffic_complete(traffic);
	}
}

/* The child has its own copy of each buffer, and leaves through exit(), which runs destructors. */
[[noreturn]] static void be_child(const struct traffic *traffic, const int release[2])
{
	char byte;

	SYSTEM(read(release[0], &byte, 1) == 1);
	for (size_t i = 0; i < COUNT(traffic->buffers); i++)
		memset(traffic->buffers[i], 0, lengths[i / 2]);
	exit(0);
}

static void fork_in_flight(struct traffic *traffic, int rounds_with_child)
{
	int release[2];

	SYSTEM(!pipe(release));
	traffic_post(traffic);

	pid_t child = child_start();

	if (child == 0)
		be_child(traffic, release);
	/* While the child lives, the parent's writes meet pages that the two may share. */
	for (int round = 0; round < rounds_with_child; round++) {
		traffic_complete(traffic);
		traffic_post(traffic);
	}
	SYSTEM(write(release[1], "", 1) == 1);
	AT(child_expect_success(child));
	traffic_complete(traffic);
	close(release[0]);
	close(release[1]);
}

static void with_child(void)
{
	struct traffic traffic;

	traffic_open(&traffic);
	/* Once while connecting, and once with the buffers' registrations cached. */
	fork_in_flight(&traffic, 0);
	traffic_run(&traffic, 2);
	fork_in_flight(&traffic, 1);
	traffic_run(&traffic, 1);
	FINISH(traffic.endpoint);
}
TEST("fork/child", with_child);

static void with_system(void)
{
	struct traffic traffic;

	traffic_open(&traffic);
	traffic_run(&traffic, 2);
	traffic_post(&traffic);
	/* NOLINTNEXTLINE(bugprone-command-processor): the call is what is tested */
	EQUAL(system("exit 0"), 0);
	traffic_complete(&traffic);
	traffic_run(&traffic, 1);
	FINISH(traffic.endpoint);
}
TEST("fork/system", with_system);
