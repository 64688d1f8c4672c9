/* A poll set makes progress, and names the queues and counters that have news. */
#include "harness/endpoint.h"

/* libfabric 2 deprecates poll sets, and still passes their calls on. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static struct fid_poll *set_open(const struct endpoint *endpoint)
{
	struct fid_poll *set;

	OK(fi_poll_open(endpoint->domain, &(struct fi_poll_attr){}, &set));
	return set;
}

/* A counter's context is its place in the array. */
static void counters(void)
{
	struct endpoint *endpoint = START();
	struct fid_poll *set = set_open(endpoint);
	struct fid_cntr *members[2];
	void *found[2];

	for (size_t i = 0; i < COUNT(members); i++) {
		OK(fi_cntr_open(endpoint->domain, &(struct fi_cntr_attr){}, &members[i],
				&members[i]));
		OK(fi_poll_add(set, &members[i]->fid, 0));
	}
	/* fi_poll(3): the caller's own additions to the successes are no news. */
	OK(fi_cntr_add(members[0], 1));
	EQUAL(fi_poll(set, found, 2), 0);
	OK(fi_cntr_adderr(members[1], 1));
	EQUAL(fi_poll(set, found, 2), 1);
	CHECK(found[0] == &members[1]);
	EQUAL(fi_poll(set, found, 2), 0);

	/* With room for one, a busy member does not hide the other. */
	for (size_t turn = 0; turn < 2; turn++) {
		OK(fi_cntr_adderr(members[0], 1));
		OK(fi_cntr_adderr(members[1], 1));
		EQUAL(fi_poll(set, &found[turn], 1), 1);
	}
	CHECK(found[0] != found[1]);
	for (size_t i = 0; i < COUNT(members); i++) {
		OK(fi_poll_del(set, &members[i]->fid, 0));
		OK(fi_close(&members[i]->fid));
	}
	OK(fi_close(&set->fid));
	FINISH(endpoint);
}
TEST("poll-set/counters", counters, .ranks = 1);

/* A queue has news until it is read. */
static void queue(void)
{
	struct endpoint *endpoint = START();
	struct fid_poll *set = set_open(endpoint);
	struct operation *receive = POST_RECEIVE(endpoint, .peer = !self.rank, .length = 100);
	struct operation *send;
	void *found;

	OK(fi_poll_add(set, &endpoint->rx_cq->fid, 0));
	EQUAL(fi_poll(set, &found, 1), 0);
	QUIET_BARRIER();
	endpoint->only_cq = endpoint->tx_cq;
	send = POST_SEND(endpoint, .peer = !self.rank, .length = 100);
	while (AT(fi_poll(set, &found, 1)) == 0)
		sleep_us(100);
	EQUAL(fi_poll(set, &found, 1), 1);
	endpoint->only_cq = NULL;
	COMPLETE(receive);
	COMPLETE(send);
	EQUAL(fi_poll(set, &found, 1), 0);
	OK(fi_poll_del(set, &endpoint->rx_cq->fid, 0));
	OK(fi_close(&set->fid));
	FINISH(endpoint);
}
TEST("poll-set/queue", queue);

static void refusals(void)
{
	struct endpoint *endpoint = START(), *other = START();
	struct fid_poll *set = set_open(endpoint), *flagged;
	struct fid *member = &AT(counter_open(endpoint, FI_WAIT_NONE))->fid;

	EQUAL(fi_poll_open(endpoint->domain, &(struct fi_poll_attr){1}, &flagged), -FI_EINVAL);
	EQUAL(fi_poll_add(set, &endpoint->av->fid, 0), -FI_EINVAL);
	CHECK(fi_poll_add(set, &other->rx_cq->fid, 0) < 0);
	EQUAL(fi_poll_del(set, member, 0), -FI_EINVAL);
	OK(fi_poll_add(set, member, 0));
	EQUAL(fi_poll_add(set, member, 0), -FI_EALREADY);
	EQUAL(fi_close(member), -FI_EBUSY);
	EQUAL(fi_close(&set->fid), -FI_EBUSY);
	OK(fi_poll_del(set, member, 0));
	OK(fi_close(member));
	OK(fi_close(&set->fid));
	FINISH(other);
	FINISH(endpoint);
}
TEST("poll-set/refusals", refusals, .ranks = 1);
