/*
 * What the two links have in common, and the events that they report to the protocol.
 *
 * A link joins one endpoint to its peers. A channel is its ordered, reliable stream of records to
 * and from one peer, for one session: when a channel fails it is freed, and the next contact with
 * that peer starts a new one. Everything runs under the engine's lock.
 *
 * Events come only from a link's progress, tick or watch handlers, never from inside a call that
 * the protocol made on a channel. Handlers may make any such call, on any channel.
 */
#ifndef MV_LINK_CHANNEL_H
#define MV_LINK_CHANNEL_H

#include "base/engine.h"
#include "base/prefault.h"
#include "link/name.h"

/* The start of each record, at an address that is a multiple of 8. The link fills in `length`. */
struct mv_record {
	uint32_t length; /* with this header */
	uint8_t type;
	uint8_t flags;
	uint16_t context;
};

/* Bits of a record's flags. They mark the last record of a send that gets no reply. */
enum mv_record_end {
	MV_RECORD_ENDS_SEND = 0x40,	    /* it completes when the record is committed */
	MV_RECORD_ENDS_FLUSHED_SEND = 0x80, /* it completes with the flush that follows */
};

/* The committed records that the peer is not known to have taken when a session ends. */
struct mv_undelivered {
	size_t bytes;
	size_t sends, flushed_sends; /* by enum mv_record_end */
};

static inline void mv_undelivered_add(struct mv_undelivered *undelivered, uint8_t flags,
				      size_t length)
{
	undelivered->bytes += length;
	undelivered->sends += !!(flags & MV_RECORD_ENDS_SEND);
	undelivered->flushed_sends += !!(flags & MV_RECORD_ENDS_FLUSHED_SEND);
}

/* For a copy from a record: the compiler may not read the changeable original in its place. */
#define mv_detach(copy) __asm__("" : "+m"(copy))

#define MV_RECORD_PAYLOAD (8 * MV_KIB)
#define MV_RECORD_MAX (MV_RECORD_PAYLOAD + 176)

/* How a peer's link reaches a buffer of ours. The protocol carries it without looking inside. */
struct mv_key {
	uint64_t address;
	uint32_t valid; /* 0: there is no key */
	uint32_t reserved;
	uint32_t part[MV_RAILS_MAX];
};

enum mv_bulk_kind {
	MV_BULK_READ,
	MV_BULK_WRITE,
	MV_BULK_VISIBLE_WRITE, /* done only once the peer's CPU would see it */
};

/* A transfer between user buffers, or a flush. Its owner keeps it until `done`. */
struct mv_bulk {
	void *local;
	size_t length;
	struct mv_key key;
	size_t offset; /* from the start of the buffer that the key names */
	/* After a failure the link touches neither buffer again, and the protocol copies. */
	void (*done)(struct mv_bulk *bulk, bool succeeded);

	/* The link's own. */
	struct mv_list member;
	void *handle;
	size_t started;
	uint32_t pending;
	uint8_t kind;
	bool failed;
};

struct mv_link {
	struct mv_shm *shm;	/* NULL when not in use */
	struct mv_verbs *verbs; /* likewise */
	struct mv_engine *engine;
	const struct mv_rails *rails;
	struct mv_name name;
	uint64_t secret;  /* a digest of the auth_key, or 0: a peer must present the same */
	uint64_t job_key; /* of mv_job_derive_key. With 0, every peer over verbs is external */
	uint32_t tclass;  /* the endpoint's, as in fi_tx_attr; api/ sets it before the link opens */
	size_t known_peers; /* the size of the address vector at the last first contact */
	void *by_token;	    /* a tsearch tree of channels */
	struct mv_list channels;
	struct mv_prefaulter prefaulter; /* for all that is copied into long buffers */
	bool closing;
};

struct mv_channel {
	bool local;	 /* shared memory, not verbs */
	bool backlogged; /* when closing: the protocol has more records for it */
	bool ready;	 /* the peer has answered, and as far as we know it still does */
	/* The protocol's operations that wait for the peer. Above 0, its life is probed. */
	uint32_t awaited;
	struct mv_peer *peer; /* the protocol's; NULL at first */
	struct mv_link *link;
	size_t eager_limit;
	struct mv_list member;
	struct mv_name name;	/* the token at once; the rest before the first record */
	uint64_t watched_until; /* its life is probed till then, too */
};

/*
 * A record arrived: `length` is checked, and is at least a header's. The bytes are valid during
 * the call, and a peer may be changing them. Returns NULL, or a reason to fail the channel.
 */
MV_NOINLINE const char *mv_on_record(struct mv_channel *channel, const struct mv_record *record,
				     size_t length);

/* There is room again after a reserve that gave NULL. */
void mv_on_writable(struct mv_channel *channel);

struct mv_failure_effect {
	size_t lost_count;	  /* operations whose loss has blocked the peer */
	size_t unreported_count;  /* lost ones that the application takes for successful */
	bool has_failed_receives; /* which `awaited` did not count */
};

/*
 * The session is over; every record that arrived has been delivered, and every bulk is done.
 * `error` is FI_ESHUTDOWN when the peer closed in good order, and FI_ECANCELED when we did.
 */
struct mv_failure_effect mv_on_failed(struct mv_channel *channel, int error, const char *text,
				      const struct mv_undelivered *undelivered);

/* For the links. */

static inline bool mv_channel_matters(const struct mv_channel *channel, uint64_t now)
{
	return channel->awaited || now < channel->watched_until;
}

struct mv_channel *mv_channel_find(struct mv_link *link, uint64_t token);

/* Enters a zeroed channel. FI_MPIVERBS_EAGER_LIMIT overrides `eager_limit`. 0 or -FI_ENOMEM. */
int mv_channel_add(struct mv_channel *channel, struct mv_link *link, const struct mv_name *name,
		   size_t eager_limit);

/*
 * Removes the channel and reports its end; the link then frees it. `reason` says what happened
 * and the likely remedy, and follows the peer's name in the text.
 */
void mv_channel_end(struct mv_channel *channel, int error, const char *reason,
		    struct mv_undelivered undelivered);

/* Ends a channel of either link at once. Only from a watch handler: for a peer's new session. */
void mv_channel_fail(struct mv_channel *channel, int error, const char *reason);

/* A random number that is not 0, for telling sessions apart. */
uint64_t mv_session_create(void);

#endif
