/* Windows: the memory regions of a domain that peers may read and write. */
#ifndef MV_PROTO_WINDOW_H
#define MV_PROTO_WINDOW_H

#include "base/ids.h"
#include "link/link.h"
#include "proto/completion.h"
#include "proto/wire.h"

struct mv_windows {
	struct mv_ids ids; /* zeroed at first; mv_ids_fini at the end */
	struct mv_nics *nics;
	/* Keys are the user's and addresses are offsets, also at our peers. No RDMA is used. */
	bool scalable;
	void *by_key; /* if so, a tsearch tree of the windows' keys */
};

struct mv_window {
	char *base;
	size_t length;
	uint64_t access; /* FI_REMOTE_READ, FI_REMOTE_WRITE */
	uint64_t key;
	uint32_t id;
	struct mv_counter *counter; /* of remote writes; api/ may set it at any time */
	struct mv_windows *windows;
	void *registration;
	struct mv_list readers, writers; /* struct mv_window_link, of transfers under way */
};

struct mv_window_link {
	struct mv_list member;
	struct mv_window_use *use;
};

/* Marks a transfer that reads or writes windows. */
struct mv_window_use {
	uint32_t id[MV_SEGMENTS_MAX];
	uint8_t count;
	uint8_t link_count; /* 0, or `count` while it is attached to its windows */
	uint16_t inbox;
	struct mv_window_link link[MV_SEGMENTS_MAX];
};

/*
 * `counted`: remote accesses may have to be counted (FI_RMA_EVENT), so none may bypass the CPU.
 * `window` is zeroed, but for its key where the user chooses that, and stays where it is until
 * closed.
 */
int mv_window_open(struct mv_window *window, struct mv_windows *windows, const void *base,
		   size_t length, uint64_t access, bool counted);

/* No peer touches the memory after this; transfers under way end or fail. Needs mv_engine_lock. */
void mv_window_close(struct mv_window *window);

/* The calls below are for proto/ itself. */

struct mv_buffer;
struct mv_proto;

/*
 * A key of ours is the window's ID above the NIC's own key, which is 0 where RDMA may not reach it.
 * The ID is mixed into the lower half, so that the NIC refuses a key with either half wrong.
 */
MV_INLINE uint32_t mv_window_nic_key(uint64_t key)
{
	return (uint32_t)key ^ (uint32_t)(key >> 32) * UINT32_C(0x9e3779b1);
}

/* Checks a peer's segments, and turns them into a buffer and the IDs in `use`. */
enum mv_refusal mv_window_resolve(const struct mv_windows *windows,
				  const struct mv_wire_access *request, uint64_t access,
				  struct mv_buffer *buffer, struct mv_window_use *use);

/* Lists a transfer that has just been resolved with its windows, so that a close can stop it. */
void mv_window_attach(struct mv_windows *windows, struct mv_window_use *use, bool writes);

MV_INLINE void mv_window_detach(struct mv_window_use *use)
{
	while (use->link_count)
		mv_list_unlink(&use->link[--use->link_count].member);
}

/* Count a finished access on the inbox's counter; a write also on those of its windows. */
void mv_window_count_read(const struct mv_proto *proto, const struct mv_window_use *use);
/* To the inbox, an atomic that `fetches` is a read, as fi_endpoint(3) has it. */
void mv_window_count_write(const struct mv_proto *proto, const struct mv_window_use *use,
			   bool fetches);

#endif
