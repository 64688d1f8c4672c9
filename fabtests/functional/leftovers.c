/*
 * Pairs of processes are killed at random moments of their lives. They run where the usual places
 * for files and segments are private and empty, so whatever is there afterwards is theirs.
 */
#include <sched.h>
#include <signal.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/endpoint.h"

#define KILLS 100

static const char *const places[] = {"/dev/shm", "/tmp", "/var/tmp", "/run"};

/* Opens, talks and closes until it is killed, or `lives` times. It may well outlive its partner. */
[[noreturn]] static void live(int rank, int partner, int lives)
{
	rank_detach(rank, 2);
	while (lives--) {
		struct endpoint *endpoint = endpoint_open(&(struct options){});

		SYSTEM(send(partner, &endpoint->name, NAME_SIZE, MSG_NOSIGNAL) == NAME_SIZE);
		SYSTEM(recv(partner, &endpoint->names[!rank], NAME_SIZE, MSG_WAITALL) == NAME_SIZE);
		endpoint_insert(endpoint, !rank);
		all_to_all(endpoint, 8);
		all_to_all(endpoint, ZERO_COPY_SIZE);
		endpoint_close(endpoint);
	}
	_exit(0);
}

static void start_pair(pid_t pair[2], int lives)
{
	int sockets[2];

	SYSTEM(!socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	for (int rank = 0; rank < 2; rank++) {
		pair[rank] = child_start();
		if (pair[rank] == 0)
			live(rank, sockets[rank], lives);
	}
	close(sockets[0]);
	close(sockets[1]);
}

static void expect_nothing_left(void)
{
	struct shm_info segments;

	for (size_t i = 0; i < COUNT(places); i++)
		if (directory_entries(places[i]))
			FAIL("a file is left in %s", places[i]);
	SYSTEM(shmctl(0, SHM_INFO, (struct shmid_ds *)&segments) >= 0);
	EQUAL(segments.used_ids, 0);
}

static void isolate(void)
{
	struct fi_param *parameters;
	int count;

	/* This loads the provider, whose file may be in a place that is about to be covered. */
	OK(fi_getparams(&parameters, &count));
	fi_freeparams(parameters);
	for (size_t i = 0; i < COUNT(places); i++)
		mount_private(places[i], "");
	SYSTEM(!unshare(CLONE_NEWIPC));
	SYSTEM(!chdir("/tmp") && !setenv("TMPDIR", "/tmp", 1) && !setenv("HOME", "/tmp", 1));
}

static void leftovers(void)
{
	uint64_t random = self.seed;
	pid_t pair[2];

	isolate();

	/* One whole life shows that the pair works here, and over what time to spread the kills. */
	uint64_t start = now_us();

	start_pair(pair, 1);
	AT(child_expect_success(pair[0]));
	AT(child_expect_success(pair[1]));

	uint64_t life = now_us() - start;

	for (int round = 0; round < KILLS; round++) {
		note("kill %d", round);
		start_pair(pair, INT32_MAX);
		sleep_us(random_below(&random, life + life / 4));
		for (int rank = 0; rank < 2; rank++)
			SYSTEM(!kill(pair[rank], SIGKILL));
		for (int rank = 0; rank < 2; rank++)
			SYSTEM(waitpid(pair[rank], NULL, 0) == pair[rank]);
		expect_nothing_left();
	}
}
TEST("leftovers", leftovers, .ranks = 1, .shared_memory = true, .extra_deadlines = 2);
