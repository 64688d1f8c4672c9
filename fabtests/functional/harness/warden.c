/* A warden runs one rank, kills it when the hub hangs up, and reports how it ended. */
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launch.h"

/* Returns whether the rank ended by itself. */
static bool watch(pid_t rank, int channel, int *status)
{
	struct pollfd events[] = {{.fd = syscall(SYS_pidfd_open, rank, 0), .events = POLLIN},
				  {.fd = channel, .events = POLLRDHUP}};

	if (events[0].fd < 0 || poll(events, COUNT(events), -1) < 0)
		die("watching a rank");
	if (!events[0].revents)
		kill(rank, SIGKILL);
	waitpid(rank, status, 0);
	return events[0].revents;
}

static void judge(struct result *result, bool ended, int status)
{
	result->verdict = !ended ? STOPPED : status ? FAILED : PASSED;
	if (!ended)
		snprintf(result->text, TEXT_SIZE, "waiting");
	else if (WIFSIGNALED(status))
		snprintf(result->text, TEXT_SIZE, "%s", strsignal(WTERMSIG(status)));
	else
		snprintf(result->text, TEXT_SIZE, "exit status %d", WEXITSTATUS(status));
}

static void add_whereabouts(struct testament *testament)
{
	char *text = testament->result.text;
	size_t used = strlen(text);

	if (testament->file && testament->result.verdict != SKIPPED)
		snprintf(text + used, TEXT_SIZE - used, " (after %s:%d%s%s)",
			 basename(testament->file), testament->line, *testament->note ? ", " : "",
			 testament->note);
}

static void supervise(const struct order *order, int channel, struct testament *testament)
{
	if (test_at(order->test)->pid_namespaces && unshare(CLONE_NEWPID)) {
		testament->result.verdict = SKIPPED;
		snprintf(testament->result.text, TEXT_SIZE, "no pid namespace: %s",
			 strerror(errno));
		return;
	}

	pid_t rank = child_start();
	int status;

	if (rank == 0)
		rank_run(order, channel, testament);

	bool ended = watch(rank, channel, &status);

	if (!testament->decided)
		judge(&testament->result, ended, testament->dying ? 0 : status);
	add_whereabouts(testament);
}

[[noreturn]] static void warden_run(const struct sockaddr_in *hub, const struct order *order)
{
	struct testament *testament = mmap(NULL, sizeof(*testament), PROT_READ | PROT_WRITE,
					   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int channel = channel_connect(hub);

	if (testament == MAP_FAILED)
		die("mmap");
	channel_send(channel, FRAME_ORDER, order, sizeof(*order));
	supervise(order, channel, testament);
	channel_send(channel, FRAME_RESULT, &testament->result, sizeof(testament->result));
	_exit(0);
}

void warden_start(const struct sockaddr_in *hub, const struct order *order)
{
	while (waitpid(-1, NULL, WNOHANG) > 0)
		;

	pid_t warden = fork();

	if (warden < 0)
		die("fork");
	if (warden == 0)
		warden_run(hub, order);
}
