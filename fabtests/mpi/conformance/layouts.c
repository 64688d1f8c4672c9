/* Derived datatypes over ints. get_index is the reference for each one's type map. */
#include "conformance.h"

#include <stdlib.h>
#include <string.h>

#define OFFSET_INTS 8
#define GUARD_INTS 16
#define GUARD_VALUE (-1) /* all bits set, so that memset can write it */

const char *const layout_names[LAYOUT_COUNT] = {"contiguous", "strided", "offset", "subarray",
						"resized"};

/* Returns where int number `position` of a message is, relative to the buffer's base. */
static int get_index(enum layout layout, int position)
{
	switch (layout) {
	case LAYOUT_STRIDED:
		return position / 2 * 3 + position % 2;
	case LAYOUT_OFFSET:
	case LAYOUT_SUBARRAY:
		return OFFSET_INTS + position;
	case LAYOUT_RESIZED:
		return 2 * position;
	default:
		return position;
	}
}

static int get_capacity(const struct typed_buffer *buffer)
{
	return get_index(buffer->layout, buffer->int_count) + GUARD_INTS;
}

/* Never equals GUARD_VALUE. */
static int get_value(int seed, int position)
{
	return (int)(((unsigned)seed * 1000003U + (unsigned)position) & 0x7fffffffU);
}

struct typed_buffer create_buffer(enum layout layout, int int_count)
{
	struct typed_buffer buffer = {.layout = layout, .int_count = int_count, .count = 1};
	const int offset = OFFSET_INTS, array_length = get_capacity(&buffer);

	switch (layout) {
	case LAYOUT_STRIDED:
		MPI_Type_vector(int_count / 2, 2, 3, MPI_INT, &buffer.datatype);
		break;
	case LAYOUT_OFFSET: /* no gaps, and a lower bound above 0 */
		MPI_Type_indexed(1, &int_count, &offset, MPI_INT, &buffer.datatype);
		break;
	case LAYOUT_SUBARRAY: /* a lower bound of 0, and a true lower bound above it */
		MPI_Type_create_subarray(1, &array_length, &int_count, &offset, MPI_ORDER_C,
					 MPI_INT, &buffer.datatype);
		break;
	case LAYOUT_RESIZED: /* a negative lower bound, and a gap after each element */
		MPI_Type_create_resized(MPI_INT, -(MPI_Aint)sizeof(int), 2 * sizeof(int),
					&buffer.datatype);
		buffer.count = int_count;
		break;
	default:
		MPI_Type_contiguous(4, MPI_INT, &buffer.datatype);
		buffer.count = int_count / 4;
	}
	MPI_Type_commit(&buffer.datatype);
	buffer.base = allocate_zeroed((size_t)array_length * sizeof(int));
	clear_buffer(&buffer);
	return buffer;
}

void destroy_buffer(struct typed_buffer *buffer)
{
	MPI_Type_free(&buffer->datatype);
	free(buffer->base);
}

void fill_buffer(const struct typed_buffer *buffer, int seed)
{
	for (int position = 0; position < buffer->int_count; position++)
		buffer->base[get_index(buffer->layout, position)] = get_value(seed, position);
}

void clear_buffer(const struct typed_buffer *buffer)
{
	memset(buffer->base, GUARD_VALUE, (size_t)get_capacity(buffer) * sizeof(int));
}

void verify_buffer(const struct typed_buffer *buffer, int seed)
{
	const int capacity = get_capacity(buffer);

	for (int index = 0, position = 0; index < capacity; index++) {
		int expected = GUARD_VALUE;

		if (position < buffer->int_count && index == get_index(buffer->layout, position))
			expected = get_value(seed, position++);
		if (buffer->base[index] != expected) {
			report_failure("int %d of the buffer is %d, expected %d", index,
				       buffer->base[index], expected);
			return;
		}
	}
}
