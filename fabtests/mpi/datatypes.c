/* Derived datatypes, which MPI libraries turn into packed copies or into lists of segments. */
#include "check.h"

#include <stdlib.h>
#include <string.h>

/* Blocks of one size with gaps of another. */
struct layout {
	int blocks;
	int block_size;
	int gap;
};

static size_t layout_span(struct layout layout)
{
	return (size_t)layout.blocks * (layout.block_size + layout.gap);
}

static MPI_Datatype layout_type(struct layout layout)
{
	MPI_Datatype type;

	MPI_Type_vector(layout.blocks, layout.block_size, layout.block_size + layout.gap, MPI_BYTE,
			&type);
	MPI_Type_commit(&type);
	return type;
}

/* The message of `sender`, laid out with zeroes in the gaps. */
static char *layout_fill(struct layout layout, int sender)
{
	const size_t block_size = layout.block_size, size = layout.blocks * block_size;
	char *packed = allocate(size), *spread = allocate(layout_span(layout));

	pattern_fill(packed, size, sender, 0);
	for (size_t i = 0; i < (size_t)layout.blocks; i++)
		memcpy(spread + i * (block_size + layout.gap), packed + i * block_size, block_size);
	free(packed);
	return spread;
}

static void exchange_layouts(struct layout from, struct layout to)
{
	char *out = layout_fill(from, job.rank), *expected = layout_fill(to, job.previous);
	char *in = incoming(layout_span(to));
	MPI_Datatype send_type = layout_type(from), receive_type = layout_type(to);

	MPI_Sendrecv(out, 1, send_type, job.next, 0, in, 1, receive_type, job.previous, 0, WORLD,
		     MPI_STATUS_IGNORE);
	REQUIRE(memcmp(in, expected, layout_span(to)) == 0);
	guard_verify(in, layout_span(to));
	MPI_Type_free(&send_type);
	MPI_Type_free(&receive_type);
	free(out);
	free(expected);
	free(in);
}

static void exchange_vectors(size_t size, int tag)
{
	const int third = (int)size / 3;
	const struct layout whole = {1, 3 * third, 0}, fine = {third, 3, 1 + tag},
			    coarse = {3, third, 13};

	exchange_layouts(fine, whole);
	exchange_layouts(whole, coarse);
	exchange_layouts(coarse, fine);
}

/* Two separate allocations as one message, by their absolute addresses. */
static MPI_Datatype absolute_type(void *const parts[2], size_t size)
{
	const int lengths[] = {(int)size, (int)size};
	MPI_Aint addresses[2];
	MPI_Datatype type;

	MPI_Get_address(parts[0], &addresses[0]);
	MPI_Get_address(parts[1], &addresses[1]);
	MPI_Type_create_hindexed(2, lengths, addresses, MPI_BYTE, &type);
	MPI_Type_commit(&type);
	return type;
}

static void exchange_from_bottom(size_t size, int tag)
{
	void *const out[] = {outgoing(size, 0), outgoing(size, 1)};
	void *const in[] = {incoming(size), incoming(size)};
	MPI_Datatype send_type = absolute_type(out, size), receive_type = absolute_type(in, size);

	MPI_Sendrecv(MPI_BOTTOM, 1, send_type, job.next, tag, MPI_BOTTOM, 1, receive_type,
		     job.previous, tag, WORLD, MPI_STATUS_IGNORE);
	for (int part = 0; part < 2; part++) {
		pattern_verify(in[part], size, job.previous, part);
		guard_verify(in[part], size);
		free(in[part]);
		free(out[part]);
	}
	MPI_Type_free(&send_type);
	MPI_Type_free(&receive_type);
}

void case_datatypes(void)
{
	for_each_protocol(exchange_vectors);
	for_each_protocol(exchange_from_bottom);
}
