#include "api/endpoint.h"

#include <stdlib.h>

#include "api/address.h"
#include "api/eq.h"
#include "api/hints.h"
#include "api/shared_context.h"
#include "api/unsupported.h"

static_assert(MV_INJECT_SIZE_MAX <= MV_INJECT_MAX, "the protocol takes any inject that we grant");

/* Completes a missing or wildcard source as fi_getinfo does, and checks any other. */
static int find_source(const struct mv_domain *domain, void *address, size_t size,
		       struct mv_contact *contact)
{
	struct fi_info asked = {
		.addr_format = domain->info->addr_format, .src_addr = address, .src_addrlen = size};
	struct fi_info found = {};
	const struct mv_rails *rails;
	struct mv_name name;
	int error = mv_rails_find(&rails);

	if (!error)
		error = mv_hints_route(&(struct mv_hints){.info = &asked}, rails, &found);
	if (error == -FI_ENODATA)
		return mv_refuse(FI_EADDRNOTAVAIL,
				 "the source is no address at which we can listen");
	if (!error)
		error = mv_address_to_name(found.addr_format, found.src_addr, &name);
	if (!error)
		*contact = name.contact[0];
	free(found.src_addr);
	return error;
}

/* Takes a name: at `source`, or with NULL a native one. */
static int open_proto(struct mv_endpoint *endpoint, const struct mv_contact *source)
{
	struct mv_domain *domain = endpoint->handle.domain;
	const struct fi_domain_attr *common = domain->info->domain_attr;
	const struct fi_ep_attr *own = endpoint->info->ep_attr;
	uint32_t tclass = endpoint->info->tx_attr->tclass;
	bool has_key = own->auth_key && own->auth_key_size;
	const void *key = has_key ? own->auth_key : common->auth_key;
	size_t key_size = has_key ? own->auth_key_size : common->auth_key_size;
	int error;

	endpoint->proto = (struct mv_proto){
		.windows = &domain->windows,
		.link.tclass = tclass ? tclass : common->tclass,
	};
	error = mv_proto_open(&endpoint->proto, &domain->engine, domain->nics, source, key,
			      key ? key_size : 0);
	endpoint->named = !error;
	return error;
}

static int take_name(struct mv_endpoint *endpoint, void *address, size_t size)
{
	const struct mv_domain *domain = endpoint->handle.domain;
	struct mv_contact source;
	int error;

	if (domain->info->addr_format == FI_ADDR_MPIVERBS)
		return open_proto(endpoint, NULL);
	error = find_source(domain, address, size, &source);
	if (error)
		return error;
	if (endpoint->named)
		mv_proto_close(&endpoint->proto);
	return open_proto(endpoint, &source);
}

static int refuse_nameless(void)
{
	return mv_refuse(FI_EOPBADSTATE, "the endpoint has no name, since fi_setname failed");
}

int mv_endpoint_start(struct mv_endpoint *endpoint)
{
	struct mv_proto *proto = &endpoint->proto;
	int error;

	if (proto->started)
		return 0;
	if (!endpoint->named)
		return refuse_nameless();
	if (endpoint->info->ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT && !endpoint->srx)
		return mv_refuse(FI_EOPBADSTATE,
				 "rx_ctx_cnt is FI_SHARED_CONTEXT, but none is bound");
	error = endpoint->srx ? mv_srx_adopt_vector(endpoint->srx, endpoint->av) : 0;
	if (error)
		return error;
	proto->book = &endpoint->av->book;
	proto->inboxes = endpoint->inboxes;
	proto->inbox_count = endpoint->receiver_count;
	return mv_proto_start(proto);
}

static int set_name(fid_t fid, void *address, size_t size)
{
	struct mv_handle *handle = mv_handle_of(fid);
	int error;

	if (!handle->endpoint || !address)
		return mv_refuse(FI_EINVAL, "fi_setname needs an endpoint and an address");
	if (handle->domain->info->addr_format == FI_ADDR_MPIVERBS)
		return mv_refuse(FI_ENOSYS,
				 "a native name cannot be chosen: use a sockaddr format");
	mv_engine_lock(handle->engine);
	if (handle->endpoint->proto.started)
		error = mv_refuse(FI_EOPBADSTATE, "fi_setname must come before fi_enable");
	else
		error = take_name(handle->endpoint, address, size);
	mv_engine_unlock(handle->engine);
	return error;
}

static int get_name(fid_t fid, void *address, size_t *size)
{
	const struct mv_handle *handle = mv_handle_of(fid);
	size_t room;

	if (!handle->endpoint || !size)
		return mv_refuse(FI_EINVAL, "fi_getname needs an endpoint and a size");
	if (!handle->endpoint->named)
		return refuse_nameless();
	room = address ? *size : 0;
	*size = mv_address_from_name(handle->domain->info->addr_format,
				     &handle->endpoint->proto.link.name, address, room);
	return room < *size ? -FI_ETOOSMALL : 0;
}

struct fi_ops_cm mv_endpoint_cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = set_name,
	.getname = get_name,
	.getpeer = mv_no_getpeer,
	.connect = mv_no_connect,
	.listen = mv_no_listen,
	.accept = mv_no_accept,
	.reject = mv_no_reject,
	.shutdown = mv_no_shutdown,
	.join = mv_no_join,
};

static void shut_down(struct mv_endpoint *endpoint)
{
	struct mv_agenda *agenda = &endpoint->handle.domain->agenda;

	mv_agenda_disown(agenda, &endpoint->handle);
	if (endpoint->named)
		mv_proto_close(&endpoint->proto);
	for (size_t i = 0; i < endpoint->receiver_count; i++)
		mv_mailbox_fini(&endpoint->mailboxes[i]);
	mv_agenda_drop_begun(agenda, endpoint);
	mv_handle_unbind(&endpoint->handle);
	mv_shared_detach(endpoint);
	if (endpoint->av) {
		mv_list_unlink(&endpoint->av_member);
		mv_object_release(&endpoint->av->object);
	}
	mv_eq_detach(endpoint->eq);
}

static int endpoint_close(struct fid *fid)
{
	struct mv_endpoint *endpoint = mv_handle_of(fid)->endpoint;
	int result;

	if (mv_object_stays(&endpoint->handle.object, "endpoint", &result))
		return result;
	mv_engine_lock(endpoint->handle.engine);
	shut_down(endpoint);
	mv_engine_unlock(endpoint->handle.engine);
	mv_object_fini(&endpoint->handle.object);
	fi_freeinfo(endpoint->info);
	free(endpoint->transmitters);
	free(endpoint->receivers);
	free(endpoint->inboxes);
	free(endpoint->mailboxes);
	free(endpoint);
	return 0;
}

static struct fi_ops fid_ops = MV_HANDLE_OPS(endpoint_close);

static size_t count_sides(size_t class, size_t asked)
{
	return class == FI_CLASS_SEP && asked && asked != FI_SHARED_CONTEXT ? asked : 1;
}

static void init_receiver(struct mv_endpoint *endpoint, size_t index)
{
	uint64_t caps = endpoint->info->caps;
	struct mv_mailbox *mailbox = &endpoint->mailboxes[index];

	mv_mailbox_init(mailbox);
	mailbox->multi_minimum = MV_MULTI_MINIMUM;
	endpoint->inboxes[index] = (struct mv_inbox){
		.mailbox = caps & FI_RECV ? mailbox : NULL,
		.source_caps = caps & (FI_SOURCE | FI_SOURCE_ERR),
		.proto = &endpoint->proto,
	};
	endpoint->receivers[index] = (struct mv_receiver){
		.mailbox = endpoint->inboxes[index].mailbox,
		.inbox = &endpoint->inboxes[index],
		.directed = caps & FI_DIRECTED_RECV,
	};
}

static int make_sides(struct mv_endpoint *endpoint)
{
	struct mv_handle *handle = &endpoint->handle;
	const struct fi_info *info = endpoint->info;
	size_t class = handle->fid.fid.fclass;
	size_t receivers = count_sides(class, info->ep_attr->rx_ctx_cnt);

	endpoint->transmitter_count = count_sides(class, info->ep_attr->tx_ctx_cnt);
	endpoint->transmitters = calloc(endpoint->transmitter_count, sizeof(struct mv_transmitter));
	endpoint->receivers = calloc(receivers, sizeof(struct mv_receiver));
	endpoint->inboxes = calloc(receivers, sizeof(struct mv_inbox));
	endpoint->mailboxes = calloc(receivers, sizeof(struct mv_mailbox));
	if (!endpoint->transmitters || !endpoint->receivers || !endpoint->inboxes ||
	    !endpoint->mailboxes)
		return -FI_ENOMEM;
	while (endpoint->receiver_count < receivers)
		init_receiver(endpoint, endpoint->receiver_count++);
	if (class == FI_CLASS_EP) {
		handle->transmitter = endpoint->transmitters;
		handle->receiver = endpoint->receivers;
	}
	handle->tx_defaults = info->tx_attr->op_flags & MV_TX_DEFAULTS;
	handle->rx_defaults = info->rx_attr->op_flags & MV_RX_DEFAULTS;
	endpoint->inject_size = info->tx_attr->inject_size;
	return 0;
}

static int set_up(struct mv_endpoint *endpoint, const struct fi_info *info)
{
	int error;

	endpoint->info = fi_allocinfo();
	if (!endpoint->info)
		return -FI_ENOMEM;
	error = mv_info_review(info, endpoint->handle.domain->fabric->fid.api_version,
			       endpoint->info);
	if (error || (error = make_sides(endpoint)))
		return error;
	mv_engine_lock(endpoint->handle.engine);
	error = take_name(endpoint, info->src_addr, info->src_addrlen);
	mv_engine_unlock(endpoint->handle.engine);
	return error;
}

static int open_as(size_t class, struct mv_domain *domain, const struct fi_info *info,
		   struct fid_ep **result, void *context)
{
	struct mv_endpoint *endpoint;
	int error;

	if (!info)
		return mv_refuse(FI_EINVAL, "an endpoint needs an fi_info from fi_getinfo");
	endpoint = calloc(1, sizeof(*endpoint));
	if (!endpoint)
		return -FI_ENOMEM;
	mv_handle_init(&endpoint->handle, (struct fid){class, context, &fid_ops}, domain,
		       &domain->object);
	endpoint->handle.endpoint = endpoint;
	error = set_up(endpoint, info);
	if (error)
		endpoint_close(&endpoint->handle.fid.fid);
	else
		*result = &endpoint->handle.fid;
	return error;
}

int mv_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **result,
		     void *context)
{
	return open_as(FI_CLASS_EP, mv_domain_of(domain), info, result, context);
}

int mv_endpoint_open_scalable(struct fid_domain *domain, struct fi_info *info,
			      struct fid_ep **result, void *context)
{
	return open_as(FI_CLASS_SEP, mv_domain_of(domain), info, result, context);
}
