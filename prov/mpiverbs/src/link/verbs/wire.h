/* What the verbs link sends, in the sender's byte order. docs/protocol.md explains it. */
#ifndef MV_LINK_VERBS_WIRE_H
#define MV_LINK_VERBS_WIRE_H

#include <string.h>

#include "link/channel.h"

/* One side of one session: where its packets go. No two sessions of an endpoint have the same. */
struct mv_route {
	uint32_t id;	/* 0: not known */
	uint32_t proof; /* random, and clear of MV_PACKET_FLAGS */
};

enum mv_packet_flags {
	MV_PACKET_ASK = 1,   /* send an ack at once */
	MV_PACKET_GAP = 2,   /* the packet after the acked ones was lost: send all again */
	MV_PACKET_HELLO = 4, /* an mv_hello follows in place of records */
	MV_PACKET_BYE = 8,   /* the endpoint closes; eight unused bytes follow */
	MV_PACKET_RING = 16, /* an mv_ring_offer follows */
	MV_PACKET_FLAGS = 0xff,
};

/* Records follow, each padded to 8 bytes. A header alone is an ack, and takes no number. */
struct mv_packet_header {
	uint32_t id;	   /* of the receiver's route, which so names the sender */
	uint32_t mark;	   /* that route's proof, and flags */
	uint32_t sequence; /* in an ack: that of the next packet */
	uint32_t ack;	   /* the sequence number that the sender expects next */
};

#define MV_PACKET_MAX (sizeof(struct mv_packet_header) + MV_RECORD_MAX)

/* Zeroes the padding of a packet's records, which holds bytes of earlier packets to any peer. */
static inline void mv_packet_clear_padding(struct mv_packet_header *header, size_t length)
{
	char *next = (char *)(header + 1), *end = (char *)header + length;

	if (header->mark & (MV_PACKET_HELLO | MV_PACKET_RING | MV_PACKET_BYE))
		return;
	while (next < end) {
		size_t record_length = ((struct mv_record *)next)->length;
		size_t padded_length = mv_round_up(record_length, sizeof(uint64_t));

		memset(next + record_length, 0, padded_length - record_length);
		next += padded_length;
	}
}

/* Packet 0 of each direction. */
struct mv_hello {
	struct mv_name name;
	struct mv_contact contact[MV_RAILS_MAX]; /* by rail */
	/* A byte that may be read through rail 0, to make earlier writes visible; 0 for no need. */
	uint64_t flush_address;
	uint32_t flush_key;
	uint32_t reserved;
};

/* Where the receiver of this may write packets from now on, through that rail of the sender. */
struct mv_ring_offer {
	uint64_t address; /* 0: nowhere */
	uint32_t key;
	uint32_t rail;
};

#define MV_RING_SLOTS 64
#define MV_RING_PACKET_MAX 248

/* The slot is the packet's number modulo MV_RING_SLOTS. The packet ends where the seal begins. */
struct mv_ring_slot {
	uint64_t words[MV_RING_PACKET_MAX / sizeof(uint64_t)];
	uint64_t seal; /* 0 once the packet is taken */
};

/*
 * A card may place a write's bytes in any order, so the seal is a digest of them all, above their
 * length. It starts as the packet's number, and takes in each word in turn.
 */
#define MV_SEAL_LENGTH UINT64_C(0xff)

MV_INLINE uint64_t mv_seal_add(uint64_t digest, uint64_t word)
{
	unsigned __int128 product = (unsigned __int128)(digest ^ word) * MV_GOLDEN_RATIO;

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

MV_INLINE uint64_t mv_seal_end(uint64_t digest, size_t length)
{
	return (digest & ~MV_SEAL_LENGTH) | length;
}

/* The start of all private data. */
struct mv_preamble {
	uint16_t zero; /* over AF_IB the kernel reads these two bytes as an IP header */
	uint16_t magic;
	uint8_t version;
	uint8_t code; /* a request's enum mv_wish, or a reply's enum mv_verdict */
	uint8_t rail; /* the sender's */
	uint8_t sl;   /* in a request: one more than the service level, or 0 */
};

enum mv_wish {
	MV_WISH_RC,
	MV_WISH_XRC,
	MV_WISH_EXTERNAL, /* RC between processes of different jobs, or of none */
	MV_WISH_COUNT,
};

struct mv_request {
	struct mv_preamble preamble;
	uint64_t from, to;	  /* two tokens */
	uint64_t mac;		  /* keyed by the job, or for MV_WISH_EXTERNAL by the auth_key */
	struct mv_route route;	  /* the caller's */
	struct mv_route expected; /* the callee's, if the session has been connected before */
	uint32_t has_target;	  /* XRC: the caller already sends to a target QP on this node */
	uint32_t reserved;
};

/* All but the first travel in rejects. */
enum mv_verdict {
	MV_VERDICT_ACCEPTED,
	MV_VERDICT_ATTACHED, /* XRC: send through your target, if it is in this domain */
	MV_VERDICT_CROSSING, /* our own request is on its way */
	MV_VERDICT_NO_XRC,
	MV_VERDICT_VERSION,
	MV_VERDICT_STRANGER,
	MV_VERDICT_FORGOTTEN, /* the expected session is over */
	MV_VERDICT_CLOSING,
	MV_VERDICT_RESOURCES,
	MV_VERDICT_OTHER_JOB, /* call again with MV_WISH_EXTERNAL */
};

struct mv_reply_data {
	struct mv_preamble preamble;
	struct mv_route route;
	uint64_t domain; /* XRC: equal for the processes that share a domain */
	uint32_t srq;	 /* XRC: the number of the callee's receive queue */
	uint32_t mtu;	 /* of the callee's port, as an enum ibv_mtu */
	uint64_t mac;	 /* keyed by the job, if the request's was */
};

static_assert(MV_SEAL_LENGTH / 8 == MV_RING_PACKET_MAX / 8, "any seal gives a length that fits");
static_assert(sizeof(struct mv_packet_header) == 16, "wire layout");
static_assert(sizeof(struct mv_hello) == 176, "wire layout");
static_assert(sizeof(struct mv_request) == 56, "all that rdmacm carries in a request");
static_assert(sizeof(struct mv_reply_data) == 40, "wire layout");
static_assert(MV_PACKET_MAX % MV_CACHE_LINE == 0, "buffers stay aligned");

#endif
