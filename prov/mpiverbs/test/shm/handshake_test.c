/* Who may start a channel, and how one ends. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/settings.h"
#include "pair.h"

#define NOBODY 65534
#define RECORDS 10

static void send_some(struct mv_channel *channel)
{
	for (int i = 0; i < RECORDS; i++)
		send_record(channel, 100);
}

static void crossing_calls_make_one_channel(void **)
{
	send_some(call(&left, &right.link.name));
	send_some(call(&right, &left.link.name));
	STEP_UNTIL(left.received == RECORDS && right.received == RECORDS);
	assert_int_equal(left.link.shm->peers + right.link.shm->peers, 2);
	assert_int_equal(left.failures + right.failures + left.damaged + right.damaged, 0);
}

static bool ends_early;

/* Takes the C library's place, to report the end of a connection before its message. */
ssize_t recvmsg(int connection, struct msghdr *message, int flags)
{
	struct pollfd closed = {connection, POLLRDHUP, 0};

	if (!ends_early)
		return syscall(SYS_recvmsg, connection, message, flags);
	ends_early = false;
	poll(&closed, 1, -1);
	message->msg_controllen = 0;
	return 0;
}

static void a_hello_behind_its_connections_end_is_heard(void **)
{
	ends_early = true;
	send_some(call(&left, &right.link.name));
	STEP_UNTIL(right.received == RECORDS);
	assert_false(ends_early);
}

static void expect_refusal(const char *words)
{
	send_some(call(&left, &right.link.name));
	expect_failure(&left, FI_ECONNREFUSED, words);
	assert_int_equal(right.link.shm->peers, 0);
}

static void another_auth_key_is_refused(void **)
{
	left.link.secret = 1;
	expect_refusal("auth_key");
}

static void another_version_is_refused(void **)
{
	left.link.name.version++;
	expect_refusal("another version");
}

static void a_name_that_nobody_has_fails(void **)
{
	struct mv_name name = right.link.name;

	name.token++;
	call(&left, &name);
	expect_failure(&left, FI_ECONNREFUSED, "closed, or in another network namespace");
}

static void a_silent_peer_is_awaited_while_it_listens(void **)
{
	mv_engine_unwatch(&engine, &right.link.shm->listener);
	call(&left, &right.link.name);
	for (int i = 0; i < 20; i++)
		skip_time(mv_settings.timeout);
	assert_int_equal(left.failures, 0);
	mv_link_close(&right.link);
	skip_time(MV_SECOND);
	expect_failure(&left, FI_ECONNREFUSED, "closed");
}

static void an_address_that_nobody_takes_times_out(void **)
{
	struct mv_channel *channel;
	struct mv_name name = right.link.name;

	name.token++;
	name.flags |= MV_NAME_SOCKADDR;
	assert_int_equal(mv_shm_connect(left.link.shm, &name, true, &channel), 0);
	skip_time(mv_settings.timeout / 2);
	assert_int_equal(left.failures, 0);
	skip_time(mv_settings.timeout);
	expect_failure(&left, FI_ETIMEDOUT, "could not be called");
}

/* Anyone can list this address, without knowing the token. */
static struct sockaddr_un address;
static socklen_t address_size;

static void note_address(const struct side *side)
{
	address_size = sizeof(address);
	assert_int_equal(getsockname(side->link.shm->listener.descriptor,
				     (struct sockaddr *)&address, &address_size),
			 0);
}

/* Returns the connection, or -1. */
static int dial(void)
{
	int connection = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	if (connection < 0)
		return -1;
	return connect(connection, (struct sockaddr *)&address, address_size) ? -1 : connection;
}

/* Sends a hello past the caller's own checks. Returns the connection. */
static int greet(int connection, uint64_t token, int ring)
{
	struct mv_shm_hello hello = {.name = left.link.name, .peer_token = token, .session = 1};

	mv_shm_socket_send(connection, &hello,
			   (struct mv_shm_files){ring, left.link.shm->doorbell_file});
	return connection;
}

static bool has_hung_up(int connection)
{
	return poll(&(struct pollfd){connection, POLLRDHUP, 0}, 1, 0) == 1;
}

/* Closes the ring, and returns what was written there. */
static uint32_t refusal_of(uint64_t token, int ring)
{
	uint32_t refusal = 0;
	int connection;

	note_address(&right);
	connection = greet(dial(), token, ring);
	STEP_UNTIL(has_hung_up(connection));
	assert_int_equal(pread(ring, &refusal, sizeof(refusal), 0), sizeof(refusal));
	close(connection);
	mv_fork_close(ring);
	return refusal;
}

static void only_the_token_lets_a_caller_in(void **)
{
	uint64_t token = right.link.name.token;

	assert_int_equal(refusal_of(token + 1, mv_shm_segment_create(MV_SHM_RING_MAX)),
			 MV_SHM_REFUSED_KEY);
	assert_int_equal(right.link.shm->peers, 0);
	assert_int_equal(refusal_of(token, mv_shm_segment_create(MV_SHM_RING_MAX)), 0);
	assert_int_equal(right.link.shm->peers, 1);
}

static void a_ring_that_could_raise_sigbus_is_refused(void **)
{
	int unsealed = mv_fork_claim(memfd_create("unsealed", 0));
	uint64_t token = right.link.name.token;

	assert_int_equal(ftruncate(unsealed, MV_SHM_RING_MAX), 0);
	assert_int_equal(refusal_of(token, unsealed), MV_SHM_REFUSED_MEMORY);
	assert_int_equal(refusal_of(token, mv_shm_segment_create(MV_SHM_RING_FIRST)),
			 MV_SHM_REFUSED_MEMORY);
	assert_int_equal(right.link.shm->peers, 0);
}

/* How many more calls are to fail. */
static volatile unsigned malloc_failures, watch_failures;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names for --wrap */
void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size);

__attribute__((used)) void *__wrap_malloc(size_t size)
{
	if (!malloc_failures)
		return __real_malloc(size);
	malloc_failures--;
	return NULL;
}
/* NOLINTEND(bugprone-reserved-identifier) */

int epoll_ctl(int epoll, int operation, int descriptor, struct epoll_event *event)
{
	if (operation != EPOLL_CTL_ADD || !watch_failures)
		return (int)syscall(SYS_epoll_ctl, epoll, operation, descriptor, event);
	watch_failures--;
	errno = ENOSPC;
	return -1;
}

/* A caller that is dropped may have sent its hello meanwhile, and would wait for ever. */
static void greet_late_despite(volatile unsigned *failures, unsigned count)
{
	int ring = mv_shm_segment_create(MV_SHM_RING_MAX), connection;

	note_address(&right);
	*failures = count;
	connection = dial();
	STEP_UNTIL(*failures != count);
	greet(connection, right.link.name.token, ring);
	skip_time(MV_SECOND);
	STEP_UNTIL(has_hung_up(connection));
	*failures = 0;
	assert_int_equal(right.link.shm->peers, 1);
	close(connection);
	mv_fork_close(ring);
}

static void a_caller_outlasts_a_want_of_memory(void **)
{
	greet_late_despite(&malloc_failures, 1);
}

static void a_caller_outlasts_a_want_of_watches(void **)
{
	greet_late_despite(&watch_failures, UINT32_MAX);
}

static bool greet_until_hang_up(const struct mv_name *parent)
{
	int connection = greet(dial(), parent->token, mv_shm_segment_create(MV_SHM_RING_MAX));

	return connection >= 0 && poll(&(struct pollfd){connection, POLLRDHUP, 0}, 1, -1) == 1;
}

static bool greet_as_nobody(const struct mv_name *parent)
{
	return !setuid(NOBODY) && greet_until_hang_up(parent);
}

static bool call_as_nobody(const struct mv_name *parent)
{
	struct mv_channel *channel;

	if (setuid(NOBODY) || mv_link_connect(&left.link, parent, &channel))
		return false;
	while (!left.failures)
		step();
	return left.error == FI_EACCES && strstr(left.text, "another user's");
}

static void another_user_cannot_attach(void **)
{
	if (geteuid())
		skip();
	note_address(&right);
	expect_child(start_child(call_as_nobody, &right));
	expect_child(start_child(greet_as_nobody, &right));
	assert_int_equal(right.link.shm->peers, 0);
	expect_child(start_child(greet_until_hang_up, &right));
	assert_int_equal(right.link.shm->peers, 1);
}

static void a_close_loses_nothing(void **)
{
	send_some(join(&left, &right));
	mv_link_close(&left.link);
	expect_failure(&right, FI_ESHUTDOWN, "closed its endpoint");
	assert_int_equal(right.received, RECORDS);
}

static bool send_and_stay(const struct mv_name *parent)
{
	struct mv_channel *channel;

	if (mv_link_connect(&left.link, parent, &channel))
		return false;
	send_some(channel);
	while (!left.failures)
		step();
	return false;
}

static void a_killed_peer_is_noticed(void **)
{
	pid_t child = start_child(send_and_stay, &right);

	STEP_UNTIL(right.received == RECORDS);
	mv_list_first(&right.link.channels, struct mv_channel, member)->awaited++;
	skip_time(MV_SECOND);
	assert_int_equal(right.failures, 0);
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	skip_time(MV_SECOND);
	assert_int_equal(right.failures, 1);
	expect_failure(&right, FI_ECONNRESET, "process has ended");
}

static void a_stopped_peer_is_not_dead(void **)
{
	pid_t child = start_child(send_and_stay, &right);

	STEP_UNTIL(right.received == RECORDS);
	kill(child, SIGSTOP);
	waitpid(child, NULL, WUNTRACED);
	send_some(mv_list_first(&right.link.channels, struct mv_channel, member));
	for (int i = 0; i < 10; i++)
		skip_time(mv_settings.timeout);
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	assert_int_equal(right.failures, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(crossing_calls_make_one_channel),
		PAIR_TEST(a_hello_behind_its_connections_end_is_heard),
		PAIR_TEST(another_auth_key_is_refused),
		PAIR_TEST(another_version_is_refused),
		PAIR_TEST(a_name_that_nobody_has_fails),
		PAIR_TEST(a_silent_peer_is_awaited_while_it_listens),
		PAIR_TEST(an_address_that_nobody_takes_times_out),
		PAIR_TEST(only_the_token_lets_a_caller_in),
		PAIR_TEST(a_ring_that_could_raise_sigbus_is_refused),
		PAIR_TEST(a_caller_outlasts_a_want_of_memory),
		PAIR_TEST(a_caller_outlasts_a_want_of_watches),
		PAIR_TEST(another_user_cannot_attach),
		PAIR_TEST(a_close_loses_nothing),
		PAIR_TEST(a_killed_peer_is_noticed),
		PAIR_TEST(a_stopped_peer_is_not_dead),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
