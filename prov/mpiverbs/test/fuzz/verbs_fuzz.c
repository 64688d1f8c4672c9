/* The verbs link's requests, replies and packets, on a made-up card (card.h). */
#include "base/settings.h"
#include "card.h"
#include "endpoint.h"
#include "link/verbs/state.h"

STAND_IN(int, mv_rails_find, const struct mv_rails **rails)
{
	*rails = &card_rails;
	return 0;
}

static struct mv_verbs_channel *channel_to(const struct mv_name *peer)
{
	struct mv_channel *base = mv_channel_find(&endpoint.link, peer->token);

	return base ? mv_verbs_channel_of(base) : NULL;
}

/* As a rule that of the peer's first session. */
static struct mv_route take_route(void)
{
	return (struct mv_route){.id = take_choice(8) == 7 ? 2 : 1};
}

static struct mv_preamble take_preamble(unsigned codes)
{
	struct mv_preamble preamble = {.magic = MV_WIRE_MAGIC, .version = MV_WIRE_VERSION};

	preamble.code = take_choice(codes);
	preamble.rail = take_choice(card_rails.count);
	return preamble;
}

/* Rdmacm pads private data with zeroes, but a length is the kernel's to choose. */
static void raise_event(struct rdma_cm_id *id, void *data, size_t size)
{
	char padded[UINT8_MAX] = "";

	take_damage(data, size);
	memcpy(padded, data, size);
	card_raise_event(id, padded, take_choice(16) == 15 ? take_choice(sizeof(padded)) : size);
	endpoint.link.verbs->watch.readable(&endpoint.link.verbs->watch);
}

static void call(const struct mv_name *peer)
{
	const struct mv_verbs_channel *channel = channel_to(peer);
	struct mv_request request = {.preamble = take_preamble(MV_WISH_COUNT),
				     .from = peer->token,
				     .to = endpoint.link.name.token};
	struct mv_port *port = &endpoint.link.verbs->ports[take_choice(card_rails.count)];

	request.route = take_route();
	request.has_target = take_choice(2);
	if (channel && take_choice(2))
		request.expected = channel->route;
	take_damage(&request, sizeof(request));
	request.mac = mv_request_compute_mac(&endpoint.link, &request, &port->contact);
	raise_event(port->listener, &request, sizeof(request));
}

/* Moves a connection on by a few events, with a reply where one is due. */
static void go_on([[maybe_unused]] const struct mv_name *peer)
{
	for (unsigned events = 1 + take_choice(3); events; events--) {
		struct rdma_cm_id *id = card_take_id();
		struct mv_reply_data reply = {};

		if (!id)
			return;
		if (card_is_calling(id)) {
			reply.preamble = take_preamble(MV_VERDICT_OTHER_JOB + 1);
			reply.route = take_route();
			reply.domain = take_choice(2);
			reply.mac = mv_reply_compute_mac(
				&endpoint.link, &reply, ((struct mv_qp *)id->context)->request_mac);
		}
		raise_event(id, &reply, sizeof(reply));
	}
}

static size_t take_hello(const struct mv_name *peer, void *body)
{
	struct mv_hello hello = {.name = *peer};

	for (unsigned rail = 0; rail < card_rails.count; rail++)
		if (take_choice(4) != 3)
			hello.contact[rail] = peer->contact[rail];
	take_damage(&hello, sizeof(hello));
	memcpy(body, &hello, sizeof(hello));
	return sizeof(hello);
}

static size_t take_ring_offer(void *body)
{
	struct mv_ring_offer offer = {.address = take_number(), .rail = take_choice(MV_RAILS_MAX)};

	memcpy(body, &offer, sizeof(offer));
	return sizeof(offer);
}

static size_t take_records(char *body)
{
	size_t size = 0;

	for (unsigned count = (1 + take_choice(4)) % 4; count; count--) {
		size_t length;
		struct mv_record *record = take_record(&length);

		take_damage(&record->length, sizeof(record->length));
		if (size + length <= MV_RECORD_MAX) {
			memcpy(body + size, record, length);
			size += mv_round_up(length, sizeof(uint64_t));
		}
		free(record);
	}
	return size;
}

static struct mv_packet_header take_header(const struct mv_verbs_channel *channel)
{
	struct mv_packet_header header = {channel->route.id, channel->route.proof,
					  channel->expected, channel->acked};

	header.ack += take_choice(256) % (channel->ever_posted - channel->acked + 1);
	if (!channel->greeted)
		header.mark |= MV_PACKET_HELLO;
	if (take_choice(4) == 3) {
		header.mark ^= take_choice(2 * MV_PACKET_RING);
		header.sequence += take_choice(3) - 1;
	}
	take_damage(&header, sizeof(header));
	return header;
}

/* The block ends with the packet, but holds a header and whole words, as a receive buffer does. */
static void deliver(struct mv_port *port, const void *packet, size_t length)
{
	size_t size =
		mv_round_up(mv_max(length, sizeof(struct mv_packet_header)), sizeof(uint64_t));
	void *block = memcpy(allocate(size), packet, size);

	mv_verbs_receive(port, block, length);
	free(block);
}

static void write_slot(struct mv_ring *ring, const struct mv_packet_header *header, size_t length)
{
	struct mv_ring_slot *slot = &ring->slots[header->sequence % MV_RING_SLOTS];
	size_t count = mv_min(length, sizeof(slot->words)) / sizeof(uint64_t);
	uint64_t *words = slot->words + MV_COUNT(slot->words) - count, digest = header->sequence;

	memcpy(words, header, count * sizeof(*words));
	for (size_t i = 0; i < count; i++)
		digest = mv_seal_add(digest, words[i]);
	slot->seal = mv_seal_end(digest, count * sizeof(*words));
	take_damage(&slot->seal, sizeof(slot->seal));
}

/* Enough packets for a ring to be offered, or its withdrawal. */
static void change_pace(const struct mv_name *peer)
{
	struct mv_verbs_channel *channel = channel_to(peer);

	if (channel && channel->greeted && take_choice(4) != 3) {
		channel->busy_since = channel->expected - MV_WINDOW;
		mv_ring_review(channel);
	} else {
		mv_ring_withdraw_all(endpoint.link.verbs);
	}
	mv_engine_progress(&engine);
}

static void send_packet(const struct mv_name *peer)
{
	struct mv_verbs *verbs = endpoint.link.verbs;
	const struct mv_verbs_channel *channel = channel_to(peer);
	struct {
		struct mv_packet_header header;
		char body[MV_RECORD_MAX];
	} packet = {};
	size_t length = sizeof(packet.header);

	if (!channel || !verbs->open)
		return;
	packet.header = take_header(channel);
	if (packet.header.mark & MV_PACKET_HELLO)
		length += take_hello(peer, packet.body);
	else if (packet.header.mark & MV_PACKET_RING)
		length += take_ring_offer(packet.body);
	else
		length += take_records(packet.body);
	if (take_choice(16) == 15)
		length = take_number() % (sizeof(packet) + 1);
	if (channel->ring && take_choice(4) != 3)
		write_slot(channel->ring, &packet.header, length);
	else
		deliver(verbs->open->next_open && take_choice(2) ? verbs->open->next_open
								 : verbs->open,
			&packet, length);
	if (take_choice(4) != 3)
		mv_engine_progress(&engine);
}

static void complete_requests([[maybe_unused]] const struct mv_name *peer)
{
	unsigned count = 1 + take_choice(16);

	card_complete(count, take_choice(8) == 7);
	mv_engine_progress(&engine);
}

/* The peers share a node, and their tokens lie on either side of ours. */
void prepare(void)
{
	mv_settings = mv_settings_default();
	mv_settings.shm = false;
	mv_settings.mr_cache = 0;
	setenv("MPIVERBS_JOB_KEY", "fuzz", 1);
	prepare_endpoint();
	for (size_t i = 0; i < PEERS; i++) {
		peers[i].token = i ? UINT64_MAX : 1;
		for (unsigned rail = 0; rail < card_rails.count; rail++) {
			peers[i].contact[rail] = card_rails.rail[rail].contact;
			peers[i].contact[rail].address[3]++;
		}
	}
}

void fuzz(void)
{
	static void (*const steps[])(const struct mv_name *) = {
		send_packet, send_packet, send_packet, go_on, call, complete_requests, change_pace};
	struct mv_nics *nics;

	mv_settings.transport = take_choice(2) ? MV_TRANSPORT_XRC : MV_TRANSPORT_RC;
	REQUIRE(!mv_nics_open(&engine, &card_rails, &nics));
	open_endpoint(nics);
	post_receive();
	if (take_choice(2)) {
		call(&peers[0]);
		go_on(&peers[0]);
	}
	while (input_left()) {
		unsigned actor = take_choice(PEERS + 1);

		if (actor < PEERS)
			steps[take_choice(MV_COUNT(steps))](&peers[actor]);
		else
			take_application_step();
	}
	close_endpoint();
	mv_nics_close(nics);
	card_require_idle();
}
