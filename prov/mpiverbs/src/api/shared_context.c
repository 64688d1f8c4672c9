#include "api/shared_context.h"

#include <stdlib.h>

#include "api/endpoint.h"
#include "api/info.h"
#include "api/unsupported.h"

static int stx_close(struct fid *fid)
{
	struct mv_stx *stx = mv_stx_of(fid);
	int result;

	if (mv_object_stays(&stx->object, "shared transmit context", &result))
		return result;
	mv_object_fini(&stx->object);
	free(stx);
	return 0;
}

static struct fi_ops stx_ops = MV_FID_OPS(stx_close, mv_no_bind, mv_no_control);

int mv_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **result,
		void *context)
{
	int error = attr ? mv_handle_check_flags(attr->op_flags) : 0;
	struct mv_stx *stx;

	if (error)
		return error;
	stx = malloc(sizeof(*stx));
	if (!stx)
		return -FI_ENOMEM;
	*stx = (struct mv_stx){.fid.fid = {FI_CLASS_STX_CTX, context, &stx_ops},
			       .fid.ops = &mv_no_endpoint_ops,
			       .domain = mv_domain_of(domain)};
	mv_object_init(&stx->object, &stx->domain->object);
	*result = &stx->fid;
	return 0;
}

static int srx_close(struct fid *fid)
{
	struct mv_srx *srx = mv_srx_of(fid);
	int result;

	if (mv_object_stays(&srx->handle.object, "shared receive context", &result))
		return result;
	mv_handle_unbind(&srx->handle);
	mv_mailbox_fini(&srx->mailbox);
	mv_object_fini(&srx->handle.object);
	free(srx);
	return 0;
}

static struct fi_ops srx_ops = MV_HANDLE_OPS(srx_close);

int mv_srx_open(struct fid_domain *fid, struct fi_rx_attr *attr, struct fid_ep **result,
		void *context)
{
	struct mv_domain *domain = mv_domain_of(fid);
	struct fi_rx_attr asked = attr ? *attr : (struct fi_rx_attr){};
	struct mv_srx *srx;

	if (asked.size > MV_QUEUE_SIZE_MAX || asked.iov_limit > MV_IOV_LIMIT)
		return mv_refuse(FI_EINVAL, "rx_attr allows at most size=%zu and iov_limit=%d",
				 MV_QUEUE_SIZE_MAX, MV_IOV_LIMIT);
	srx = calloc(1, sizeof(*srx));
	if (!srx)
		return -FI_ENOMEM;
	mv_mailbox_init(&srx->mailbox);
	srx->size = mv_max(asked.size, MV_QUEUE_SIZE);
	srx->mailbox.multi_minimum = MV_MULTI_MINIMUM;
	srx->receiver = (struct mv_receiver){
		.side = {.enabled = true},
		.mailbox = &srx->mailbox,
		.inbox = &srx->inbox,
		.directed = (asked.caps ? asked.caps : domain->info->caps) & FI_DIRECTED_RECV,
		.shared = true,
	};
	mv_list_init(&srx->endpoints);
	mv_handle_init(&srx->handle, (struct fid){FI_CLASS_SRX_CTX, context, &srx_ops}, domain,
		       &domain->object);
	srx->handle.receiver = &srx->receiver;
	srx->handle.rx_defaults = asked.op_flags & MV_RX_DEFAULTS;
	*result = &srx->handle.fid;
	return 0;
}

int mv_stx_attach(struct mv_endpoint *endpoint, struct mv_stx *stx)
{
	if (endpoint->stx)
		return mv_refuse(FI_EINVAL, "a shared transmit context is bound already");
	endpoint->stx = stx;
	mv_object_hold(&stx->object);
	return 0;
}

int mv_srx_attach(struct mv_endpoint *endpoint, struct mv_srx *srx)
{
	if (endpoint->srx || endpoint->receiver_count > 1)
		return mv_refuse(FI_EINVAL, "the endpoint has its receive contexts already");
	endpoint->srx = srx;
	endpoint->receivers->mailbox = endpoint->inboxes->mailbox = &srx->mailbox;
	endpoint->receivers->shared = true;
	mv_list_append(&srx->endpoints, &endpoint->srx_member);
	mv_object_hold(&srx->handle.object);
	return 0;
}

int mv_srx_adopt_vector(struct mv_srx *srx, struct mv_av *av)
{
	if (srx->receiver.av && srx->receiver.av != av)
		return mv_refuse(FI_EINVAL, "endpoints that share a receive context must share "
					    "their address vector too");
	srx->receiver.av = av;
	return 0;
}

/* The context knows a vector only while an endpoint keeps that open. */
static void leave(struct mv_srx *srx, struct mv_endpoint *leaving)
{
	struct mv_av *av = srx->receiver.av;

	mv_list_unlink(&leaving->srx_member);
	srx->receiver.av = NULL;
	mv_list_each(&srx->endpoints, struct mv_endpoint, srx_member, endpoint) {
		if (endpoint->av == av) {
			srx->receiver.av = av;
			break;
		}
	}
	mv_object_release(&srx->handle.object);
}

void mv_shared_detach(struct mv_endpoint *endpoint)
{
	if (endpoint->stx)
		mv_object_release(&endpoint->stx->object);
	if (endpoint->srx)
		leave(endpoint->srx, endpoint);
}

const struct mv_sink *mv_receiver_sink(struct mv_handle *handle)
{
	const struct mv_sink *own = &handle->receiver->inbox->receive;

	if (handle->endpoint || own->queue)
		return own;
	mv_list_each(&mv_srx_of(&handle->fid.fid)->endpoints, struct mv_endpoint, srx_member,
		     endpoint)
		if (endpoint->inboxes->receive.queue)
			return &endpoint->inboxes->receive;
	return own;
}
