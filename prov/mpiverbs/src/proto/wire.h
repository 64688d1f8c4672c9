/* The records that peers exchange, in the sender's byte order. docs/protocol.md explains them. */
#ifndef MV_PROTO_WIRE_H
#define MV_PROTO_WIRE_H

#include "link/channel.h"

enum mv_record_type {
	MV_RECORD_MESSAGE = 1,	/* mv_wire_envelope, then the whole payload */
	MV_RECORD_LONG_MESSAGE, /* mv_wire_long, then the payload's start */
	MV_RECORD_DATA,		/* mv_record, then more of a payload */
	MV_RECORD_PULL,		/* mv_wire_control: send the offer `id` up to byte `amount` */
	MV_RECORD_DONE,		/* mv_wire_control: the offer `id` has ended with `error` */
	MV_RECORD_CREDIT,	/* mv_wire_control: `amount` more credit */
	MV_RECORD_STARVED,	/* mv_wire_control: a send waits for credit */
	MV_RECORD_WRITE,	/* mv_wire_access, then the whole payload */
	MV_RECORD_LONG_WRITE,	/* mv_wire_long_write, then the payload's start */
	MV_RECORD_READ,		/* mv_wire_access */
	MV_RECORD_ATOMIC,	/* mv_wire_access, then operands, then values to compare */
	MV_RECORD_ANSWER,	/* mv_wire_answer, then the whole payload */
	MV_RECORD_LONG_ANSWER,	/* mv_wire_long_answer, then the payload's start */
	MV_RECORD_LOSS, /* mv_wire_control: `amount` lost operations block the receiver; 0: none */
};

/* enum mv_record_end has the remaining bits. */
enum mv_record_flags {
	MV_RECORD_TAGGED = 1,
	MV_RECORD_HAS_DATA = 2, /* remote CQ data */
	MV_RECORD_ABORTED = 4,	/* on DATA: the payload's source has gone, and no more follows */
};

/* Each side starts with this much credit. A message costs its pushed bytes and a fixed charge. */
#define MV_CREDIT_WINDOW MV_MIB
#define MV_MESSAGE_CHARGE 128
#define MV_LONG_CHARGE 512

struct mv_wire_envelope {
	struct mv_record record; /* its context is the receiver's inbox */
	uint64_t tag, data;
};

/* Describes a payload that may not fit its first record. */
struct mv_offer {
	uint64_t length;
	uint32_t pushed; /* bytes that follow unasked */
	uint32_t id;	 /* 0: all is pushed, and no DONE is wanted */
	struct mv_key key;
};

struct mv_wire_long {
	struct mv_wire_envelope envelope;
	struct mv_offer offer;
};

struct mv_wire_control {
	struct mv_record record;
	uint32_t id;
	uint32_t error; /* enum mv_refusal */
	uint64_t amount;
};

/* Why a target did not carry an operation out. */
enum mv_refusal {
	MV_REFUSAL_NONE,
	MV_REFUSAL_KEY,
	MV_REFUSAL_RANGE,
	MV_REFUSAL_ACCESS,
	MV_REFUSAL_CLOSED,
	MV_REFUSAL_INBOX,
	MV_REFUSAL_COUNT,
};

#define MV_SEGMENTS_MAX 4

struct mv_wire_segment {
	uint64_t address, length, key;
};

/* Only `count` segments travel. With one and a word of payload, it fits a cache line. */
struct mv_wire_access {
	struct mv_record record;
	uint64_t data;
	uint32_t query; /* comes back in the ANSWER */
	uint8_t count;
	uint8_t kind, datatype, op; /* ATOMIC; the kind is an mv_atomic_kind */
	struct mv_wire_segment segment[MV_SEGMENTS_MAX];
};

/* It has no query, and ends with the offer's DONE. */
struct mv_wire_long_write {
	struct mv_wire_access access; /* with all the segments' room */
	struct mv_offer offer;
};

struct mv_wire_answer {
	struct mv_record record;
	uint32_t query;
	uint32_t error; /* enum mv_refusal */
};

struct mv_wire_long_answer {
	struct mv_wire_answer answer;
	struct mv_offer offer;
};

union mv_wire_header {
	struct mv_record record;
	struct mv_wire_envelope envelope;
	struct mv_wire_long long_message;
	struct mv_wire_access access;
	struct mv_wire_long_write long_write;
	struct mv_wire_answer answer;
	struct mv_wire_long_answer long_answer;
};

MV_INLINE size_t mv_wire_access_size(size_t count)
{
	return offsetof(struct mv_wire_access, segment) + count * sizeof(struct mv_wire_segment);
}

static_assert(sizeof(struct mv_wire_envelope) == 24, "wire layout");
static_assert(sizeof(struct mv_wire_long) == 72, "wire layout");
static_assert(sizeof(struct mv_wire_control) == 24, "wire layout");
static_assert(sizeof(struct mv_wire_long_write) == 168, "wire layout");
static_assert(sizeof(struct mv_wire_long_answer) == 64, "wire layout");
static_assert(sizeof(union mv_wire_header) + MV_RECORD_PAYLOAD <= MV_RECORD_MAX,
	      "an injected payload always fits its first record");

#endif
