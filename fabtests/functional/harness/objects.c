/* Opens and closes an endpoint's libfabric objects. */
#include "endpoint.h"

/* The call that failed last. */
static thread_local const char *failed_call;

#define TRY(call)                            \
	do {                                 \
		int error_ = (call);         \
		if (error_) {                \
			failed_call = #call; \
			return error_;       \
		}                            \
	} while (0)

static void insist(int error)
{
	if (error)
		FAIL("%s gave %d (%s)", failed_call, error, fi_strerror(-error));
}

#define ATOMIC_ORDERS \
	(FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)

struct fi_info *endpoint_hints(const struct options *options)
{
	struct fi_info *hints = fi_allocinfo();

	CHECK(hints);
	if (self.no_ip && options->addr_format == FI_SOCKADDR_IN)
		skip("it names endpoints by IP address, and the ports have none");
	hints->caps =
		(FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | options->caps) & ~options->without_caps;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->addr_format = options->addr_format;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	if (options->caps & FI_ATOMIC)
		hints->tx_attr->msg_order = hints->rx_attr->msg_order |= ATOMIC_ORDERS;
	if (options->auth_key) {
		hints->ep_attr->auth_key = (uint8_t *)strdup(options->auth_key);
		hints->ep_attr->auth_key_size = strlen(options->auth_key);
	}
	hints->tx_attr->size = options->queue_size;
	hints->tx_attr->op_flags = options->tx_flags;
	hints->rx_attr->op_flags = options->rx_flags;
	hints->domain_attr->threading = options->thread_safe ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->av_type = options->av_type ? options->av_type : FI_AV_TABLE;
	hints->domain_attr->cq_data_size = 8;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	return hints;
}

static int try_info(struct fi_info *hints, struct fi_info **info)
{
	int error = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, info);

	fi_freeinfo(hints);
	failed_call = "fi_getinfo";
	return error;
}

struct fi_info *endpoint_info(struct fi_info *hints)
{
	struct fi_info *info;

	insist(try_info(hints, &info));
	return info;
}

static int try_counter(const struct endpoint *endpoint, enum fi_wait_obj wait,
		       struct fid_cntr **counter)
{
	struct fi_cntr_attr attributes = {.events = FI_CNTR_EVENTS_COMP, .wait_obj = wait};

	TRY(fi_cntr_open(endpoint->domain, &attributes, counter, NULL));
	return 0;
}

struct fid_cntr *counter_open(const struct endpoint *endpoint, enum fi_wait_obj wait)
{
	struct fid_cntr *counter;

	insist(try_counter(endpoint, wait, &counter));
	return counter;
}

static int try_prepare(struct endpoint *endpoint, const struct options *options)
{
	struct fi_av_attr av = {.type = endpoint->info->domain_attr->av_type};
	struct fi_cq_attr cq = {
		.size = options->cq_size,
		.format = options->cq_format ? options->cq_format : FI_CQ_FORMAT_TAGGED,
		.wait_obj = options->wait,
	};

	TRY(fi_fabric(endpoint->info->fabric_attr, &endpoint->fabric, NULL));
	TRY(fi_domain(endpoint->fabric, endpoint->info, &endpoint->domain, NULL));
	TRY(fi_av_open(endpoint->domain, &av, &endpoint->av, NULL));
	TRY(fi_cq_open(endpoint->domain, &cq, &endpoint->tx_cq, NULL));
	TRY(fi_cq_open(endpoint->domain, &cq, &endpoint->rx_cq, NULL));
	if (options->counters) {
		TRY(try_counter(endpoint, options->wait, &endpoint->tx_counter));
		TRY(try_counter(endpoint, options->wait, &endpoint->rx_counter));
	}
	if (options->caps & FI_RMA_EVENT) {
		TRY(try_counter(endpoint, options->wait, &endpoint->read_counter));
		TRY(try_counter(endpoint, options->wait, &endpoint->write_counter));
	}
	return 0;
}

struct endpoint *endpoint_prepare(struct fi_info *info, const struct options *options)
{
	struct endpoint *endpoint = allocate(sizeof(*endpoint));

	endpoint->info = info;
	insist(try_prepare(endpoint, options));
	return endpoint;
}

static int try_enable(struct endpoint *endpoint, const struct options *options)
{
	uint64_t selective = options->selective ? FI_SELECTIVE_COMPLETION : 0;
	uint64_t accesses = options->caps & ONE_SIDED ? FI_READ | FI_WRITE : 0;
	struct fid_ep *ep = endpoint->ep;

	TRY(fi_ep_bind(ep, &endpoint->av->fid, 0));
	TRY(fi_ep_bind(ep, &endpoint->tx_cq->fid, FI_TRANSMIT | selective));
	TRY(fi_ep_bind(ep, &endpoint->rx_cq->fid, FI_RECV | selective));
	if (endpoint->tx_counter) {
		TRY(fi_ep_bind(ep, &endpoint->tx_counter->fid, FI_SEND | accesses));
		TRY(fi_ep_bind(ep, &endpoint->rx_counter->fid, FI_RECV));
	}
	if (endpoint->read_counter) {
		TRY(fi_ep_bind(ep, &endpoint->read_counter->fid, FI_REMOTE_READ));
		TRY(fi_ep_bind(ep, &endpoint->write_counter->fid, FI_REMOTE_WRITE));
	}
	TRY(fi_enable(ep));
	endpoint->name_size = NAME_SIZE;
	TRY(fi_getname(&ep->fid, &endpoint->name, &endpoint->name_size));
	return 0;
}

void endpoint_enable(struct endpoint *endpoint, const struct options *options)
{
	insist(try_enable(endpoint, options));
}

static int try_complete(struct endpoint *endpoint, const struct options *options)
{
	TRY(fi_endpoint(endpoint->domain, endpoint->info, &endpoint->ep, NULL));
	return try_enable(endpoint, options);
}

struct endpoint *endpoint_from_info(struct fi_info *info, const struct options *options)
{
	struct endpoint *endpoint = endpoint_prepare(info, options);

	insist(try_complete(endpoint, options));
	return endpoint;
}

struct endpoint *endpoint_open(const struct options *options)
{
	return endpoint_from_info(endpoint_info(endpoint_hints(options)), options);
}

struct endpoint *endpoint_try_open(const struct options *options)
{
	struct endpoint *endpoint = allocate(sizeof(*endpoint));

	if (!try_info(endpoint_hints(options), &endpoint->info) &&
	    !try_prepare(endpoint, options) && !try_complete(endpoint, options))
		return endpoint;
	endpoint_close(endpoint);
	return NULL;
}

struct endpoint *endpoint_copy(const struct endpoint *endpoint)
{
	return memcpy(allocate(sizeof(*endpoint)), endpoint, sizeof(*endpoint));
}

struct endpoint *sibling_open(const struct endpoint *endpoint, const struct options *options)
{
	struct endpoint *sibling = endpoint_copy(endpoint);

	insist(try_complete(sibling, options));
	return sibling;
}

void sibling_close(struct endpoint *sibling)
{
	OK(fi_close(&sibling->ep->fid));
	free(sibling);
}

void endpoint_close(struct endpoint *endpoint)
{
	/* Each object starts with its fid. */
	void *objects[] = {endpoint->ep,
			   endpoint->tx_counter,
			   endpoint->rx_counter,
			   endpoint->read_counter,
			   endpoint->write_counter,
			   endpoint->tx_cq,
			   endpoint->rx_cq,
			   endpoint->av,
			   endpoint->domain,
			   endpoint->fabric};

	for (size_t i = 0; i < COUNT(objects); i++)
		if (objects[i])
			OK(fi_close(objects[i]));
	fi_freeinfo(endpoint->info);
	free(endpoint);
}
