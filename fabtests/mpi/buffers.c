/* Message contents and their checks. No two words of a message are alike, so a shift shows. */
#include "check.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GUARD_BYTE 0xa5
#define WORD_STEP UINT64_C(0x9e3779b97f4a7c15)

void fail(const char *format, ...)
{
	char reason[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reason, sizeof(reason), format, arguments);
	va_end(arguments);
	fprintf(stderr, "mpi-check: rank %d, case %s: %s\n", job.rank, job.current_case, reason);
	MPI_Abort(WORLD, EXIT_FAILURE);
	abort();
}

void *allocate(size_t size)
{
	void *memory = calloc(1, size ? size : 1);

	if (!memory)
		fail("no memory for %zu bytes", size);
	return memory;
}

static uint64_t first_word(size_t size, int sender, int tag)
{
	uint64_t word = (((uint64_t)sender << 32 | (uint32_t)tag) + 1) * WORD_STEP + size;

	word = (word ^ word >> 29) * WORD_STEP;
	return word ^ word >> 32;
}

void pattern_fill(void *data, size_t size, int sender, int tag)
{
	uint64_t word = first_word(size, sender, tag);
	size_t offset = 0;

	for (; offset + sizeof(word) <= size; offset += sizeof(word), word += WORD_STEP)
		memcpy((char *)data + offset, &word, sizeof(word));
	memcpy((char *)data + offset, &word, size - offset);
}

void pattern_verify(const void *data, size_t size, int sender, int tag)
{
	const char *bytes = data;
	uint64_t word = first_word(size, sender, tag);
	size_t offset = 0;

	while (offset + sizeof(word) <= size && memcmp(bytes + offset, &word, sizeof(word)) == 0) {
		offset += sizeof(word);
		word += WORD_STEP;
	}
	if (size - offset >= sizeof(word) || memcmp(bytes + offset, &word, size - offset) != 0)
		fail("the %zu bytes from rank %d with tag %d are wrong in the word at offset %zu",
		     size, sender, tag, offset);
}

void *outgoing(size_t size, int tag)
{
	void *buffer = allocate(size);

	pattern_fill(buffer, size, job.rank, tag);
	return buffer;
}

void guard_fill(void *buffer, size_t size)
{
	memset((char *)buffer + size, GUARD_BYTE, GUARD_SIZE);
}

void *incoming(size_t size)
{
	char *buffer = allocate(size + GUARD_SIZE);

	guard_fill(buffer, size);
	return buffer;
}

void guard_verify(const void *buffer, size_t size)
{
	const unsigned char *guard = (const unsigned char *)buffer + size;

	for (size_t i = 0; i < GUARD_SIZE; i++)
		if (guard[i] != GUARD_BYTE)
			fail("byte %zu of a buffer of %zu bytes was written", size + i, size);
}

void status_verify(const MPI_Status *status, size_t size, int sender, int tag)
{
	MPI_Count count;

	MPI_Get_elements_x(status, MPI_BYTE, &count);
	if ((size_t)count != size || status->MPI_SOURCE != sender || status->MPI_TAG != tag)
		fail("expected %zu bytes from rank %d with tag %d, got %lld from %d with tag %d",
		     size, sender, tag, (long long)count, status->MPI_SOURCE, status->MPI_TAG);
}

void consume(void *buffer, const MPI_Status *status, size_t size, int sender, int tag)
{
	status_verify(status, size, sender, tag);
	pattern_verify(buffer, size, sender, tag);
	guard_verify(buffer, size);
	free(buffer);
}

size_t capped(size_t size)
{
	return size < job.max_size ? size : job.max_size;
}

void for_each_protocol(void (*step)(size_t size, int tag))
{
	static const size_t sizes[] = {0, 8, 1001, 20003, 300007};

	for (size_t i = 0; i < COUNT_OF(sizes); i++)
		step(capped(sizes[i]), (int)i);
}
