/*
 * Where finished operations are reported: queues that grow, and counters. api/ wraps them as
 * fid_cq and fid_cntr. All under the engine's lock.
 */
#ifndef MV_PROTO_COMPLETION_H
#define MV_PROTO_COMPLETION_H

#include <rdma/fi_eq.h>

#include "base/list.h"
#include "link/name.h"

struct mv_failure {
	int error;	/* a positive FI code */
	size_t dropped; /* olen */
	/* For FI_EADDRNOTAVAIL under FI_SOURCE_ERR, the sender; else its token is 0. */
	struct mv_name sender;
	char text[];
};

struct mv_completion {
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	struct mv_failure *failure; /* NULL for a success; else whoever takes the entry frees it */
};

struct mv_queue {
	/*
	 * Set by a reader that found the queue empty, for one progress run: successes go straight
	 * into its array until that is full or a failure comes. Equal at other times.
	 */
	struct fi_cq_tagged_entry *direct, *direct_end;
	struct mv_completion *ring;
	size_t head, tail, capacity; /* the capacity is a power of two */
	int bell;		     /* an eventfd to raise once for the next entry, or -1 */
	bool overrun;		     /* an entry was lost for want of memory */
};

struct mv_counter {
	uint64_t successes, failures;
	int bell; /* as in a queue */
	/* If set, each change puts `changed_entry`, which is otherwise unlinked, on this list. */
	struct mv_list *changed_list;
	struct mv_list changed_entry;
};

/* Where one kind of operation reports. Either may be NULL. It outlives the operations. */
struct mv_sink {
	struct mv_queue *queue;
	struct mv_counter *counter;
	bool closing; /* its operations are to be recalled (recall.h) */
};

/* For operations whose end nobody is to hear of. */
extern const struct mv_sink mv_silence;

int mv_queue_init(struct mv_queue *queue, size_t capacity);
void mv_queue_fini(struct mv_queue *queue);

/* The oldest entry, or NULL. Step `head` to take it. */
MV_INLINE struct mv_completion *mv_queue_peek(const struct mv_queue *queue)
{
	return queue->head == queue->tail ? NULL
					  : &queue->ring[queue->head & (queue->capacity - 1)];
}

/* Raises the bell, if one is set, and clears it. */
void mv_bell_ring(int *bell);

/* Adds a success whose entry the caller then fills. */
struct fi_cq_tagged_entry *mv_queue_append(struct mv_queue *queue, fi_addr_t source);

MV_INLINE bool mv_queue_is_direct(const struct mv_queue *queue)
{
	return queue->direct != queue->direct_end;
}

MV_INLINE struct fi_cq_tagged_entry *mv_queue_push(struct mv_queue *queue, fi_addr_t source)
{
	return mv_queue_is_direct(queue) ? queue->direct++ : mv_queue_append(queue, source);
}

/* Call after each change of the counter. */
MV_NOINLINE void mv_counter_notify(struct mv_counter *counter);

MV_INLINE void mv_counter_count(struct mv_counter *counter)
{
	if (counter) {
		counter->successes++;
		if (mv_unlikely(counter->bell >= 0 || counter->changed_list))
			mv_counter_notify(counter);
	}
}

/* Reports a failure to both the queue and the counter. `sender` may be NULL. */
MV_NOINLINE void mv_sink_fail(const struct mv_sink *sink, const struct fi_cq_tagged_entry *entry,
			      int error, size_t dropped, const char *text,
			      const struct mv_name *sender);

#endif
