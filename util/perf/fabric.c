#include "perf/fabric.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "common/tool.h"
#include "perf/test.h"

#define IGNORED_BIT (UINT64_C(1) << 32)
#define NAME_SIZE_MAX 512
#define POLL_BATCH 16
/* Rare enough that a healthy exchange makes no system call. */
#define POLLS_BETWEEN_CHECKS 4096

/* Repeats a call for as long as the provider has no room. */
#define POST(fabric, call, ...)                                     \
	do {                                                        \
		ssize_t status_;                                    \
		while ((status_ = call(__VA_ARGS__)) == -FI_EAGAIN) \
			progress(fabric);                           \
		require(#call, status_);                            \
		(fabric)->empty_polls = 0;                          \
	} while (0)

#define REQUIRE(call, ...) require(#call, call(__VA_ARGS__))

static void require(const char *call, ssize_t status)
{
	if (mv_unlikely(status))
		mv_tool_fail("%s: %s", call, fi_strerror((int)-status));
}

static struct fi_info *make_hints(const struct mv_needs *needs, const char *domain)
{
	struct fi_info *hints = fi_allocinfo();

	if (!hints)
		mv_tool_fail("out of memory");
	hints->caps = FI_TAGGED | FI_DIRECTED_RECV | needs->caps;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->rx_attr->size = needs->receives;
	hints->fabric_attr->prov_name = mv_tool_format("%s", needs->provider);
	hints->domain_attr->name = domain ? mv_tool_format("%s", domain) : NULL;
	hints->domain_attr->threading = needs->threads ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->cq_data_size = sizeof(uint32_t);
	hints->domain_attr->mr_mode =
		FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
	return hints;
}

static struct fi_info *find_provider(const struct mv_needs *needs, const char *domain)
{
	struct fi_info *hints = make_hints(needs, domain), *info;
	int status = fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info);

	if (status)
		mv_tool_fail("provider \"%s\" is missing, or cannot offer %s and %zu posted "
			     "receives%s%s (%s). FI_LOG_LEVEL=info says why",
			     needs->provider, fi_tostr(&hints->caps, FI_TYPE_CAPS),
			     hints->rx_attr->size, domain ? " on domain " : "",
			     domain ? domain : "", fi_strerror(-status));
	fi_freeinfo(hints);
	return info;
}

static void meet_peer(struct mv_fabric *fabric)
{
	char own[NAME_SIZE_MAX], other[NAME_SIZE_MAX + 1] = "";
	size_t size = sizeof(own);

	REQUIRE(fi_getname, &fabric->ep->fid, own, &size);
	mv_control_put_bytes(&fabric->control, own, size);
	mv_control_get_bytes(&fabric->control, other, sizeof(other));
	if (fi_av_insert(fabric->av, other, 1, &fabric->peer, 0, NULL) != 1)
		mv_tool_fail("the provider does not take the other side's address");
}

void mv_fabric_open(struct mv_fabric *fabric, const struct mv_needs *needs, const char *domain)
{
	struct fi_cq_attr cq = {.format = FI_CQ_FORMAT_TAGGED,
				.size = needs->receives + MV_WINDOW_MAX};
	struct fi_av_attr av = {.type = FI_AV_TABLE, .count = 2};

	fabric->contexts = calloc(2 * MV_WINDOW_MAX + 1, sizeof(*fabric->contexts));
	if (!fabric->contexts)
		mv_tool_fail("out of memory");
	fabric->info = find_provider(needs, domain);
	REQUIRE(fi_fabric, fabric->info->fabric_attr, &fabric->fabric, NULL);
	REQUIRE(fi_domain, fabric->fabric, fabric->info, &fabric->domain, NULL);
	REQUIRE(fi_av_open, fabric->domain, &av, &fabric->av, NULL);
	REQUIRE(fi_cq_open, fabric->domain, &cq, &fabric->cq, NULL);
	REQUIRE(fi_endpoint, fabric->domain, fabric->info, &fabric->ep, NULL);
	REQUIRE(fi_ep_bind, fabric->ep, &fabric->av->fid, 0);
	REQUIRE(fi_ep_bind, fabric->ep, &fabric->cq->fid, FI_TRANSMIT | FI_RECV);
	REQUIRE(fi_enable, fabric->ep);
	meet_peer(fabric);
}

void mv_fabric_close(struct mv_fabric *fabric)
{
	REQUIRE(fi_close, &fabric->ep->fid);
	REQUIRE(fi_close, &fabric->cq->fid);
	REQUIRE(fi_close, &fabric->av->fid);
	REQUIRE(fi_close, &fabric->domain->fid);
	REQUIRE(fi_close, &fabric->fabric->fid);
	fi_freeinfo(fabric->info);
	free(fabric->contexts);
}

struct fid_mr *mv_fabric_expose(struct mv_fabric *fabric, void *memory, size_t size,
				struct mv_remote *remote)
{
	const int mode = fabric->info->domain_attr->mr_mode;
	struct fid_mr *region;

	REQUIRE(fi_mr_reg, fabric->domain, memory, size, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0,
		&region, NULL);
	if (mode & FI_MR_ENDPOINT) {
		REQUIRE(fi_mr_bind, region, &fabric->ep->fid, 0);
		REQUIRE(fi_mr_enable, region);
	}
	remote->address = mode & FI_MR_VIRT_ADDR ? (uintptr_t)memory : 0;
	remote->key = fi_mr_key(region);
	return region;
}

static MV_NOINLINE void report_error(struct mv_fabric *fabric, ssize_t status)
{
	struct fi_cq_err_entry entry = {};

	if (status == -FI_EAVAIL && fi_cq_readerr(fabric->cq, &entry, 0) == 1)
		mv_tool_fail("an operation failed: %s (%s)", fi_strerror(entry.err),
			     fi_cq_strerror(fabric->cq, entry.prov_errno, entry.err_data, NULL, 0));
	require("fi_cq_read", status);
}

static bool poll_completions(struct mv_fabric *fabric)
{
	struct fi_cq_tagged_entry entries[POLL_BATCH];
	ssize_t count = fi_cq_read(fabric->cq, entries, POLL_BATCH);

	if (count == -FI_EAGAIN)
		return false;
	if (count < 0)
		report_error(fabric, count);
	if ((uint64_t)count > fabric->pending)
		mv_tool_fail("the provider completed an operation that was not waiting for it");
	fabric->pending -= count;
	return true;
}

/* Yielding lets the two sides share one CPU. */
static MV_NOINLINE void check_while_idle(struct mv_fabric *fabric)
{
	if (fabric->empty_polls == POLLS_BETWEEN_CHECKS)
		fabric->idle_since = mv_now();
	mv_control_check(&fabric->control, fabric->idle_since);
	sched_yield();
}

static void progress(struct mv_fabric *fabric)
{
	if (poll_completions(fabric))
		fabric->empty_polls = 0;
	else if (++fabric->empty_polls % POLLS_BETWEEN_CHECKS == 0)
		check_while_idle(fabric);
}

void mv_fabric_wait(struct mv_fabric *fabric)
{
	while (fabric->pending)
		progress(fabric);
	fabric->contexts_used = 0;
}

void mv_fabric_listen(struct mv_fabric *fabric, uint64_t *numbers, size_t count)
{
	const uint64_t since = mv_now();

	while (!mv_control_is_ready(&fabric->control, 1) &&
	       mv_now() - since <= fabric->control.timeout)
		poll_completions(fabric);
	if (!mv_control_is_ready(&fabric->control, 0))
		mv_control_check(&fabric->control, since);
	mv_control_get(&fabric->control, numbers, count);
}

static void *begin_operation(struct mv_fabric *fabric)
{
	fabric->pending++;
	return &fabric->contexts[fabric->contexts_used++];
}

void mv_fabric_send(struct mv_fabric *fabric, const void *buffer, size_t size, uint64_t tag)
{
	void *context;

	if (size <= fabric->info->tx_attr->inject_size) {
		POST(fabric, fi_tinjectdata, fabric->ep, buffer, size, 0, fabric->peer, tag);
		return;
	}
	context = begin_operation(fabric);
	POST(fabric, fi_tsenddata, fabric->ep, buffer, size, NULL, 0, fabric->peer, tag, context);
}

void mv_fabric_receive(struct mv_fabric *fabric, void *buffer, size_t size, uint64_t tag)
{
	void *context = begin_operation(fabric);

	POST(fabric, fi_trecv, fabric->ep, buffer, size, NULL, fabric->peer, tag, IGNORED_BIT,
	     context);
}

void mv_fabric_park(struct mv_fabric *fabric, uint64_t tag, struct fi_context2 *context)
{
	POST(fabric, fi_trecv, fabric->ep, NULL, 0, NULL, fabric->peer, tag, IGNORED_BIT, context);
}

void mv_fabric_put(struct mv_fabric *fabric, void *buffer, size_t size, struct mv_remote to)
{
	const struct iovec local = {buffer, size};
	const struct fi_rma_iov remote = {to.address, size, to.key};
	const struct fi_msg_rma message = {.msg_iov = &local,
					   .iov_count = 1,
					   .addr = fabric->peer,
					   .rma_iov = &remote,
					   .rma_iov_count = 1,
					   .context = begin_operation(fabric)};

	POST(fabric, fi_writemsg, fabric->ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE);
}

void mv_fabric_get(struct mv_fabric *fabric, void *buffer, size_t size, struct mv_remote from)
{
	void *context = begin_operation(fabric);

	POST(fabric, fi_read, fabric->ep, buffer, size, NULL, fabric->peer, from.address, from.key,
	     context);
}

void mv_fabric_fetch_add(struct mv_fabric *fabric, uint64_t *fetched, struct mv_remote word)
{
	static const uint64_t one = 1;
	void *context = begin_operation(fabric);

	POST(fabric, fi_fetch_atomic, fabric->ep, &one, 1, NULL, fetched, NULL, fabric->peer,
	     word.address, word.key, FI_UINT64, FI_SUM, context);
}
