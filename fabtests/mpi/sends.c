/* Messages of every size and send mode, with the receive posted before and after their arrival. */
#include "check.h"

#include <stdlib.h>
#include <string.h>

#define EDGE_LIMIT (256 * KIB)
#define BURST 2000

typedef int blocking_send(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int immediate_send(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

/* Returns once the next rank has reached the same call. */
static void await_next(void)
{
	enum {
		READY_TAG = 30000
	};

	MPI_Sendrecv(NULL, 0, MPI_BYTE, job.previous, READY_TAG, NULL, 0, MPI_BYTE, job.next,
		     READY_TAG, WORLD, MPI_STATUS_IGNORE);
}

/* The sender scribbles on its buffer as soon as it may, which exposes an early completion. */
static void release(void *buffer, size_t size)
{
	explicit_bzero(buffer, size);
	free(buffer);
}

static void send_expected(blocking_send *send, size_t size, int tag)
{
	void *out = outgoing(size, tag), *in = incoming(size);
	MPI_Request request;
	MPI_Status status;

	MPI_Irecv(in, (int)size, MPI_BYTE, job.previous, tag, WORLD, &request);
	await_next();
	send(out, (int)size, MPI_BYTE, job.next, tag, WORLD);
	release(out, size);
	MPI_Wait(&request, &status);
	consume(in, &status, size, job.previous, tag);
}

static void send_unexpected(immediate_send *send, size_t size, int tag)
{
	void *out = outgoing(size, tag), *in = incoming(size);
	MPI_Request request;
	MPI_Status status;

	send(out, (int)size, MPI_BYTE, job.next, tag, WORLD, &request);
	MPI_Probe(job.previous, tag, WORLD, MPI_STATUS_IGNORE);
	MPI_Recv(in, (int)size, MPI_BYTE, job.previous, tag, WORLD, &status);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	release(out, size);
	consume(in, &status, size, job.previous, tag);
}

/* Thresholds tend to be powers of two, so each is met from both sides. */
void case_sizes(void)
{
	for (size_t power = 1; power <= EDGE_LIMIT && power < job.max_size; power *= 2) {
		send_expected(MPI_Send, power - 1, 0);
		send_unexpected(MPI_Isend, power, 1);
		send_expected(MPI_Send, power, 2);
		send_unexpected(MPI_Isend, power + 1, 3);
	}
	for (size_t size = MIB + 1; size < job.max_size; size = 4 * size + 1)
		send_unexpected(MPI_Isend, size, 4);
	send_expected(MPI_Send, job.max_size, 5);
}

static int ready_send_and_wait(const void *data, int count, MPI_Datatype type, int to, int tag,
			       MPI_Comm comm)
{
	MPI_Request request;

	MPI_Irsend(data, count, type, to, tag, comm, &request);
	return MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void send_buffered(size_t size, int tag)
{
	int room = 2 * ((int)size + MPI_BSEND_OVERHEAD);
	void *attached = allocate((size_t)room);

	MPI_Buffer_attach(attached, room);
	send_expected(MPI_Bsend, size, tag);
	send_unexpected(MPI_Ibsend, size, tag);
	MPI_Buffer_detach(&attached, &room);
	free(attached);
}

/* The message has arrived, but nobody posts a receive until every rank has tested its send. */
static void send_synchronous_unmatched(size_t size, int tag)
{
	void *out = outgoing(size, tag), *in = incoming(size);
	MPI_Request request;
	MPI_Status status;
	int done;

	MPI_Issend(out, (int)size, MPI_BYTE, job.next, tag, WORLD, &request);
	MPI_Probe(job.previous, tag, WORLD, MPI_STATUS_IGNORE);
	await_next();
	MPI_Test(&request, &done, MPI_STATUS_IGNORE);
	REQUIRE(!done);
	MPI_Barrier(WORLD);
	MPI_Recv(in, (int)size, MPI_BYTE, job.previous, tag, WORLD, &status);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	free(out);
	consume(in, &status, size, job.previous, tag);
}

static void send_and_replace(size_t size, int tag)
{
	void *buffer = incoming(size);
	MPI_Status status;

	pattern_fill(buffer, size, job.rank, tag);
	MPI_Sendrecv_replace(buffer, (int)size, MPI_BYTE, job.next, tag, job.previous, tag, WORLD,
			     &status);
	consume(buffer, &status, size, job.previous, tag);
}

static void send_in_every_mode(size_t size, int tag)
{
	send_expected(MPI_Ssend, size, tag);
	send_expected(MPI_Rsend, size, tag);
	send_expected(ready_send_and_wait, size, tag);
	send_buffered(size, tag);
	send_synchronous_unmatched(size, tag);
	send_and_replace(size, tag);
}

void case_send_modes(void)
{
	for_each_protocol(send_in_every_mode);
}

static void send_persistently(size_t size, int tag)
{
	void *out = allocate(size), *in = allocate(size);
	MPI_Request requests[2];
	MPI_Status statuses[2];

	MPI_Recv_init(in, (int)size, MPI_BYTE, job.previous, tag, WORLD, &requests[0]);
	MPI_Send_init(out, (int)size, MPI_BYTE, job.next, tag, WORLD, &requests[1]);
	for (int round = 0; round < 3; round++) {
		pattern_fill(out, size, job.rank, round);
		MPI_Startall(2, requests);
		MPI_Waitall(2, requests, statuses);
		status_verify(&statuses[0], size, job.previous, tag);
		pattern_verify(in, size, job.previous, round);
	}
	MPI_Request_free(&requests[0]);
	MPI_Request_free(&requests[1]);
	free(out);
	free(in);
}

void case_persistent(void)
{
	for_each_protocol(send_persistently);
}

/* Only one message is in flight in the whole job, so no other traffic can help it along. */
static void relay(size_t size, int tag)
{
	void *out = outgoing(size, tag), *in = incoming(size);
	MPI_Request request;
	MPI_Status status;

	MPI_Irecv(in, (int)size, MPI_BYTE, job.previous, tag, WORLD, &request);
	if (job.rank == 0)
		MPI_Send(out, (int)size, MPI_BYTE, job.next, tag, WORLD);
	MPI_Wait(&request, &status);
	if (job.rank != 0)
		MPI_Send(out, (int)size, MPI_BYTE, job.next, tag, WORLD);
	free(out);
	consume(in, &status, size, job.previous, tag);
}

void case_relay(void)
{
	for_each_protocol(relay);
}

void case_longest(void)
{
	relay(job.max_size, 0);
}

static void send_to_self(size_t size, int tag)
{
	void *out = outgoing(size, tag), *in = incoming(size);
	MPI_Request request;
	MPI_Status status;

	MPI_Isend(out, (int)size, MPI_BYTE, job.rank, tag, WORLD, &request);
	MPI_Recv(in, (int)size, MPI_BYTE, job.rank, tag, WORLD, &status);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	free(out);
	consume(in, &status, size, job.rank, tag);
}

void case_self(void)
{
	for_each_protocol(send_to_self);
}

static size_t burst_size(int index)
{
	return capped(index % 250 == 100 ? 70001 : (size_t)index % 97);
}

/* Small messages with a few large ones among them keep their order, though all are sent first. */
void case_burst(void)
{
	static MPI_Request requests[BURST];
	static void *out[BURST];

	for (int i = 0; i < BURST; i++) {
		out[i] = outgoing(burst_size(i), i);
		MPI_Isend(out[i], (int)burst_size(i), MPI_BYTE, job.next, i, WORLD, &requests[i]);
	}
	for (int i = 0; i < BURST; i++) {
		void *in = incoming(burst_size(i));
		MPI_Status status;

		MPI_Recv(in, (int)burst_size(i), MPI_BYTE, job.previous, MPI_ANY_TAG, WORLD,
			 &status);
		consume(in, &status, burst_size(i), job.previous, i);
	}
	for (int i = 0; i < BURST; i++) {
		MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
		free(out[i]);
	}
}

/* From the first rank to the last, counted in words because MPI's counts are ints. */
void case_huge(void)
{
	const int words = (1 << 29) + 1;
	const size_t size = words * sizeof(uint64_t);

	REQUIRE(job.ranks > 1);
	if (job.rank == 0) {
		void *out = outgoing(size, 0);

		MPI_Send(out, words, MPI_UINT64_T, job.previous, 0, WORLD);
		free(out);
	} else if (job.next == 0) {
		void *in = incoming(size);
		MPI_Status status;

		MPI_Recv(in, words, MPI_UINT64_T, 0, 0, WORLD, &status);
		consume(in, &status, size, 0, 0);
	}
}
