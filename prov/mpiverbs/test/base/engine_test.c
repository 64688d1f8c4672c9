/* The engine's lock and the service thread. A wait that never ends meets the watchdog. */
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "../unit.h"
#include "base/service.h"
#include "base/settings.h"

#define AWAIT(condition)     \
	while (!(condition)) \
	mv_nap()

static struct mv_engine engine;
static size_t descriptors;

static struct {
	struct mv_client client;
	struct mv_watch watch;
	atomic_uint work, ticks, arms, events, goodbyes_needed;
	_Atomic uint64_t due;
	atomic_bool takes_signals;
	unsigned guarded; /* by the engine's lock alone */
} probe;

static bool progress([[maybe_unused]] struct mv_client *client)
{
	if (!probe.work)
		return false;
	probe.work--;
	return true;
}

static uint64_t tick([[maybe_unused]] struct mv_client *client, uint64_t now)
{
	probe.ticks++;
	if (now >= probe.due)
		probe.due = MV_NEVER;
	return probe.due;
}

static void arm([[maybe_unused]] struct mv_client *client)
{
	probe.arms++;
}

static bool settle([[maybe_unused]] struct mv_client *client)
{
	if (probe.goodbyes_needed)
		probe.goodbyes_needed--;
	return !probe.goodbyes_needed;
}

static void readable(struct mv_watch *watch)
{
	eventfd_t count;
	sigset_t blocked;

	pthread_sigmask(SIG_BLOCK, NULL, &blocked);
	probe.takes_signals = !sigismember(&blocked, SIGINT) || !sigismember(&blocked, SIGUSR1);
	if (!eventfd_read(watch->descriptor, &count))
		probe.events += count;
}

/* A state makes the lock biased. */
static int open_engine(void **state)
{
	int error;

	alarm(WATCHDOG);
	mv_settings.tick = MV_MILLISECOND;
	mv_settings.timeout = WATCHDOG * MV_SECOND;
	descriptors = count_descriptors();
	probe = (typeof(probe)){
		.client = {.progress = progress, .tick = tick, .arm = arm, .settle = settle},
		.watch = {eventfd(0, 0), readable},
		.due = MV_NEVER};
	if (mv_engine_open(&engine, *state != NULL))
		return -1;
	mv_engine_lock(&engine);
	mv_list_append(&engine.clients, &probe.client.member);
	error = mv_engine_watch(&engine, &probe.watch);
	mv_engine_unlock(&engine);
	return error;
}

static int close_engine(void **)
{
	mv_engine_close(&engine);
	close(probe.watch.descriptor);
	return count_descriptors() == descriptors ? 0 : -1;
}

static void poll_once(void)
{
	mv_engine_enter(&engine);
	mv_engine_progress(&engine);
	mv_engine_leave(&engine);
}

/* Leaves time for another holder of the lock to be overwritten. */
static void increment(void)
{
	unsigned before = probe.guarded;

	for (volatile int delay = 0; delay < 200; delay++)
		continue;
	probe.guarded = before + 1;
}

static void *make_control_calls(void *done)
{
	for (int call = 0; call < 500; call++) {
		mv_engine_lock(&engine);
		increment();
		mv_engine_unlock(&engine);
		mv_nap();
	}
	*(atomic_bool *)done = true;
	return NULL;
}

static void contend(void)
{
	atomic_bool done = false;
	unsigned data_calls = 0;
	pthread_t thread;

	probe.guarded = 0;
	thread = start_thread(make_control_calls, &done);
	for (; !atomic_load(&done); data_calls++) {
		mv_engine_enter(&engine);
		increment();
		mv_engine_leave(&engine);
	}
	pthread_join(thread, NULL);
	assert_int_equal(probe.guarded, data_calls + 500);
}

static void lock_excludes_and_starves_nobody(void **)
{
	AWAIT(!engine.biased || __atomic_load_n(&engine.registered, __ATOMIC_ACQUIRE));
	contend();
	/* As if the registration were still under way, or had been refused. */
	mv_engine_lock(&engine);
	engine.registered = false;
	mv_engine_unlock(&engine);
	contend();
	assert_true(engine.revoked);
}

static void *try_to_seize(void *)
{
	assert_false(mv_engine_seize(&engine, mv_now() + MV_MILLISECOND));
	return NULL;
}

static void seizing_gives_up_at_the_deadline(void **)
{
	mv_engine_enter(&engine);
	pthread_join(start_thread(try_to_seize, NULL), NULL);
	mv_engine_leave(&engine);
	assert_true(mv_engine_seize(&engine, MV_NEVER));
	mv_engine_unlock(&engine);
}

/* The later rounds find the thread asleep, with no event to wake it. */
static void thread_finishes_what_the_application_left(void **)
{
	for (int round = 0; round < 3; round++) {
		unsigned arms;

		mv_engine_enter(&engine);
		arms = probe.arms;
		probe.work = 1000;
		mv_engine_leave(&engine);
		AWAIT(!probe.work && probe.arms > arms);
	}
}

static void resting_hands_over_without_a_tick(void **)
{
	mv_engine_close(&engine);
	mv_settings.tick = 10 * WATCHDOG * MV_SECOND;
	assert_int_equal(mv_engine_open(&engine, engine.biased), 0);
	mv_engine_lock(&engine);
	mv_list_append(&engine.clients, &probe.client.member);
	mv_engine_unlock(&engine);
	for (int round = 0; round < 3; round++) {
		mv_engine_enter(&engine);
		probe.work = 10;
		mv_engine_rest(&engine);
		mv_engine_leave(&engine);
		AWAIT(!probe.work);
	}
}

static void timers_run_with_and_without_polling(void **)
{
	while (probe.ticks < 5)
		poll_once();
	mv_engine_enter(&engine);
	probe.due = mv_now() + 20 * MV_MILLISECOND;
	mv_engine_leave(&engine);
	AWAIT(probe.due == MV_NEVER);
}

static void watches_are_answered_with_signals_blocked(void **)
{
	eventfd_write(probe.watch.descriptor, 1);
	while (probe.events < 1)
		poll_once();
	AWAIT(__atomic_load_n(&engine.absent, __ATOMIC_RELAXED));
	eventfd_write(probe.watch.descriptor, 1);
	AWAIT(probe.events == 2);
	assert_false(probe.takes_signals);
}

static void lingering_ends_when_settled_or_out_of_time(void **)
{
	mv_engine_lock(&engine);
	probe.goodbyes_needed = 5;
	assert_true(mv_engine_linger(&engine, &probe.client));
	assert_int_equal(probe.goodbyes_needed, 0);
	probe.goodbyes_needed = UINT32_MAX;
	mv_settings.timeout = MV_MILLISECOND;
	assert_false(mv_engine_linger(&engine, &probe.client));
	mv_engine_unlock(&engine);
}

static void exit_waits_until_settled_or_out_of_time(void **)
{
	probe.goodbyes_needed = 5;
	mv_service_finish();
	assert_int_equal(probe.goodbyes_needed, 0);
	probe.goodbyes_needed = UINT32_MAX;
	mv_settings.timeout = MV_MILLISECOND;
	mv_service_finish();
	assert_int_not_equal(probe.goodbyes_needed, 0);
}

static void *exit_in_child(void *)
{
	mv_service_finish();
	assert_int_equal(probe.goodbyes_needed, 5);
	return NULL;
}

static void child_says_no_goodbye(void **)
{
	probe.goodbyes_needed = 5;
	finish_child(start_child(exit_in_child, NULL));
	eventfd_write(probe.watch.descriptor, 1);
	AWAIT(probe.events);
}

#define BOTH_LOCKS(name)                                              \
	{#name "/biased", name, open_engine, close_engine, &engine},  \
	{                                                             \
		#name "/mutex", name, open_engine, close_engine, NULL \
	}

int main(void)
{
	const struct CMUnitTest tests[] = {
		BOTH_LOCKS(lock_excludes_and_starves_nobody),
		BOTH_LOCKS(seizing_gives_up_at_the_deadline),
		BOTH_LOCKS(thread_finishes_what_the_application_left),
		BOTH_LOCKS(resting_hands_over_without_a_tick),
		BOTH_LOCKS(timers_run_with_and_without_polling),
		BOTH_LOCKS(watches_are_answered_with_signals_blocked),
		BOTH_LOCKS(lingering_ends_when_settled_or_out_of_time),
		BOTH_LOCKS(exit_waits_until_settled_or_out_of_time),
		BOTH_LOCKS(child_says_no_goodbye),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
