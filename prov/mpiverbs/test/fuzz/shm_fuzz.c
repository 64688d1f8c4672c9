/*
 * The shared-memory link's hello, ring and doorbell, against peers that this file plays. Whatever
 * the input, a hello names only sockets that this process has made.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "base/fork.h"
#include "endpoint.h"
#include "link/shm/state.h"

struct player {
	int listener, beacon_socket;
	uint64_t beacon, stamp;
	uint32_t head;
	struct mv_shm_ring *ring;
	/* The endpoint's, from its hello. */
	struct mv_shm_hello heard;
	struct mv_shm_ring *its_ring;
	struct mv_shm_doorbell *its_doorbell;
};

static struct player players[PEERS];

static void *map(int file, size_t size)
{
	void *memory = NULL;

	mv_shm_segment_map(file, size, &memory);
	return memory;
}

/* Now and then one that is too small, or that could shrink. */
static int take_segment(size_t size)
{
	unsigned kind = take_choice(16);
	int file;

	if (kind != 15)
		return mv_shm_segment_create(kind == 14 ? size / 2 : size);
	file = memfd_create("unsealed", MFD_CLOEXEC);
	REQUIRE(!ftruncate(file, (off_t)size));
	return file;
}

static struct mv_shm_hello take_hello(const struct player *player)
{
	const struct mv_name *name = &peers[player - players];
	struct mv_shm_hello hello = {.name = *name,
				     .peer_token = endpoint.link.name.token,
				     .session = 1,
				     .peer_session = take_choice(2) ? player->heard.session : 0};

	take_damage(&hello, sizeof(hello));
	hello.name.token = take_choice(16) == 15 ? 0 : name->token;
	hello.beacon = player->beacon;
	return hello;
}

static void say_hello(struct player *player)
{
	struct mv_shm_hello hello = take_hello(player);
	int connection = mv_shm_socket_call(endpoint.link.name.token);
	const uint32_t armed = true;
	struct mv_shm_files files;

	files.ring = take_segment(MV_SHM_RING_MAX);
	files.doorbell = take_segment(sizeof(struct mv_shm_doorbell));
	if (take_choice(2))
		REQUIRE(pwrite(files.doorbell, &armed, sizeof(armed),
			       offsetof(struct mv_shm_doorbell, armed)) > 0);
	mv_shm_segment_unmap(player->ring, MV_SHM_RING_MAX);
	player->ring = map(files.ring, MV_SHM_RING_MAX);
	player->head = MV_SHM_RING_START;
	player->stamp = MV_SHM_STAMP_STEP;
	if (take_choice(4) == 3)
		answer_watches();
	if (take_choice(16) == 15)
		send(connection, &hello, take_choice(sizeof(hello) + 1), MSG_NOSIGNAL);
	else
		mv_shm_socket_send(connection, &hello, files);
	mv_fork_close(files.ring);
	mv_fork_close(files.doorbell);
	mv_fork_close(connection);
	answer_watches();
}

static void forget_endpoint(struct player *player)
{
	mv_shm_segment_unmap(player->its_ring, MV_SHM_RING_MAX);
	mv_shm_segment_unmap(player->its_doorbell, sizeof(*player->its_doorbell));
	player->its_ring = NULL;
	player->its_doorbell = NULL;
}

static void hear_hellos(struct player *player)
{
	pid_t process;

	for (int connection;
	     (connection = mv_shm_socket_accept(player->listener, &process)) >= 0;) {
		struct mv_shm_hello hello;
		struct mv_shm_files files;

		if (!mv_shm_socket_receive(connection, &hello, &files)) {
			forget_endpoint(player);
			player->heard = hello;
			player->its_ring = map(files.ring, MV_SHM_RING_MAX);
			player->its_doorbell = map(files.doorbell, sizeof(*player->its_doorbell));
			mv_fork_close(files.ring);
			mv_fork_close(files.doorbell);
		}
		mv_fork_close(connection);
	}
}

/* The shape may say anything. Of the body, what fits the ring is written. */
static void write_frame(struct player *player, uint64_t shape, const void *body, size_t length)
{
	struct mv_shm_frame *frame;

	if (!player->ring || player->head >= MV_SHM_RING_MAX)
		return;
	frame = mv_shm_frame_at(player->ring, player->head);
	memcpy(frame->body, body, mv_min(length, MV_SHM_RING_MAX - player->head - sizeof(*frame)));
	frame->stamp = player->stamp + shape;
	player->stamp += MV_SHM_STAMP_STEP;
	player->head += mv_shm_frame_size(shape % MV_SHM_KIND_STEP);
	if (shape == MV_SHM_FRAME_WRAP * MV_SHM_KIND_STEP)
		player->head = MV_SHM_RING_START;
	hear_hellos(player);
	if (player->its_doorbell)
		mv_shm_doorbell_press(player->its_doorbell, player->heard.bit);
	if (take_choice(4) != 3)
		mv_engine_progress(&engine);
}

static void write_record(struct player *player)
{
	size_t length;
	struct mv_record *record = take_record(&length);

	write_frame(player, length, record, length);
	free(record);
}

static struct mv_shm_channel *channel_to(const struct player *player)
{
	struct mv_channel *base = mv_channel_find(&endpoint.link, peers[player - players].token);

	return base ? mv_shm_channel_of(base) : NULL;
}

static void write_piece(struct player *player, struct mv_shm_range range)
{
	write_frame(player,
		    MV_SHM_FRAME_PIECE * MV_SHM_KIND_STEP + sizeof(struct mv_shm_piece) +
			    range.length,
		    &range, sizeof(range));
}

static void offer_message(struct player *player)
{
	struct mv_wire_long message = {.envelope.record.type = MV_RECORD_LONG_MESSAGE,
				       .offer = {.length = take_number(), .id = 1, .key.valid = 1}};

	write_frame(player, sizeof(message), &message, sizeof(message));
	post_receive();
}

/* A piece that starts where the endpoint's oldest fetch has got to. */
static void continue_stream(struct player *player)
{
	struct mv_shm_channel *channel = channel_to(player);
	const struct mv_bulk *fetch;

	if (!channel || mv_list_empty(&channel->fetches))
		return;
	fetch = mv_list_first(&channel->fetches, struct mv_bulk, member);
	write_piece(player, (struct mv_shm_range){fetch->key.valid, fetch->offset + fetch->started,
						  take_number() % (32 * MV_KIB)});
}

static void write_other_frame(struct player *player)
{
	uint64_t kind = take_choice(MV_SHM_STAMP_STEP / MV_SHM_KIND_STEP), length;
	struct mv_shm_range range;

	range.exposure = take_number();
	range.offset = take_number();
	range.length = take_number();
	if (take_choice(4) == 3)
		length = take_number();
	else if (kind == MV_SHM_FRAME_PIECE)
		length = sizeof(struct mv_shm_piece) + range.length;
	else
		length = kind == MV_SHM_FRAME_REQUEST ? sizeof(range) : 0;
	write_frame(player, kind * MV_SHM_KIND_STEP + length % MV_SHM_KIND_STEP, &range,
		    sizeof(range));
}

/* Pieces that nothing waits for bring the head close to the ring's end. */
static void run_to_the_end(struct player *player)
{
	uint32_t end = MV_SHM_RING_MAX - (1 + take_choice(4)) * MV_CACHE_LINE;

	while (player->ring && player->head < end)
		write_piece(player, (struct mv_shm_range){
					    .length = mv_min(end - player->head, 32 * MV_KIB) -
						      MV_CACHE_LINE});
}

/* Takes all that the endpoint has written as read. */
static void catch_up(struct player *player)
{
	struct mv_shm_channel *channel = channel_to(player);

	hear_hellos(player);
	if (channel && player->its_ring)
		player->its_ring->tail = channel->out.head;
}

/* A peer can write the fields of both rings, its own or not. */
static void change_ring(struct player *player)
{
	struct mv_shm_ring *ring;

	hear_hellos(player);
	ring = take_choice(2) ? player->ring : player->its_ring;
	if (!ring)
		return;
	uint32_t *fields[] = {&ring->tail,  &ring->refusal,	 &ring->polled,	   &ring->no_fetch,
			      &ring->state, &ring->has_doorbell, &ring->wants_room};
	unsigned field = take_choice(MV_COUNT(fields) + 1);

	if (field < MV_COUNT(fields))
		*fields[field] = take_number();
	else
		ring->written = take_number();
}

static void change_doorbell(struct player *player)
{
	if (!player->its_doorbell)
		return;
	mv_shm_doorbell_press(player->its_doorbell, take_number());
	take_damage(player->its_doorbell, sizeof(*player->its_doorbell));
}

static void lose_beacon(struct player *player)
{
	mv_fork_close(player->beacon_socket);
	player->beacon_socket = -1;
}

static void open_player(struct player *player)
{
	*player = (struct player){.beacon = mv_session_create()};
	player->listener = mv_shm_socket_listen(peers[player - players].token);
	player->beacon_socket = mv_shm_beacon_open(player->beacon);
	REQUIRE(player->listener >= 0 && player->beacon_socket >= 0);
}

static void close_player(struct player *player)
{
	forget_endpoint(player);
	lose_beacon(player);
	mv_shm_segment_unmap(player->ring, MV_SHM_RING_MAX);
	mv_fork_close(player->listener);
}

void prepare(void)
{
	prepare_endpoint();
}

void fuzz(void)
{
	static void (*const steps[])(struct player *) = {
		say_hello,	   catch_up,	    write_record, write_record,
		write_other_frame, run_to_the_end,  change_ring,  change_doorbell,
		lose_beacon,	   continue_stream, offer_message};

	open_endpoint(NULL);
	for (size_t i = 0; i < PEERS; i++)
		open_player(&players[i]);
	post_receive();
	if (take_choice(4) != 3)
		say_hello(&players[0]);
	while (input_left()) {
		unsigned actor = take_choice(2 * PEERS);

		if (actor < PEERS)
			steps[take_choice(MV_COUNT(steps))](&players[actor]);
		else
			take_application_step();
	}
	close_endpoint();
	for (size_t i = 0; i < PEERS; i++)
		close_player(&players[i]);
}
