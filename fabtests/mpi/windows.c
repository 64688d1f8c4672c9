/* One-sided puts and gets, in each kind of window and under each kind of synchronisation. */
#include "check.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PASSIVE_NAP_US 1000
#define PASSIVE_NAPS 60000

enum flavour {
	CREATED,
	ALLOCATED,
	DYNAMIC,
};

/* Between nodes, Open MPI up to 4.1.4 deadlocks on a lock of its own in a dynamic window. */
#if defined(OPEN_MPI) && \
	OMPI_MAJOR_VERSION * 10000 + OMPI_MINOR_VERSION * 100 + OMPI_RELEASE_VERSION < 40105
#define FLAVOURS DYNAMIC
#else
#define FLAVOURS (DYNAMIC + 1)
#endif

/* A flag, this rank's message for others to get, and guarded room for theirs. */
struct window {
	MPI_Win handle;
	enum flavour flavour;
	size_t size;
	int tag;
	char *base;
	MPI_Aint next_base; /* the displacement of the next rank's base */
};

#define FLAG_OFFSET 0
#define MESSAGE_OFFSET 8
#define ROOM_OFFSET(window) (MESSAGE_OFFSET + (window)->size)

static void attach(struct window *window, MPI_Aint length)
{
	MPI_Aint own_base;

	MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window->handle);
	MPI_Win_attach(window->handle, window->base, length);
	MPI_Get_address(window->base, &own_base);
	MPI_Sendrecv(&own_base, 1, MPI_AINT, job.previous, 0, &window->next_base, 1, MPI_AINT,
		     job.next, 0, WORLD, MPI_STATUS_IGNORE);
}

static struct window window_open(enum flavour flavour, size_t size, int tag)
{
	struct window window = {.flavour = flavour, .size = size, .tag = tag};
	const MPI_Aint length = (MPI_Aint)(ROOM_OFFSET(&window) + size + GUARD_SIZE);

	if (flavour == ALLOCATED)
		MPI_Win_allocate(length, 1, MPI_INFO_NULL, WORLD, &window.base, &window.handle);
	else
		window.base = allocate(length);
	if (flavour == CREATED)
		MPI_Win_create(window.base, length, 1, MPI_INFO_NULL, WORLD, &window.handle);
	if (flavour == DYNAMIC)
		attach(&window, length);
	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, job.rank, 0, window.handle);
	memset(window.base, 0, length);
	pattern_fill(window.base + MESSAGE_OFFSET, size, job.rank, tag);
	guard_fill(window.base + ROOM_OFFSET(&window), size);
	MPI_Win_unlock(job.rank, window.handle);
	MPI_Barrier(WORLD);
	return window;
}

static void window_close(struct window *window)
{
	MPI_Barrier(WORLD);
	if (window->flavour == DYNAMIC)
		MPI_Win_detach(window->handle, window->base);
	MPI_Win_free(&window->handle);
	if (window->flavour != ALLOCATED)
		free(window->base);
}

/* These two reach the next rank. With a request they use the calls that give one. */

static void put(const struct window *window, const void *out, MPI_Request *request)
{
	const MPI_Aint place = window->next_base + (MPI_Aint)ROOM_OFFSET(window);
	const int count = (int)window->size;

	if (request)
		MPI_Rput(out, count, MPI_BYTE, job.next, place, count, MPI_BYTE, window->handle,
			 request);
	else
		MPI_Put(out, count, MPI_BYTE, job.next, place, count, MPI_BYTE, window->handle);
}

static void get(const struct window *window, void *in, MPI_Request *request)
{
	const MPI_Aint place = window->next_base + MESSAGE_OFFSET;
	const int count = (int)window->size;

	if (request)
		MPI_Rget(in, count, MPI_BYTE, job.next, place, count, MPI_BYTE, window->handle,
			 request);
	else
		MPI_Get(in, count, MPI_BYTE, job.next, place, count, MPI_BYTE, window->handle);
}

static void room_verify(const struct window *window)
{
	pattern_verify(window->base + ROOM_OFFSET(window), window->size, job.previous,
		       window->tag + 1);
	guard_verify(window->base + ROOM_OFFSET(window), window->size);
}

static void room_verify_locked(const struct window *window)
{
	MPI_Barrier(WORLD);
	MPI_Win_lock(MPI_LOCK_SHARED, job.rank, 0, window->handle);
	room_verify(window);
	MPI_Win_unlock(job.rank, window->handle);
}

static void by_fence(const struct window *window, void *out, void *in)
{
	MPI_Win_fence(MPI_MODE_NOPRECEDE, window->handle);
	put(window, out, NULL);
	get(window, in, NULL);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window->handle);
	room_verify(window);
}

static MPI_Group group_of(int rank)
{
	MPI_Group world, group;

	MPI_Comm_group(WORLD, &world);
	MPI_Group_incl(world, 1, &rank, &group);
	MPI_Group_free(&world);
	return group;
}

static void by_post_and_start(const struct window *window, void *out, void *in)
{
	MPI_Group origin = group_of(job.previous), target = group_of(job.next);

	MPI_Win_post(origin, 0, window->handle);
	MPI_Win_start(target, 0, window->handle);
	put(window, out, NULL);
	get(window, in, NULL);
	MPI_Win_complete(window->handle);
	MPI_Win_wait(window->handle);
	room_verify(window);
	MPI_Group_free(&origin);
	MPI_Group_free(&target);
}

/* The origin scribbles on its buffer as soon as it may, which exposes an early completion. */
static void by_lock(const struct window *window, void *out, void *in)
{
	MPI_Request requests[2];

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, job.next, 0, window->handle);
	put(window, out, &requests[0]);
	get(window, in, &requests[1]);
	MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
	explicit_bzero(out, window->size);
	pattern_verify(in, window->size, job.next, window->tag);
	MPI_Win_unlock(job.next, window->handle);
	room_verify_locked(window);
}

static void await_flag(const struct window *window)
{
	const atomic_char *flag = (const atomic_char *)window->base + FLAG_OFFSET;

	for (int naps = 0; !atomic_load(flag); naps++) {
		REQUIRE(naps < PASSIVE_NAPS);
		usleep(PASSIVE_NAP_US);
	}
}

/*
 * The first rank starts. Each other rank makes no MPI call until the previous one has put, got and
 * raised its flag, and then finds the data in place.
 */
static void by_flag(const struct window *window, void *out, void *in)
{
	const char raised = 1;

	MPI_Win_lock_all(MPI_MODE_NOCHECK, window->handle);
	MPI_Barrier(WORLD);
	if (job.rank != 0) {
		await_flag(window);
		room_verify(window);
	}
	put(window, out, NULL);
	get(window, in, NULL);
	MPI_Win_flush(job.next, window->handle);
	MPI_Put(&raised, 1, MPI_CHAR, job.next, FLAG_OFFSET, 1, MPI_CHAR, window->handle);
	MPI_Win_flush(job.next, window->handle);
	await_flag(window);
	room_verify(window);
	MPI_Win_unlock_all(window->handle);
}

typedef void epoch(const struct window *window, void *out, void *in);

static void exchange(epoch *run, enum flavour flavour, size_t size, int tag)
{
	struct window window = window_open(flavour, size, tag);
	void *out = outgoing(size, tag + 1), *in = incoming(size);

	run(&window, out, in);
	pattern_verify(in, size, job.next, tag);
	guard_verify(in, size);
	window_close(&window);
	free(out);
	free(in);
}

/* The flavours take turns, since a window is slow to make. */
static void exchange_each_way(size_t size, int tag)
{
	static epoch *const epochs[] = {by_fence, by_post_and_start, by_lock};

	for (size_t i = 0; i < COUNT_OF(epochs); i++)
		exchange(epochs[i], (tag + i) % FLAVOURS, size, tag);
}

void case_put_get(void)
{
	for_each_protocol(exchange_each_way);
	exchange(by_lock, CREATED, capped(16 * MIB), 5);
}

static void exchange_passively(size_t size, int tag)
{
	exchange(by_flag, CREATED, size, tag);
}

void case_passive_target(void)
{
	for_each_protocol(exchange_passively);
}
