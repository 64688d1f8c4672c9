/* Runs one test: starts its ranks, serves their gathers, and makes one result of theirs. */
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "launch.h"

#define GATHER_LIMIT (4 * KIB)

/* Time for wardens to report once they have been told to stop. */
#define GRACE_SECONDS 10

struct job {
	int ranks, running, gathered;
	struct pollfd channels[MAX_RANKS]; /* -1 once the rank has ended */
	char shares[MAX_RANKS * GATHER_LIMIT];
	size_t share_size;
	bool stopping;
	uint64_t deadline;
	struct result *result;
	bool overdue; /* the result lists where each rank was */
};

static void start_ranks(const struct hub *hub, uint32_t test, struct job *job)
{
	for (int rank = 0; rank < job->ranks; rank++) {
		struct order order = hub->order;

		order.test = test;
		order.rank = rank;
		if (hub->agent < 0 || rank % 2 == 0)
			warden_start(&hub->address, &order);
		else if (!channel_send(hub->agent, FRAME_ORDER, &order, sizeof(order)))
			die("starting a remote rank");
	}
	for (; job->running < job->ranks; job->running++) {
		int channel = channel_accept(hub->listener, hub->order.deadline + GRACE_SECONDS);
		struct order order;

		if (channel < 0 || !channel_read_order(channel, &order))
			die("waiting for a rank to start");
		job->channels[order.rank] = (struct pollfd){.fd = channel, .events = POLLIN};
	}
}

static void stop_ranks(struct job *job)
{
	job->stopping = true;
	job->deadline = now_us() + GRACE_SECONDS * 1000000ULL;
	for (int rank = 0; rank < job->ranks; rank++)
		if (job->channels[rank].fd >= 0)
			shutdown(job->channels[rank].fd, SHUT_WR);
}

static void add_text(struct result *result, int rank, const char *text)
{
	size_t used = strlen(result->text);

	snprintf(result->text + used, TEXT_SIZE - used, "%srank %d: %.900s", used ? "; " : "", rank,
		 text);
}

static void end_rank(struct job *job, int rank, const struct result *result)
{
	close(job->channels[rank].fd);
	job->channels[rank].fd = -1;
	job->running--;
	if (result->verdict == PASSED || (job->stopping && !job->overdue))
		return;
	if (result->verdict == SKIPPED && !job->overdue) {
		*job->result = *result;
	} else {
		job->result->verdict = FAILED;
		add_text(job->result, rank, result->text);
	}
	if (!job->stopping)
		stop_ranks(job);
}

static void hear(struct job *job, int rank)
{
	static const struct result lost = {FAILED, "its connection to the hub broke"};
	int channel = job->channels[rank].fd;
	struct result result;
	struct frame frame;
	bool heard = channel_read(channel, &frame, sizeof(frame));

	if (heard && frame.kind == FRAME_GATHER && frame.size <= GATHER_LIMIT &&
	    channel_read(channel, job->shares + (size_t)rank * frame.size, frame.size)) {
		job->share_size = frame.size;
		job->gathered++;
		return;
	}
	heard = heard && frame.kind == FRAME_RESULT &&
		channel_read(channel, &result, sizeof(result));
	end_rank(job, rank, heard ? &result : &lost);
}

static void answer_gather(struct job *job)
{
	if (job->stopping || job->gathered < job->running)
		return;
	job->gathered = 0;
	for (int rank = 0; rank < job->ranks; rank++)
		if (job->channels[rank].fd >= 0)
			channel_send(job->channels[rank].fd, FRAME_GATHER, job->shares,
				     job->share_size * job->ranks);
}

/* Returns false at the deadline. */
static bool serve(struct job *job)
{
	while (job->running) {
		uint64_t now = now_us();

		if (now >= job->deadline)
			return false;
		if (poll(job->channels, job->ranks, (job->deadline - now) / 1000 + 1) < 0)
			die("poll");
		for (int rank = 0; rank < job->ranks; rank++)
			if (job->channels[rank].revents)
				hear(job, rank);
		answer_gather(job);
	}
	return true;
}

void hub_run(const struct hub *hub, uint32_t test, struct result *result)
{
	int seconds = hub->order.deadline * (1 + test_at(test)->extra_deadlines);
	struct job job = {.ranks = test_at(test)->ranks, .result = result};

	*result = (struct result){.verdict = PASSED};
	start_ranks(hub, test, &job);
	job.deadline = now_us() + seconds * 1000000ULL;
	if (!serve(&job) && !job.stopping) {
		result->verdict = FAILED;
		snprintf(result->text, TEXT_SIZE, "no result within %d s", seconds);
		job.overdue = true;
		stop_ranks(&job);
		serve(&job);
	}
	for (int rank = 0; rank < job.ranks; rank++)
		if (job.channels[rank].fd >= 0)
			close(job.channels[rank].fd);
}
