/* Which receive gets which message: probes, wildcards, order, communicators, cancel, truncation. */
#include "check.h"

#include <stdlib.h>

#define UNUSED_TAG 29999
#define DEPTH 500

struct send {
	void *data;
	MPI_Request request;
};

static struct send *send_start(size_t size, int to, int tag, MPI_Comm comm)
{
	struct send *send = allocate(sizeof(*send));

	send->data = outgoing(size, tag);
	MPI_Isend(send->data, (int)size, MPI_BYTE, to, tag, comm, &send->request);
	return send;
}

static void send_finish(struct send *send)
{
	MPI_Wait(&send->request, MPI_STATUS_IGNORE);
	free(send->data);
	free(send);
}

/* Receives by the given source and tag, which must yield the previous rank's message `tag`. */
static void receive_by(int source, int wanted_tag, MPI_Comm comm, size_t size, int tag)
{
	void *in = incoming(size);
	MPI_Status status;

	MPI_Recv(in, (int)size, MPI_BYTE, source, wanted_tag, comm, &status);
	consume(in, &status, size, job.previous, tag);
}

static bool is_waiting(int source, int tag)
{
	int found;

	MPI_Iprobe(source, tag, WORLD, &found, MPI_STATUS_IGNORE);
	return found;
}

static void probe(size_t size, int tag)
{
	struct send *send = send_start(size, job.next, tag, WORLD);
	MPI_Status status;
	int found = 0;

	while (!found)
		MPI_Iprobe(job.previous, tag, WORLD, &found, &status);
	status_verify(&status, size, job.previous, tag);
	MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
	status_verify(&status, size, job.previous, tag);
	REQUIRE(!is_waiting(MPI_ANY_SOURCE, UNUSED_TAG));
	REQUIRE(job.ranks == 1 || !is_waiting(job.rank, tag));
	receive_by(job.previous, tag, WORLD, size, tag);
	REQUIRE(!is_waiting(job.previous, tag));
	send_finish(send);
}

void case_probe(void)
{
	for_each_protocol(probe);
}

/* Two messages are claimed in order, hidden from other probes, and received in reverse. */
static void matched_probe(size_t size, int index)
{
	const int tag = 2 * index;
	struct send *first = send_start(size, job.next, tag, WORLD);
	struct send *second = send_start(size, job.next, tag + 1, WORLD);
	void *in[2] = {incoming(size), incoming(size)};
	MPI_Message messages[2];
	MPI_Request request;
	MPI_Status status;
	int found = 0;

	MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &messages[0], &status);
	status_verify(&status, size, job.previous, tag);
	while (!found)
		MPI_Improbe(job.previous, MPI_ANY_TAG, WORLD, &found, &messages[1], &status);
	status_verify(&status, size, job.previous, tag + 1);
	REQUIRE(!is_waiting(job.previous, tag) && !is_waiting(job.previous, tag + 1));

	MPI_Mrecv(in[1], (int)size, MPI_BYTE, &messages[1], &status);
	consume(in[1], &status, size, job.previous, tag + 1);
	MPI_Imrecv(in[0], (int)size, MPI_BYTE, &messages[0], &request);
	MPI_Wait(&request, &status);
	consume(in[0], &status, size, job.previous, tag);
	send_finish(first);
	send_finish(second);
}

void case_matched_probe(void)
{
	for_each_protocol(matched_probe);
}

static size_t wildcard_size(int tag)
{
	static const size_t sizes[] = {40001, 0, 8, 3000};

	return capped(sizes[tag]);
}

/*
 * Every rank sends four messages to every other; each sender's must be matched in order. None goes
 * to itself: with MPIR_CVAR_NOLOCAL, MPICH 5 then hangs over every transport.
 */
static void receive_from_anyone(void)
{
	const int total = 4 * (job.ranks - 1);
	struct send **sends = allocate(total * sizeof(*sends));
	int *next_tag = allocate(job.ranks * sizeof(*next_tag));
	void *in = incoming(wildcard_size(0));

	for (int i = 0; i < total; i++)
		sends[i] = send_start(wildcard_size(i % 4), (job.next + i / 4) % job.ranks, i % 4,
				      WORLD);
	for (int i = 0; i < total; i++) {
		MPI_Status status;

		MPI_Recv(in, (int)wildcard_size(0), MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD,
			 &status);
		int sender = status.MPI_SOURCE;

		REQUIRE(sender >= 0 && sender < job.ranks && next_tag[sender] < 4);
		int tag = next_tag[sender]++;

		status_verify(&status, wildcard_size(tag), sender, tag);
		pattern_verify(in, wildcard_size(tag), sender, tag);
	}
	for (int i = 0; i < total; i++)
		send_finish(sends[i]);
	free(in);
	free(next_tag);
	free(sends);
}

/* Posts DEPTH receives of all four kinds, sends to them, and checks who got what. */
static void match_posted(int (*tag_of)(int receive), bool with_wildcard_tags)
{
	static MPI_Request requests[DEPTH];
	static void *in[DEPTH];
	const size_t size = capped(24);

	for (int i = 0; i < DEPTH; i++) {
		in[i] = incoming(size);
		MPI_Irecv(in[i], (int)size, MPI_BYTE, i % 3 ? job.previous : MPI_ANY_SOURCE,
			  with_wildcard_tags && i % 5 < 2 ? MPI_ANY_TAG : tag_of(i), WORLD,
			  &requests[i]);
	}
	MPI_Barrier(WORLD);
	for (int tag = 0; tag < DEPTH; tag++)
		send_finish(send_start(size, job.next, tag, WORLD));
	for (int i = 0; i < DEPTH; i++) {
		MPI_Status status;

		MPI_Wait(&requests[i], &status);
		consume(in[i], &status, size, job.previous, tag_of(i));
	}
}

static int forwards(int index)
{
	return index;
}

static int backwards(int index)
{
	return DEPTH - 1 - index;
}

void case_wildcards(void)
{
	receive_from_anyone();
	MPI_Barrier(WORLD);
	match_posted(forwards, true);
}

/* Each match is at the far end of a deep queue: first of receives, then of messages. */
void case_reverse_order(void)
{
	static struct send *sends[DEPTH];
	const size_t size = capped(100);

	match_posted(backwards, false);
	for (int tag = 0; tag < DEPTH; tag++)
		sends[tag] = send_start(size, job.next, tag, WORLD);
	for (int tag = DEPTH - 1; tag >= 0; tag--)
		receive_by(tag % 2 ? job.previous : MPI_ANY_SOURCE, tag, WORLD, size, tag);
	for (int tag = 0; tag < DEPTH; tag++)
		send_finish(sends[tag]);
}

/* A wildcard does not reach into another communicator, and the largest tag survives. */
void case_communicators(void)
{
	const size_t size = capped(64);
	int *largest_tag, found;
	MPI_Comm copy;

	MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &largest_tag, &found);
	REQUIRE(found);
	MPI_Comm_dup(WORLD, &copy);

	struct send *first = send_start(size, job.next, 0, WORLD);
	struct send *second = send_start(size, job.next, *largest_tag, copy);

	receive_by(MPI_ANY_SOURCE, MPI_ANY_TAG, copy, size, *largest_tag);
	receive_by(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, size, 0);
	send_finish(first);
	send_finish(second);
	MPI_Comm_free(&copy);
}

/* Posts a receive and cancels it. If the message won the race, it is checked. */
static bool receive_is_cancelled(size_t size, int tag)
{
	void *in = incoming(size);
	MPI_Request request;
	MPI_Status status;
	int cancelled;

	MPI_Irecv(in, (int)size, MPI_BYTE, job.previous, tag, WORLD, &request);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &cancelled);
	if (cancelled)
		free(in);
	else
		consume(in, &status, size, job.previous, tag);
	return cancelled;
}

/* However many receives are cancelled around its arrival, the message is delivered once. */
static void cancel(size_t size, int tag)
{
	bool cancelled = true;

	REQUIRE(receive_is_cancelled(size, UNUSED_TAG));

	struct send *send = send_start(size, job.next, tag, WORLD);

	for (int attempt = 0; cancelled && attempt < 100; attempt++)
		cancelled = receive_is_cancelled(size, tag);
	if (cancelled)
		receive_by(job.previous, tag, WORLD, size, tag);
	send_finish(send);
	REQUIRE(!is_waiting(job.previous, tag));
}

void case_cancel(void)
{
	for_each_protocol(cancel);
}

/* A receive that is too short fails alone: no overrun, and the message behind it arrives. */
static void truncate_message(size_t size, int tag)
{
	struct send *too_long = send_start(size + 1, job.next, tag, WORLD);
	struct send *behind = send_start(size, job.next, tag, WORLD);
	void *in = incoming(size / 2);
	int error, error_class;

	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	error = MPI_Recv(in, (int)(size / 2), MPI_BYTE, job.previous, tag, WORLD,
			 MPI_STATUS_IGNORE);
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
	MPI_Error_class(error, &error_class);
	REQUIRE(error_class == MPI_ERR_TRUNCATE);
	guard_verify(in, size / 2);
	free(in);
	receive_by(job.previous, tag, WORLD, size, tag);
	send_finish(too_long);
	send_finish(behind);
}

void case_truncation(void)
{
	for_each_protocol(truncate_message);
}
