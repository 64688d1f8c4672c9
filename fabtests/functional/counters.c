/* Counters count every operation once, drive progress, and wake their waiters on an error. */
#include <sched.h>

#include "harness/endpoint.h"

static void values(void)
{
	struct endpoint *endpoint = START(.counters = true, .wait = FI_WAIT_UNSPEC);
	struct fid_cntr *counter = endpoint->tx_counter;

	EQUAL(fi_cntr_read(counter), 0);
	OK(fi_cntr_set(counter, 1ULL << 40));
	OK(fi_cntr_add(counter, 2));
	OK(fi_cntr_seterr(counter, 5));
	OK(fi_cntr_adderr(counter, 1));
	EQUAL(fi_cntr_read(counter), (1ULL << 40) + 2);
	EQUAL(fi_cntr_readerr(counter), 6);
	OK(fi_cntr_wait(counter, (1ULL << 40) + 2, 0));
	EQUAL(fi_cntr_wait(counter, (1ULL << 40) + 3, 0), -FI_ETIMEDOUT);
	EQUAL(fi_cntr_wait(counter, (1ULL << 40) + 3, 20), -FI_ETIMEDOUT);
	FINISH(endpoint);
}
TEST("counters/values", values, .ranks = 1);

static void counting(void)
{
	struct endpoint *endpoint = START(.counters = true);
	struct fid_cntr *counter = self.rank ? endpoint->rx_counter : endpoint->tx_counter;

	for (size_t i = 0; i < PROTOCOL_SIZES; i++) {
		struct request request = {
			.peer = !self.rank, .length = protocol_size(endpoint, i), .id = i};

		note("%zu bytes", request.length);
		if (self.rank == 0 && request.length <= endpoint->info->tx_attr->inject_size)
			request.form = FORM_INJECT;

		struct operation *operation = POST(endpoint, &request, !self.rank);

		while (fi_cntr_read(counter) <= i)
			sched_yield();
		/* A counted receive has its data, whether or not the queue has been read. */
		if (self.rank == 1)
			pattern_check(operation->iov[0].iov_base, request.length, i, 0);
		COMPLETE(operation);
	}
	BARRIER(endpoint);
	EQUAL(fi_cntr_read(counter), PROTOCOL_SIZES);
	EQUAL(fi_cntr_readerr(counter), 0);
	EQUAL(fi_cntr_read(self.rank ? endpoint->tx_counter : endpoint->rx_counter), 0);
	FINISH(endpoint);
}
TEST("counters/counting", counting);

static void error_wakes(void)
{
	struct endpoint *endpoint = START(.counters = true, .wait = FI_WAIT_UNSPEC);

	if (self.rank == 0) {
		QUIET_BARRIER();
		sleep_us(300000);
		SEND(endpoint, .peer = 1, .length = 9);
	} else {
		struct operation *receive = POST_RECEIVE(endpoint, .length = 8);

		QUIET_BARRIER();
		EQUAL(AT(fi_cntr_wait(endpoint->rx_counter, 1, -1)), -FI_EAVAIL);
		EQUAL(fi_cntr_readerr(endpoint->rx_counter), 1);
		EQUAL(fi_cntr_read(endpoint->rx_counter), 0);
		EQUAL(WAIT(receive), -FI_ETRUNC);
	}
	FINISH(endpoint);
}
TEST("counters/error-wakes", error_wakes);

/* Rank 0's accesses show on its own counter, on rank 1's endpoint counters, and on its region's. */
static void remote(void)
{
	struct endpoint *endpoint =
		START(.caps = ONE_SIDED | FI_RMA_EVENT, .counters = true, .wait = FI_WAIT_UNSPEC);
	struct region *region = REGION(endpoint, 2 * MIB, READ_WRITE);
	struct fid_cntr *of_region = AT(counter_open(endpoint, FI_WAIT_UNSPEC));
	uint64_t one = 1;

	OK(fi_mr_bind(region->mr, &of_region->fid, FI_REMOTE_WRITE));
	OK(fi_mr_enable(region->mr));
	for (size_t i = 0; i < PROTOCOL_SIZES; i++) {
		struct request access = {.peer = 1,
					 .rma = true,
					 .at = region_at(region, 1, 8),
					 .length = protocol_size(endpoint, i),
					 .id = i};

		note("%zu bytes", access.length);
		BARRIER(endpoint);
		if (self.rank == 0) {
			COMPLETE(POST(endpoint, &access, true));
			ATOMIC(endpoint, .peer = 1, .at = region->places[1],
			       .atomic = ON_WORD(FI_SUM, &one, NULL));
		} else {
			OK(fi_cntr_wait(of_region, 2 * i + 2, -1));
			pattern_check(region->base + 8, access.length, i, 0);
		}
		BARRIER(endpoint);
		if (self.rank == 0)
			COMPLETE(POST(endpoint, &access, false));
		else
			OK(fi_cntr_wait(endpoint->read_counter, i + 1, -1));
	}
	BARRIER(endpoint);
	EQUAL(fi_cntr_read(endpoint->tx_counter), self.rank ? 0 : 3 * PROTOCOL_SIZES);
	EQUAL(fi_cntr_read(endpoint->write_counter), self.rank ? 2 * PROTOCOL_SIZES : 0);
	EQUAL(fi_cntr_read(endpoint->read_counter), self.rank ? PROTOCOL_SIZES : 0);
	EQUAL(fi_cntr_read(of_region), fi_cntr_read(endpoint->write_counter));
	EQUAL(fi_cntr_read(endpoint->rx_counter), 0);
	AT(region_close(region));
	OK(fi_close(&of_region->fid));
	FINISH(endpoint);
}
TEST("counters/remote", remote);

/* To the endpoint they are reads, and to the region those that change it are writes. */
static void fetching_atomics(void)
{
	struct endpoint *endpoint = START(.caps = ONE_SIDED | FI_RMA_EVENT);
	struct region *region = REGION(endpoint, 8, READ_WRITE);
	struct fid_cntr *of_region = AT(counter_open(endpoint, FI_WAIT_NONE));
	uint64_t one = 1, old;

	OK(fi_mr_bind(region->mr, &of_region->fid, FI_REMOTE_WRITE));
	OK(fi_mr_enable(region->mr));
	BARRIER(endpoint);
	FETCH(endpoint, !self.rank, region->places[!self.rank], FI_SUM, 1);
	FETCH(endpoint, !self.rank, region->places[!self.rank], FI_ATOMIC_READ, 0);
	ATOMIC(endpoint, .peer = !self.rank, .at = region->places[!self.rank],
	       .atomic = {FI_UINT64, FI_CSWAP, 1, 8, &one, &one, &old});
	BARRIER(endpoint);
	EQUAL(fi_cntr_read(endpoint->read_counter), 3);
	EQUAL(fi_cntr_read(endpoint->write_counter), 0);
	EQUAL(fi_cntr_read(of_region), 2);
	AT(region_close(region));
	OK(fi_close(&of_region->fid));
	FINISH(endpoint);
}
TEST("counters/fetching-atomics", fetching_atomics);
