/*
 * Cross products of MPI's send modes, receive modes, datatypes and atomic operations, on two ranks.
 * Each case has a name and is compared with a reference computed without MPI. A mismatch fails that
 * case only, so one job reports every failure that neither crashes nor hangs.
 */
#ifndef MPI_CONFORMANCE_H
#define MPI_CONFORMANCE_H

#include <mpi.h>
#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

extern int world_rank;

/* Names the next case. Returns whether the command line selects it; if so, end_case must follow. */
[[gnu::format(printf, 1, 2)]] bool begin_case(const char *format, ...);
/* Collective: counts the current case as passed or failed. */
void end_case(void);
/* Fails the current case. Only its first failure on each rank is printed. */
[[gnu::format(printf, 1, 2)]] void report_failure(const char *format, ...);

/* Returns zeroed memory, or aborts the job. */
void *allocate_zeroed(size_t size);

/* How the ints of a message lie in memory. */
enum layout {
	LAYOUT_CONTIGUOUS,
	LAYOUT_STRIDED,
	LAYOUT_OFFSET,
	LAYOUT_SUBARRAY,
	LAYOUT_RESIZED,
	LAYOUT_COUNT,
};

extern const char *const layout_names[LAYOUT_COUNT];

/* `count` elements of `datatype` at `base` are `int_count` ints. Every other int is a guard. */
struct typed_buffer {
	enum layout layout;
	int int_count;
	int *base;
	int count;
	MPI_Datatype datatype;
};

/* int_count must be a multiple of 4. */
struct typed_buffer create_buffer(enum layout layout, int int_count);
void destroy_buffer(struct typed_buffer *buffer);
/* Writes the message that `seed` identifies. */
void fill_buffer(const struct typed_buffer *buffer, int seed);
/* Overwrites the message with guard values. */
void clear_buffer(const struct typed_buffer *buffer);
/* Fails the case unless the buffer holds message `seed` and its guards are intact. */
void verify_buffer(const struct typed_buffer *buffer, int seed);

void run_point_to_point_cases(void);
void run_atomic_cases(void);

#endif
