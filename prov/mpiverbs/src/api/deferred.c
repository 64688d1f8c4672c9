#include "api/deferred.h"

#include <stdlib.h>

#include "api/cntr.h"
#include "api/message.h"
#include "api/rma.h"
#include "api/work.h"

static int check_counter(const struct mv_domain *domain, struct fid_cntr *cntr)
{
	return mv_domain_check_member(domain, cntr ? &cntr->fid : NULL, FI_CLASS_CNTR);
}

static void copy_call(struct mv_deferred_work *work, const struct mv_call *call)
{
	struct mv_atomic_call *copy = &work->copy;
	const struct mv_transmit *local = &call->local;

	copy->call = *call;
	copy->call.local.flags &= ~(FI_TRIGGER | FI_MORE);
	copy->call.local.iov = copy->operand;
	copy->call.remote = copy->remote;
	copy->call.atomic = &copy->parts;
	mv_copy(copy->operand, local->iov, local->count * sizeof(*local->iov));
	mv_copy(copy->remote, call->remote, call->remote_count * sizeof(*call->remote));
	if (call->atomic)
		copy->parts = *call->atomic;
}

/* The buffers of an injected call are the caller's again when it returns. */
static void copy_injected(struct mv_deferred_work *work)
{
	struct mv_atomic_call *copy = &work->copy;
	struct mv_transmit *local = &copy->call.local;
	struct mv_atomic_parts *parts = &copy->parts;

	mv_copy_vector(local->iov, local->count, 0, work->injected, local->length, false);
	copy->operand[0] = (struct iovec){work->injected, local->length};
	local->count = 1;
	if (parts->compare_count) {
		char *compare = work->injected + local->length;

		mv_copy_vector(parts->compare, parts->compare_count, 0, compare, local->length,
			       false);
		parts->compare[0] = (struct iovec){compare, local->length};
		parts->compare_count = 1;
	}
}

static int create_transfer(struct mv_handle *handle, const struct mv_call *call, bool copies,
			   struct mv_deferred_work **result)
{
	const struct mv_transmit *local = &call->local;
	struct mv_deferred_work *work;

	if (!local->sink || (local->flags & MV_PROBE_FLAGS))
		return mv_refuse(FI_ENOSYS, "probes, and receives on a shared context, cannot wait "
					    "for a trigger");
	work = calloc(1, sizeof(*work) + (copies ? 2 * local->length : 0));
	if (!work)
		return -FI_ENOMEM;
	work->handle = handle;
	work->endpoint = handle->endpoint;
	copy_call(work, call);
	if (copies)
		copy_injected(work);
	*result = work;
	return 0;
}

static int schedule(struct mv_domain *domain, struct mv_deferred_work *work,
		    struct fid_cntr *trigger, uint64_t threshold)
{
	mv_cntr_attach(&work->trigger, mv_cntr_of(&trigger->fid));
	work->threshold = threshold;
	return mv_agenda_add(&domain->agenda, work);
}

int mv_deferred_trigger(struct mv_handle *handle, const struct mv_call *call)
{
	const struct fi_triggered_context *context = call->local.context;
	const struct fi_trigger_threshold *condition;
	struct mv_deferred_work *work;
	int error;

	if (!context)
		return mv_refuse(FI_EINVAL, "FI_TRIGGER needs a struct fi_triggered_context");
	if (context->event_type != FI_TRIGGER_THRESHOLD)
		return mv_refuse(FI_ENOSYS, "the only trigger is FI_TRIGGER_THRESHOLD");
	condition = &context->trigger.threshold;
	error = check_counter(handle->domain, condition->cntr);
	if (!error)
		error = create_transfer(handle, call, call->local.flags & FI_INJECT, &work);
	return error ? error
		     : schedule(handle->domain, work, condition->cntr, condition->threshold);
}

static int describe_atomic(const struct fi_deferred_work *request, struct mv_atomic_call *atomic)
{
	const struct fi_op_atomic *plain = request->op.atomic;
	const struct fi_op_fetch_atomic *fetch = request->op.fetch_atomic;
	const struct fi_op_compare_atomic *swap = request->op.compare_atomic;
	struct mv_atomic_arguments arguments;

	if (request->op_type == FI_OP_ATOMIC)
		arguments = (struct mv_atomic_arguments){MV_ATOMIC_WRITE, &plain->msg,
							 .flags = plain->flags};
	else if (request->op_type == FI_OP_FETCH_ATOMIC)
		arguments = (struct mv_atomic_arguments){
			MV_ATOMIC_FETCH, &fetch->msg, .result = fetch->fetch.msg_iov,
			.result_count = fetch->fetch.iov_count, .flags = fetch->flags};
	else
		arguments = (struct mv_atomic_arguments){MV_ATOMIC_COMPARE,
							 &swap->msg,
							 swap->compare.msg_iov,
							 swap->fetch.msg_iov,
							 swap->compare.iov_count,
							 swap->fetch.iov_count,
							 swap->flags};
	return mv_atomic_describe(&arguments, atomic);
}

static int describe(const struct fi_deferred_work *request, struct mv_atomic_call *to)
{
	enum fi_op_type type = request->op_type;

	if (type == FI_OP_SEND || type == FI_OP_RECV)
		to->call = mv_msg_describe(&request->op.msg->msg,
					   type == FI_OP_SEND ? FI_SEND : FI_RECV,
					   request->op.msg->flags);
	else if (type == FI_OP_TSEND || type == FI_OP_TRECV)
		to->call = mv_tagged_describe(&request->op.tagged->msg,
					      type == FI_OP_TSEND ? FI_SEND : FI_RECV,
					      request->op.tagged->flags);
	else if (type == FI_OP_READ || type == FI_OP_WRITE)
		to->call = mv_rma_describe(&request->op.rma->msg,
					   type == FI_OP_READ ? FI_READ : FI_WRITE,
					   request->op.rma->flags);
	else
		return describe_atomic(request, to);
	if (to->call.local.flags & FI_MULTI_RECV)
		return mv_refuse(FI_ENOSYS, "deferred work completes once, so not FI_MULTI_RECV");
	return 0;
}

static int find_handle(const struct mv_domain *domain, const struct fi_deferred_work *request,
		       struct mv_handle **handle)
{
	/* Each transfer's struct starts with its endpoint. */
	struct fid_ep *ep = request->op.msg->ep;

	if (!ep || !mv_is_handle(&ep->fid))
		return mv_refuse(FI_EINVAL, "a deferred transfer needs an endpoint");
	*handle = mv_handle_of(&ep->fid)->original;
	return mv_domain_check_member(domain, &ep->fid, ep->fid.fclass);
}

static int create_deferred(const struct mv_domain *domain, const struct fi_deferred_work *request,
			   struct mv_deferred_work **result)
{
	struct mv_atomic_call described;
	struct mv_handle *handle;
	struct mv_deferred_work *work;
	int error = request->completion_cntr ? check_counter(domain, request->completion_cntr) : 0;

	if (error || (error = find_handle(domain, request, &handle)) ||
	    (error = describe(request, &described)) ||
	    (error = mv_call_check(handle, &described.call)) ||
	    (error = create_transfer(handle, &described.call, false, &work)))
		return error;
	work->usual_sink = described.call.local.sink;
	work->ending.bell = -1;
	work->sink = (struct mv_sink){.queue = work->usual_sink->queue, .counter = &work->ending};
	work->copy.call.local.sink = &work->sink;
	if (request->completion_cntr)
		mv_cntr_attach(&work->target, mv_cntr_of(&request->completion_cntr->fid));
	*result = work;
	return 0;
}

static int create_change(const struct mv_domain *domain, const struct fi_deferred_work *request,
			 struct mv_deferred_work **result)
{
	int error = check_counter(domain, request->op.cntr->cntr);

	if (error)
		return error;
	if (request->completion_cntr)
		return mv_refuse(FI_EINVAL, "work on a counter takes no completion_cntr");
	*result = calloc(1, sizeof(**result));
	if (!*result)
		return -FI_ENOMEM;
	(*result)->amount = request->op.cntr->value;
	(*result)->adds = request->op_type == FI_OP_CNTR_ADD;
	mv_cntr_attach(&(*result)->target, mv_cntr_of(&request->op.cntr->cntr->fid));
	return 0;
}

int mv_deferred_queue(struct mv_domain *domain, const struct fi_deferred_work *request)
{
	struct mv_deferred_work *work;
	int error;

	if (!request || !request->op.msg)
		return mv_refuse(FI_EINVAL, "FI_QUEUE_WORK needs a request with an operation");
	if ((unsigned)request->op_type > FI_OP_CNTR_ADD)
		return mv_refuse(FI_ENOSYS, "%d is not a kind of deferred work", request->op_type);
	error = check_counter(domain, request->triggering_cntr);
	if (error)
		return error;
	mv_engine_lock(&domain->engine);
	error = request->op_type >= FI_OP_CNTR_SET ? create_change(domain, request, &work)
						   : create_deferred(domain, request, &work);
	if (!error) {
		work->request = request;
		error = schedule(domain, work, request->triggering_cntr, request->threshold);
	}
	mv_engine_unlock(&domain->engine);
	return error;
}

int mv_deferred_cancel(struct mv_domain *domain, const struct fi_deferred_work *request)
{
	int result;

	if (!request)
		return mv_refuse(FI_EINVAL, "FI_CANCEL_WORK needs the request");
	mv_engine_lock(&domain->engine);
	result = mv_agenda_cancel_request(&domain->agenda, request) ? 0 : -FI_ENOENT;
	mv_engine_unlock(&domain->engine);
	return result;
}

int mv_deferred_flush(struct mv_domain *domain, const struct fi_deferred_work *pattern)
{
	struct fid_cntr *only = pattern ? pattern->triggering_cntr : NULL;
	int error = only ? check_counter(domain, only) : 0;

	if (error)
		return error;
	mv_engine_lock(&domain->engine);
	mv_agenda_flush(&domain->agenda, only ? mv_cntr_of(&only->fid) : NULL);
	mv_engine_unlock(&domain->engine);
	return 0;
}
