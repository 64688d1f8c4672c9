/* The patterns of traffic, their checks and their figures. */
#include "bench.h"

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Data is tagged 0, or in a deep queue with its slot. */
#define SIGNAL_TAG MAX_COUNT
#define WILDCARD_EVERY 8
#define SLEEP_US 100000

static size_t offset(const struct point *point, int slot)
{
	return (size_t)slot * point->size;
}

static void start_send(const struct point *point, int slot, int tag, MPI_Request *request)
{
	MPI_Isend(point->out + offset(point, slot), point->size, MPI_BYTE, !point->rank, tag,
		  point->comm, request);
}

static void start_receive(const struct point *point, int slot, int source, int tag)
{
	MPI_Irecv(point->in + offset(point, slot), point->size, MPI_BYTE, source, tag, point->comm,
		  &point->requests[slot]);
}

static void signal_from(int sender, const struct point *point)
{
	if (point->rank == sender)
		MPI_Send(NULL, 0, MPI_BYTE, !sender, SIGNAL_TAG, point->comm);
	else
		MPI_Recv(NULL, 0, MPI_BYTE, sender, SIGNAL_TAG, point->comm, MPI_STATUS_IGNORE);
}

static void ping_pong(const struct point *point)
{
	const int peer = !point->rank;

	if (point->rank == 0)
		MPI_Send(point->out, point->size, MPI_BYTE, peer, 0, point->comm);
	MPI_Recv(point->in, point->size, MPI_BYTE, peer, 0, point->comm, MPI_STATUS_IGNORE);
	if (point->rank == 1)
		MPI_Send(point->out, point->size, MPI_BYTE, peer, 0, point->comm);
}

/* What a program pays that maps, fills, exchanges, reads and unmaps its buffers every time. */
static void fresh_ping_pong(const struct point *point)
{
	const size_t size = point->size, length = 2 * size + 1;
	struct point fresh = *point;

	fresh.in = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (fresh.in == MAP_FAILED)
		fail("no memory for a fresh buffer");
	fresh.out = memcpy(fresh.in + size, point->out, size);
	ping_pong(&fresh);
	memcpy(point->in, fresh.in, size);
	munmap(fresh.in, length);
}

/* Every slot one way, then an empty reply. */
static void stream(const struct point *point)
{
	for (int slot = 0; slot < point->slots; slot++) {
		if (point->rank == 0)
			start_send(point, slot, 0, &point->requests[slot]);
		else
			start_receive(point, slot, 0, 0);
	}
	MPI_Waitall(point->slots, point->requests, MPI_STATUSES_IGNORE);
	signal_from(1, point);
}

static void stream_both_ways(const struct point *point)
{
	for (int slot = 0; slot < point->slots; slot++)
		start_receive(point, slot, !point->rank, 0);
	for (int slot = 0; slot < point->slots; slot++)
		start_send(point, slot, 0, &point->requests[point->slots + slot]);
	MPI_Waitall(2 * point->slots, point->requests, MPI_STATUSES_IGNORE);
}

/* Receives are posted in the order of the slots, and sends made in random order. */
static void queue_deeply(const struct point *point)
{
	for (int i = 0; i < point->slots; i++) {
		if (point->rank == 0)
			start_send(point, point->shuffled[i], point->shuffled[i],
				   &point->requests[i]);
		else
			start_receive(point, i, i % WILDCARD_EVERY ? 0 : MPI_ANY_SOURCE, i);
	}
}

/* One rank queues all of its operations before the other starts. */
static void match_deeply(int first, const struct point *point)
{
	if (point->rank == first)
		queue_deeply(point);
	signal_from(first, point);
	if (point->rank != first)
		queue_deeply(point);
	MPI_Waitall(point->slots, point->requests, MPI_STATUSES_IGNORE);
	signal_from(1, point);
}

static void match_posted(const struct point *point)
{
	match_deeply(1, point);
}

static void match_unexpected(const struct point *point)
{
	match_deeply(0, point);
}

static void start_all_receives(const struct point *point, int source)
{
	for (int slot = 0; slot < point->slots; slot++)
		start_receive(point, slot, source, 0);
}

static void start_all_sends(const struct point *point, int target, typeof(MPI_Isend) *start)
{
	for (int slot = 0; slot < point->slots; slot++)
		start(point->out + offset(point, slot), point->size, MPI_BYTE, target, 0,
		      point->comm, &point->requests[slot]);
}

static void receive_all(const struct point *point, int source)
{
	for (int slot = 0; slot < point->slots; slot++)
		MPI_Recv(point->in + offset(point, slot), point->size, MPI_BYTE, source, 0,
			 point->comm, MPI_STATUS_IGNORE);
}

/* MPI_Wait for each in turn, so that no MPI's MPI_Waitall rescans the array. */
static void wait_all(const struct point *point)
{
	for (int slot = 0; slot < point->slots; slot++)
		MPI_Wait(&point->requests[slot], MPI_STATUS_IGNORE);
}

static void pend_receives(const struct point *point)
{
	if (point->rank == 1)
		start_all_receives(point, 0);
	signal_from(1, point);
	if (point->rank == 0)
		start_all_sends(point, 1, MPI_Isend);
	wait_all(point);
	signal_from(1, point);
}

static void pend_synchronous_sends(const struct point *point)
{
	if (point->rank == 0)
		start_all_sends(point, 1, MPI_Issend);
	signal_from(0, point);
	if (point->rank == 0)
		wait_all(point);
	else
		receive_all(point, 0);
}

static void cancel_receives(const struct point *point, bool in_reverse)
{
	MPI_Status status;
	int is_cancelled;

	if (point->rank != 0)
		return;
	start_all_receives(point, 1);
	for (int i = 0; i < point->slots; i++) {
		MPI_Request *request = &point->requests[in_reverse ? point->slots - 1 - i : i];

		MPI_Cancel(request);
		MPI_Wait(request, &status);
		MPI_Test_cancelled(&status, &is_cancelled);
		if (!is_cancelled)
			fail("MPI_Cancel did not cancel a receive");
	}
}

static void cancel_in_order(const struct point *point)
{
	cancel_receives(point, false);
}

static void cancel_in_reverse(const struct point *point)
{
	cancel_receives(point, true);
}

/* The least time that rank 0 has taken to start its sends, since the last figure. */
static double posting_seconds;

static void send_to_sleeping_rank(const struct point *point)
{
	if (point->rank == 0) {
		double seconds = -MPI_Wtime();

		start_all_sends(point, 1, MPI_Isend);
		seconds += MPI_Wtime();
		if (posting_seconds == 0 || seconds < posting_seconds)
			posting_seconds = seconds;
		wait_all(point);
	} else {
		usleep(SLEEP_US);
		receive_all(point, 0);
	}
	signal_from(1, point);
}

static void send_before_receiving(const struct point *point, int peer)
{
	start_all_sends(point, peer, MPI_Isend);
	receive_all(point, peer);
	wait_all(point);
}

static void send_first_both_ways(const struct point *point)
{
	send_before_receiving(point, !point->rank);
}

static void send_first_to_self(const struct point *point)
{
	if (point->rank == 0)
		send_before_receiving(point, 0);
}

static void all_to_all(const struct point *point)
{
	MPI_Alltoall(point->out, point->size, MPI_BYTE, point->in, point->size, MPI_BYTE,
		     point->comm);
}

static void put(const struct point *point)
{
	if (point->rank != 0)
		return;
	for (int slot = 0; slot < point->slots; slot++)
		MPI_Put(point->out + offset(point, slot), point->size, MPI_BYTE, 1,
			(MPI_Aint)offset(point, slot), point->size, MPI_BYTE, point->window);
	MPI_Win_flush(1, point->window);
}

static void get(const struct point *point)
{
	if (point->rank != 0)
		return;
	for (int slot = 0; slot < point->slots; slot++)
		MPI_Get(point->in + offset(point, slot), point->size, MPI_BYTE, 1,
			(MPI_Aint)offset(point, point->slots + slot), point->size, MPI_BYTE,
			point->window);
	MPI_Win_flush(1, point->window);
}

static void fetch_and_add(const struct point *point)
{
	const int words = point->size / (int)sizeof(uint64_t);

	if (words == 0 || point->size % sizeof(uint64_t))
		fail("fetch-add takes a multiple of 8 bytes");
	if (point->rank != 0)
		return;
	if (words == 1)
		MPI_Fetch_and_op(point->out, point->in, MPI_UINT64_T, 1, 0, MPI_SUM, point->window);
	else
		MPI_Get_accumulate(point->out, words, MPI_UINT64_T, point->in, words, MPI_UINT64_T,
				   1, 0, words, MPI_UINT64_T, MPI_SUM, point->window);
	MPI_Win_flush(1, point->window);
}

static void synchronise(const struct row *row, const struct point *point)
{
	if (row->scope == ONE_SIDED)
		MPI_Win_sync(point->window);
	MPI_Barrier(point->comm);
	if (row->scope == ONE_SIDED)
		MPI_Win_sync(point->window);
}

static void repeat_afresh(const struct row *row, const struct point *point, long repetitions)
{
	memset(point->in, 0, point_bytes(point));
	synchronise(row, point);
	point_repeat(row, point, repetitions);
	synchronise(row, point);
}

static bool has_arrived(const struct point *point)
{
	return memcmp(point->in, point->out, point_bytes(point)) == 0;
}

static bool at_both(const struct row *row, const struct point *point)
{
	repeat_afresh(row, point, 1);
	return has_arrived(point);
}

static bool at_first(const struct row *row, const struct point *point)
{
	return at_both(row, point) || point->rank != 0;
}

static bool at_second(const struct row *row, const struct point *point)
{
	return at_both(row, point) || point->rank != 1;
}

static bool is_untouched(const struct row *row, const struct point *point)
{
	repeat_afresh(row, point, 1);
	return !point_bytes(point) || !point->in[0];
}

/* The second addition fetches what the first added to zero. */
static bool is_fetched(const struct row *row, const struct point *point)
{
	repeat_afresh(row, point, 2);
	return has_arrived(point) || point->rank != 0;
}

static bool from_everyone(const struct row *row, const struct point *point)
{
	bool right = true;

	repeat_afresh(row, point, 1);
	for (int slot = 0; slot < point->slots; slot++)
		right &= memcmp(point->in + offset(point, slot),
				point->out + offset(point, point->rank), point->size) == 0;
	return right;
}

static double whole_us([[maybe_unused]] const struct point *point, double seconds)
{
	return seconds * 1e6;
}

static double one_way_us(const struct point *point, double seconds)
{
	return whole_us(point, seconds) / 2;
}

static double each_us(const struct point *point, double seconds)
{
	return whole_us(point, seconds) / point->slots;
}

static double whole_ms(const struct point *point, double seconds)
{
	return whole_us(point, seconds) / 1e3;
}

static double get_posting_ms(const struct point *point, [[maybe_unused]] double seconds)
{
	const double result = whole_ms(point, posting_seconds);

	posting_seconds = 0;
	return result;
}

static double get_total_ms(const struct point *point, double seconds)
{
	posting_seconds = 0;
	return whole_ms(point, seconds);
}

static double thousands(const struct point *point, double seconds)
{
	return point->slots / seconds / 1e3;
}

static double megabytes(const struct point *point, double seconds)
{
	return (double)point_bytes(point) / seconds / 1e6;
}

static double two_way_megabytes(const struct point *point, double seconds)
{
	return 2 * megabytes(point, seconds);
}

const struct row rows[] = {
	{"latency", PAIR, 1, ping_pong, at_both, one_way_us, "us"},
	{"fresh", PAIR, 1, fresh_ping_pong, at_both, one_way_us, "us"},
	{"rate", PAIR, 64, stream, at_second, thousands, "kmsg/s"},
	{"bandwidth", PAIR, 64, stream, at_second, megabytes, "MB/s"},
	{"two-way", PAIR, 64, stream_both_ways, at_both, two_way_megabytes, "MB/s"},
	{"posted", PAIR, 6000, match_posted, at_second, each_us, "us"},
	{"unexpected", PAIR, 6000, match_unexpected, at_second, each_us, "us"},
	{"pending-receives", PAIR, 100000, pend_receives, at_second, each_us, "us"},
	{"pending-sends", PAIR, 100000, pend_synchronous_sends, at_second, each_us, "us"},
	{"cancel", PAIR, 100000, cancel_in_order, is_untouched, each_us, "us"},
	{"cancel-reverse", PAIR, 100000, cancel_in_reverse, is_untouched, each_us, "us"},
	{"idle-receiver", PAIR, 4096, send_to_sleeping_rank, at_second, get_total_ms, "ms"},
	{"idle-posting", PAIR, 4096, send_to_sleeping_rank, at_second, get_posting_ms, "ms"},
	{"send-first", PAIR, 4096, send_first_both_ways, at_both, whole_ms, "ms"},
	{"send-first-self", PAIR, 4096, send_first_to_self, at_first, whole_ms, "ms"},
	{"put", ONE_SIDED, 1, put, at_second, whole_us, "us"},
	{"get", ONE_SIDED, 1, get, at_first, whole_us, "us"},
	{"fetch-add", ONE_SIDED, 1, fetch_and_add, is_fetched, whole_us, "us"},
	{"put-bandwidth", ONE_SIDED, 64, put, at_second, megabytes, "MB/s"},
	{"get-bandwidth", ONE_SIDED, 64, get, at_first, megabytes, "MB/s"},
	{"threads", THREADS, 2, stream, at_second, thousands, "kmsg/s"},
	{"all-to-all", EVERYONE, 1, all_to_all, from_everyone, whole_us, "us"},
	{"start-up", START_UP, 1, all_to_all, from_everyone, whole_ms, "ms"},
	{0},
};
