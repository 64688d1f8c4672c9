/* What both the driver and the model need: the socket's messages, and the GID table. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "abi.h"

union rights {
	struct cmsghdr header;
	char room[CMSG_SPACE(sizeof(int))];
};

int wire_address(struct sockaddr_un *address, const char *folder)
{
	*address = (struct sockaddr_un){.sun_family = AF_UNIX};
	if ((size_t)snprintf(address->sun_path, sizeof(address->sun_path), "%s/socket", folder) <
	    sizeof(address->sun_path))
		return 0;
	errno = ENAMETOOLONG;
	return -1;
}

int wire_connect(void)
{
	const char *folder = getenv("SOFTHCA_FOLDER");
	struct sockaddr_un address;
	int model, status;

	errno = ENOSYS;
	if (!folder || wire_address(&address, folder))
		return -1;
	model = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (model < 0)
		return -1;
	status = TEMP_FAILURE_RETRY(connect(model, (struct sockaddr *)&address, sizeof(address)));
	if (!status)
		return model;
	close(model);
	return -1;
}

ssize_t wire_send(int socket, const void *data, size_t size, int descriptor)
{
	struct iovec part = {(void *)data, size};
	struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
	union rights rights = {};

	if (descriptor >= 0) {
		rights.header.cmsg_len = CMSG_LEN(sizeof(int));
		rights.header.cmsg_level = SOL_SOCKET;
		rights.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&rights.header), &descriptor, sizeof(int));
		message.msg_control = &rights;
		message.msg_controllen = sizeof(rights);
	}
	return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL));
}

ssize_t wire_receive(int socket, void *data, size_t size, int *descriptor)
{
	struct iovec part = {data, size};
	union rights rights;
	struct msghdr message = {.msg_iov = &part,
				 .msg_iovlen = 1,
				 .msg_control = &rights,
				 .msg_controllen = sizeof(rights)};
	ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));

	*descriptor = -1;
	if (got > 0 && message.msg_controllen)
		memcpy(descriptor, CMSG_DATA(&rights.header), sizeof(int));
	return got;
}

int wire_call(int socket, const struct request *request, struct reply *reply, int *descriptor)
{
	if (wire_send(socket, request, sizeof(*request), *descriptor) < 0) {
		*descriptor = -1;
		return errno == EBADF ? EBADF : EIO;
	}
	if (wire_receive(socket, reply, sizeof(*reply), descriptor) != sizeof(*reply))
		return EIO;
	return reply->error;
}

static char *read_whole(int file)
{
	struct stat status;
	char *text = fstat(file, &status) ? NULL : calloc(1, status.st_size + 1);

	if (text && pread(file, text, status.st_size, 0) == status.st_size)
		return text;
	free(text);
	return NULL;
}

int softhca_control(const char *command, char **output)
{
	struct request request = {.call = CALL_CONTROL};
	struct reply reply;
	int model, file = -1, error;

	*output = NULL;
	if ((size_t)snprintf(request.text, sizeof(request.text), "%s", command) >=
	    sizeof(request.text))
		return E2BIG;
	model = wire_connect();
	if (model < 0)
		return errno;
	error = wire_call(model, &request, &reply, &file);
	close(model);
	if (file < 0)
		return error ? error : EMFILE;
	*output = read_whole(file);
	close(file);
	return *output ? error : ENOMEM;
}

unsigned port_ifindex(const struct port_info *port, unsigned interface)
{
	return FIRST_IFINDEX + (port->lid - 1) % MAX_RAILS * (1 + MAX_VLANS) + interface;
}

bool port_gid(const struct port_info *port, unsigned index, struct ibv_gid_entry *entry)
{
	unsigned interface = index < LINK_LOCAL_GIDS ? 0 : (index - LINK_LOCAL_GIDS) / 2;

	if (index >= (port->infiniband ? 1u : LINK_LOCAL_GIDS + 2u * port->interfaces))
		return false;
	*entry = (struct ibv_gid_entry){.gid_index = index, .port_num = 1};
	if (index < LINK_LOCAL_GIDS) {
		entry->gid.global.subnet_prefix = htobe64(0xfe80ul << 48);
		entry->gid.global.interface_id = htobe64(port->guid);
	} else {
		memset(&entry->gid.raw[10], 0xff, 2);
		memcpy(&entry->gid.raw[12], &port->interface[interface].ip, sizeof(in_addr_t));
	}
	if (!port->infiniband) {
		entry->gid_type = index % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
		entry->ndev_ifindex = port_ifindex(port, interface);
	}
	return true;
}
