/*
 * Each allocation or verbs call of a small job fails in turn. The job is two endpoints of one
 * process. It either works or gets an error, and in both cases leaves nothing behind.
 */
#include <stdio.h>

#include "harness/allocator.h"
#include "harness/bed.h"
#include "harness/endpoint.h"

#define ROOM (100 * KIB)

struct job {
	struct operation *unfinished[2]; /* their buffers are in use until the endpoints close */
	struct endpoint *from, *to;
	struct fid_mr *mr;
	char memory[ROOM];
	const char *text; /* of a failed operation's entry */
};

static bool await(struct job *job, struct operation *operation)
{
	while (!operation->done) {
		AT(progress(job->from));
		progress(job->to);
	}
	if (operation->entry.err)
		job->text = operation->text;
	return !operation->entry.err;
}

static bool carry_out(struct job *job, const struct request *request, bool is_send)
{
	struct operation *operation = operation_create(job->from, request, is_send);

	job->unfinished[0] = operation;
	if (AT(operation_offer(operation)) || !await(job, operation))
		return false;
	COMPLETE(operation);
	job->unfinished[0] = NULL;
	return true;
}

/* The send succeeds only once it is matched, so the receive is then sure to end. */
static bool transfer(struct job *job, size_t length, enum timing timing)
{
	struct operation *send = operation_create(
		job->from, REQUEST(.length = length, .flags = FI_MATCH_COMPLETE), true);
	struct operation *receive = operation_create(job->to, REQUEST(.length = length), false);

	job->unfinished[0] = send;
	job->unfinished[1] = receive;
	if (AT(operation_offer(timing == EXPECTED ? receive : send)))
		return false;
	progress_for(job->to, 200);
	if (AT(operation_offer(timing == EXPECTED ? send : receive)) || !await(job, send) ||
	    !await(job, receive))
		return false;
	COMPLETE(send);
	COMPLETE(receive);
	job->unfinished[0] = job->unfinished[1] = NULL;
	return true;
}

static bool access_memory(struct job *job)
{
	uint64_t operand = 5, result;

	if (fi_mr_reg(job->to->domain, job->memory, ROOM, READ_WRITE, 0, 0, 0, &job->mr, NULL))
		return false;

	struct request access = {
		.rma = true, .at = {(uintptr_t)job->memory, fi_mr_key(job->mr)}, .length = ROOM};

	return carry_out(job, &access, true) && carry_out(job, &access, false) &&
	       carry_out(job,
			 REQUEST(.at = access.at, .atomic = ON_WORD(FI_SUM, &operand, &result)),
			 true);
}

static bool work(struct job *job)
{
	const struct options options = {
		.caps = ONE_SIDED, .tx_flags = FI_DELIVERY_COMPLETE, .counters = true};

	job->from = AT(endpoint_try_open(&options));
	job->to = job->from ? AT(endpoint_try_open(&options)) : NULL;
	return job->to &&
	       fi_av_insert(job->from->av, &job->to->name, 1, job->from->addresses, 0, NULL) == 1 &&
	       fi_av_insert(job->to->av, &job->from->name, 1, job->to->addresses, 0, NULL) == 1 &&
	       transfer(job, 8, EXPECTED) && transfer(job, 12 * KIB, UNEXPECTED) &&
	       transfer(job, ZERO_COPY_SIZE, UNEXPECTED) && access_memory(job);
}

/* Returns whether it worked. `said` gets what the user could read. */
static bool run_job(char said[4 * KIB])
{
	struct job *job = allocate(sizeof(*job));
	int descriptors = directory_entries("/proc/self/fd");

	capture_start();

	bool worked = work(job);

	if (job->mr)
		OK(fi_close(&job->mr->fid));
	if (job->from)
		AT(endpoint_close(job->from));
	if (job->to)
		AT(endpoint_close(job->to));
	snprintf(said, 4 * KIB, "%.1000s\n%.3000s", job->text ? job->text : "", capture_stop());
	EQUAL(directory_entries("/proc/self/fd"), descriptors);
	for (size_t i = 0; i < COUNT(job->unfinished); i++)
		if (job->unfinished[i])
			operation_abandon(job->unfinished[i]);
	operations_free();
	free(job);
	return worked;
}

/* What a process sets up once is set up here, and is no leak. */
static void warm_up(void)
{
	struct job *job = allocate(sizeof(*job));

	if (self.verbs)
		SYSTEM(!setenv("FI_MPIVERBS_SHM", "0", 1));
	CHECK(work(job));
	OK(fi_close(&job->mr->fid));
	AT(endpoint_close(job->from));
	AT(endpoint_close(job->to));
	free(job);
}

static void allocations(void)
{
	char said[4 * KIB];
	long nth = 0, leaks, failures = 0;

	warm_up();
	for (bool came = true; came;) {
		note("allocation %ld fails", ++nth);
		allocator_arm(nth);

		bool worked = run_job(said);

		came = allocator_disarm(&leaks);
		EQUAL(leaks, 0);
		CHECK(worked || came);
		failures += !worked;
	}
	CHECK(failures >= 20);
}
TEST("failing-calls/allocations", allocations, .ranks = 1, .extra_deadlines = 3,
     .settings = "FI_MPIVERBS_TIMEOUT=0.5");

/* The user must be told the device, its port and, after a semicolon, what to do. */
static void verbs_calls(void)
{
	char said[4 * KIB];
	long nth = 0, failures = 0;

	warm_up();

	long objects = node_count("objects");

	for (bool came = true; came;) {
		long faults = node_count("faults");

		note("call %ld fails", ++nth);
		model_fault("fail-call=0:%ld", nth);

		bool worked = run_job(said);

		came = node_count("faults") > faults;
		EQUAL(node_count("objects"), objects);
		CHECK(worked || came);
		if (worked)
			continue;
		CONTAINS(said, " softhca");
		CONTAINS(said, ":1 (rail");
		CONTAINS(said, "; ");
		failures++;
	}
	model_calm();
	CHECK(failures >= 5);
}
TEST("failing-calls/verbs", verbs_calls, .ranks = 1, .model = true, .extra_deadlines = 3,
     .settings = "FI_MPIVERBS_TIMEOUT=0.5");
