/* fi_getopt and fi_setopt. */
#include "api/endpoint.h"
#include "api/info.h"

/* The limits that libfabric 1.22 and later can ask for, which older headers lack. */
enum {
	OPTION_MAX_MSG_SIZE = 12,
	OPTION_MAX_TAGGED_SIZE,
	OPTION_MAX_RMA_SIZE,
	OPTION_MAX_ATOMIC_SIZE,
	OPTION_INJECT_MSG_SIZE,
	OPTION_INJECT_TAGGED_SIZE,
	OPTION_INJECT_RMA_SIZE,
	OPTION_INJECT_ATOMIC_SIZE,
};

/* 0 for an option that is no limit of this handle. */
static size_t limit_of(const struct mv_endpoint *endpoint, int name)
{
	switch (endpoint ? name : -1) {
	case FI_OPT_TX_SIZE:
		return endpoint->info->tx_attr->size;
	case FI_OPT_RX_SIZE:
		return endpoint->info->rx_attr->size;
	case OPTION_MAX_MSG_SIZE:
	case OPTION_MAX_TAGGED_SIZE:
	case OPTION_MAX_RMA_SIZE:
		return MV_MESSAGE_SIZE_MAX;
	case OPTION_MAX_ATOMIC_SIZE:
		return MV_ATOMIC_MAX;
	case OPTION_INJECT_MSG_SIZE:
	case OPTION_INJECT_TAGGED_SIZE:
	case OPTION_INJECT_RMA_SIZE:
		return endpoint->inject_size;
	case OPTION_INJECT_ATOMIC_SIZE:
		return mv_min(endpoint->inject_size, MV_ATOMIC_MAX);
	default:
		return 0;
	}
}

/* The mailboxes that an option covers: on a scalable endpoint, those of all its contexts. */
static struct mv_mailbox *mailboxes_of(const struct mv_handle *handle, size_t *count)
{
	*count = 1;
	if (handle->receiver && handle->receiver->mailbox)
		return handle->receiver->mailbox;
	if (handle->fid.fid.fclass == FI_CLASS_SEP)
		*count = handle->endpoint->receiver_count;
	return handle->endpoint->mailboxes;
}

static bool is_known(const struct mv_handle *handle, int level, int name)
{
	if (level != FI_OPT_ENDPOINT)
		return false;
	if (name == FI_OPT_MIN_MULTI_RECV)
		return handle->fid.fid.fclass != FI_CLASS_TX_CTX;
	return limit_of(handle->endpoint, name);
}

int mv_option_get(fid_t fid, int level, int name, void *value, size_t *size)
{
	const struct mv_handle *handle = mv_handle_of(fid);
	size_t room, count, result;

	if (!is_known(handle, level, name))
		return -FI_ENOPROTOOPT;
	if (!size)
		return mv_refuse(FI_EINVAL, "fi_getopt needs the size of the value");
	room = value ? *size : 0;
	*size = sizeof(result);
	if (room < sizeof(result))
		return -FI_ETOOSMALL;
	result = name == FI_OPT_MIN_MULTI_RECV ? mailboxes_of(handle, &count)->multi_minimum
					       : limit_of(handle->endpoint, name);
	memcpy(value, &result, sizeof(result));
	return 0;
}

static void set_multi_minimum(const struct mv_handle *handle, size_t minimum)
{
	size_t count;
	struct mv_mailbox *mailboxes = mailboxes_of(handle, &count);

	mv_engine_lock(handle->engine);
	for (size_t i = 0; i < count; i++)
		mailboxes[i].multi_minimum = minimum;
	mv_engine_unlock(handle->engine);
}

/* A lower limit would save nothing, so it is only checked against ours. */
int mv_option_set(fid_t fid, int level, int name, const void *value, size_t size)
{
	const struct mv_handle *handle = mv_handle_of(fid);
	size_t wanted;

	if (!is_known(handle, level, name))
		return -FI_ENOPROTOOPT;
	if (!value || size != sizeof(wanted))
		return mv_refuse(FI_EINVAL, "option %d is a size_t", name);
	memcpy(&wanted, value, sizeof(wanted));
	if (name == FI_OPT_MIN_MULTI_RECV)
		set_multi_minimum(handle, wanted);
	else if (wanted > limit_of(handle->endpoint, name))
		return mv_refuse(FI_EINVAL, "option %d cannot be %zu: the limit is %zu", name,
				 wanted, limit_of(handle->endpoint, name));
	return 0;
}
