/*
 * Times fi_cq_read on an empty queue, for an endpoint with 2 idle local peers and one with 256.
 * Each peer has exchanged a message with it. The two are timed in turns, so noise meets both.
 */
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

#define FEW 2
#define MANY 256
#define ROUNDS 301
#define POLLS 10000

#define TRY(call) check(#call, call)

struct domain {
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
};

static struct fi_info *info;
static struct fid_fabric *fabric;

static void check(const char *text, ssize_t result)
{
	if (result >= 0)
		return;
	fprintf(stderr, "empty-poll: %s: %s\n", text, fi_strerror((int)-result));
	exit(EXIT_FAILURE);
}

static void open_fabric(void)
{
	struct fi_info *hints = fi_allocinfo();

	TRY(hints ? 0 : -FI_ENOMEM);
	hints->caps = FI_MSG;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	TRY(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	TRY(fi_fabric(info->fabric_attr, &fabric, NULL));
	fi_freeinfo(hints);
}

static struct domain open_domain(void)
{
	struct fi_cq_attr queue = {.format = FI_CQ_FORMAT_TAGGED};
	struct domain opened;

	TRY(fi_domain(fabric, info, &opened.domain, NULL));
	TRY(fi_av_open(opened.domain, &(struct fi_av_attr){}, &opened.av, NULL));
	TRY(fi_cq_open(opened.domain, &queue, &opened.cq, NULL));
	return opened;
}

static struct fid_ep *open_endpoint(struct domain domain)
{
	struct fid_ep *endpoint;

	TRY(fi_endpoint(domain.domain, info, &endpoint, NULL));
	TRY(fi_ep_bind(endpoint, &domain.av->fid, 0));
	TRY(fi_ep_bind(endpoint, &domain.cq->fid, FI_TRANSMIT | FI_RECV));
	TRY(fi_enable(endpoint));
	return endpoint;
}

static int poll_once(struct domain domain)
{
	struct fi_cq_tagged_entry entry;
	ssize_t count = fi_cq_read(domain.cq, &entry, 1);

	check("fi_cq_read", count == -FI_EAGAIN ? 0 : count);
	return count > 0;
}

static void pass_message(struct domain from, struct fid_ep *sender, struct domain to,
			 struct fid_ep *receiver)
{
	char name[FI_NAME_MAX];
	size_t size = sizeof(name);
	fi_addr_t address;

	TRY(fi_getname(&receiver->fid, name, &size));
	TRY(fi_av_insert(from.av, name, 1, &address, 0, NULL));
	TRY(fi_recv(receiver, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	TRY(fi_send(sender, NULL, 0, NULL, address, NULL));
	for (int completions = 0; completions < 2;)
		completions += poll_once(from) + poll_once(to);
}

/* The peers have a domain of their own, because a poll drives every endpoint of its domain. */
static struct domain open_with_peers(int count)
{
	struct domain own = open_domain(), others = open_domain();
	struct fid_ep *endpoint = open_endpoint(own);

	while (count--) {
		struct fid_ep *peer = open_endpoint(others);

		pass_message(own, endpoint, others, peer);
		pass_message(others, peer, own, endpoint);
	}
	return own;
}

static double nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double time_polls(struct domain domain)
{
	double start = nanoseconds();

	for (int i = 0; i < POLLS; i++)
		poll_once(domain);
	return (nanoseconds() - start) / POLLS;
}

static int compare(const void *a, const void *b)
{
	double first = *(const double *)a, second = *(const double *)b;

	return (first > second) - (first < second);
}

static double report(int peers, double *times)
{
	qsort(times, ROUNDS, sizeof(*times), compare);
	printf("%3d idle peers: %.1f ns a poll\n", peers, times[ROUNDS / 2]);
	return times[ROUNDS / 2];
}

static void allow_many_descriptors(void)
{
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
}

int main(void)
{
	double few_times[ROUNDS], many_times[ROUNDS], baseline;
	struct domain few, many;

	allow_many_descriptors();
	open_fabric();
	few = open_with_peers(FEW);
	many = open_with_peers(MANY);
	for (int round = 0; round < ROUNDS; round++) {
		few_times[round] = time_polls(few);
		many_times[round] = time_polls(many);
	}
	baseline = report(FEW, few_times);
	printf("%s: ratio %.2f\n", info->fabric_attr->prov_name,
	       report(MANY, many_times) / baseline);
	return 0;
}
