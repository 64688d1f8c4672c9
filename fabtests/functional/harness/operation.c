/* Posts sends and receives in any call form, and checks their completions and every byte. */
#include <inttypes.h>
#include <stdatomic.h>

#include "endpoint.h"

#define KIND_FLAGS (FI_SEND | FI_RECV | FI_MSG | FI_TAGGED | ONE_SIDED | FI_READ | FI_WRITE)

static struct operation *_Atomic newest;

static bool is_inject_call(const struct request *request)
{
	return request->form == FORM_INJECT || request->form == FORM_INJECT_DATA;
}

/* Unequal pieces, which for a short message are partly empty. An empty piece has no buffer. */
static void lay_out(struct operation *operation)
{
	const struct request *request = &operation->request;
	size_t offset = 0;

	CHECK(request->pieces <= (request->buffer ? 1 : MAX_PIECES));
	for (size_t i = 0; i < request->pieces; i++) {
		size_t left = request->length - offset;
		size_t length = i + 1 == request->pieces ? left : left / 3;
		void *buffer = request->buffer;

		if (!buffer && length)
			buffer = guarded_allocate(length);
		if (!operation->is_send && request->buffer)
			poison_fill(buffer, length);
		if (operation->is_send && !request->prefilled)
			pattern_fill(buffer, length, request->id, offset);
		operation->iov[i] = (struct iovec){buffer, length};
		offset += length;
	}
}

struct operation *operation_create(struct endpoint *endpoint, const struct request *request,
				   bool is_send)
{
	struct operation *operation = allocate(sizeof(*operation));

	operation->identity = operation;
	operation->endpoint = endpoint;
	operation->request = *request;
	operation->is_send = is_send;
	if (!is_send && request->form > FORM_MESSAGE)
		operation->request.form = FORM_PLAIN;
	if (request->flags)
		operation->request.form = FORM_MESSAGE;
	if (!request->pieces)
		operation->request.pieces = 1;
	if (is_inject_call(&operation->request))
		operation->request.silent = true;
	lay_out(operation);
	operation->older = atomic_exchange(&newest, operation);
	return operation;
}

void operations_free(void)
{
	for (struct operation *operation; (operation = newest);) {
		newest = operation->older;
		free(operation->text);
		free(operation);
	}
}

static ssize_t try_untagged(struct operation *operation, fi_addr_t peer)
{
	const struct request *request = &operation->request;
	struct fid_ep *ep = operation->endpoint->ep;
	struct iovec *iov = operation->iov;
	struct fi_msg message = {iov, NULL, request->pieces, peer, operation, request->data};
	bool send = operation->is_send;

	switch (request->form) {
	case FORM_PLAIN:
		return send ? fi_send(ep, iov->iov_base, iov->iov_len, NULL, peer, operation)
			    : fi_recv(ep, iov->iov_base, iov->iov_len, NULL, peer, operation);
	case FORM_VECTOR:
		return (send ? fi_sendv : fi_recvv)(ep, iov, NULL, request->pieces, peer,
						    operation);
	case FORM_MESSAGE:
		return (send ? fi_sendmsg : fi_recvmsg)(ep, &message, request->flags);
	case FORM_DATA:
		return fi_senddata(ep, iov->iov_base, iov->iov_len, NULL, request->data, peer,
				   operation);
	case FORM_INJECT:
		return fi_inject(ep, iov->iov_base, iov->iov_len, peer);
	default:
		return fi_injectdata(ep, iov->iov_base, iov->iov_len, request->data, peer);
	}
}

static ssize_t try_tagged(struct operation *operation, fi_addr_t peer)
{
	const struct request *request = &operation->request;
	struct fid_ep *ep = operation->endpoint->ep;
	struct iovec *iov = operation->iov;
	uint64_t tag = request->tag, ignore = request->ignore;
	struct fi_msg_tagged message = {iov, NULL,   request->pieces, peer,
					tag, ignore, operation,	      request->data};
	bool send = operation->is_send;

	switch (request->form) {
	case FORM_PLAIN:
		return send ? fi_tsend(ep, iov->iov_base, iov->iov_len, NULL, peer, tag, operation)
			    : fi_trecv(ep, iov->iov_base, iov->iov_len, NULL, peer, tag, ignore,
				       operation);
	case FORM_VECTOR:
		return send ? fi_tsendv(ep, iov, NULL, request->pieces, peer, tag, operation)
			    : fi_trecvv(ep, iov, NULL, request->pieces, peer, tag, ignore,
					operation);
	case FORM_MESSAGE:
		return (send ? fi_tsendmsg : fi_trecvmsg)(ep, &message, request->flags);
	case FORM_DATA:
		return fi_tsenddata(ep, iov->iov_base, iov->iov_len, NULL, request->data, peer, tag,
				    operation);
	case FORM_INJECT:
		return fi_tinject(ep, iov->iov_base, iov->iov_len, peer, tag);
	default:
		return fi_tinjectdata(ep, iov->iov_base, iov->iov_len, request->data, peer, tag);
	}
}

ssize_t operation_try(struct operation *operation)
{
	int rank = operation->request.peer;
	fi_addr_t peer = rank == ANY_RANK ? FI_ADDR_UNSPEC : operation->endpoint->addresses[rank];

	if (operation->request.rma || operation->request.atomic.size)
		return access_try(operation, peer);
	return (operation->request.untagged ? try_untagged : try_tagged)(operation, peer);
}

/* Once a send buffer is ours again we spoil it, so that a provider still reading it shows. */
static void spoil(struct operation *operation)
{
	for (size_t i = 0; i < operation->request.pieces && !operation->request.prefilled; i++)
		poison_fill(operation->iov[i].iov_base, operation->iov[i].iov_len);
}

ssize_t operation_offer(struct operation *operation)
{
	ssize_t outcome;

	operation->done = false;
	while ((outcome = operation_try(operation)) == -FI_EAGAIN)
		progress(operation->endpoint);
	if (is_inject_call(&operation->request) || (operation->request.flags & FI_INJECT))
		spoil(operation);
	return outcome;
}

struct operation *operation_post(struct operation *operation)
{
	OK(operation_offer(operation));
	return operation;
}

void operation_complete(const struct fi_cq_err_entry *entry, fi_addr_t source, const char *text)
{
	struct operation *operation = entry->op_context;

	if (!operation || operation->identity != operation)
		FAIL("a completion has the unknown context %p, flags %#" PRIx64 " and status '%s'",
		     entry->op_context, entry->flags, fi_strerror(entry->err));
	if (operation->done)
		FAIL("message %" PRIu64 " completed twice", operation->request.id);
	if (operation->request.silent && !entry->err)
		FAIL("message %" PRIu64 " gave a completion unasked", operation->request.id);
	operation->entry = *entry;
	operation->source = source;
	free(operation->text);
	operation->text = text ? strdup(text) : NULL;
	if (operation->handler)
		operation->handler(operation, entry);
	else
		operation->done = true;
}

static void check_inject_error(struct operation *, const struct fi_cq_err_entry *entry)
{
	CHECK(entry->err);
}

void endpoint_ignore_inject_errors(struct endpoint *endpoint)
{
	static struct operation operation = {.identity = &operation, .handler = check_inject_error};

	endpoint->ep->fid.context = &operation;
}

int operation_wait(struct operation *operation)
{
	while (!operation->done)
		progress(operation->endpoint);
	return -operation->entry.err;
}

void operation_release(struct operation *operation, size_t length)
{
	size_t offset = 0;

	for (size_t i = 0; i < operation->request.pieces; i++) {
		struct iovec *piece = &operation->iov[i];
		size_t filled = length - offset < piece->iov_len ? length - offset : piece->iov_len;

		if (!piece->iov_len)
			continue;
		pattern_check(piece->iov_base, filled, operation->request.id, offset);
		poison_check((char *)piece->iov_base + filled, piece->iov_len - filled);
		offset += filled;
		if (!operation->request.buffer)
			guarded_free(piece->iov_base, piece->iov_len);
	}
}

void operation_abandon(struct operation *operation)
{
	for (size_t i = 0; i < operation->request.pieces && !operation->request.buffer; i++)
		if (operation->iov[i].iov_len)
			guarded_free(operation->iov[i].iov_base, operation->iov[i].iov_len);
}

int operation_expect_failure(struct operation *operation)
{
	if (!operation_wait(operation))
		FAIL("operation %" PRIu64 " succeeded", operation->request.id);
	operation_abandon(operation);
	return -operation->entry.err;
}

static uint64_t kind_of(const struct operation *operation)
{
	const struct request *request = &operation->request;

	if (request->atomic.size)
		return FI_ATOMIC | (request->atomic.result ? FI_READ : FI_WRITE);
	if (request->rma)
		return FI_RMA | (operation->is_send ? FI_WRITE : FI_READ);
	return (operation->is_send ? FI_SEND : FI_RECV) | (request->untagged ? FI_MSG : FI_TAGGED);
}

static void check_completion(struct operation *operation, size_t length)
{
	const struct request *request = &operation->request;
	const struct fi_cq_err_entry *entry = &operation->entry;

	if (operation_wait(operation))
		FAIL("operation %" PRIu64 " failed with '%s': %s", request->id,
		     fi_strerror(entry->err), operation->text);
	EQUAL(entry->flags & KIND_FLAGS, kind_of(operation));
	if (operation->is_send || request->rma)
		return;
	EQUAL(entry->len, length);
	if (!request->untagged)
		EQUAL(entry->tag & ~request->ignore, request->tag & ~request->ignore);
	EQUAL(entry->flags & FI_REMOTE_CQ_DATA, request->data ? FI_REMOTE_CQ_DATA : 0);
	if (request->data)
		EQUAL(entry->data, request->data);
}

void operation_finish_with(struct operation *operation, size_t length)
{
	if (!operation->request.silent)
		check_completion(operation, length);
	if (operation->is_send && operation->request.prefilled)
		return;
	if (operation->is_send)
		spoil(operation);
	operation_release(operation, operation->is_send ? 0 : length);
}

void operation_finish(struct operation *operation)
{
	operation_finish_with(operation, operation->request.length);
}
