/* Cold all-to-alls among many endpoints, each in a domain of its own. One process plays many. */
#include "harness/bed.h"
#include "harness/endpoint.h"

#define RANKS 10
#define EACH_MAX 30

static int each, total;
static struct endpoint *endpoints[EACH_MAX];
static fi_addr_t addresses[EACH_MAX][RANKS * EACH_MAX];

static void progress_all(void *unused)
{
	(void)unused;
	for (int i = 0; i < each; i++)
		progress(endpoints[i]);
}

/* Endpoint `i` of a rank has the number i * RANKS + rank, so odd and even ones are on two nodes. */
static void open_all(int count)
{
	static struct name mine[EACH_MAX], all[RANKS][EACH_MAX];

	each = count;
	total = RANKS * count;
	descriptors_require((size_t)each * (total + 100));
	for (int i = 0; i < each; i++) {
		endpoints[i] = AT(endpoint_open(&(struct options){}));
		mine[i] = endpoints[i]->name;
	}
	gather(mine, all, sizeof(mine), NULL, NULL);
	for (int i = 0; i < each; i++)
		for (int peer = 0; peer < total; peer++)
			addresses[i][peer] = endpoint_insert_name(endpoints[i],
								  &all[peer % RANKS][peer / RANKS]);
}

static void close_all(void)
{
	AT(gather(NULL, NULL, 0, progress_all, NULL));
	for (int i = 0; i < each; i++)
		AT(endpoint_close(endpoints[i]));
}

/* Between local endpoint `i` and the one `step` places on, which stands in as its rank 0. */
static struct operation *post(int i, int step, bool is_send)
{
	uint64_t me = (uint64_t)i * RANKS + self.rank, peer = (me + step) % total;
	struct request request = {.length = 24,
				  .id = is_send ? me * total + peer : peer * total + me};
	struct operation *operation = operation_create(endpoints[i], &request, is_send);
	ssize_t outcome;

	endpoints[i]->addresses[0] = addresses[i][peer];
	while ((outcome = AT(operation_try(operation))) == -FI_EAGAIN)
		progress_all(NULL);
	EQUAL(outcome, 0);
	return operation;
}

/* All at once, each endpoint sends to the one at every `stride`th place from `first` on. */
static void shift(int first, int stride)
{
	struct operation **operations = allocate(sizeof(*operations) * 2 * each * total);
	size_t count = 0;

	for (int step = first; step < total; step += stride) {
		for (int i = 0; i < each; i++) {
			operations[count++] = post(i, total - step, false);
			operations[count++] = post(i, step, true);
		}
	}
	for (size_t i = 0; i < count; i++) {
		note("operation %zu of %zu", i, count);
		while (!operations[i]->done)
			AT(progress_all(NULL));
		COMPLETE(operations[i]);
	}
	free(operations);
}

/* With --full there are 300 endpoints. */
static void many_local_ranks(void)
{
	open_all(self.full ? EACH_MAX : 12);
	for (int first = 0; first < RANKS; first++)
		shift(first, RANKS);
	close_all();
}
TEST("many-local-ranks", many_local_ranks, .ranks = RANKS, .shared_memory = true,
     .extra_deadlines = 3);

static void hide_on_third_node(void)
{
	model_place(2);

	struct endpoint *endpoint = AT(endpoint_open(&(struct options){}));

	model_fault("port-down=2:*,route-failure-rate=0.2");
	endpoint_swap_names(endpoint);
	rank_die();
}

/*
 * Each endpoint first sends to a peer that cannot be reached. That takes longer to fail than the
 * test may last. With --full a node has 100 endpoints, and 10,000 connections.
 */
static void storm(void)
{
	struct operation *stuck[EACH_MAX] = {};
	struct endpoint known = {};

	if (self.rank == 0)
		incarnate(hide_on_third_node);
	else
		endpoint_swap_names(&known);
	/* Rank 0 has the name from the others. */
	known.name = known.names[0];
	endpoint_swap_names(&known);
	open_all(self.full ? 20 : 6);
	for (int i = 0; i < each; i++) {
		endpoints[i]->addresses[1] = endpoint_insert_name(endpoints[i], &known.names[1]);
		stuck[i] = POST_SEND(endpoints[i], .peer = 1, .length = 8);
	}
	shift(1, 2);
	for (int i = 0; i < EACH_MAX; i++)
		CHECK(!stuck[i] || !stuck[i]->done);
	capture_start();
	AT(gather(NULL, NULL, 0, progress_all, NULL));
	model_calm();
}
TEST("connection-storm", storm, .ranks = RANKS, .model = true, .extra_deadlines = 5,
     .settings = "FI_MPIVERBS_TIMEOUT=10h");
