/*
 * The verbs link's state, and the calls between its files.
 *
 * A channel's numbering and acks do not depend on any QP: it keeps each packet until the peer acks
 * it, and sends the kept ones again whenever its lane is lost. A lane is its way to the peer
 * through one of our rails. One lane carries the packets, and all carry bulk data.
 */
#ifndef MV_LINK_VERBS_STATE_H
#define MV_LINK_VERBS_STATE_H

#include "base/ids.h"
#include "base/pool.h"
#include "link/verbs/pool.h"
#include "link/verbs/qp.h"

/* Packets kept for one peer, and how many of a peer's we take before an ack goes alone. */
#define MV_WINDOW 64
#define MV_ACK_AFTER 24
#define MV_NO_PLAIN_MARK UINT64_MAX
/* Under a lower memlock limit, rings and deep queues would take what packets and transfers need. */
#define MV_MEMLOCK_AMPLE (4 * MV_MIB)
#define MV_RESOLVE_MILLISECONDS 2000

struct mv_verbs {
	struct mv_port *open;  /* the ports that have queues, by next_open */
	bool has_work;	       /* something may be due, or have failed */
	struct mv_list due;    /* channels with work for the next progress run */
	struct mv_list failed; /* QPs */
	struct mv_list rings;  /* those that are polled */
	struct mv_ids channels, qps;
	struct mv_packet_pool pool;
	struct mv_pool works;
	struct mv_engine *engine;
	struct mv_link *link;
	struct mv_nics *nics;

	struct mv_list starved;		 /* channels that wait for the pool */
	struct mv_list timed;		 /* channels with a timer running */
	struct mv_list paced;		 /* channels that wait for their turn to dial */
	struct mv_list dialling, closed; /* QPs, oldest first */
	struct mv_list closed_rings;	 /* oldest first */
	size_t channel_count, ring_count;
	struct rdma_event_channel *cm;
	struct mv_watch watch;
	struct mv_list member; /* on nics->endpoints */
	struct mv_port ports[MV_RAILS_MAX];
	struct {
		uint64_t reconnects, resent, ring_packets;
	} counts;
};

struct mv_lane {
	struct mv_qp *qp; /* what it sends through, or is connecting; NULL when idle */
	uint32_t srq;	  /* XRC: the peer's */
	uint32_t ring_key;
	uint64_t ring_address; /* of the peer's ring, or 0 */
	bool up;
	bool worked;	/* it has been up */
	bool refused;	/* at its last try, the peer was not there */
	bool rc_only;	/* the peer has no XRC here */
	uint8_t remote; /* the peer's rail; while we dial, an index of the channel's contacts */
	uint8_t failures;
	struct mv_verbs_channel *channel;
	struct mv_port *port;
	struct mv_list cramped; /* waiting for room, or lone */
	struct mv_list member;	/* on qp->lanes */
	struct mv_qp *incoming; /* a QP that only the peer sends through, or NULL */
	uint64_t retry_at;
	uint64_t domain; /* XRC: the peer's, once known */

	/* Bulk data: what is under way, and the recent bytes and time that give its speed. */
	size_t in_flight;
	uint64_t busy_since, bytes, time;
	uint64_t idle; /* for how long faster lanes have worked since it last did */
};

enum mv_ring_state {
	MV_RING_CLOSED,
	MV_RING_OFFERING, /* the peer is yet to be told */
	MV_RING_OPEN,
	MV_RING_WITHDRAWING, /* likewise */
	MV_RING_WITHDRAWN,
};

/* Ours, for one peer to write to. */
struct mv_ring {
	struct mv_list member; /* on verbs->rings or ->closed_rings */
	struct mv_verbs_channel *channel;
	struct mv_ring_slot *slots;
	struct mv_port *port;
	struct ibv_mr *mr;
	enum mv_ring_state state;
	uint32_t acked_at; /* the ack which shows that the peer has been told */
};

MV_INLINE bool mv_ring_is_polled(const struct mv_ring *ring)
{
	return ring && ring->state != MV_RING_CLOSED;
}

enum mv_duty {
	MV_DUTY_ACK = 1,   /* unless a packet carries it first */
	MV_DUTY_NUDGE = 2, /* an empty signalled write: the peer's HCA answers it */
	MV_DUTY_WRITABLE = 4,
	MV_DUTY_DIAL = 8,
	MV_DUTY_ANSWER = 16, /* an ack in any case, with `ack_flags` */
};

/* It is settled by a session's first connection. Only a member can use RDMA, rings and XRC. */
enum mv_membership {
	MV_MEMBERSHIP_UNKNOWN,
	MV_MEMBERSHIP_JOB,
	MV_MEMBERSHIP_EXTERNAL,
};

struct mv_verbs_channel {
	struct mv_channel base;
	struct mv_verbs *verbs;
	struct mv_lane *lane; /* the packets'; NULL while none is up */

	/* Sending. The open packet is being filled, and is not yet among the kept ones. */
	char *cursor, *limit;
	struct mv_packet *open;
	struct mv_packet *kept, **kept_end, *unposted;
	uint32_t next, acked; /* the kept packets' numbers run from `acked` to before `next` */
	uint32_t posted, ever_posted;
	uint32_t window;
	uint32_t burst; /* packets since the progress run `run` */
	uint64_t run;
	uint16_t holdoff, penalty; /* sends for which packing stays off, now and next time */
	bool packing, holding;	   /* the open packet waits for more; the next record may too */
	bool blocked;		   /* a reserve has given NULL */
	uint8_t duties;		   /* enum mv_duty */
	uint8_t ack_flags;
	struct mv_route route, remote;

	/* Receiving. */
	uint32_t expected, told; /* `told`: the last ack that we sent */
	uint32_t gap_at;	 /* `expected` when we last reported a gap */
	uint32_t busy_since;	 /* `expected` when we began to count towards a ring */
	uint64_t plain_mark;	 /* of a packet that may take the short way, or MV_NO_PLAIN_MARK */
	struct mv_ring *ring;	 /* or NULL */
	uint8_t silences;	 /* nudges since its last packet */
	uint8_t heard_on;	 /* our rail that its last packet came through */

	struct mv_list due, timed, starved, paced; /* on verbs' lists, or lone */
	struct mv_packet *ack;			   /* its own, so that acks never wait */

	/* Bulk transfers, by what they wait for. */
	struct mv_list unstarted, unflushed, unlanded, finished;
	uint32_t landed;

	/* Timers. `signs` counts each sign that what we send gets through. */
	uint32_t signs, signs_then, acked_then, told_then;
	uint64_t alive_at, nudge_at, ask_at, ask_delay, ack_at, deadline, knock_delay;
	struct mv_qp *knock;
	struct mv_trouble trouble;
	uint8_t trouble_rail;
	uint8_t membership; /* enum mv_membership */
	bool greeted;	    /* its hello has come */
	bool wants_rails;   /* a transfer was worth striping */
	bool bye_sent, ending;
	uint32_t asked_up_to, bye_number; /* when closing */
	uint64_t bye_at;
	int doom; /* an error that ends the channel at the next progress run, or 0 */

	struct mv_contact contact[MV_RAILS_MAX];
	uint64_t flush_address;
	uint32_t flush_key;
	struct mv_lane lanes[MV_RAILS_MAX]; /* by our rail */
};

MV_INLINE struct mv_verbs_channel *mv_verbs_channel_of(struct mv_channel *channel)
{
	return mv_container_of(channel, struct mv_verbs_channel, base);
}

MV_INLINE void mv_verbs_schedule(struct mv_verbs_channel *channel, unsigned duties)
{
	channel->duties |= duties;
	channel->verbs->has_work = true;
	mv_list_join(&channel->verbs->due, &channel->due);
}

MV_INLINE void mv_verbs_start_timers(struct mv_verbs_channel *channel)
{
	mv_list_join(&channel->verbs->timed, &channel->timed);
}

MV_INLINE bool mv_lane_awaits_answer(const struct mv_lane *lane)
{
	return lane->qp &&
	       (lane->qp->state == MV_QP_REQUESTING || lane->qp->state == MV_QP_ACCEPTING);
}

/* Whether `a` comes before `b`, for numbers that wrap. */
MV_INLINE bool mv_precedes(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

MV_INLINE bool mv_verbs_has_said_bye(const struct mv_verbs_channel *channel)
{
	return channel->bye_sent && mv_precedes(channel->bye_number, channel->landed);
}

#define mv_each_lane(channel, lane)                      \
	for (struct mv_lane * (lane) = (channel)->lanes; \
	     (lane) < (channel)->lanes + (channel)->verbs->nics->rails->count; (lane)++)

/* channel.c */

int mv_verbs_channel_create(struct mv_verbs *verbs, const struct mv_name *name,
			    struct mv_verbs_channel **channel);
/* Ends the channel from the next progress run. */
void mv_verbs_doom(struct mv_verbs_channel *channel, int error, struct mv_trouble trouble);
/* Does the channel's due work. It may be gone on return. */
void mv_verbs_serve(struct mv_verbs_channel *channel);
bool mv_verbs_channel_settle(struct mv_verbs_channel *channel);

/* lane.c */

void mv_lane_join(struct mv_lane *lane, struct mv_qp *qp);
void mv_lane_on_up(struct mv_lane *lane);
void mv_lane_on_down(struct mv_lane *lane, struct mv_trouble trouble);
/* Gives up its QP, which is closed unless other lanes can go on with it. */
void mv_lane_leave(struct mv_lane *lane, struct mv_trouble trouble);
bool mv_lane_awaits_completion(const struct mv_lane *lane);
/* Whether its QP may yet read a packet or a user's buffer for it. */
bool mv_lane_has_requests_out(const struct mv_lane *lane);
/* Chooses the lane for packets. */
void mv_verbs_steer(struct mv_verbs_channel *channel);
/* A work for the lane's next request. NULL without memory, which fails the lane. */
struct mv_work *mv_lane_expect(struct mv_lane *lane, struct mv_bulk *bulk);
/* Posts an empty signalled write, which the peer's HCA answers. There is room. */
void mv_lane_nudge(struct mv_lane *lane);
void mv_work_end(struct mv_work *work, bool succeeded);
/* If there is none, the channel is served when there may be. */
bool mv_lane_has_room(struct mv_lane *lane);

/* timers.c. Returns when the channel's timers are next due. */
uint64_t mv_verbs_channel_tick(struct mv_verbs_channel *channel, uint64_t now);

/* writer.c */

/* Queues a packet of the link's own. False without a buffer. */
bool mv_verbs_announce(struct mv_verbs_channel *channel, unsigned flags, const void *body,
		       size_t length);
/* Sends the open packet, the kept ones that wait, and any ack or nudge. */
void mv_verbs_write(struct mv_verbs_channel *channel);
void mv_verbs_rewind(struct mv_verbs_channel *channel);
void mv_verbs_ask(struct mv_verbs_channel *channel);
/* NULL if the pool is at its budget, unless `needy`, or if memory is short. */
struct mv_packet *mv_verbs_take_packet(struct mv_verbs_channel *channel, size_t size, bool needy);

/* reader.c */

/* Both return false if nothing had arrived. */
bool mv_port_poll_arrivals(struct mv_port *port);
bool mv_ring_poll(struct mv_ring *ring);

/* Takes one packet of `length` bytes, from anyone. */
void mv_verbs_receive(struct mv_port *port, const struct mv_packet_header *header, size_t length);

/* ring.c */

/* After some more packets have arrived: offers a ring if the peer is busy. */
void mv_ring_review(struct mv_verbs_channel *channel);
/* Tells the peer of a change. No packet is open. */
void mv_ring_announce(struct mv_ring *ring);
void mv_ring_withdraw(struct mv_ring *ring);
void mv_ring_withdraw_all(struct mv_verbs *verbs);
/* The channel's, if it has one. The peer can no longer write to it. */
void mv_ring_destroy(struct mv_verbs_channel *channel);
const char *mv_ring_on_offer(struct mv_verbs_channel *channel, const void *body, size_t length);
/* Sets `plain_mark`. */
void mv_verbs_mark_plain(struct mv_verbs_channel *channel);

/* bulk.c */

void mv_bulk_pump(struct mv_verbs_channel *channel);
void mv_bulk_on_chunk(struct mv_work *work, bool succeeded);
/* The packets before `landed` are in the peer's memory. */
void mv_bulk_on_landed(struct mv_verbs_channel *channel, uint32_t landed);
/* Tells the owners of finished transfers. */
void mv_bulk_report(struct mv_verbs_channel *channel);
void mv_bulk_fail_all(struct mv_verbs_channel *channel);

/* stripe.c */

/* The next chunk of a striped transfer for this one of the `usable` lanes; 0 for none now. */
size_t mv_stripe_share(const struct mv_lane *lane, unsigned usable, size_t left);
void mv_stripe_on_start(struct mv_lane *lane, size_t length);
void mv_stripe_on_end(struct mv_lane *lane, size_t length, bool succeeded);

/* cm.c */

/* Listens on each rail; on rail `first` at port `number`, or with 0 at any. */
int mv_cm_open(struct mv_verbs *verbs, unsigned first, uint16_t number);
void mv_cm_close(struct mv_verbs *verbs);
struct mv_preamble mv_cm_preamble(const struct mv_port *port, unsigned code);

enum mv_origin {
	MV_ORIGIN_OURS,
	MV_ORIGIN_OTHER_VERSION,
	MV_ORIGIN_FOREIGN,
};

/* Copies private data, if it is ours. */
enum mv_origin mv_cm_read(const struct rdma_conn_param *from, void *to, size_t size);
/* Our side of a connection on that port, for a peer that offers `offer`, or NULL. */
struct rdma_conn_param mv_cm_parameters(const struct mv_qp *qp, const struct rdma_conn_param *offer,
					const void *data, size_t size);

/* membership.c */

/* The values for the `mac` fields, which are themselves ignored. */
uint64_t mv_request_compute_mac(const struct mv_link *link, const struct mv_request *request,
				const struct mv_contact *listener);
uint64_t mv_reply_compute_mac(const struct mv_link *link, const struct mv_reply_data *reply,
			      uint64_t request_mac);
/* False if the session has the other membership. */
bool mv_verbs_try_set_membership(struct mv_verbs_channel *channel, enum mv_membership membership);
/* Whether that RC QP is the lane's, or was until recently. */
bool mv_lane_receives_through(const struct mv_lane *lane, uint32_t qp_number);

/* pairing.c */

/* The first lane to try, or NULL if no rail can reach the peer. */
struct mv_lane *mv_dial_first_lane(struct mv_verbs_channel *channel);
enum mv_wish mv_dial_wish(const struct mv_lane *lane);
/* The index of the contact for the lane to dial, or -1 if there is none that is free. */
int mv_dial_contact(const struct mv_lane *lane);
/* Whether any lane that has a contact to dial has not been refused there. */
bool mv_dial_has_hope(struct mv_verbs_channel *channel);

/* dial.c */

/* Dials each lane that the channel wants and whose time has come. Returns when next. */
uint64_t mv_dial(struct mv_verbs_channel *channel, uint64_t now);
/* Counts a sign of life if the peer's node answers although the peer leaves our call waiting. */
void mv_dial_knock(struct mv_verbs_channel *channel, uint64_t now);
/* Lets waiting channels dial as far as the pace allows. Returns when next. */
uint64_t mv_dial_resume(struct mv_verbs *verbs, uint64_t now);

/* call.c */

void mv_call_on_event(struct mv_qp *qp, const struct rdma_cm_event *event);

/* accept.c */

void mv_accept(struct mv_port *port, struct rdma_cm_id *id, const struct rdma_conn_param *offer);

/* path.c. The first returns an errno value; ROUTE_RESOLVED or ROUTE_ERROR follows. */

int mv_path_resolve(struct mv_qp *qp);
void mv_path_on_resolved(struct mv_qp *qp);
/* The dial has ended early. */
void mv_path_abandon(struct mv_qp *qp);
/* It gets no answer, so the next call asks anew: the fabric may have changed. */
void mv_path_doubt(struct mv_qp *qp);
void mv_path_forget_all(struct mv_port *port);

#endif
