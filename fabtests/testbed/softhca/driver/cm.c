/*
 * Programs use the real librdmacm. It talks to the kernel only by writing commands to an event
 * channel's descriptor, so those writes are all that has to be carried to the model.
 */
#include <sys/syscall.h>

#include "driver.h"

#define MAX_DESCRIPTORS 65536

/* The model's handle for each descriptor that is an event channel. */
static _Atomic uint32_t channels[MAX_DESCRIPTORS];
static atomic_bool used;
static typeof(write) *next_write;

__attribute__((constructor)) static void find_next_write(void)
{
	next_write = NEXT(write);
}

void cm_forget_channels(void)
{
	if (used)
		memset((void *)channels, 0, sizeof(channels));
	used = false;
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
	struct request request = {.call = CALL_CREATE_CM_CHANNEL};
	struct rdma_event_channel *channel = malloc(sizeof(*channel));
	struct reply reply;

	if (!channel || call_for_descriptor(&request, &reply, &channel->fd)) {
		free(channel);
		return NULL;
	}
	if (channel->fd >= MAX_DESCRIPTORS) {
		destroy(reply.handle, NULL, NULL);
		close(channel->fd);
		free(channel);
		return fail_with(EMFILE);
	}
	used = true;
	channels[channel->fd] = reply.handle;
	return channel;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	destroy(atomic_exchange(&channels[channel->fd], 0), NULL, NULL);
	close(channel->fd);
	free(channel);
}

static int run_command(int channel, const void *command, size_t size)
{
	struct request request = {.call = CALL_CM, .handle = channels[channel]};
	union cm_command *cm = &request.cm;
	struct reply reply;
	uint64_t response;
	int error;

	memcpy(cm, command, size < sizeof(*cm) ? size : sizeof(*cm));
	if (cm->header.cmd == UCMA_CMD_SET_OPTION) {
		if (cm->set_option.optlen > sizeof(cm->value))
			return errno = EINVAL;
		memcpy(&cm->value, (void *)cm->set_option.optval, cm->set_option.optlen);
	}
	if (cm->header.cmd == UCMA_CMD_GET_EVENT)
		error = call_for_event(channel, &request, &reply);
	else
		error = call(&request, &reply);
	/* The kernel keeps a thread waiting for an event although another has closed the channel.
	 */
	while (error && cm->header.cmd == UCMA_CMD_GET_EVENT && channels[channel] != request.handle)
		pause();
	if (error || !cm->header.out)
		return error;
	/* Every other command with a response has its address first. */
	response =
		cm->header.cmd == UCMA_CMD_CREATE_ID ? cm->create_id.response : cm->query.response;
	size = sizeof(reply) - offsetof(struct reply, word);
	memcpy((void *)response, &reply.word, size < cm->header.out ? size : cm->header.out);
	return 0;
}

ssize_t write(int descriptor, const void *data, size_t size)
{
	if ((unsigned)descriptor < MAX_DESCRIPTORS && channels[descriptor])
		return run_command(descriptor, data, size) ? -1 : (ssize_t)size;
	/* Another library's constructor may run before ours. */
	return next_write ? next_write(descriptor, data, size)
			  : syscall(SYS_write, descriptor, data, size);
}
