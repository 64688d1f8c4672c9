/* An endpoint that sends to itself and posts no receive, with and without the credit for that. */
#include <string.h>

#include "../unit.h"
#include "base/settings.h"
#include "proto/recall.h"
#include "proto/send.h"

static struct mv_engine engine;
static struct mv_proto endpoint;
static struct mv_book book;
static struct mv_mailbox mailbox;
static struct mv_inbox inbox;
static struct mv_queue queue;
static const struct mv_sink sink = {.queue = &queue};
static struct mv_sink context_sink = {.queue = &queue};

static int set_up(void **)
{
	if (mv_settings_read() || mv_engine_open(&engine, false) || mv_queue_init(&queue, 0))
		return -1;
	mv_engine_lock(&engine);
	mv_mailbox_init(&mailbox);
	book = (struct mv_book){};
	inbox = (struct mv_inbox){.mailbox = &mailbox, .receive = sink, .proto = &endpoint};
	endpoint = (struct mv_proto){.book = &book, .inboxes = &inbox, .inbox_count = 1};
	return mv_proto_open(&endpoint, &engine, NULL, NULL, NULL, 0) ||
	       mv_proto_start(&endpoint) || mv_book_insert(&book, &endpoint.link.name);
}

static int tear_down(void **)
{
	mv_proto_close(&endpoint);
	mv_mailbox_fini(&mailbox);
	mv_engine_unlock(&engine);
	mv_engine_close(&engine);
	mv_queue_fini(&queue);
	mv_book_fini(&book);
	return 0;
}

static int send_to_sink(size_t length, uint64_t flags, const struct mv_sink *target)
{
	static char bytes[32 * MV_KIB];

	return mv_send(&endpoint, &(struct mv_transmit){.iov = &(struct iovec){bytes, length},
							.count = 1,
							.length = length,
							.flags = FI_TAGGED | FI_SEND | flags,
							.sink = target});
}

static int send_one(size_t length, uint64_t flags)
{
	return send_to_sink(length, flags, &sink);
}

/* Sends until four windows are held. Returns the failure that has come first, or NULL. */
static const struct mv_failure *flood(size_t length, uint64_t forged_credit)
{
	/* It waits for its match, so it reports the end of the session. */
	assert_int_equal(send_one(0, FI_MATCH_COMPLETE), 0);
	endpoint.peers[0]->credit += forged_credit;
	while (!mv_queue_peek(&queue) && endpoint.held.now < 4 * MV_CREDIT_WINDOW) {
		assert_int_equal(send_one(length, 0), 0);
		mv_engine_pass_time(&engine);
	}
	return mv_queue_peek(&queue) ? mv_queue_peek(&queue)->failure : NULL;
}

static void expect_overdraft(size_t length)
{
	const struct mv_failure *failure = flood(length, 8 * MV_CREDIT_WINDOW);

	assert_non_null(failure);
	assert_int_equal(failure->error, FI_EIO);
	assert_non_null(strstr(failure->text, "credit"));
	assert_true(endpoint.held.now <= MV_CREDIT_WINDOW + MV_LONG_CHARGE + length);
}

static void short_messages_cannot_overdraw(void **)
{
	expect_overdraft(1000);
}

static void long_messages_cannot_overdraw(void **)
{
	expect_overdraft(20000);
}

static void a_loan_is_no_overdraft(void **)
{
	assert_null(flood(1000, 0));
}

/* No timer runs: only the transport is polled. Returns the bytes held once the sender is stuck. */
static size_t inject_without_timers(void)
{
	for (bool busy = true; busy;) {
		int error = send_one(1000, FI_INJECT);

		assert_true(!error || error == -FI_EAGAIN);
		busy = mv_link_progress(&endpoint.link) || !error;
	}
	return endpoint.held.now;
}

static void credit_is_granted_at_once_up_to_the_budget(void **)
{
	const size_t budget = 8 * MV_MIB;

	mv_settings.unexpected_budget = budget;
	assert_int_equal(send_one(0, FI_COMPLETION), 0);
	while (!mv_queue_peek(&queue))
		mv_engine_pass_time(&engine);
	assert_in_range(inject_without_timers(), budget, budget + MV_CREDIT_WINDOW);
	assert_true(endpoint.held.has_warned);
}

/* Of a closing context's queued sends, those after its last one without a completion are dropped.
 */
static void closing_context_keeps_no_queued_send(void **)
{
	assert_int_equal(send_one(0, 0), 0);
	endpoint.peers[0]->credit = 0;
	assert_int_equal(send_to_sink(1, FI_COMPLETION, &context_sink), 0);
	assert_int_equal(send_to_sink(2, 0, &context_sink), 0);
	assert_int_equal(send_to_sink(4, FI_COMPLETION, &context_sink), 0);
	assert_int_equal(send_one(8, 0), 0);
	context_sink.closing = true;
	mv_recall(&endpoint);
	while (!mv_peer_is_flushed(endpoint.peers[0]) ||
	       endpoint.counts.received < endpoint.counts.sent)
		mv_engine_pass_time(&engine);
	assert_int_equal(endpoint.held.now, 4 * MV_MESSAGE_CHARGE + 1 + 2 + 8);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(short_messages_cannot_overdraw, set_up, tear_down),
		cmocka_unit_test_setup_teardown(long_messages_cannot_overdraw, set_up, tear_down),
		cmocka_unit_test_setup_teardown(a_loan_is_no_overdraft, set_up, tear_down),
		cmocka_unit_test_setup_teardown(credit_is_granted_at_once_up_to_the_budget, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(closing_context_keeps_no_queued_send, set_up,
						tear_down),
	};

	clear_environment();
	alarm(WATCHDOG);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
