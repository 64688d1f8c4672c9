/* The buffers, window and threads of one point. */
#include "bench.h"

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Large messages get a smaller default count, of two at least, so that a repetition stays short. */
#define DEFAULT_BYTES (16L << 20)
#define MAX_BYTES (4L << 30)
#define MAX_THREADS 64

static MPI_Comm thread_comms[MAX_THREADS];

static void *allocate(size_t size)
{
	void *memory;

	if (posix_memalign(&memory, (size_t)sysconf(_SC_PAGESIZE), size + 1) != 0)
		fail("no memory for the buffers");
	return memset(memory, 0, size);
}

size_t point_bytes(const struct point *point)
{
	return (size_t)point->slots * point->size;
}

static int default_count(const struct row *row, int size)
{
	int count = row->count;

	while (count > 2 && (long)count * size > DEFAULT_BYTES)
		count /= 2;
	return count;
}

static int *shuffle(int slots)
{
	int *order = allocate(slots * sizeof(*order));
	unsigned seed = 1;

	for (int i = 0; i < slots; i++) {
		const int other = rand_r(&seed) % (i + 1);

		order[i] = order[other];
		order[other] = i;
	}
	return order;
}

/* The hints let each MPI use its transport's own atomics. */
static void open_window(struct point *point)
{
	MPI_Info hints;

	MPI_Info_create(&hints);
	MPI_Info_set(hints, "which_accumulate_ops", "sum");
	if (point->size == sizeof(uint64_t))
		MPI_Info_set(hints, "acc_single_intrinsic", "true");
	MPI_Win_create(point->in, (MPI_Aint)(2 * point_bytes(point)), 1, hints, point->comm,
		       &point->window);
	MPI_Info_free(&hints);
	MPI_Win_lock_all(0, point->window);
}

static int slots_for(const struct row *row, const struct point *point)
{
	if (row->scope == EVERYONE || row->scope == START_UP)
		return point->ranks;
	if (point->ranks != 2)
		fail("this row runs on exactly two ranks");
	if (row->scope == THREADS && point->count > MAX_THREADS)
		fail("a rank has at most 64 threads");
	return row->scope == THREADS ? point->count * THREAD_SLOTS : point->count;
}

struct point point_open(const struct row *row, int size, int count)
{
	struct point point = {.size = size, .comm = MPI_COMM_WORLD};

	MPI_Comm_rank(point.comm, &point.rank);
	MPI_Comm_size(point.comm, &point.ranks);
	point.count = count ? count : default_count(row, size);
	point.slots = slots_for(row, &point);

	const size_t bytes = point_bytes(&point);

	if (bytes > MAX_BYTES)
		fail("a point has at most 4 GiB in flight");
	point.in = allocate(2 * bytes);
	point.out = point.in + bytes;
	for (size_t i = 0; i < bytes; i++)
		point.out[i] = (char)(1 + i % 251);
	point.requests = allocate(2 * (size_t)point.slots * sizeof(MPI_Request));
	point.shuffled = shuffle(point.slots);
	if (row->scope == ONE_SIDED)
		open_window(&point);
	for (int i = 0; row->scope == THREADS && i < point.count; i++)
		MPI_Comm_dup(point.comm, &thread_comms[i]);
	return point;
}

void point_close(const struct row *row, struct point *point)
{
	if (row->scope == ONE_SIDED) {
		MPI_Win_unlock_all(point->window);
		MPI_Win_free(&point->window);
	}
	for (int i = 0; row->scope == THREADS && i < point->count; i++)
		MPI_Comm_free(&thread_comms[i]);
	free(point->in);
	free(point->requests);
	free(point->shuffled);
}

struct work {
	const struct row *row;
	struct point point;
	long repetitions;
	pthread_t thread;
};

static void *do_work(void *argument)
{
	const struct work *work = argument;

	for (long i = 0; i < work->repetitions; i++)
		work->row->repeat(&work->point);
	return NULL;
}

static void work_in_threads(const struct work *whole)
{
	struct work parts[MAX_THREADS];
	const int threads = whole->point.count;

	for (int i = 0; i < threads; i++) {
		struct point *point = &parts[i].point;

		parts[i] = *whole;
		point->comm = thread_comms[i];
		point->slots = THREAD_SLOTS;
		point->in += i * point_bytes(point);
		point->out += i * point_bytes(point);
		point->requests += i * THREAD_SLOTS;
		if (pthread_create(&parts[i].thread, NULL, do_work, &parts[i]) != 0)
			fail("a thread could not be started");
	}
	for (int i = 0; i < threads; i++)
		pthread_join(parts[i].thread, NULL);
}

void point_repeat(const struct row *row, const struct point *point, long repetitions)
{
	struct work work = {.row = row, .point = *point, .repetitions = repetitions};

	if (row->scope == THREADS)
		work_in_threads(&work);
	else
		do_work(&work);
}
