/*
 * CPU time per operation with 100,000 and with 1,000,000 operations pending, through libfabric's
 * calls on an endpoint that sends to itself. A ratio near 1 means that time is linear in the depth.
 */
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define SMALL_DEPTH 100000
#define LARGE_DEPTH 1000000
#define ITERATIONS 3
#define BATCH_SIZE 64

static struct fid_ep *endpoint;
static struct fid_cq *cq;
static struct fi_context2 contexts[LARGE_DEPTH];
static uint64_t values[LARGE_DEPTH];

static ssize_t require_success(ssize_t result, int line)
{
	if (result < 0) {
		fprintf(stderr, "queue-depth: line %d: %s\n", line, fi_strerror((int)-result));
		exit(EXIT_FAILURE);
	}
	return result;
}
#define REQUIRE(call) require_success(call, __LINE__)

/* The endpoint's own address is index 0 of its address vector. */
static void open_endpoint(void)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	char name[FI_NAME_MAX];

	REQUIRE(hints ? 0 : -FI_ENOMEM);
	hints->caps = FI_TAGGED;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	REQUIRE(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	REQUIRE(fi_fabric(info->fabric_attr, &fabric, NULL));
	REQUIRE(fi_domain(fabric, info, &domain, NULL));
	REQUIRE(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL));
	REQUIRE(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED}, &cq, NULL));
	REQUIRE(fi_endpoint(domain, info, &endpoint, NULL));
	REQUIRE(fi_ep_bind(endpoint, &av->fid, 0));
	REQUIRE(fi_ep_bind(endpoint, &cq->fid, FI_TRANSMIT | FI_RECV));
	REQUIRE(fi_enable(endpoint));
	REQUIRE(fi_getname(&endpoint->fid, name, &(size_t){sizeof(name)}));
	REQUIRE(fi_av_insert(av, name, 1, NULL, 0, NULL));
}

/* `flags` has FI_SEND or FI_RECV. */
static void post_operation(size_t index, uint64_t flags)
{
	struct fi_msg_tagged message = {.msg_iov = &(struct iovec){&values[index], sizeof(*values)},
					.iov_count = 1,
					.tag = index,
					.context = &contexts[index]};

	REQUIRE((flags & FI_SEND ? fi_tsendmsg : fi_trecvmsg)(endpoint, &message,
							      flags & ~(FI_SEND | FI_RECV)));
}

static void post_all(size_t depth, uint64_t flags)
{
	for (size_t i = 0; i < depth; i++)
		post_operation(i, flags);
}

static void read_completions(size_t count)
{
	struct fi_cq_tagged_entry entries[BATCH_SIZE];

	while (count) {
		ssize_t result = fi_cq_read(cq, entries, BATCH_SIZE);

		count -= result == -FI_EAGAIN ? 0 : REQUIRE(result);
	}
}

static void post_receives_first(size_t depth)
{
	post_all(depth, FI_RECV);
	post_all(depth, FI_SEND);
	read_completions(2 * depth);
}

static void post_sends_first(size_t depth)
{
	post_all(depth, FI_SEND | FI_MATCH_COMPLETE);
	post_all(depth, FI_RECV);
	read_completions(2 * depth);
}

static void cancel_receives(size_t depth, bool in_reverse)
{
	post_all(depth, FI_RECV);
	for (size_t i = 0; i < depth; i++) {
		REQUIRE(fi_cancel(&endpoint->fid, &contexts[in_reverse ? depth - 1 - i : i]));
		REQUIRE(fi_cq_readerr(cq, &(struct fi_cq_err_entry){}, 0));
	}
}

static void cancel_in_order(size_t depth)
{
	cancel_receives(depth, false);
}

static void cancel_in_reverse(size_t depth)
{
	cancel_receives(depth, true);
}

/* The lowest of several runs, in nanoseconds per operation. */
static double measure_operation(void (*run)(size_t), size_t depth)
{
	clock_t lowest = 0;

	for (int i = 0; i < ITERATIONS; i++) {
		clock_t start = clock(), elapsed;

		run(depth);
		elapsed = clock() - start;
		lowest = i && lowest < elapsed ? lowest : elapsed;
	}
	return (double)lowest / CLOCKS_PER_SEC * 1e9 / (double)depth;
}

int main(void)
{
	static const struct {
		const char *name;
		void (*run)(size_t depth);
	} benchmarks[] = {
		{"pending-receives", post_receives_first},
		{"pending-sends", post_sends_first},
		{"cancel", cancel_in_order},
		{"cancel-reverse", cancel_in_reverse},
	};

	open_endpoint();
	printf("%-17s %10d %10d  ratio\n", "ns per operation", SMALL_DEPTH, LARGE_DEPTH);
	for (size_t i = 0; i < sizeof(benchmarks) / sizeof(*benchmarks); i++) {
		double small = measure_operation(benchmarks[i].run, SMALL_DEPTH);
		double large = measure_operation(benchmarks[i].run, LARGE_DEPTH);

		printf("%-17s %10.0f %10.0f %6.2f\n", benchmarks[i].name, small, large,
		       large / small);
	}
	return 0;
}
