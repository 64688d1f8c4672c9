/*
 * What two processes share: the hello, a ring and a doorbell. docs/shared-memory.md describes
 * their use. A change here needs a new MV_WIRE_VERSION.
 *
 * The other process may write anything to shared memory at any time, so each field is read once,
 * and checked before it is used as a length or an offset.
 */
#ifndef MV_LINK_SHM_LAYOUT_H
#define MV_LINK_SHM_LAYOUT_H

#include "link/channel.h"

/* Two lines, because processors fetch them in pairs. */
#define MV_SHM_APART alignas(2 * MV_CACHE_LINE)

/* Comes with two descriptors: the ring that its sender writes, then its sender's doorbell. */
struct mv_shm_hello {
	struct mv_name name; /* first, so that every version finds the magic and the version */
	uint64_t peer_token;
	uint64_t secret;
	uint64_t session;
	uint64_t peer_session; /* 0 unless this is an answer */
	uint64_t beacon;       /* names a socket that exists as long as the endpoint does */
	uint32_t bit;	       /* the receiver's, in the doorbell */
	uint32_t reserved;
};
static_assert(sizeof(struct mv_shm_hello) == 112, "part of the wire format");

enum mv_shm_refusal {
	MV_SHM_REFUSED_VERSION = 1,
	MV_SHM_REFUSED_KEY,
	MV_SHM_REFUSED_SESSION,
	MV_SHM_REFUSED_MEMORY,
};

enum mv_shm_state {
	MV_SHM_OPEN,
	MV_SHM_CLOSED, /* the writer's endpoint was closed */
	MV_SHM_FAILED, /* the writer gave the session up */
};

/*
 * A frame starts on a cache line. Its stamp is stored last, and is its number times
 * MV_SHM_STAMP_STEP, plus its kind times MV_SHM_KIND_STEP, plus the length of its body.
 */
struct mv_shm_frame {
	uint64_t stamp;
	uint64_t body[];
};

#define MV_SHM_KIND_STEP (UINT64_C(1) << 16)
#define MV_SHM_STAMP_STEP (UINT64_C(1) << 20)

enum mv_shm_frame_kind {
	MV_SHM_FRAME_RECORD,  /* mv_record, and what the protocol put after it */
	MV_SHM_FRAME_WRAP,    /* no body: the next frame is at the ring's start */
	MV_SHM_FRAME_REQUEST, /* mv_shm_range: stream these bytes */
	MV_SHM_FRAME_PIECE,   /* mv_shm_piece */
};

/* Part of an exposed buffer. */
struct mv_shm_range {
	uint64_t exposure; /* a key's `valid` */
	uint64_t offset, length;
};

struct mv_shm_piece {
	struct mv_shm_range range;
	uint64_t padding[4]; /* the bytes start a cache line */
	char bytes[];
};
static_assert(sizeof(struct mv_shm_frame) + sizeof(struct mv_shm_piece) == MV_CACHE_LINE,
	      "part of the wire format");

/* A word in a process's private memory, and its value. A key's `part` is one. */
struct mv_shm_proof {
	uint64_t address, cookie;
};
static_assert(sizeof(struct mv_shm_proof) <= sizeof(((struct mv_key *)0)->part), "it fits");

/* Sizes with the ring's header. Only the pages that were written take memory. */
#define MV_SHM_RING_FIRST (32 * MV_KIB)
#define MV_SHM_RING_MAX (512 * MV_KIB)

/* A grown ring takes longer payloads: this many fill it, so that both sides can copy at once. */
#define MV_SHM_RING_PARTS 16
#define MV_SHM_RECORD_MAX (MV_RECORD_MAX - MV_RECORD_PAYLOAD + MV_SHM_RING_MAX / MV_SHM_RING_PARTS)
static_assert(MV_SHM_RECORD_MAX < MV_SHM_KIND_STEP, "a stamp holds any body's length");

/* One direction of a channel, made by its writer. Offsets count from the start of this header. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it keeps the two sides apart */
struct mv_shm_ring {
	/* The reader's, seldom changed. */
	uint32_t refusal; /* first in every version */
	uint32_t polled;  /* 0: the writer rings the doorbell after each record */
	uint32_t no_fetch;

	/* The reader's: the offset of the frame that it reads next. */
	MV_SHM_APART uint32_t tail;

	/* The writer's, seldom changed. */
	MV_SHM_APART uint32_t state;
	uint32_t has_doorbell;
	uint32_t wants_room; /* the writer sleeps: the reader rings when it moves the tail */
	uint64_t written;    /* each stamp below this has been stored; it lags */
};

#define MV_SHM_RING_START ((uint32_t)sizeof(struct mv_shm_ring))

#define MV_SHM_WORD_BITS 64
#define MV_SHM_DOORBELL_BITS (MV_SHM_WORD_BITS * MV_SHM_WORD_BITS)

/* One for each endpoint. Its peers set bits, and it clears them. */
struct mv_shm_doorbell {
	uint64_t summary; /* a bit for each word */
	uint32_t armed;	  /* the endpoint sleeps: whoever clears this wakes it */
	uint64_t words[MV_SHM_WORD_BITS];
};

#endif
