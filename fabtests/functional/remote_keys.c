/*
 * A peer outside the job reaches only what it is sent. The tests give it every key that the owner
 * has, and it posts work requests directly on the QP that the provider has connected for it.
 */
#include "harness/traffic.h"
#include "harness/verbs_spy.h"

#define COMMON "FI_MPIVERBS_SHM=0 FI_MPIVERBS_RING=on "
#define RC COMMON "FI_MPIVERBS_TRANSPORT=rc"
#define XRC COMMON "FI_MPIVERBS_TRANSPORT=xrc"
#define PROBE_SIZE 64
#define SECRET_BYTE 0xc7
#define FORGED_TAG 0x5eed

enum role {
	OWNER,
	PROBER,
	MEMBER,
	ROLE_COUNT,
};

/* How the prober is related to the owner and the member. */
enum relation {
	OTHER_JOB,
	NO_JOB,
	NO_LAUNCHER,	/* no rank has a job */
	OTHER_ENDPOINT, /* it has the auth_key of a second endpoint in the owner's domain */
	SAME_JOB,
};

static void set_job(void)
{
	if (self.variant == NO_LAUNCHER || (self.variant == NO_JOB && self.rank == PROBER))
		job_set_id(NULL);
	else if (self.variant == OTHER_JOB && self.rank == PROBER)
		job_set_id("another job");
}

static struct endpoint *start_with_spy(void)
{
	spy_start();
	set_job();
	return START();
}

static struct endpoint *open_second_endpoint(struct endpoint *first)
{
	static const char auth_key[] = "second endpoint";

	first->info->ep_attr->auth_key = (uint8_t *)strdup(auth_key);
	first->info->ep_attr->auth_key_size = sizeof(auth_key);
	return endpoint_join(sibling_open(first, &(struct options){}));
}

static void ping_pong(struct endpoint *endpoint, enum role peer)
{
	SETTLE(endpoint, peer, OWNER);
	SETTLE(endpoint, OWNER, peer);
}

/* Often enough for the registration to be cached. */
static void send_repeatedly(struct endpoint *endpoint, enum role peer, char *buffer)
{
	for (int i = 0; i < 3; i++) {
		if (self.rank == OWNER)
			SEND(endpoint, .peer = peer, .length = ZERO_COPY_SIZE, .buffer = buffer);
		else if (self.rank == (int)peer)
			RECEIVE(endpoint, .peer = OWNER, .length = ZERO_COPY_SIZE);
	}
}

static struct ibv_mr *register_for_last_qp(void *buffer, size_t length)
{
	struct ibv_qp *qp = spy_get_last_qp();
	struct ibv_mr *mr;

	/* Through XRC it could name the SRQ, and so the protection domain, of any process. */
	EQUAL(qp->qp_type, IBV_QPT_RC);
	mr = ibv_reg_mr(qp->pd, buffer, length, IBV_ACCESS_LOCAL_WRITE);
	SYSTEM(mr);
	return mr;
}

/* The fence keeps the provider's next packet behind the request. */
static void post_directly(const struct ibv_mr *mr, struct ibv_send_wr request)
{
	struct ibv_send_wr fence = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_FENCE};
	struct ibv_sge buffer = {(uintptr_t)mr->addr, mr->length, mr->lkey};
	struct ibv_send_wr *rejected;

	request.next = &fence;
	request.sg_list = &buffer;
	request.num_sge = 1;
	OK(ibv_post_send(spy_get_last_qp(), &request, &rejected));
}

/* Collective. On the prober it returns whether the access was refused, which ends the QP. */
static bool probe_key(struct endpoint *endpoint, const struct registration *target, char *data)
{
	bool is_read = target->access & IBV_ACCESS_REMOTE_READ;
	int connection_count = spy_count_connections();
	struct ibv_mr *mr = NULL;

	if (self.rank == PROBER) {
		mr = register_for_last_qp(memset(data, 0, PROBE_SIZE), PROBE_SIZE);
		post_directly(mr, (struct ibv_send_wr){
					  .opcode = is_read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
					  .wr.rdma = {(uintptr_t)target->address, target->rkey}});
	}
	ping_pong(endpoint, PROBER);
	if (mr)
		OK(ibv_dereg_mr(mr));
	return spy_count_connections() > connection_count;
}

/* Collective. The result is the prober's: how many keys gave it SECRET_BYTE. */
static int probe_all_keys(struct endpoint *endpoint)
{
	static struct registration own[SPY_REGISTRATIONS_MAX], all[ROLE_COUNT][COUNT(own)];
	int disclosure_count = 0;
	char data[PROBE_SIZE] = "";

	spy_get_registrations(own);
	AT(gather(own, all, sizeof(own), progress_idly, endpoint));
	for (const struct registration *key = all[OWNER]; key < all[OWNER] + COUNT(own); key++) {
		bool is_writable = key->access & IBV_ACCESS_REMOTE_WRITE;

		/* A write that succeeds would damage the member's packets. */
		if (!(key->access & IBV_ACCESS_REMOTE_READ) &&
		    (!is_writable || self.variant == SAME_JOB))
			continue;
		note("key %#x: %zu bytes, access %#x", key->rkey, key->length, key->access);

		bool is_refused = probe_key(endpoint, key, data);

		if (self.rank == PROBER)
			EQUAL(is_refused, self.variant != SAME_JOB);
		disclosure_count += (uint8_t)data[0] == SECRET_BYTE;
	}
	return disclosure_count;
}

static bool has_registration(unsigned access, size_t min_length)
{
	struct registration own[SPY_REGISTRATIONS_MAX];

	spy_get_registrations(own);
	for (size_t i = 0; i < COUNT(own); i++)
		if ((own[i].access & access) && own[i].length >= min_length)
			return true;
	return false;
}

static char *map_secret(void)
{
	return memset(map_pages(ZERO_COPY_SIZE), SECRET_BYTE, ZERO_COPY_SIZE);
}

/*
 * The owner has a reused buffer that it once sent to the prober, one that it sent to the member,
 * one that it is still sending to the member, and with RC the member's ring.
 */
static void probe_keys(void)
{
	struct endpoint *endpoint = start_with_spy();
	struct endpoint *probed =
		self.variant == OTHER_ENDPOINT ? open_second_endpoint(endpoint) : endpoint;
	char *reused[] = {map_secret(), map_secret()};
	struct operation *send = NULL;

	ping_pong(probed, PROBER);
	for (int i = 0; i < 16; i++)
		ping_pong(endpoint, MEMBER);
	send_repeatedly(probed, PROBER, reused[0]);
	send_repeatedly(endpoint, MEMBER, reused[1]);
	for (size_t i = 0; i < COUNT(reused); i++)
		memset(reused[i], SECRET_BYTE, ZERO_COPY_SIZE);
	if (self.rank == OWNER) {
		send = POST_SEND(endpoint, .peer = MEMBER, .length = ZERO_COPY_SIZE,
				 .buffer = map_secret(), .prefilled = true);
		EQUAL(has_registration(IBV_ACCESS_REMOTE_READ, ZERO_COPY_SIZE),
		      self.variant != NO_LAUNCHER);
		EQUAL(has_registration(IBV_ACCESS_REMOTE_WRITE, 1),
		      self.variant != NO_LAUNCHER &&
			      !strcmp(getenv("FI_MPIVERBS_TRANSPORT"), "rc"));
	}
	EQUAL(probe_all_keys(probed) > 0, self.variant == SAME_JOB && self.rank == PROBER);
	BARRIER(endpoint);
	if (self.rank == MEMBER)
		OK(WAIT(POST_RECEIVE(endpoint, .peer = OWNER, .length = ZERO_COPY_SIZE)));
	if (send)
		OK(WAIT(send));
	BARRIER(endpoint);
	if (probed != endpoint)
		sibling_close(probed);
	FINISH(endpoint);
}
#define KEYS_TEST(title, function, relation, ...)                                        \
	TEST("remote-keys/" title, function, .ranks = ROLE_COUNT, .variant = (relation), \
	     .verbs = true, __VA_ARGS__)
KEYS_TEST("other-job", probe_keys, OTHER_JOB, .settings = RC);
KEYS_TEST("no-job", probe_keys, NO_JOB, .settings = RC);
KEYS_TEST("no-launcher", probe_keys, NO_LAUNCHER, .settings = RC);
KEYS_TEST("other-endpoint", probe_keys, OTHER_ENDPOINT, .settings = RC);
/* It shows that the probes can succeed. */
KEYS_TEST("same-job", probe_keys, SAME_JOB, .settings = RC);
TEST("xrc/remote-keys", probe_keys, .ranks = ROLE_COUNT, .model = true, .settings = XRC);

/* The first occurrence of the bytes in memory that the provider has registered, or NULL. */
static const char *search_registrations(const void *bytes, size_t length)
{
	struct registration own[SPY_REGISTRATIONS_MAX];
	const char *found = NULL;

	spy_get_registrations(own);
	for (size_t i = 0; !found && i < COUNT(own); i++)
		if (own[i].address)
			found = memmem(own[i].address, own[i].length, bytes, length);
	return found;
}

/* Packets to the member and to the prober are built in the same buffers. */
static void inspect_padding(void)
{
	struct endpoint *endpoint = start_with_spy();
	char *secret = map_secret();

	for (size_t length = 1; length < 8 * KIB; length = 4 * length + 5) {
		for (int i = 0; i < 4; i++) {
			if (self.rank == OWNER)
				OK(WAIT(POST_SEND(endpoint, .peer = MEMBER, .length = length + 7,
						  .buffer = secret, .prefilled = true)));
			if (self.rank == MEMBER)
				OK(WAIT(POST_RECEIVE(endpoint, .peer = OWNER,
						     .length = length + 7)));
			SETTLE(endpoint, MEMBER, OWNER);
			if (self.rank != MEMBER)
				COMPLETE(POST(endpoint,
					      REQUEST(.peer = !self.rank, .length = length),
					      self.rank == OWNER));
		}
	}
	if (self.rank == PROBER)
		CHECK(!search_registrations(secret, 7));
	FINISH(endpoint);
}
KEYS_TEST("padding", inspect_padding, OTHER_JOB, .settings = "FI_MPIVERBS_SHM=0");

/* A packet that holds one message of 8 bytes. */
struct small_packet {
	uint32_t session[2], sequence, ack;
	uint64_t record, tag, data, payload;
};

/* The prober sends the owner a packet that has the header of the member's next one. */
static void forge_packet(void)
{
	struct endpoint *endpoint = start_with_spy();
	struct small_packet own = {}, all[ROLE_COUNT];

	ping_pong(endpoint, PROBER);
	ping_pong(endpoint, MEMBER);
	if (self.rank == OWNER)
		RECEIVE(endpoint, .peer = MEMBER, .length = 8, .tag = FORGED_TAG, .id = 1);
	if (self.rank == MEMBER) {
		SEND(endpoint, .peer = OWNER, .length = 8, .tag = FORGED_TAG, .id = 1);
		pattern_fill(&own.payload, 8, 1, 0);

		const char *payload = search_registrations(&own.payload, 8);

		CHECK(payload);
		memcpy(&own, payload - offsetof(struct small_packet, payload), sizeof(own));
		EQUAL(own.tag, FORGED_TAG);
		own.sequence++;
	}
	AT(gather(&own, all, sizeof(own), progress_idly, endpoint));

	struct ibv_mr *mr =
		self.rank == PROBER ? register_for_last_qp(&all[MEMBER], sizeof(own)) : NULL;

	if (mr)
		post_directly(mr, (struct ibv_send_wr){.opcode = IBV_WR_SEND});
	ping_pong(endpoint, PROBER);
	if (mr)
		OK(ibv_dereg_mr(mr));
	if (self.rank == OWNER)
		EQUAL(WAIT(POST_RECEIVE(endpoint, .peer = ANY_RANK, .tag = FORGED_TAG,
					.flags = FI_PEEK)),
		      -FI_ENOMSG);
	BARRIER(endpoint);
	ping_pong(endpoint, MEMBER);
	FINISH(endpoint);
}
#define NO_RING "FI_MPIVERBS_SHM=0 FI_MPIVERBS_RING=off"
KEYS_TEST("forged-packet", forge_packet, OTHER_JOB, .settings = NO_RING);
KEYS_TEST("forged-packet-no-launcher", forge_packet, NO_LAUNCHER, .settings = NO_RING);

/* The owner has traffic of every kind with both peers at once. */
static void run_mixed_traffic(void)
{
	set_job();

	struct endpoint *endpoint = START(TRAFFIC_OPTIONS);
	struct region *region = AT(traffic_region(endpoint));
	struct traffic traffics[] = {{endpoint, region, .peer = self.rank ? OWNER : PROBER},
				     {endpoint, region, .peer = MEMBER}};
	size_t count = self.rank == OWNER ? COUNT(traffics) : 1;

	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < count; i++)
			AT(traffic_post(&traffics[i]));
		for (size_t i = 0; i < count; i++)
			AT(traffic_finish(&traffics[i]));
	}
	FINISH_WITH(endpoint, region);
}
KEYS_TEST("traffic/other-job", run_mixed_traffic, OTHER_JOB, .settings = RC);
KEYS_TEST("traffic/no-job", run_mixed_traffic, NO_JOB, .settings = RC);
KEYS_TEST("traffic/no-launcher", run_mixed_traffic, NO_LAUNCHER, .settings = RC);
TEST("xrc/traffic-with-other-job", run_mixed_traffic, .ranks = ROLE_COUNT, .model = true,
     .settings = XRC);
