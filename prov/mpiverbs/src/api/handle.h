/*
 * A handle is any fid_ep: an endpoint, an alias, a scalable endpoint, one of its contexts, or a
 * shared receive context. It has default flags, and points to the sides that it may use.
 */
#ifndef MV_API_HANDLE_H
#define MV_API_HANDLE_H

#include <rdma/fi_endpoint.h>

#include "api/av.h"
#include "api/info.h"

/* The flags that have a meaning as defaults. */
#define MV_TX_DEFAULTS (FI_COMPLETION | FI_INJECT | FI_FENCE | FI_TRIGGER | MV_LEVELS)
#define MV_RX_DEFAULTS (FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER)

/* What both directions have. */
struct mv_side {
	bool enabled;
	bool taken; /* by a context of a scalable endpoint */
};

/* Sides live as long as their endpoint, because operations under way point to their sinks. */
struct mv_transmitter {
	struct mv_side side;
	struct mv_sink send, read, write;
	uint64_t forced; /* FI_COMPLETION, unless completion is selective */
};

struct mv_receiver {
	struct mv_side side;
	struct mv_mailbox *mailbox; /* NULL: no messages are received */
	struct mv_inbox *inbox;
	struct mv_av *av; /* set when it is enabled */
	bool directed;
	bool shared; /* the mailbox is a shared context's */
};

/* All that the short paths of tagged calls read. Zeroed, it sends every call the general way. */
struct mv_shortcut {
	size_t inject_bound, send_bound; /* lengths below these may go the short way */
	struct mv_proto *proto;
	const struct mv_sink *send_sink, *receive_sink;
	uint64_t send_flags, receive_flags;
	struct mv_mailbox *mailbox;
	const struct mv_book *book; /* NULL without FI_DIRECTED_RECV */
};

struct mv_handle {
	struct fid_ep fid;
	struct mv_engine *engine;
	struct mv_shortcut shortcut;
	struct mv_transmitter *transmitter; /* or NULL */
	struct mv_receiver *receiver;	    /* or NULL */
	uint64_t tx_defaults, rx_defaults;
	struct mv_endpoint *endpoint; /* NULL for a shared receive context */
	struct mv_handle *original;   /* itself, unless it is an alias */
	struct mv_domain *domain;
	struct mv_object object;
	/* Triggered transmits, in order, of which the first has met -FI_EAGAIN. */
	struct mv_list blocked_work;
	struct mv_list blocked_entry; /* on agenda->blocked_handles, or unlinked */
};

MV_INLINE struct mv_handle *mv_handle_of(struct fid *fid)
{
	return mv_container_of(fid, struct mv_handle, fid.fid);
}

static inline bool mv_is_handle(const struct fid *fid)
{
	return fid->fclass == FI_CLASS_EP || fid->fclass == FI_CLASS_SEP ||
	       fid->fclass == FI_CLASS_TX_CTX || fid->fclass == FI_CLASS_RX_CTX ||
	       fid->fclass == FI_CLASS_SRX_CTX;
}

/* The struct fi_ops of a handle. */
#define MV_HANDLE_OPS(closer)                   \
	{                                       \
		.size = sizeof(struct fi_ops),  \
		.close = (closer),              \
		.bind = mv_handle_bind,         \
		.control = mv_handle_control,   \
		.ops_open = mv_statistics_open, \
		.tostr = mv_no_tostr,           \
		.ops_set = mv_no_ops_set,       \
	}

int mv_handle_bind(struct fid *fid, struct fid *other, uint64_t flags);
int mv_handle_control(struct fid *fid, int command, void *argument);
int mv_statistics_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
		       void *context);
int mv_option_get(fid_t fid, int level, int name, void *value, size_t *size);
int mv_option_set(fid_t fid, int level, int name, const void *value, size_t size);

/* `fid` gives the class, the context and the fi_ops. The handle has no side yet. */
void mv_handle_init(struct mv_handle *handle, struct fid fid, struct mv_domain *domain,
		    struct mv_object *parent);

/* Refuses what no default flags may hold. */
MV_NOINLINE int mv_handle_check_flags(uint64_t flags);

/* The calls below need the engine's lock. */

/* Lets go of the queues and counters that were bound, and disables the handle's sides. */
void mv_handle_unbind(struct mv_handle *handle);

#endif
