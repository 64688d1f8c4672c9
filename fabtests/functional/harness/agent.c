/* The agent starts ranks on the other node. One serves a whole run, as remote shells are slow. */
#include <arpa/inet.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launch.h"

static void put_quoted(FILE *stream, const char *word)
{
	fputs(" '", stream);
	for (; *word; word++) {
		if (*word == '\'')
			fputs("'\\'", stream);
		fputc(*word, stream);
	}
	fputc('\'', stream);
}

/* Remote shells do not carry the environment over, so the command does. */
static char *agent_command(const struct sockaddr_in *hub)
{
	char *program = realpath("/proc/self/exe", NULL), *command;
	size_t size;
	FILE *stream = open_memstream(&command, &size);

	if (!program || !stream)
		die("composing the remote command");
	fputs("env", stream);
	for (char **entry = environ; *entry; entry++)
		if (!strncmp(*entry, "FI_", 3) || !strncmp(*entry, "LD_", 3))
			put_quoted(stream, *entry);
	put_quoted(stream, program);
	fprintf(stream, " --address %s --agent %d", inet_ntoa(hub->sin_addr), ntohs(hub->sin_port));
	fclose(stream);
	free(program);
	return command;
}

void agent_start(struct hub *hub, const char *remote)
{
	hub->launcher = fork();
	if (hub->launcher < 0)
		die("fork");
	if (hub->launcher == 0) {
		dup2(STDERR_FILENO, STDOUT_FILENO);
		execl("/bin/sh", "sh", "-c", "eval \"$1\" '\"$2\"'", "sh", remote,
		      agent_command(&hub->address), (char *)NULL);
		die("/bin/sh");
	}
	hub->agent = channel_accept(hub->listener, hub->order.deadline);
	if (hub->agent < 0)
		die("waiting for the --remote command to call back");
}

void agent_stop(struct hub *hub)
{
	close(hub->agent);
	waitpid(hub->launcher, NULL, 0);
}

void agent_serve(const struct sockaddr_in *hub)
{
	int channel = channel_connect(hub);
	struct order order;

	while (channel_read_order(channel, &order))
		warden_start(hub, &order);
}
