/*
 * The checked MPI program. Every rank runs every case, mostly sending to the next rank of a ring
 * while it receives from the previous one, so any number of ranks will do. Each message has its own
 * contents, every byte is compared, and the first mismatch aborts the job.
 */
#ifndef MPI_CHECK_H
#define MPI_CHECK_H

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define WORLD MPI_COMM_WORLD
#define GUARD_SIZE 64

struct job {
	int rank;
	int ranks;
	int next;
	int previous;
	size_t max_size;
	int updates; /* that each rank makes to a shared counter */
	const char *stop_file;
	const char *current_case;
};

extern struct job job;

[[noreturn]] void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define REQUIRE(condition) \
	((condition) ? (void)0 : fail("%s:%d: %s is false", __FILE__, __LINE__, #condition))

/* Zeroed, and never NULL. */
void *allocate(size_t size);

/* The contents of a message follow from its sender, its tag and its size. */
void pattern_fill(void *data, size_t size, int sender, int tag);
void pattern_verify(const void *data, size_t size, int sender, int tag);

/* A message from this rank, or room for one with guard bytes behind it. Release with free. */
void *outgoing(size_t size, int tag);
void *incoming(size_t size);

void guard_fill(void *buffer, size_t size);
void guard_verify(const void *buffer, size_t size);
void status_verify(const MPI_Status *status, size_t size, int sender, int tag);

/* Checks the status, contents and guard of a buffer from incoming(size), and frees it. */
void consume(void *buffer, const MPI_Status *status, size_t size, int sender, int tag);

/* Calls step, with a new tag each time, for one size in the range of each usual protocol. */
void for_each_protocol(void (*step)(size_t size, int tag));

/* The smaller of size and the job's cap. */
size_t capped(size_t size);

void case_sizes(void);
void case_send_modes(void);
void case_persistent(void);
void case_relay(void);
void case_self(void);
void case_burst(void);
void case_longest(void);
void case_huge(void);
void case_sequence_wrap(void);
void case_spawn(void);
void case_ping_pong(void);
/* In a process that case_spawn started, does the child's part and returns true. */
bool run_spawned_child(void);

void case_probe(void);
void case_matched_probe(void);
void case_wildcards(void);
void case_reverse_order(void);
void case_communicators(void);
void case_cancel(void);
void case_truncation(void);

void case_broadcast(void);
void case_reductions(void);
void case_gather_scatter(void);
void case_all_to_all(void);
void case_datatypes(void);

/* Call before MPI_Init; memory_hooks_active then tells whether the MPI has patched munmap. */
void memory_hooks_note(void);
bool memory_hooks_active(void);
void case_remap(void);
void case_read_only(void);

void case_put_get(void);
void case_passive_target(void);
void case_counter(void);
void case_compare_swap(void);
void case_accumulate(void);

void case_threads(void);

void case_sleeping_receiver(void);
void case_flood(void);
void case_slow_consumer(void);

void case_receive_depth(void);
void case_ssend_depth(void);
void case_cancel_depth(void);
void case_mrecv_depth(void);
void case_send_first(void);

void case_steady(void);
void case_one_way(void);
void case_outage(void);

#endif
