/* Matches hints against the limits in info.h: first what is refused, then what is granted. */
#include "api/hints.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "api/address.h"
#include "base/log.h"

#define MESSAGE_CAPS (FI_MSG | FI_TAGGED)
#define MESSAGE_MODIFIERS (FI_SEND | FI_RECV)
#define MEMORY_CAPS (FI_RMA | FI_ATOMIC)
#define MEMORY_MODIFIERS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define PRIMARY_CAPS (MESSAGE_CAPS | MEMORY_CAPS | FI_DIRECTED_RECV | FI_NAMED_RX_CTX)
#define MODIFIERS (MESSAGE_MODIFIERS | MEMORY_MODIFIERS)
#define ALL_CAPS (MV_CAPS | MV_CAPS_ON_REQUEST | MEMORY_MODIFIERS)

#define TX_CAPS                                                                                   \
	(MESSAGE_CAPS | MEMORY_CAPS | FI_SEND | FI_READ | FI_WRITE | FI_NAMED_RX_CTX | FI_FENCE | \
	 FI_TRIGGER)
#define RX_CAPS                                                                    \
	(MESSAGE_CAPS | MEMORY_CAPS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | \
	 FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_RMA_EVENT | FI_TRIGGER)
#define DOMAIN_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM | FI_SHARED_AV)

/* Values that the headers of libfabric 1.17 lack, or that those of 2.x warn about. */
enum {
	MR_SCALABLE = 2,
	LAST_THREADING = 5,
	PROGRESS_CONTROL_UNIFIED = 3,
};

/* Every bit of the tag is matched, and any may be ignored. */
#define TAG_FORMAT UINT64_C(0xaaaaaaaaaaaaaaaa)

int mv_hints_refuse(const char *format, ...)
{
	char text[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	mv_info("no match: %s", text);
	return -FI_ENODATA;
}

static uint64_t hinted_caps(const struct mv_hints *hints)
{
	return hints->info->caps | hints->tx->caps | hints->rx->caps | hints->domain->caps;
}

static int check_bits(const struct mv_hints *hints)
{
	const struct {
		const char *name;
		uint64_t lacking;
		enum fi_type type;
	} fields[] = {
		{"caps", hinted_caps(hints) & ~ALL_CAPS, FI_TYPE_CAPS},
		{"msg_order", (hints->tx->msg_order | hints->rx->msg_order) & ~MV_ORDERS,
		 FI_TYPE_MSG_ORDER},
		{"comp_order", hints->tx->comp_order | hints->rx->comp_order, FI_TYPE_MSG_ORDER},
		{"op_flags", hints->tx->op_flags & (FI_COMMIT_COMPLETE | FI_MULTICAST),
		 FI_TYPE_OP_FLAGS},
	};
	char text[256];

	for (size_t i = 0; i < MV_COUNT(fields); i++)
		if (fields[i].lacking)
			return mv_hints_refuse(
				"%s asks for %#llx (%s), which is not supported", fields[i].name,
				(unsigned long long)fields[i].lacking,
				fi_tostr_r(text, sizeof(text), &fields[i].lacking, fields[i].type));
	if ((hinted_caps(hints) & (FI_SOURCE | FI_SOURCE_ERR)) == FI_SOURCE_ERR)
		return mv_hints_refuse("FI_SOURCE_ERR needs FI_SOURCE");
	return 0;
}

static size_t own_contexts(size_t count)
{
	return count == FI_SHARED_CONTEXT ? 0 : count;
}

#define LIMIT(part, field, most) {#part "_attr->" #field, hints->part->field, most}

static int check_limits(const struct mv_hints *hints)
{
	const struct {
		const char *name;
		size_t hinted, most;
	} limits[] = {
		LIMIT(tx, inject_size, MV_INJECT_SIZE_MAX),
		LIMIT(tx, size, MV_QUEUE_SIZE_MAX),
		LIMIT(tx, iov_limit, MV_IOV_LIMIT),
		LIMIT(tx, rma_iov_limit, MV_RMA_IOV_LIMIT),
		LIMIT(rx, size, MV_QUEUE_SIZE_MAX),
		LIMIT(rx, iov_limit, MV_IOV_LIMIT),
		LIMIT(ep, protocol_version, MV_WIRE_VERSION),
		LIMIT(ep, max_msg_size, MV_MESSAGE_SIZE_MAX),
		LIMIT(ep, max_order_raw_size, MV_ORDER_SIZE_MAX),
		LIMIT(ep, max_order_war_size, MV_ORDER_SIZE_MAX),
		LIMIT(ep, max_order_waw_size, MV_ORDER_SIZE_MAX),
		LIMIT(ep, auth_key_size, MV_AUTH_KEY_SIZE_MAX),
		{"ep_attr->tx_ctx_cnt", own_contexts(hints->ep->tx_ctx_cnt),
		 MV_SCALABLE_CONTEXTS_MAX},
		{"ep_attr->rx_ctx_cnt", own_contexts(hints->ep->rx_ctx_cnt),
		 MV_SCALABLE_CONTEXTS_MAX},
		LIMIT(domain, threading, LAST_THREADING),
		LIMIT(domain, control_progress, PROGRESS_CONTROL_UNIFIED),
		LIMIT(domain, data_progress, PROGRESS_CONTROL_UNIFIED),
		LIMIT(domain, resource_mgmt, FI_RM_ENABLED),
		LIMIT(domain, av_type, FI_AV_TABLE),
		LIMIT(domain, cq_data_size, MV_CQ_DATA_SIZE),
		LIMIT(domain, max_ep_tx_ctx, MV_SCALABLE_CONTEXTS_MAX),
		LIMIT(domain, max_ep_rx_ctx, MV_SCALABLE_CONTEXTS_MAX),
		LIMIT(domain, max_ep_stx_ctx, MV_SHARED_TX_MAX),
		LIMIT(domain, max_ep_srx_ctx, MV_SHARED_RX_MAX),
		LIMIT(domain, mr_iov_limit, MV_MR_IOV_LIMIT),
		LIMIT(domain, auth_key_size, MV_AUTH_KEY_SIZE_MAX),
	};

	for (size_t i = 0; i < MV_COUNT(limits); i++)
		if (limits[i].hinted > limits[i].most)
			return mv_hints_refuse("%s is %zu, and the most that is supported is %zu",
					       limits[i].name, limits[i].hinted, limits[i].most);
	return 0;
}

static int check_kind(const struct mv_hints *hints)
{
	const struct fi_ep_attr *ep = hints->ep;

	if (ep->type != FI_EP_UNSPEC && ep->type != FI_EP_RDM)
		return mv_hints_refuse("the only endpoint type is FI_EP_RDM");
	if (ep->protocol != FI_PROTO_UNSPEC && ep->protocol != FI_PROTO_MPIVERBS)
		return mv_hints_refuse("the only protocol is FI_PROTO_MPIVERBS");
	if (hints->fabric->name && strcasecmp(hints->fabric->name, MV_FABRIC_NAME) != 0)
		return mv_hints_refuse("the fabric is \"%s\", not \"%s\"", MV_FABRIC_NAME,
				       hints->fabric->name);
	return 0;
}

/* MV_MR_BASIC or MR_SCALABLE for a program that speaks of regions as API 1.4 did; otherwise 0. */
static int old_mr_mode(const struct mv_hints *hints)
{
	int mode = hints->domain->mr_mode & ~FI_MR_LOCAL;

	if (mode == MV_MR_BASIC || mode == MR_SCALABLE)
		return mode;
	return hints->version < FI_VERSION(1, 5) ? MV_MR_BASIC : 0;
}

/* The modes serve RDMA. An access that must be counted goes through the target's CPU anyway. */
static bool needs_mr_mode(uint64_t caps)
{
	return (caps & MEMORY_CAPS) && !(caps & FI_RMA_EVENT);
}

static bool allows_rma(const struct mv_hints *hints)
{
	if (!needs_mr_mode(hinted_caps(hints) | MEMORY_CAPS))
		return true;
	if (old_mr_mode(hints))
		return old_mr_mode(hints) == MV_MR_BASIC;
	return !hints->has_domain || (hints->domain->mr_mode & MV_MR_MODE) == MV_MR_MODE;
}

int mv_hints_check(const struct mv_hints *hints)
{
	if (check_kind(hints) || check_bits(hints) || check_limits(hints))
		return -FI_ENODATA;
	if ((hinted_caps(hints) & MEMORY_CAPS) && !allows_rma(hints))
		return mv_hints_refuse(
			"FI_RMA and FI_ATOMIC need the mr_mode bits FI_MR_VIRT_ADDR, "
			"FI_MR_ALLOCATED and FI_MR_PROV_KEY, or else FI_RMA_EVENT");
	return 0;
}

/* Naming no primary capability, or no modifier of one, asks for them all. */
static uint64_t complete_caps(const struct mv_hints *hints, uint64_t caps)
{
	if (!(caps & PRIMARY_CAPS))
		caps |= MV_CAPS & PRIMARY_CAPS & (allows_rma(hints) ? UINT64_MAX : ~MEMORY_CAPS);
	if ((caps & MESSAGE_CAPS) && !(caps & MESSAGE_MODIFIERS))
		caps |= MESSAGE_MODIFIERS;
	if ((caps & MEMORY_CAPS) && !(caps & MEMORY_MODIFIERS))
		caps |= MEMORY_MODIFIERS;
	return caps | (MV_CAPS & ~(PRIMARY_CAPS | MODIFIERS));
}

/* The share of one direction, which its own hint may narrow. */
static uint64_t context_caps(const struct mv_hints *hints, uint64_t share, uint64_t hinted)
{
	uint64_t narrowable = hinted ? PRIMARY_CAPS | MODIFIERS : 0;

	return share & (complete_caps(hints, hinted) | ~narrowable);
}

static void grant_tx(const struct mv_hints *hints, uint64_t caps, struct fi_tx_attr *tx)
{
	tx->caps = context_caps(hints, caps & TX_CAPS, hints->tx->caps);
	tx->op_flags = hints->tx->op_flags;
	if (!(tx->op_flags & MV_LEVELS))
		tx->op_flags |= FI_INJECT_COMPLETE;
	tx->msg_order = MV_ORDERS;
	tx->inject_size = mv_max(hints->tx->inject_size, MV_INJECT_SIZE);
	tx->size = mv_max(hints->tx->size, MV_QUEUE_SIZE);
	tx->iov_limit = MV_IOV_LIMIT;
	tx->rma_iov_limit = MV_RMA_IOV_LIMIT;
	tx->tclass = hints->tx->tclass;
}

static void grant_rx(const struct mv_hints *hints, uint64_t caps, struct fi_rx_attr *rx)
{
	rx->caps = context_caps(hints, caps & RX_CAPS, hints->rx->caps);
	rx->op_flags = hints->rx->op_flags;
	rx->msg_order = MV_ORDERS;
	rx->size = mv_max(hints->rx->size, MV_QUEUE_SIZE);
	rx->iov_limit = MV_IOV_LIMIT;
}

static uint64_t hinted_or(uint64_t hinted, uint64_t fallback)
{
	return hinted ? hinted : fallback;
}

static void grant_ep(const struct mv_hints *hints, struct fi_ep_attr *ep)
{
	ep->type = FI_EP_RDM;
	ep->protocol = FI_PROTO_MPIVERBS;
	ep->protocol_version = MV_WIRE_VERSION;
	ep->max_msg_size = MV_MESSAGE_SIZE_MAX;
	ep->max_order_raw_size = MV_ORDER_SIZE_MAX;
	ep->max_order_war_size = MV_ORDER_SIZE_MAX;
	ep->max_order_waw_size = MV_ORDER_SIZE_MAX;
	ep->mem_tag_format = hinted_or(hints->ep->mem_tag_format, TAG_FORMAT);
	ep->tx_ctx_cnt = hinted_or(hints->ep->tx_ctx_cnt, 1);
	ep->rx_ctx_cnt = hinted_or(hints->ep->rx_ctx_cnt, 1);
}

static void grant_behaviour(const struct mv_hints *hints, uint64_t caps,
			    struct fi_domain_attr *domain)
{
	const struct fi_domain_attr *hinted = hints->domain;

	/* MPICH stops unless the answer to its call without hints says FI_THREAD_DOMAIN. */
	domain->threading =
		hinted_or(hinted->threading, hints->given ? FI_THREAD_SAFE : FI_THREAD_DOMAIN);
	domain->control_progress = hinted_or(hinted->control_progress, FI_PROGRESS_MANUAL);
	domain->data_progress = hinted_or(hinted->data_progress, FI_PROGRESS_MANUAL);
	domain->resource_mgmt = hinted_or(hinted->resource_mgmt, FI_RM_ENABLED);
	/* Both types are served. MPICH uses a table only if its call without hints names that. */
	domain->av_type = hints->given ? hinted->av_type : FI_AV_TABLE;
	domain->mr_mode = hinted_or(old_mr_mode(hints), needs_mr_mode(caps) ? MV_MR_MODE : 0);
	domain->caps = caps & DOMAIN_CAPS;
	domain->tclass = hinted->tclass;
}

/* Open MPI turns to scalable endpoints as soon as it sees that there are any. */
static bool wants_scalable(const struct mv_hints *hints)
{
	return (hinted_caps(hints) & FI_NAMED_RX_CTX) || hints->domain->max_ep_tx_ctx > 1 ||
	       hints->domain->max_ep_rx_ctx > 1 || own_contexts(hints->ep->tx_ctx_cnt) > 1 ||
	       own_contexts(hints->ep->rx_ctx_cnt) > 1;
}

static void grant_resources(const struct mv_hints *hints, struct fi_domain_attr *domain)
{
	const struct fi_domain_attr *hinted = hints->domain;

	domain->mr_key_size = MV_MR_KEY_SIZE;
	domain->mr_iov_limit = MV_MR_IOV_LIMIT;
	domain->cq_data_size = MV_CQ_DATA_SIZE;
	domain->max_err_data = MV_ADDRESS_SIZE_MAX;
	domain->cq_cnt = mv_max(hinted->cq_cnt, MV_OBJECTS_MAX);
	domain->ep_cnt = mv_max(hinted->ep_cnt, MV_OBJECTS_MAX);
	domain->cntr_cnt = mv_max(hinted->cntr_cnt, MV_OBJECTS_MAX);
	domain->mr_cnt = mv_max(hinted->mr_cnt, MV_OBJECTS_MAX);
	domain->tx_ctx_cnt = mv_max(hinted->tx_ctx_cnt, MV_OBJECTS_MAX);
	domain->rx_ctx_cnt = mv_max(hinted->rx_ctx_cnt, MV_OBJECTS_MAX);
	domain->max_ep_tx_ctx = 1;
	if (wants_scalable(hints))
		domain->max_ep_tx_ctx = MV_SCALABLE_CONTEXTS_MAX;
	domain->max_ep_rx_ctx = domain->max_ep_tx_ctx;
	domain->max_ep_stx_ctx = MV_SHARED_TX_MAX;
	domain->max_ep_srx_ctx = MV_SHARED_RX_MAX;
}

static int copy_key(const uint8_t *key, size_t size, uint8_t **copy, size_t *copy_size)
{
	if (!key || !size)
		return 0;
	*copy = malloc(size);
	if (!*copy)
		return -FI_ENOMEM;
	memcpy(*copy, key, size);
	*copy_size = size;
	return 0;
}

int mv_hints_grant(const struct mv_hints *hints, struct fi_info *info)
{
	info->caps = complete_caps(hints, hints->info->caps) | hinted_caps(hints);
	grant_tx(hints, info->caps, info->tx_attr);
	grant_rx(hints, info->caps, info->rx_attr);
	grant_ep(hints, info->ep_attr);
	grant_behaviour(hints, info->caps, info->domain_attr);
	grant_resources(hints, info->domain_attr);
	if (copy_key(hints->ep->auth_key, hints->ep->auth_key_size, &info->ep_attr->auth_key,
		     &info->ep_attr->auth_key_size))
		return -FI_ENOMEM;
	return copy_key(hints->domain->auth_key, hints->domain->auth_key_size,
			&info->domain_attr->auth_key, &info->domain_attr->auth_key_size);
}
