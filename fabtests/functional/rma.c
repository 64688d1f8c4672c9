/* Reads and writes in every form, on local memory that nobody registered. */
#include <sys/mman.h>

#include "harness/endpoint.h"

#define ROOM (2 * MIB)

static const struct request writes[] = {
	{.form = FORM_PLAIN},
	{.form = FORM_VECTOR},
	{.form = FORM_VECTOR, .pieces = MAX_PIECES},
	{.form = FORM_MESSAGE, .pieces = 2},
	{.form = FORM_INJECT},
	{.flags = FI_INJECT},
	{.flags = FI_INJECT, .pieces = 3},
	{.flags = FI_INJECT_COMPLETE},
	{.flags = FI_TRANSMIT_COMPLETE},
	{.flags = FI_DELIVERY_COMPLETE},
};

/* A read has only the first forms. */
#define READ_FORMS 4

static bool fits(const struct endpoint *endpoint, const struct request *request)
{
	bool injected = request->form >= FORM_INJECT || (request->flags & FI_INJECT);

	return !injected || request->length <= endpoint->info->tx_attr->inject_size;
}

/* Both ranks aim at each other, or a lone rank at itself. */
static struct request aim(const struct region *region, struct request request, size_t length,
			  uint64_t id)
{
	request.rma = true;
	request.peer = (self.rank + 1) % self.ranks;
	request.at = region_at(region, request.peer, id % 61);
	request.length = length;
	request.id = id;
	return request;
}

/* Only the written bytes have changed. They are poisoned again. */
static void expect_written(const struct region *region, const struct request *request)
{
	size_t offset = request->id % 61, end = offset + request->length;

	poison_check(region->base, offset);
	pattern_check(region->base + offset, request->length, request->id, 0);
	poison_check(region->base + end, 8 * KIB);
	poison_fill(region->base, end);
}

/* Once this returns, the peer's earlier writes are in our memory. */
static void swap_fences(struct endpoint *endpoint, int peer)
{
	struct operation *fence = POST_SEND(endpoint, .peer = peer, .flags = FI_FENCE);

	RECEIVE(endpoint, .peer = peer);
	COMPLETE(fence);
}

static void write_forms(void)
{
	struct endpoint *endpoint = START(.caps = FI_RMA | FI_FENCE);
	struct region *region = REGION(endpoint, ROOM, FI_REMOTE_WRITE);

	for (size_t i = 0; i < COUNT(writes) * PROTOCOL_SIZES; i++) {
		struct request request = aim(region, writes[i % COUNT(writes)],
					     protocol_size(endpoint, i / COUNT(writes)), i);

		if (!fits(endpoint, &request))
			continue;
		note("%zu bytes, form %zu", request.length, i % COUNT(writes));
		COMPLETE(POST(endpoint, &request, true));
		swap_fences(endpoint, request.peer);
		expect_written(region, &request);
		swap_fences(endpoint, request.peer);
	}
	poison_check(region->base, ROOM);
	FINISH_WITH(endpoint, region);
}
TEST("rma/write", write_forms);
TEST("rma/write-to-self", write_forms, .ranks = 1);

static void read_forms(void)
{
	struct endpoint *endpoint = START(.caps = FI_RMA);
	struct region *region = REGION(endpoint, ROOM, FI_REMOTE_READ);

	for (size_t i = 0; i < READ_FORMS * PROTOCOL_SIZES; i++) {
		struct request request = aim(region, writes[i % READ_FORMS],
					     protocol_size(endpoint, i / READ_FORMS), i);

		note("%zu bytes, form %zu", request.length, i % READ_FORMS);
		pattern_fill(region->base + i % 61, request.length, i, 0);
		BARRIER(endpoint);
		COMPLETE(POST(endpoint, &request, false));
		BARRIER(endpoint);
	}
	FINISH_WITH(endpoint, region);
}
TEST("rma/read", read_forms);
TEST("rma/read-from-self", read_forms, .ranks = 1);

static struct {
	const struct region *region;
	const struct request *request;
	fi_addr_t source;
} awaited;

/* The entry says that the data is there. */
static void on_remote_write(const struct fi_cq_err_entry *entry, fi_addr_t source)
{
	CHECK(awaited.request && !entry->op_context);
	EQUAL(entry->flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	EQUAL(entry->data, awaited.request->data);
	EQUAL(source, awaited.source);
	expect_written(awaited.region, awaited.request);
	awaited.request = NULL;
}

static void cq_data(void)
{
	static const struct request forms[] = {
		{.form = FORM_DATA},
		{.form = FORM_INJECT_DATA},
		{.flags = FI_REMOTE_CQ_DATA, .pieces = 3},
		{.flags = FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE},
	};
	struct endpoint *endpoint = START(.caps = FI_RMA | FI_SOURCE);
	struct region *region = REGION(endpoint, ROOM, FI_REMOTE_WRITE);
	/* CQ data uses up no posted receive. */
	struct operation *bystander =
		POST_RECEIVE(endpoint, .peer = ANY_RANK, .length = 8, .untagged = true);

	endpoint->on_remote_write = on_remote_write;
	awaited.region = region;
	awaited.source = endpoint->addresses[!self.rank];
	for (size_t i = 0; i < COUNT(forms) * PROTOCOL_SIZES; i++) {
		struct request request = aim(region, forms[i % COUNT(forms)],
					     protocol_size(endpoint, i / COUNT(forms)), i);

		if (!fits(endpoint, &request))
			continue;
		note("%zu bytes, form %zu", request.length, i % COUNT(forms));
		request.data = ~i;
		awaited.request = &request;
		BARRIER(endpoint);
		COMPLETE(POST(endpoint, &request, true));
		while (awaited.request)
			AT(progress(endpoint));
	}
	SEND(endpoint, .peer = !self.rank, .length = 8, .untagged = true);
	COMPLETE(bystander);
	FINISH_WITH(endpoint, region);
}
TEST("rma/cq-data", cq_data);

/* The local pieces and the remote segments, each in a region of its own, end at different bytes. */
static void move_segments(struct endpoint *endpoint, struct region *const *regions, size_t unit,
			  bool write)
{
	struct fi_rma_iov remote[MAX_PIECES];
	struct operation *operation = operation_create(
		endpoint, REQUEST(.rma = true, .length = 6 * unit, .id = unit, .pieces = 3), write);
	struct fi_msg_rma message = {
		operation->iov, NULL,	    3,	       endpoint->addresses[!self.rank],
		remote,		MAX_PIECES, operation, 0};

	for (size_t i = 0; i < MAX_PIECES; i++) {
		struct place at = region_at(regions[i], !self.rank, i);

		remote[i] = (struct fi_rma_iov){at.address, (3 - i) * unit, at.key};
	}
	RETRY(endpoint, write ? fi_writemsg(endpoint->ep, &message, FI_DELIVERY_COMPLETE)
			      : fi_readmsg(endpoint->ep, &message, 0));
	COMPLETE(operation);
	BARRIER(endpoint);
}

static void segments(void)
{
	struct endpoint *endpoint = START(.caps = FI_RMA);
	struct region *regions[MAX_PIECES];

	CHECK(endpoint->info->tx_attr->rma_iov_limit >= MAX_PIECES);
	for (size_t i = 0; i < MAX_PIECES; i++)
		regions[i] = REGION(endpoint, ROOM, READ_WRITE);
	for (size_t unit = 1; unit < ROOM / 3; unit = 7 * unit + 2) {
		note("units of %zu bytes", unit);
		move_segments(endpoint, regions, unit, true);
		for (size_t i = 0, offset = 0; i < MAX_PIECES; offset += (3 - i++) * unit) {
			pattern_check(regions[i]->base + i, (3 - i) * unit, unit, offset);
			poison_check(regions[i]->base + i + (3 - i) * unit, KIB);
		}
		move_segments(endpoint, regions, unit, false);
	}
	for (size_t i = 0; i < MAX_PIECES; i++)
		AT(region_close(regions[i]));
	FINISH(endpoint);
}
TEST("rma/segments", segments);

/* The target makes no call from before the first contact until all is over. */
static void passive_target(void)
{
	struct endpoint *endpoint = START(.caps = ONE_SIDED, .tx_flags = FI_DELIVERY_COMPLETE);
	struct region *region = REGION(endpoint, ROOM, READ_WRITE);

	memset(region->base, 0, 8);
	QUIET_BARRIER();
	for (size_t i = 0; self.rank == 0 && i < PROTOCOL_SIZES; i++) {
		struct request request = {.peer = 1,
					  .rma = true,
					  .at = region_at(region, 1, 8),
					  .length = protocol_size(endpoint, i),
					  .id = i};

		note("%zu bytes", request.length);
		COMPLETE(POST(endpoint, &request, true));
		COMPLETE(POST(endpoint, &request, false));
		EQUAL(FETCH(endpoint, 1, region_at(region, 1, 0), FI_SUM, 1), i);
	}
	QUIET_BARRIER();
	if (self.rank == 1)
		pattern_check(region->base + 8, ZERO_COPY_SIZE, PROTOCOL_SIZES - 1, 0);
	FINISH_WITH(endpoint, region);
}
TEST("rma/passive-target", passive_target);

/* All ranks write their slots of all regions with every operation under way at once, then read. */
static void many_at_once(void)
{
	enum {
		SLOTS = 600,
		SLOT = 700
	};
	static struct operation *operations[SLOTS];
	struct endpoint *endpoint = START(.caps = FI_RMA, .tx_flags = FI_DELIVERY_COMPLETE);
	struct region *region = REGION(endpoint, (size_t)self.ranks * SLOTS * SLOT, READ_WRITE);

	for (int write = 1; write >= 0; write--) {
		size_t first = (size_t)(write ? self.rank : (self.rank + 1) % self.ranks) * SLOTS;

		for (size_t i = 0, slot = first; i < SLOTS; i++, slot++) {
			int peer = (int)(i % self.ranks);

			operations[i] = POST(endpoint,
					     REQUEST(.peer = peer, .rma = true,
						     .at = region_at(region, peer, slot * SLOT),
						     .length = slot * 13 % SLOT, .id = slot),
					     write);
		}
		for (size_t i = 0; i < SLOTS; i++)
			COMPLETE(operations[i]);
		BARRIER(endpoint);
	}
	FINISH_WITH(endpoint, region);
}
TEST("rma/many-at-once", many_at_once, .ranks = 4);

/* Memory that cannot be written to serves as a write's source and as a region to read. */
static void read_only(void)
{
	struct endpoint *endpoint = START(.caps = FI_RMA, .tx_flags = FI_DELIVERY_COMPLETE);
	struct region *region = REGION(endpoint, ROOM, FI_REMOTE_WRITE);
	void *constant = map_pages(ROOM);
	struct place places[2];
	struct fid_mr *mr;

	pattern_fill(constant, ROOM, 5, 0);
	SYSTEM(!mprotect(constant, ROOM, PROT_READ));

	struct place mine = AT(memory_register(endpoint, constant, ROOM, FI_REMOTE_READ, &mr));

	gather(&mine, places, sizeof(mine), NULL, NULL);
	READ(endpoint, .peer = !self.rank, .at = places[!self.rank], .length = ROOM, .id = 5);
	WRITE(endpoint, .peer = !self.rank, .at = region->places[!self.rank], .length = ROOM,
	      .buffer = constant, .prefilled = true);
	BARRIER(endpoint);
	pattern_check(region->base, ROOM, 5, 0);
	OK(fi_close(&mr->fid));
	FINISH_WITH(endpoint, region);
}
TEST("rma/read-only-memory", read_only);

/* An MPI window may be empty on some ranks, and an access may name no bytes at a region's end. */
static void zero_length(void)
{
	struct endpoint *endpoint = START(.caps = FI_RMA);
	struct region *region = REGION(endpoint, 64, READ_WRITE);
	struct place empty[2];
	struct fid_mr *mr;
	struct place mine = AT(memory_register(endpoint, NULL, 0, READ_WRITE, &mr));

	gather(&mine, empty, sizeof(mine), NULL, NULL);
	for (size_t i = 0; i < 2 * COUNT(writes); i++) {
		struct request request = aim(region, writes[i / 2], 0, i);

		note("form %zu", i / 2);
		request.at = i % 2 ? empty[request.peer] : region_at(region, request.peer, 64);
		COMPLETE(POST(endpoint, &request, true));
		if (i / 2 < READ_FORMS)
			COMPLETE(POST(endpoint, &request, false));
	}
	BARRIER(endpoint);
	poison_check(region->base, 64);
	OK(fi_close(&mr->fid));
	FINISH_WITH(endpoint, region);
}
TEST("zero-length/rma", zero_length);
