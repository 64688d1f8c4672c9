/* The MPI benchmark. A row is one pattern of traffic; a point is a row at one size and count. */
#ifndef MPI_BENCH_H
#define MPI_BENCH_H

#include <mpi.h>
#include <stddef.h>

#define MAX_COUNT (1 << 20)

struct point {
	int rank;
	int ranks;
	int size;  /* bytes in a message */
	int count; /* messages in flight, or threads */
	int slots; /* parts of `size` bytes in each buffer: one for each message in flight */
	char *out; /* alike on every rank */
	char *in;
	MPI_Request *requests; /* one for each slot and direction */
	int *shuffled;	       /* the slots, in a fixed random order */
	MPI_Comm comm;
	MPI_Win window; /* of one-sided rows: `in`, and `out` right behind it */
};

enum scope {
	PAIR,	   /* two ranks */
	ONE_SIDED, /* two ranks and a window */
	THREADS,   /* two ranks of `count` threads, each with THREAD_SLOTS and a communicator */
	EVERYONE,  /* any number of ranks, with a slot for each */
	START_UP,  /* as EVERYONE, timed once from before MPI_Init */
};

#define THREAD_SLOTS 64

struct row {
	const char *name;
	enum scope scope;
	int count; /* the default */
	void (*repeat)(const struct point *point);
	/* Runs one more repetition, and tells whether this rank got the right data. */
	bool (*check)(const struct row *row, const struct point *point);
	/* The figure to print, from the seconds that one repetition took. */
	double (*figure)(const struct point *point, double seconds);
	const char *unit; /* one that ends in "/s" tells the report that more is better */
};

/* Ends with a row that has no name. */
extern const struct row rows[];

[[noreturn]] void fail(const char *reason);

/* Collective. `count` 0 asks for the row's default. */
struct point point_open(const struct row *row, int size, int count);
void point_close(const struct row *row, struct point *point);
size_t point_bytes(const struct point *point);
void point_repeat(const struct row *row, const struct point *point, long repetitions);

#endif
