/* FI_PEEK, FI_CLAIM and FI_DISCARD. Rank 0 sends a message and then a short one, on one tag. */
#include "harness/endpoint.h"

#define TAG 0x1234
#define FOLLOWER_LENGTH 24

enum {
	FIRST = 1,
	FOLLOWER
};

static void expect_miss(struct endpoint *endpoint, int peer, uint64_t tag, uint64_t flags)
{
	EQUAL(WAIT(POST_RECEIVE(endpoint, .peer = peer, .tag = tag, .flags = FI_PEEK | flags)),
	      -FI_ENOMSG);
}

static struct operation *expect_hit(struct endpoint *endpoint, int peer, uint64_t flags,
				    size_t length, uint64_t id)
{
	struct operation *peek = POST_RECEIVE(endpoint, .peer = peer, .tag = TAG & ~0xffULL,
					      .ignore = 0xff, .flags = FI_PEEK | flags);

	EQUAL(WAIT(peek), 0);
	EQUAL(peek->entry.len, length);
	EQUAL(peek->entry.tag, TAG);
	CHECK(peek->entry.flags & FI_REMOTE_CQ_DATA);
	EQUAL(peek->entry.data, id);
	EQUAL(peek->source, endpoint->addresses[0]);
	return peek;
}

static void receive(struct endpoint *endpoint, size_t length, uint64_t id)
{
	RECEIVE(endpoint, .peer = 0, .tag = TAG, .length = length, .id = id, .data = id);
}

static void peek(struct endpoint *endpoint, size_t length)
{
	expect_hit(endpoint, ANY_RANK, 0, length, FIRST);
	expect_hit(endpoint, 0, 0, length, FIRST);
	receive(endpoint, length, FIRST);
	receive(endpoint, FOLLOWER_LENGTH, FOLLOWER);
}

/* Once claimed, the message is hidden from peeks and receives alike. */
static struct operation *claim_first(struct endpoint *endpoint, size_t length)
{
	struct operation *claim = expect_hit(endpoint, ANY_RANK, FI_CLAIM, length, FIRST);

	expect_hit(endpoint, 0, 0, FOLLOWER_LENGTH, FOLLOWER);
	receive(endpoint, FOLLOWER_LENGTH, FOLLOWER);
	return claim;
}

/* The claim is known by its context, so the operation that peeked is posted again. */
static void fetch(struct operation *claim, size_t room, size_t length)
{
	claim->request.flags = FI_CLAIM;
	claim->request.length = room;
	claim->request.id = claim->request.data = FIRST;
	claim->iov[0] = (struct iovec){room ? guarded_allocate(room) : NULL, room};
	EQUAL(WAIT(operation_post(claim)), room < length ? -FI_ETRUNC : 0);
	EQUAL(claim->entry.tag, TAG);
	if (room < length) {
		EQUAL(claim->entry.olen, length - room);
		AT(operation_release(claim, room));
	} else {
		COMPLETE(claim);
	}
}

static void claim(struct endpoint *endpoint, size_t length)
{
	fetch(claim_first(endpoint, length), length, length);
}

static void claim_short(struct endpoint *endpoint, size_t length)
{
	fetch(claim_first(endpoint, length), length / 2, length);
}

static void claim_discard(struct endpoint *endpoint, size_t length)
{
	struct operation *claimed = claim_first(endpoint, length);

	claimed->request.flags = FI_CLAIM | FI_DISCARD;
	EQUAL(WAIT(operation_post(claimed)), 0);
}

static void peek_discard(struct endpoint *endpoint, size_t length)
{
	expect_hit(endpoint, 0, FI_DISCARD, length, FIRST);
	receive(endpoint, FOLLOWER_LENGTH, FOLLOWER);
}

static void send_both(struct endpoint *endpoint, size_t length)
{
	struct operation *first = POST_SEND(endpoint, .peer = 1, .tag = TAG, .length = length,
					    .id = FIRST, .form = FORM_DATA, .data = FIRST);
	struct operation *follower =
		POST_SEND(endpoint, .peer = 1, .tag = TAG, .length = FOLLOWER_LENGTH,
			  .id = FOLLOWER, .form = FORM_DATA, .data = FOLLOWER);

	SETTLE(endpoint, 0, 1);
	COMPLETE(first);
	COMPLETE(follower);
}

static void probe(void)
{
	static void (*const ways[])(struct endpoint *, size_t) = {peek, claim, claim_short,
								  claim_discard, peek_discard};
	struct endpoint *endpoint = START(.caps = FI_SOURCE);

	for (size_t i = 0; i < PROTOCOL_SIZES; i++) {
		size_t length = protocol_size(endpoint, i);

		note("%zu bytes", length);
		if (self.rank == 0) {
			send_both(endpoint, length);
		} else {
			SETTLE(endpoint, 0, 1);
			expect_miss(endpoint, ANY_RANK, TAG + 1, FI_CLAIM);
			expect_miss(endpoint, 1, TAG, FI_DISCARD);
			ways[self.variant](endpoint, length);
			expect_miss(endpoint, ANY_RANK, TAG, 0);
		}
		SETTLE(endpoint, 1, 0);
	}
	FINISH(endpoint);
}
TEST("probe/peek", probe, .variant = 0);
TEST("probe/claim", probe, .variant = 1);
TEST("probe/claim-truncated", probe, .variant = 2);
TEST("probe/claim-discard", probe, .variant = 3);
TEST("probe/peek-discard", probe, .variant = 4);
