/*
 * An endpoint with all its libfabric objects, and checked operations on it.
 *
 * The context of every operation is a struct operation. progress() files each completion there,
 * and fails on one that is repeated or was never asked for.
 */
#ifndef HARNESS_ENDPOINT_H
#define HARNESS_ENDPOINT_H

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/fi_trigger.h>

#include "test.h"

#define API_VERSION FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION)
#define NAME_SIZE 64
#define NAME_TOKEN 8 /* where a native name holds its token */
#define MAX_PIECES 4

/* All zero is much what an MPI asks for: tagged and untagged messages, directed receives. */
struct options {
	uint64_t caps, without_caps;
	uint64_t tx_flags, rx_flags; /* op_flags */
	uint32_t addr_format;
	enum fi_av_type av_type;
	enum fi_cq_format cq_format; /* progress() needs the default, which is tagged */
	enum fi_wait_obj wait;	     /* of queues and counters */
	size_t cq_size;
	size_t queue_size; /* of the transmit queue */
	const char *auth_key;
	bool thread_safe, selective, counters;
};

struct name {
	alignas(8) char bytes[NAME_SIZE];
};

struct endpoint {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *tx_cq, *rx_cq;
	struct fid_cntr *tx_counter, *rx_counter;
	struct fid_cntr *read_counter, *write_counter; /* of peers' accesses, with FI_RMA_EVENT */
	struct fid_ep *ep;
	struct fid_cq *only_cq; /* if set, progress() reads no other */
	/* Takes the completions of peers' writes that carry CQ data. Without it they are faults. */
	void (*on_remote_write)(const struct fi_cq_err_entry *entry, fi_addr_t source);
	bool drowsy; /* progress() naps sooner and longer, for tests that mostly wait */
	struct name name;
	size_t name_size;
	struct name names[MAX_RANKS];
	fi_addr_t addresses[MAX_RANKS];
};

/* objects.c */

struct fi_info *endpoint_hints(const struct options *options);

/* The answer to the hints, which are freed. */
struct fi_info *endpoint_info(struct fi_info *hints);

/* Everything but `ep`. It takes over `info`. */
struct endpoint *endpoint_prepare(struct fi_info *info, const struct options *options);

/* Binds `ep` to the address vector, queues and counters, enables it and takes its name. */
void endpoint_enable(struct endpoint *endpoint, const struct options *options);

/* A copy that shares every object, for use with another `ep` or other addresses. */
struct endpoint *endpoint_copy(const struct endpoint *endpoint);

/* A copy with an `ep` of its own, which is all that sibling_close closes. */
struct endpoint *sibling_open(const struct endpoint *endpoint, const struct options *options);
void sibling_close(struct endpoint *sibling);

struct fid_cntr *counter_open(const struct endpoint *endpoint, enum fi_wait_obj wait);

/* An enabled endpoint that knows nobody. The first call takes over `info`. */
struct endpoint *endpoint_from_info(struct fi_info *info, const struct options *options);
struct endpoint *endpoint_open(const struct options *options);

/* NULL if any step fails. */
struct endpoint *endpoint_try_open(const struct options *options);

void endpoint_close(struct endpoint *endpoint);

/* endpoint.c */

/* Collective: fills in `names`. */
void endpoint_swap_names(struct endpoint *endpoint);
fi_addr_t endpoint_insert_name(struct endpoint *endpoint, const struct name *name);
void endpoint_insert(struct endpoint *endpoint, int rank);

/* Removes and inserts an address, which ends the block that follows a loss. */
void endpoint_reinsert(struct endpoint *endpoint, int rank);

/* Collective: swaps names and inserts them all. No message is sent. */
struct endpoint *endpoint_join(struct endpoint *endpoint);
#define START(...) AT(endpoint_join(endpoint_open(&(struct options){__VA_ARGS__})))

/* Collective: waits for all ranks, looks for stray completions, and closes. */
void endpoint_finish(struct endpoint *endpoint);
#define FINISH(endpoint) AT(endpoint_finish(endpoint))

/* Reads both queues once. Naps when they stay empty, since ranks may share one CPU. */
void progress(struct endpoint *endpoint);
void progress_idly(void *endpoint); /* for gather */
void progress_for(struct endpoint *endpoint, uint64_t microseconds);

/* Makes progress until the counter has reached `value`, which it must not pass. */
void counter_await(struct endpoint *endpoint, struct fid_cntr *counter, uint64_t value);
#define AWAIT_COUNT(endpoint, counter, value) AT(counter_await(endpoint, counter, value))

/* A barrier that keeps calling progress(). */
void barrier(struct endpoint *endpoint);
#define BARRIER(endpoint) AT(barrier(endpoint))

/* Repeats a call while it gives -FI_EAGAIN. It must then succeed. */
#define RETRY(endpoint, call)                                        \
	do {                                                         \
		ssize_t outcome_;                                    \
		while ((outcome_ = AT(call)) == -FI_EAGAIN)          \
			progress(endpoint);                          \
		check_equal(__FILE__, __LINE__, #call, outcome_, 0); \
	} while (0)

/* Sizes on both sides of each change of protocol. The first is 0. */
#define PROTOCOL_SIZES 12
size_t protocol_size(const struct endpoint *endpoint, size_t index);

/* Above every link's eager limit: one size below that of zero-copy at first sight, one above. */
#define RENDEZVOUS_SIZE (300 * KIB + 1)
#define ZERO_COPY_SIZE (MIB + 4099)

/* operation.c */

#define ANY_RANK (-1)

/* Which call posts an operation. A receive takes the last three to mean FORM_PLAIN. */
enum form {
	FORM_PLAIN,
	FORM_VECTOR,
	FORM_MESSAGE,
	FORM_DATA,
	FORM_INJECT,
	FORM_INJECT_DATA,
};

/* A place in a peer's region. */
struct place {
	uint64_t address, key;
};

/* The call is fi_atomic without `result`, and fi_compare_atomic with `compare`. */
struct atomic {
	enum fi_datatype datatype;
	enum fi_op op;
	size_t count, size; /* of elements */
	void *operand, *compare, *result;
};

/* What to send or receive. With `rma`, a send is a write and a receive is a read. */
struct request {
	int peer; /* a rank, or ANY_RANK */
	enum form form;
	size_t length;
	uint64_t id; /* of the pattern that is sent or expected */
	uint64_t tag, ignore;
	uint64_t data;	      /* CQ data that is sent or expected; 0: a receive expects none */
	uint64_t flags;	      /* any flag implies FORM_MESSAGE */
	size_t pieces;	      /* separate buffers, for the forms that take an iovec; 0: one */
	void *buffer;	      /* NULL: guarded memory, freed when the operation is finished */
	struct place at;      /* for RMA and atomics */
	struct atomic atomic; /* used if it has a size; `length` is then 0 */
	bool prefilled;	      /* `buffer` is not to be written to */
	bool untagged;
	bool rma;
	bool silent; /* a success must give no completion */
};

struct operation {
	union {
		struct fi_context2 context;
		struct fi_triggered_context2 trigger;
	};
	const struct operation *identity; /* its own address, to tell it from a wild context */
	struct endpoint *endpoint;
	struct request request;
	struct iovec iov[MAX_PIECES];
	bool is_send;
	/* Takes the completions of an operation that has many, or that checks them itself. */
	void (*handler)(struct operation *operation, const struct fi_cq_err_entry *entry);
	_Atomic bool done;
	struct fi_cq_err_entry entry;
	fi_addr_t source;
	char *text; /* what fi_cq_strerror says of a failure */
	struct operation *older;
};

/* Operations are kept, so that a late completion is still recognised. */
struct operation *operation_create(struct endpoint *endpoint, const struct request *request,
				   bool is_send);

/* Frees every operation. None may be under way. */
void operations_free(void);

/* One attempt, with the result of the libfabric call. */
ssize_t operation_try(struct operation *operation);

/* Repeats the call while it gives -FI_EAGAIN, and returns its last result. */
ssize_t operation_offer(struct operation *operation);

/* Posts it, or posts it again once it is done. */
struct operation *operation_post(struct operation *operation);

/* Files a completion. `text` is that of a failure. */
void operation_complete(const struct fi_cq_err_entry *entry, fi_addr_t source, const char *text);

/* Waits for the completion, and returns its negative FI code or 0. */
int operation_wait(struct operation *operation);

/* Checks that the buffers hold `length` bytes of the pattern and nothing more, and frees them. */
void operation_release(struct operation *operation, size_t length);

/* Waits for success, checks the completion and releases it. A receive must get `length` bytes. */
void operation_finish_with(struct operation *operation, size_t length);
void operation_finish(struct operation *operation);

#define REQUEST(...) (&(struct request){__VA_ARGS__})
#define POST(endpoint, request, is_send) \
	AT(operation_post(operation_create(endpoint, request, is_send)))
#define POST_SEND(endpoint, ...) POST(endpoint, REQUEST(__VA_ARGS__), true)
#define POST_RECEIVE(endpoint, ...) POST(endpoint, REQUEST(__VA_ARGS__), false)
#define WAIT(operation) AT(operation_wait(operation))
#define COMPLETE(operation) AT(operation_finish(operation))
#define SEND(endpoint, ...) operation_finish(POST_SEND(endpoint, __VA_ARGS__))
#define RECEIVE(endpoint, ...) operation_finish(POST_RECEIVE(endpoint, __VA_ARGS__))

/* An injected operation that fails has the endpoint's context. Drops such error entries. */
void endpoint_ignore_inject_errors(struct endpoint *endpoint);

/* Frees its buffers, whatever they hold. */
void operation_abandon(struct operation *operation);

/* Waits for it to fail, abandons it, and returns the negative FI code. */
int operation_expect_failure(struct operation *operation);
#define FAILURE(operation) AT(operation_expect_failure(operation))

/* access.c: regions, RMA and atomics. */

#define ONE_SIDED (FI_RMA | FI_ATOMIC)
#define REGION_ALIGNMENT 32
#define READ_WRITE (FI_REMOTE_READ | FI_REMOTE_WRITE)

struct region {
	struct fid_mr *mr;
	char *memory;
	char *base; /* in `memory`: aligned, guarded, and poisoned at first */
	size_t length;
	struct place places[MAX_RANKS];
};

/* Gives the place of registered memory, as the endpoint's peers must name it. */
struct place memory_register(const struct endpoint *endpoint, void *base, size_t length,
			     uint64_t access, struct fid_mr **mr);

/* Collective: every rank opens a region and learns the places of the others'. */
struct region *region_open(struct endpoint *endpoint, size_t length, uint64_t access);
#define REGION(endpoint, length, access) AT(region_open(endpoint, length, access))
struct place region_at(const struct region *region, int rank, size_t offset);
void region_close(struct region *region);

/* Collective: waits for all ranks, then closes the region and the endpoint. */
#define FINISH_WITH(endpoint, region) \
	(BARRIER(endpoint), AT(region_close(region)), FINISH(endpoint))

ssize_t access_try(struct operation *operation, fi_addr_t peer);

#define POST_WRITE(endpoint, ...) POST_SEND(endpoint, .rma = true, __VA_ARGS__)
#define POST_READ(endpoint, ...) POST_RECEIVE(endpoint, .rma = true, __VA_ARGS__)
#define WRITE(endpoint, ...) operation_finish(POST_WRITE(endpoint, __VA_ARGS__))
#define READ(endpoint, ...) operation_finish(POST_READ(endpoint, __VA_ARGS__))

/* An atomic on one 64-bit word. `result` may be NULL. */
#define ON_WORD(op, operand, result) ((struct atomic){FI_UINT64, op, 1, 8, operand, NULL, result})
#define POST_ATOMIC POST_SEND
#define ATOMIC SEND

/* A whole fetching atomic on one word. Returns the old value. */
uint64_t word_fetch(struct endpoint *endpoint, int peer, struct place at, enum fi_op op,
		    uint64_t operand);
#define FETCH(endpoint, peer, at, op, operand) AT(word_fetch(endpoint, peer, at, op, operand))

/* exchange.c: steps that several ranks take together. */

/* The harness's own messages have this tag bit. No test may ignore it. */
#define MARKER_TAG (1ULL << 62)

/* When rank `to` returns, all that `from` has sent to it has been matched or queued there. */
void settle(struct endpoint *endpoint, int from, int to);
#define SETTLE(endpoint, from, to) AT(settle(endpoint, from, to))

enum timing {
	EXPECTED,   /* the receive is posted before the message is sent */
	UNEXPECTED, /* the message arrives first */
};

/* Rank 0 posts `send` to rank 1, which posts `receive`. Each gets its own operation. */
struct operation *pair_post(struct endpoint *endpoint, struct request send, struct request receive,
			    enum timing timing);

/* One whole message from rank 0 to rank 1. */
void pair_transfer(struct endpoint *endpoint, const struct request *request, enum timing timing);
#define TRANSFER(endpoint, timing, ...) AT(pair_transfer(endpoint, REQUEST(__VA_ARGS__), timing))

/* A message of `length` bytes from every rank to every other. */
void all_to_all(struct endpoint *endpoint, size_t length);
#define ALL_TO_ALL(endpoint, length) AT(all_to_all(endpoint, length))

/* Messages of all protocol sizes, from every rank to every other. */
void exercise(struct endpoint *endpoint);
#define EXERCISE(endpoint) AT(exercise(endpoint))

#endif
