/*
 * Rank 0 is the origin, and either rank the target. The cases are
 * WINDOW/TARGET/CALL/OPERATION/DATATYPE under "atomic/".
 */
#include <stdlib.h>
#include <string.h>

#include "conformance.h"
#include "reference.h"

#define ORIGIN 0
#define SHORT_COUNT ((int)COUNT_OF(samples))
/* More than Open MPI's default limit for network atomics, and enough for its vector loops. */
#define LONG_COUNT 70
/* An untouched element lies on each side of those that a call updates. */
#define WINDOW_SIZE ((LONG_COUNT + 2) * MAX_EXTENT)

/* Each sign on each side, zero, and a tie. No signed result overflows 8 bits. */
static const struct sample {
	int target, operand;
} samples[] = {{-9, -9}, {-1, 7}, {6, -3}, {0, -5}, {0, 0}};

enum window_flavor {
	CREATED,
	ALLOCATED,
	DYNAMIC,
	OFFLOADED,
};

/* MPICH sends accumulates as messages; the hint accumulate_ops=same_op makes it use fi_atomic. */
static const char *const flavor_names[] = {
	"created",
	"allocated",
	"dynamic",
#ifdef MPICH
	"offloaded",
#endif
};

struct window {
	enum window_flavor flavor;
	MPI_Win handle;
	char *base;
	MPI_Aint displacements[2]; /* of each rank's base */
};

enum call_code {
	ACCUMULATE,
	GET_ACCUMULATE,
	FETCH_AND_OP,
	COMPARE_AND_SWAP
};

static const struct atomic_call {
	const char *name;
	enum call_code code;
	int count;
} calls[] = {
	{"accumulate", ACCUMULATE, SHORT_COUNT},
	{"accumulate-long", ACCUMULATE, LONG_COUNT},
	{"get_accumulate", GET_ACCUMULATE, SHORT_COUNT},
	{"get_accumulate-long", GET_ACCUMULATE, LONG_COUNT},
	{"fetch_and_op", FETCH_AND_OP, SHORT_COUNT},
	{"compare_and_swap", COMPARE_AND_SWAP, SHORT_COUNT},
};

struct atomic_case {
	const struct window *window;
	int target_rank;
	const struct atomic_call *call;
	enum operation_code operation;
	const struct element_type *type;
	/* Indexed like the window. */
	alignas(max_align_t) char initial[WINDOW_SIZE], expected[WINDOW_SIZE];
	alignas(max_align_t) char operands[WINDOW_SIZE], compares[WINDOW_SIZE];
	alignas(max_align_t) char results[WINDOW_SIZE];
};

static struct window create_window(enum window_flavor flavor)
{
	struct window window = {.flavor = flavor};

	if (flavor == ALLOCATED) {
		MPI_Win_allocate(WINDOW_SIZE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window.base,
				 &window.handle);
		return window;
	}
	window.base = allocate_zeroed(WINDOW_SIZE);
	if (flavor != DYNAMIC) {
		MPI_Info hints;

		MPI_Info_create(&hints);
		if (flavor == OFFLOADED)
			MPI_Info_set(hints, "accumulate_ops", "same_op");
		MPI_Win_create(window.base, WINDOW_SIZE, 1, hints, MPI_COMM_WORLD, &window.handle);
		MPI_Info_free(&hints);
		return window;
	}
	MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window.handle);
	MPI_Win_attach(window.handle, window.base, WINDOW_SIZE);
	MPI_Get_address(window.base, &window.displacements[world_rank]);
	MPI_Allgather(MPI_IN_PLACE, 1, MPI_AINT, window.displacements, 1, MPI_AINT, MPI_COMM_WORLD);
	return window;
}

static void destroy_window(struct window *window)
{
	if (window->flavor == DYNAMIC)
		MPI_Win_detach(window->handle, window->base);
	MPI_Win_free(&window->handle);
	if (window->flavor != ALLOCATED)
		free(window->base);
}

/* A compare-and-swap replaces every second element. */
static void compute_reference(struct atomic_case *test)
{
	const struct element_type *type = test->type;

	for (int i = 0; i < test->call->count + 2; i++) {
		const size_t offset = (size_t)i * type->extent;
		const struct sample sample = samples[i % SHORT_COUNT];
		const bool swaps = test->call->code != COMPARE_AND_SWAP || i % 2;

		store_element(type, test->initial + offset, sample.target, i % 3);
		store_element(type, test->expected + offset, sample.target, i % 3);
		store_element(type, test->operands + offset, sample.operand, i % 2);
		store_element(type, test->compares + offset, swaps ? sample.target : !sample.target,
			      0);
		store_element(type, test->results + offset, !sample.target, -1);
		if (swaps && i > 0 && i <= test->call->count)
			apply_operation(type, test->operation, test->expected + offset,
					test->operands + offset);
	}
}

/* Issues the call for the elements from `index` on, and returns how many it covers. */
static int issue_call(struct atomic_case *test, int index)
{
	const int rank = test->target_rank, count = test->call->count;
	const size_t offset = (size_t)index * test->type->extent;
	const MPI_Aint displacement = test->window->displacements[rank] + (MPI_Aint)offset;
	const char *operand = test->operands + offset;
	char *result = test->results + offset;
	MPI_Datatype datatype = test->type->datatype;
	MPI_Op op = operations[test->operation].op;
	MPI_Win window = test->window->handle;

	switch (test->call->code) {
	case ACCUMULATE:
		MPI_Accumulate(operand, count, datatype, rank, displacement, count, datatype, op,
			       window);
		return count;
	case GET_ACCUMULATE:
		MPI_Get_accumulate(operand, count, datatype, result, count, datatype, rank,
				   displacement, count, datatype, op, window);
		return count;
	case FETCH_AND_OP:
		MPI_Fetch_and_op(operand, result, datatype, rank, displacement, op, window);
		return 1;
	default:
		MPI_Compare_and_swap(operand, test->compares + offset, result, datatype, rank,
				     displacement, window);
		return 1;
	}
}

/* Runs inside an MPI_Win_lock_all epoch. */
static void run_atomic_case(struct atomic_case *test)
{
	const struct window *window = test->window;
	const size_t extent = test->type->extent;
	const int count = test->call->count;

	compute_reference(test);
	memcpy(window->base, test->initial, WINDOW_SIZE);
	MPI_Win_sync(window->handle);
	MPI_Barrier(MPI_COMM_WORLD);
	if (world_rank == ORIGIN) {
		for (int index = 1; index <= count;)
			index += issue_call(test, index);
		MPI_Win_flush(test->target_rank, window->handle);
		if (test->call->code != ACCUMULATE)
			verify_elements(test->type, "result", test->results + extent,
					test->initial + extent, count);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_sync(window->handle);
	verify_elements(test->type, "window", window->base,
			world_rank == test->target_rank ? test->expected : test->initial,
			count + 2);
}

static bool is_valid(const struct atomic_case *test)
{
	if (test->call->code == COMPARE_AND_SWAP)
		return test->operation == OP_REPLACE && test->type->group & COMPARE_AND_SWAP_GROUPS;
	if (test->call->code == ACCUMULATE && test->operation == OP_NO_OP)
		return false;
	return test->type->group & operations[test->operation].groups;
}

static void run_call_cases(struct atomic_case *test)
{
	for (test->operation = 0; test->operation < OP_COUNT; test->operation++) {
		for (size_t i = 0; i < element_type_count; i++) {
			test->type = &element_types[i];
			if (is_valid(test) &&
			    begin_case("atomic/%s/%s/%s/%s/%s", flavor_names[test->window->flavor],
				       test->target_rank == ORIGIN ? "self" : "remote",
				       test->call->name, operations[test->operation].name,
				       test->type->name)) {
				run_atomic_case(test);
				end_case();
			}
		}
	}
}

/* NOLINTNEXTLINE(readability-non-const-parameter): MPI defines the signature. */
static void report_window_error([[maybe_unused]] MPI_Win *window, int *error, ...)
{
	char text[MPI_MAX_ERROR_STRING];
	int length;

	MPI_Error_string(*error, text, &length);
	report_failure("%s", text);
}

void run_atomic_cases(void)
{
	MPI_Errhandler handler;

	MPI_Win_create_errhandler(report_window_error, &handler);
	for (size_t flavor = 0; flavor < COUNT_OF(flavor_names); flavor++) {
		struct window window = create_window((enum window_flavor)flavor);
		struct atomic_case test = {.window = &window};

		MPI_Win_lock_all(0, window.handle);
		MPI_Win_set_errhandler(window.handle, handler);
		for (test.target_rank = 0; test.target_rank < 2; test.target_rank++)
			for (test.call = calls; test.call < calls + COUNT_OF(calls); test.call++)
				run_call_cases(&test);
		MPI_Win_set_errhandler(window.handle, MPI_ERRORS_ARE_FATAL);
		MPI_Win_unlock_all(window.handle);
		MPI_Barrier(MPI_COMM_WORLD);
		destroy_window(&window);
	}
	MPI_Errhandler_free(&handler);
}
