/* Completion queues: their formats, their growth, and the place of errors in them. */
#include <sched.h>

#include "harness/endpoint.h"

#define BATCH 5

/* Reads entries of `size` bytes into an exact array. Each format is a prefix of the tagged one. */
static void read_batch(struct fid_cq *cq, size_t size, struct fi_cq_tagged_entry entries[BATCH])
{
	char *array = guarded_allocate(BATCH * size + 8);
	char *aligned = array + (-(uintptr_t)array & 7);

	for (size_t count = 0; count < BATCH;) {
		ssize_t got = AT(fi_cq_read(cq, aligned + count * size, BATCH - count));

		if (got == -FI_EAGAIN) {
			sched_yield();
			continue;
		}
		CHECK(got > 0 && (size_t)got <= BATCH - count);
		count += got;
	}
	for (size_t i = 0; i < BATCH; i++)
		memcpy(&entries[i], aligned + i * size, size);
	poison_check(aligned + BATCH * size, array + 8 - aligned);
	guarded_free(array, BATCH * size + 8);
}

static void check_entry(const struct fi_cq_tagged_entry *entry, enum fi_cq_format format)
{
	struct operation *operation = entry->op_context;
	const struct request *request = &operation->request;

	CHECK(operation->identity == operation && !operation->done);
	operation->done = true;
	if (format >= FI_CQ_FORMAT_MSG)
		CHECK(entry->flags & (operation->is_send ? FI_SEND : FI_RECV));
	if (operation->is_send)
		return;
	if (format >= FI_CQ_FORMAT_MSG)
		EQUAL(entry->len, request->length);
	if (format >= FI_CQ_FORMAT_DATA)
		EQUAL(entry->data, request->data);
	if (format == FI_CQ_FORMAT_TAGGED)
		EQUAL(entry->tag, request->tag);
	AT(operation_release(operation, request->length));
}

static void one_format(enum fi_cq_format format, size_t size)
{
	struct endpoint *endpoint = START(.cq_format = format);
	struct fid_cq *cq = self.rank ? endpoint->rx_cq : endpoint->tx_cq;
	struct fi_cq_tagged_entry entries[BATCH] = {};

	note("format %d", format);
	for (uint64_t i = 1; i <= BATCH; i++) {
		struct request request = {.peer = !self.rank,
					  .length = i * 10,
					  .id = i,
					  .tag = i,
					  .data = i << 40,
					  .flags = self.rank ? 0 : FI_REMOTE_CQ_DATA};
		struct operation *operation = operation_create(endpoint, &request, !self.rank);
		ssize_t outcome;

		/* A read of no entries makes progress and takes nothing. */
		while ((outcome = AT(operation_try(operation))) == -FI_EAGAIN) {
			fi_cq_read(cq, NULL, 0);
			sched_yield();
		}
		EQUAL(outcome, 0);
	}
	read_batch(cq, size, entries);
	for (size_t i = 0; i < BATCH; i++)
		check_entry(&entries[i], format);
	EQUAL(fi_cq_read(cq, entries, 1), -FI_EAGAIN);
	FINISH(endpoint);
}

static void formats(void)
{
	one_format(FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry));
	one_format(FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry));
	one_format(FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry));
	one_format(FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry));
}
TEST("queues/formats", formats);

/* Open MPI opens a small queue however many requests it has. Every 100th entry is an error. */
static void growth(void)
{
	static struct operation *operations[3000];
	struct endpoint *endpoint = START(.cq_size = 4, .counters = true);
	struct fid_cntr *counter = self.rank ? endpoint->rx_counter : endpoint->tx_counter;

	endpoint->only_cq = self.rank ? endpoint->tx_cq : endpoint->rx_cq;
	for (size_t i = 0; i < COUNT(operations); i++) {
		struct request request = {
			.peer = !self.rank, .id = i, .length = self.rank && i % 100 == 50 ? 4 : 8};

		operations[i] = POST(endpoint, &request, !self.rank);
	}
	while (fi_cntr_read(counter) + fi_cntr_readerr(counter) < COUNT(operations))
		AT(progress(endpoint));
	endpoint->only_cq = NULL;
	for (size_t i = 0; i < COUNT(operations); i++) {
		if (operations[i]->request.length == 8)
			COMPLETE(operations[i]);
		else
			EQUAL(WAIT(operations[i]), -FI_ETRUNC);
	}
	FINISH(endpoint);
}
TEST("queues/growth", growth);

static void error_entry(void)
{
	struct endpoint *endpoint = START();
	struct operation *receive = POST_RECEIVE(endpoint, .length = 8, .tag = 77);
	struct fi_cq_err_entry error = {};
	struct fi_cq_tagged_entry entry;
	char text[128];

	EQUAL(fi_cq_readerr(endpoint->rx_cq, &error, 0), -FI_EAGAIN);
	OK(fi_cancel(&endpoint->ep->fid, receive));
	while (AT(fi_cq_read(endpoint->rx_cq, &entry, 1)) == -FI_EAGAIN)
		sched_yield();
	EQUAL(fi_cq_read(endpoint->rx_cq, &entry, 1), -FI_EAVAIL);
	EQUAL(fi_cq_readerr(endpoint->rx_cq, &error, 0), 1);
	CHECK(error.op_context == receive);
	EQUAL(error.err, FI_ECANCELED);
	EQUAL(error.flags & (FI_TAGGED | FI_RECV), FI_TAGGED | FI_RECV);
	CHECK(*fi_cq_strerror(endpoint->rx_cq, error.prov_errno, error.err_data, text,
			      sizeof(text)));
	EQUAL(fi_cq_readerr(endpoint->rx_cq, &error, 0), -FI_EAGAIN);
	EQUAL(fi_cq_read(endpoint->rx_cq, &entry, 1), -FI_EAGAIN);
	FINISH(endpoint);
}
TEST("queues/error-entry", error_entry, .ranks = 1);
