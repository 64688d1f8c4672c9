/* Several threads in one rank, on one FI_THREAD_SAFE endpoint or on one endpoint each. */
#include <malloc.h>
#include <pthread.h>

#include "harness/endpoint.h"

#define THREADS 8
#define ROUNDS 60

struct worker {
	pthread_t thread;
	struct endpoint *endpoint;
	uint64_t tag;
};

/* Each thread talks to its twin in the other rank. Any thread may read its completions. */
static void *converse(void *argument)
{
	const struct worker *worker = argument;
	uint64_t random = self.seed + worker->tag;

	for (uint64_t round = 0; round < ROUNDS; round++) {
		size_t length = random_below(&random, round % 10 ? 300 : RENDEZVOUS_SIZE);
		uint64_t id = (round * THREADS + worker->tag) * 2;
		struct operation *send =
			POST_SEND(worker->endpoint, .peer = !self.rank, .length = length,
				  .tag = worker->tag, .id = id + self.rank);

		RECEIVE(worker->endpoint, .peer = !self.rank, .length = length, .tag = worker->tag,
			.id = id + !self.rank);
		COMPLETE(send);
	}
	return NULL;
}

/* Freed buffers go back to the kernel at once, so threads unmap under each other's transfers. */
static void run_workers(struct worker workers[THREADS], void *(*work)(void *))
{
	mallopt(M_MMAP_THRESHOLD, 4096);
	mallopt(M_TRIM_THRESHOLD, 0);
	for (int i = 0; i < THREADS; i++) {
		workers[i].tag = i;
		OK(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	}
	for (int i = 0; i < THREADS; i++)
		OK(pthread_join(workers[i].thread, NULL));
}

static void shared_endpoint(void)
{
	struct endpoint *endpoint = START(.thread_safe = true);
	struct worker workers[THREADS];

	EQUAL(endpoint->info->domain_attr->threading, FI_THREAD_SAFE);
	for (int i = 0; i < THREADS; i++)
		workers[i].endpoint = endpoint;
	run_workers(workers, converse);
	FINISH(endpoint);
}
TEST("threads/shared-endpoint", shared_endpoint);

static void private_domains(void)
{
	struct worker workers[THREADS];

	for (int i = 0; i < THREADS; i++)
		workers[i].endpoint = START();
	run_workers(workers, converse);
	for (int i = 0; i < THREADS; i++)
		FINISH(workers[i].endpoint);
}
TEST("threads/private-domains", private_domains);

static void *add_and_access(void *argument)
{
	const struct worker *worker = argument;

	for (uint64_t round = 0; round < ROUNDS / 4; round++) {
		struct endpoint *endpoint = worker->endpoint;
		struct request access = {.peer = !self.rank,
					 .rma = true,
					 .length = round * round * 1000,
					 .id = round * THREADS + worker->tag};
		char *memory = allocate(access.length + 8);
		struct fid_mr *mr;
		struct place mine =
			AT(memory_register(endpoint, memory, access.length + 8, READ_WRITE, &mr));
		struct request swap = {.peer = !self.rank,
				       .tag = worker->tag,
				       .length = sizeof(mine),
				       .buffer = &mine,
				       .prefilled = true};

		COMPLETE(POST(endpoint, &swap, true));
		swap.buffer = &access.at;
		EQUAL(WAIT(POST(endpoint, &swap, false)), 0);
		EQUAL(FETCH(endpoint, !self.rank, access.at, FI_SUM, 7), 0);
		COMPLETE(POST(endpoint, &access, true));
		COMPLETE(POST(endpoint, &access, false));
		SEND(endpoint, .peer = !self.rank, .tag = worker->tag);
		RECEIVE(endpoint, .peer = !self.rank, .tag = worker->tag);
		OK(fi_close(&mr->fid));
		free(memory);
	}
	return NULL;
}

/* Half of the threads share an endpoint. All open and close regions while the others use theirs. */
static void one_sided(void)
{
	struct worker workers[THREADS];

	for (int i = 0; i < THREADS; i++)
		workers[i].endpoint =
			i > THREADS / 2 ? workers[i - 1].endpoint
					: START(.caps = ONE_SIDED, .tx_flags = FI_DELIVERY_COMPLETE,
						.thread_safe = i == THREADS / 2);
	run_workers(workers, add_and_access);
	for (int i = 0; i <= THREADS / 2; i++)
		FINISH(workers[i].endpoint);
}
TEST("threads/one-sided", one_sided);

static _Atomic bool conversing = true;

static void *edit_addresses(void *argument)
{
	struct endpoint *endpoint = argument;

	while (conversing) {
		fi_addr_t address = endpoint_insert_name(endpoint, &endpoint->name);

		OK(fi_av_remove(endpoint->av, &address, 1, 0));
		sleep_us(100);
	}
	return NULL;
}

/* Control calls are thread-safe even under FI_THREAD_DOMAIN. */
static void control_calls(void)
{
	struct worker worker = {.endpoint = AT(endpoint_open(&(struct options){}))};

	endpoint_swap_names(worker.endpoint);
	endpoint_insert(worker.endpoint, !self.rank);
	OK(pthread_create(&worker.thread, NULL, edit_addresses, worker.endpoint));
	for (; worker.tag < THREADS; worker.tag++)
		converse(&worker);
	conversing = false;
	OK(pthread_join(worker.thread, NULL));
	FINISH(worker.endpoint);
}
TEST("threads/control-calls", control_calls);
