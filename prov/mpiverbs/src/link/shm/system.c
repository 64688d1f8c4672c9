/* Sockets are abstract and segments are memfds, so nothing outlives the processes that use it. */
#include "link/shm/system.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/fork.h"

#define SPECK_ROUNDS 32

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(struct mv_shm_files))];
};

static void speck_round(uint64_t *left, uint64_t *right, uint64_t key)
{
	*left = ((*left >> 8 | *left << 56) + *right) ^ key;
	*right = (*right << 3 | *right >> 61) ^ *left;
}

/* Socket names are public. This enciphers zeros with Speck128, keyed by the secret. */
static uint64_t disguise(uint64_t secret)
{
	uint64_t left = 0, right = 0, schedule = 0;

	for (uint64_t round = 0; round < SPECK_ROUNDS; round++) {
		speck_round(&left, &right, secret);
		speck_round(&schedule, &secret, round);
	}
	return left;
}

/* Returns the result of a call that set errno, after closing the descriptor. */
static int give_up(int descriptor)
{
	int error = -errno;

	mv_fork_close(descriptor);
	return error;
}

/* Returns a new socket that is bound or connected to the address that `secret` stands for. */
static int open_socket(int type, uint64_t secret, bool bound)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	int length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1,
			      "mpiverbs-%016" PRIx64, disguise(secret));
	socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 + length;
	int descriptor = mv_fork_claim(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));

	if (descriptor < 0 || (bound ? bind(descriptor, (struct sockaddr *)&address, size)
				     : connect(descriptor, (struct sockaddr *)&address, size)))
		return give_up(descriptor);
	return descriptor;
}

/* Returns the connection if its other end is our user's, and closes it otherwise. */
static int check_user(int connection, pid_t *process)
{
	struct ucred other;
	socklen_t size = sizeof(other);

	if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &other, &size))
		return give_up(connection);
	if (other.uid != geteuid()) {
		mv_fork_close(connection);
		return -EACCES;
	}
	*process = other.pid;
	return connection;
}

int mv_shm_socket_listen(uint64_t token)
{
	int listener = open_socket(SOCK_SEQPACKET, token, true);

	return listener >= 0 && listen(listener, INT_MAX) ? give_up(listener) : listener;
}

int mv_shm_socket_call(uint64_t token)
{
	int connection = open_socket(SOCK_SEQPACKET, token, false);
	pid_t process;

	return connection < 0 ? connection : check_user(connection, &process);
}

int mv_shm_socket_accept(int listener, pid_t *process)
{
	int connection = mv_fork_claim(accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));

	return connection < 0 ? -errno : check_user(connection, process);
}

static struct msghdr message_of(struct iovec *data, union control *control)
{
	return (struct msghdr){.msg_iov = data,
			       .msg_iovlen = 1,
			       .msg_control = control,
			       .msg_controllen = sizeof(*control)};
}

int mv_shm_socket_send(int connection, const struct mv_shm_hello *hello, struct mv_shm_files files)
{
	struct iovec data = {(void *)hello, sizeof(*hello)};
	union control control = {};
	struct msghdr message = message_of(&data, &control);

	control.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof(files)),
					  .cmsg_level = SOL_SOCKET,
					  .cmsg_type = SCM_RIGHTS};
	memcpy(control.bytes + CMSG_LEN(0), &files, sizeof(files));
	return sendmsg(connection, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int mv_shm_socket_receive(int connection, struct mv_shm_hello *hello, struct mv_shm_files *files)
{
	struct iovec data = {memset(hello, 0, sizeof(*hello)), sizeof(*hello)};
	union control control = {};
	struct msghdr message;
	ssize_t length = 0;

	/*
	 * Only a peek: a read would drop the descriptors that we have no room for. Linux reports
	 * the end if the caller both sends and closes during the call, so only a second end is
	 * believed.
	 */
	for (int ends = 0; !length && ends < 2; ends++) {
		message = message_of(&data, &control);
		length = recvmsg(connection, &message, MSG_PEEK | MSG_CMSG_CLOEXEC);
	}
	if (length < 0)
		return errno == EAGAIN ? -EAGAIN : -ENOMSG;
	*files = (struct mv_shm_files){-1, -1};
	if (control.header.cmsg_type == SCM_RIGHTS)
		memcpy(files, control.bytes + CMSG_LEN(0), control.header.cmsg_len - CMSG_LEN(0));
	mv_fork_claim(files->ring);
	if (mv_fork_claim(files->doorbell) >= 0)
		return 0;
	mv_fork_close(files->ring);
	return message.msg_flags & MSG_CTRUNC ? -EMFILE : -ENOMSG;
}

int mv_shm_beacon_open(uint64_t beacon)
{
	int descriptor = open_socket(SOCK_DGRAM, beacon, true);

	return descriptor >= 0 && shutdown(descriptor, SHUT_RD) ? give_up(descriptor) : descriptor;
}

bool mv_shm_beacon_is_gone(uint64_t beacon)
{
	int result = open_socket(SOCK_DGRAM, beacon, false);

	mv_fork_close(result);
	return result == -ECONNREFUSED;
}

int mv_shm_segment_create(size_t size)
{
	int descriptor = mv_fork_claim(memfd_create("mpiverbs", MFD_CLOEXEC | MFD_ALLOW_SEALING));

	if (descriptor < 0 || ftruncate(descriptor, (off_t)size) ||
	    fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		return give_up(descriptor);
	return descriptor;
}

/* A touch beyond the end of a file would raise SIGBUS. */
static bool keeps_size(int descriptor, size_t size)
{
	int seals = fcntl(descriptor, F_GET_SEALS);
	struct stat status;

	return seals >= 0 && (seals & F_SEAL_SHRINK) && !fstat(descriptor, &status) &&
	       (size_t)status.st_size >= size;
}

int mv_shm_segment_map(int descriptor, size_t size, void **memory)
{
	int kind = descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
	void *start;

	if (descriptor >= 0 && !keeps_size(descriptor, size))
		return -EBADF;
	start = mmap(NULL, size, PROT_READ | PROT_WRITE, kind, descriptor, 0);
	if (start == MAP_FAILED)
		return -errno;
	madvise(start, size, MADV_DONTFORK);
	*memory = start;
	return 0;
}

void mv_shm_segment_unmap(void *memory, size_t size)
{
	if (memory)
		munmap(memory, size);
}

static struct iovec remote_range(uint64_t address, size_t length)
{
	return (struct iovec){(void *)(uintptr_t)address, length};
}

int mv_shm_process_read(pid_t process, void *to, uint64_t from, size_t length,
			struct mv_shm_proof proof)
{
	uint64_t cookie = 0;
	struct iovec local[] = {{to, length}, {&cookie, sizeof(cookie)}};
	struct iovec remote[] = {remote_range(from, length),
				 remote_range(proof.address, sizeof(cookie))};
	ssize_t result = process_vm_readv(process, local, 2, remote, 2, 0);

	if (result < 0)
		return -errno;
	if ((size_t)result < length + sizeof(cookie))
		return -EFAULT;
	return cookie == proof.cookie ? 0 : -ESTALE;
}
