/*
 * Rank 0 sends and rank 1 receives. The cases are SEND/RECEIVE/ARRIVAL/DATATYPES/BYTES under
 * "p2p/", and CALL/DATATYPES/BYTES under "restart/" and "exchange/".
 */
#include "conformance.h"

#include <stdio.h>
#include <stdlib.h>

#define SENDER 0
#define RECEIVER 1
#define DATA_TAG 5
#define SIGNAL_TAG 6
/* A persistent request is started this many times, with new data each time. */
#define START_COUNT 3

/* Eager everywhere; rendezvous in pml/ob1 only; rendezvous everywhere. */
static const int int_counts[] = {12, 1500, 40000};

enum send_mode {
	STANDARD,
	SYNCHRONOUS,
	READY,
	BUFFERED
};

typedef int blocking_send_function(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int request_send_function(const void *, int, MPI_Datatype, int, int, MPI_Comm,
				  MPI_Request *);

/* Exactly one of the three functions is set. */
static const struct send_call {
	const char *name;
	enum send_mode mode;
	blocking_send_function *blocking;
	request_send_function *nonblocking, *persistent;
} send_calls[] = {
	{"send", STANDARD, .blocking = MPI_Send},
	{"ssend", SYNCHRONOUS, .blocking = MPI_Ssend},
	{"rsend", READY, .blocking = MPI_Rsend},
	{"bsend", BUFFERED, .blocking = MPI_Bsend},
	{"isend", STANDARD, .nonblocking = MPI_Isend},
	{"issend", SYNCHRONOUS, .nonblocking = MPI_Issend},
	{"irsend", READY, .nonblocking = MPI_Irsend},
	{"ibsend", BUFFERED, .nonblocking = MPI_Ibsend},
	{"send_init", STANDARD, .persistent = MPI_Send_init},
	{"ssend_init", SYNCHRONOUS, .persistent = MPI_Ssend_init},
	{"rsend_init", READY, .persistent = MPI_Rsend_init},
	{"bsend_init", BUFFERED, .persistent = MPI_Bsend_init},
};

enum receive_call {
	RECV,
	IRECV,
	RECV_INIT,
	PROBE,
	IPROBE,
	MPROBE,
	IMPROBE
};

static const char *const receive_names[] = {"recv",   "irecv",	"recv_init", "probe",
					    "iprobe", "mprobe", "improbe"};

struct transfer {
	const struct send_call *send;
	enum receive_call receive;
	bool unexpected; /* the message arrives before the receive call */
	const struct typed_buffer *buffer;
	MPI_Request request;
};

/* Differs for each message of the job, and is the same on both ranks. */
static int message_seed;

static void signal_peer(void)
{
	MPI_Send(nullptr, 0, MPI_BYTE, !world_rank, SIGNAL_TAG, MPI_COMM_WORLD);
}

static void wait_for_signal(void)
{
	MPI_Recv(nullptr, 0, MPI_BYTE, !world_rank, SIGNAL_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* Whether the send call must return before a receive is posted. */
static bool is_local(const struct send_call *send)
{
	return !send->blocking || send->mode == BUFFERED;
}

static void start_send(struct transfer *transfer)
{
	const struct typed_buffer *buffer = transfer->buffer;

	if (transfer->send->persistent)
		MPI_Start(&transfer->request);
	else if (transfer->send->nonblocking)
		transfer->send->nonblocking(buffer->base, buffer->count, buffer->datatype, RECEIVER,
					    DATA_TAG, MPI_COMM_WORLD, &transfer->request);
	else
		transfer->send->blocking(buffer->base, buffer->count, buffer->datatype, RECEIVER,
					 DATA_TAG, MPI_COMM_WORLD);
}

/* Overwriting the buffer at once exposes a send that completes before its data has been read. */
static void complete_send(struct transfer *transfer)
{
	MPI_Wait(&transfer->request, MPI_STATUS_IGNORE);
	clear_buffer(transfer->buffer);
}

static void send_message(struct transfer *transfer)
{
	int complete = false;

	fill_buffer(transfer->buffer, message_seed);
	wait_for_signal();
	start_send(transfer);
	if (transfer->unexpected && is_local(transfer->send)) {
		/* The receiver waits for the signal, so it has posted no receive yet. */
		if (transfer->send->mode == BUFFERED)
			complete_send(transfer);
		if (transfer->send->mode == SYNCHRONOUS)
			MPI_Test(&transfer->request, &complete, MPI_STATUS_IGNORE);
		if (complete)
			report_failure("the synchronous send completed before its receive");
		signal_peer();
	}
	complete_send(transfer);
}

static void verify_status(const MPI_Status *status, const struct typed_buffer *buffer)
{
	int count;

	MPI_Get_count(status, buffer->datatype, &count);
	if (status->MPI_SOURCE != SENDER || status->MPI_TAG != DATA_TAG || count != buffer->count)
		report_failure("the status has source %d, tag %d, count %d; expected %d, %d, %d",
			       status->MPI_SOURCE, status->MPI_TAG, count, SENDER, DATA_TAG,
			       buffer->count);
}

/* Returns the matched message, or MPI_MESSAGE_NULL from a probe that does not match. */
static MPI_Message probe_message(enum receive_call call, const struct typed_buffer *buffer)
{
	MPI_Message message = MPI_MESSAGE_NULL;
	MPI_Status status = {};
	int found = false;

	if (call == PROBE)
		MPI_Probe(SENDER, DATA_TAG, MPI_COMM_WORLD, &status);
	if (call == MPROBE)
		MPI_Mprobe(SENDER, DATA_TAG, MPI_COMM_WORLD, &message, &status);
	while (call == IPROBE && !found)
		MPI_Iprobe(SENDER, DATA_TAG, MPI_COMM_WORLD, &found, &status);
	while (call == IMPROBE && !found)
		MPI_Improbe(SENDER, DATA_TAG, MPI_COMM_WORLD, &found, &message, &status);
	verify_status(&status, buffer);
	return message;
}

static void complete_receive(struct transfer *transfer, MPI_Status *status)
{
	const struct typed_buffer *buffer = transfer->buffer;
	MPI_Message message = MPI_MESSAGE_NULL;

	if (transfer->receive >= PROBE)
		message = probe_message(transfer->receive, buffer);
	switch (transfer->receive) {
	case MPROBE:
		MPI_Mrecv(buffer->base, buffer->count, buffer->datatype, &message, status);
		break;
	case IMPROBE:
		MPI_Imrecv(buffer->base, buffer->count, buffer->datatype, &message,
			   &transfer->request);
		[[fallthrough]];
	case IRECV:
	case RECV_INIT:
		MPI_Wait(&transfer->request, status);
		break;
	default:
		MPI_Recv(buffer->base, buffer->count, buffer->datatype, SENDER, DATA_TAG,
			 MPI_COMM_WORLD, status);
	}
}

static void receive_message(struct transfer *transfer)
{
	const struct typed_buffer *buffer = transfer->buffer;
	MPI_Status status;

	clear_buffer(buffer);
	if (transfer->unexpected) {
		signal_peer();
		if (is_local(transfer->send))
			wait_for_signal();
		probe_message(PROBE, buffer);
	}
	if (transfer->receive == IRECV)
		MPI_Irecv(buffer->base, buffer->count, buffer->datatype, SENDER, DATA_TAG,
			  MPI_COMM_WORLD, &transfer->request);
	if (transfer->receive == RECV_INIT)
		MPI_Start(&transfer->request);
	if (!transfer->unexpected)
		signal_peer();
	complete_receive(transfer, &status);
	verify_status(&status, buffer);
	verify_buffer(buffer, message_seed);
}

static void run_transfer(struct transfer *transfer)
{
	const struct typed_buffer *buffer = transfer->buffer;
	const bool persistent = transfer->send->persistent || transfer->receive == RECV_INIT;

	transfer->request = MPI_REQUEST_NULL;
	if (world_rank == SENDER && transfer->send->persistent)
		transfer->send->persistent(buffer->base, buffer->count, buffer->datatype, RECEIVER,
					   DATA_TAG, MPI_COMM_WORLD, &transfer->request);
	if (world_rank == RECEIVER && transfer->receive == RECV_INIT)
		MPI_Recv_init(buffer->base, buffer->count, buffer->datatype, SENDER, DATA_TAG,
			      MPI_COMM_WORLD, &transfer->request);
	for (int i = 0; i < (persistent ? START_COUNT : 1); i++) {
		message_seed++;
		(world_rank == SENDER ? send_message : receive_message)(transfer);
	}
	if (transfer->request != MPI_REQUEST_NULL)
		MPI_Request_free(&transfer->request);
}

/* A ready send needs a receive that is known to be posted, which only a request can give. */
static bool is_valid(const struct transfer *transfer)
{
	return transfer->send->mode != READY ||
	       (!transfer->unexpected &&
		(transfer->receive == IRECV || transfer->receive == RECV_INIT));
}

static void run_transfer_cases(const struct typed_buffer *buffer, const char *suffix)
{
	for (size_t send = 0; send < COUNT_OF(send_calls); send++) {
		for (size_t i = 0; i < 2 * COUNT_OF(receive_names); i++) {
			struct transfer transfer = {.send = &send_calls[send],
						    .receive = (enum receive_call)(i / 2),
						    .unexpected = i % 2,
						    .buffer = buffer};

			if (is_valid(&transfer) &&
			    begin_case("p2p/%s/%s/%s/%s", transfer.send->name,
				       receive_names[transfer.receive],
				       transfer.unexpected ? "unexpected" : "expected", suffix)) {
				run_transfer(&transfer);
				end_case();
			}
		}
	}
}

/* Restarts a persistent buffered send while its earlier messages still wait for their receives. */
static void run_restart_case(const struct typed_buffer *buffer, const char *suffix)
{
	MPI_Request request;

	if (!begin_case("restart/bsend_init/%s", suffix))
		return;
	if (world_rank == SENDER) {
		MPI_Bsend_init(buffer->base, buffer->count, buffer->datatype, RECEIVER, DATA_TAG,
			       MPI_COMM_WORLD, &request);
		for (int i = 0; i < START_COUNT; i++) {
			fill_buffer(buffer, ++message_seed);
			MPI_Start(&request);
			MPI_Wait(&request, MPI_STATUS_IGNORE);
		}
		MPI_Request_free(&request);
		signal_peer();
	} else {
		wait_for_signal();
		for (int i = 0; i < START_COUNT; i++) {
			clear_buffer(buffer);
			MPI_Recv(buffer->base, buffer->count, buffer->datatype, SENDER, DATA_TAG,
				 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
			verify_buffer(buffer, ++message_seed);
		}
	}
	end_case();
}

/* Each of these sends `source` to the other rank's `destination`, in both directions. */

static void exchange_by_sendrecv(const struct typed_buffer *source,
				 const struct typed_buffer *destination)
{
	MPI_Sendrecv(source->base, source->count, source->datatype, !world_rank, DATA_TAG,
		     destination->base, destination->count, destination->datatype, !world_rank,
		     DATA_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void exchange_by_bcast(const struct typed_buffer *source,
			      const struct typed_buffer *destination)
{
	for (int root = 0; root < 2; root++) {
		const struct typed_buffer *buffer = world_rank == root ? source : destination;

		MPI_Bcast(buffer->base, buffer->count, buffer->datatype, root, MPI_COMM_WORLD);
	}
}

static void exchange_by_alltoallw(const struct typed_buffer *source,
				  const struct typed_buffer *destination)
{
	const MPI_Datatype send_types[] = {source->datatype, source->datatype};
	const MPI_Datatype receive_types[] = {destination->datatype, destination->datatype};
	int send_counts[2] = {}, receive_counts[2] = {}, displacements[2] = {};

	send_counts[!world_rank] = source->count;
	receive_counts[!world_rank] = destination->count;
	MPI_Alltoallw(source->base, send_counts, displacements, send_types, destination->base,
		      receive_counts, displacements, receive_types, MPI_COMM_WORLD);
}

static void run_exchange_cases(const struct typed_buffer *source,
			       const struct typed_buffer *destination, const char *suffix)
{
	static const struct {
		const char *name;
		typeof(exchange_by_sendrecv) *exchange;
	} calls[] = {{"sendrecv", exchange_by_sendrecv},
		     {"bcast", exchange_by_bcast},
		     {"alltoallw", exchange_by_alltoallw}};

	for (size_t i = 0; i < COUNT_OF(calls); i++) {
		if (!begin_case("exchange/%s/%s", calls[i].name, suffix))
			continue;
		message_seed += 2;
		fill_buffer(source, message_seed - world_rank);
		clear_buffer(destination);
		calls[i].exchange(source, destination);
		verify_buffer(destination, message_seed - !world_rank);
		end_case();
	}
}

static void run_layout_cases(enum layout send_layout, enum layout receive_layout)
{
	for (size_t i = 0; i < COUNT_OF(int_counts); i++) {
		struct typed_buffer source = create_buffer(send_layout, int_counts[i]);
		struct typed_buffer destination = create_buffer(receive_layout, int_counts[i]);
		char suffix[64];

		snprintf(suffix, sizeof(suffix), "%s-to-%s/%zu", layout_names[send_layout],
			 layout_names[receive_layout], int_counts[i] * sizeof(int));
		run_transfer_cases(world_rank == SENDER ? &source : &destination, suffix);
		run_restart_case(world_rank == SENDER ? &source : &destination, suffix);
		run_exchange_cases(&source, &destination, suffix);
		destroy_buffer(&source);
		destroy_buffer(&destination);
	}
}

void run_point_to_point_cases(void)
{
	int attached_size = 4 << 20;
	void *attached = allocate_zeroed((size_t)attached_size);

	MPI_Buffer_attach(attached, attached_size);
	run_layout_cases(LAYOUT_CONTIGUOUS, LAYOUT_CONTIGUOUS);
	for (enum layout layout = LAYOUT_CONTIGUOUS + 1; layout < LAYOUT_COUNT; layout++) {
		run_layout_cases(layout, LAYOUT_CONTIGUOUS);
		run_layout_cases(LAYOUT_CONTIGUOUS, layout);
		run_layout_cases(layout, layout);
	}
	MPI_Buffer_detach(&attached, &attached_size);
	free(attached);
}
