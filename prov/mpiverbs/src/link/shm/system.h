/* The system calls of the shared-memory link. Failures are negative errno values. */
#ifndef MV_LINK_SHM_SYSTEM_H
#define MV_LINK_SHM_SYSTEM_H

#include <sys/types.h>

#include "link/shm/layout.h"

struct mv_shm_files {
	int ring, doorbell;
};

/* Returns the listener of the endpoint with this token. */
int mv_shm_socket_listen(uint64_t token);

/* Returns a connection. -EACCES: the listener is another user's. -EAGAIN: its backlog is full. */
int mv_shm_socket_call(uint64_t token);

/* Returns a connection. `process` is 0 if we cannot see the caller. -EACCES: another user. */
int mv_shm_socket_accept(int listener, pid_t *process);

int mv_shm_socket_send(int connection, const struct mv_shm_hello *hello, struct mv_shm_files files);

/*
 * -EAGAIN: nothing has come yet. -EMFILE: the hello stays until there are descriptors for it.
 * -ENOMSG: the caller hung up, or sent something else. A short hello is padded with zeros.
 */
int mv_shm_socket_receive(int connection, struct mv_shm_hello *hello, struct mv_shm_files *files);

/* Returns a socket that takes no data, and whose only use is to exist. */
int mv_shm_beacon_open(uint64_t beacon);

/* True only if it is certain. The beacon's owner is not disturbed, and need not be running. */
bool mv_shm_beacon_is_gone(uint64_t beacon);

/* Returns the descriptor of `size` zero bytes that have no name and cannot shrink. */
int mv_shm_segment_create(size_t size);

/* Maps a segment, or with a negative descriptor private memory. Forked children do not get it. */
int mv_shm_segment_map(int descriptor, size_t size, void **memory);

/* NULL is ignored. */
void mv_shm_segment_unmap(void *memory, size_t size);

/* Reads a range of another process, and then the proof. -ESTALE: the cookie is not there. */
int mv_shm_process_read(pid_t process, void *to, uint64_t from, size_t length,
			struct mv_shm_proof proof);

#endif
