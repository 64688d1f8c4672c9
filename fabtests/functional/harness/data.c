/* Test data. No two messages, and no two words of one, are alike, so misplaced bytes show. */
#include <inttypes.h>

#include "test.h"

#define POISON 0xa5
#define GOLDEN_RATIO 0x9e3779b97f4a7c15ULL

/* Odd, so that buffers start off every boundary. */
#define GUARD 67

/* The output function of SplitMix64. */
static uint64_t mix(uint64_t value)
{
	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9ULL;
	value = (value ^ value >> 27) * 0x94d049bb133111ebULL;
	return value ^ value >> 31;
}

uint64_t random_below(uint64_t *state, uint64_t bound)
{
	return mix(*state += GOLDEN_RATIO) % bound;
}

void pattern_fill(void *buffer, size_t length, uint64_t id, size_t offset)
{
	uint64_t word = mix(mix(self.seed) + id + 1) + offset / 8 * GOLDEN_RATIO;
	size_t skipped = offset % 8, done = 0;
	char *bytes = buffer;

	if (skipped && length) {
		done = length < 8 - skipped ? length : 8 - skipped;
		memcpy(bytes, (char *)&word + skipped, done);
		word += GOLDEN_RATIO;
	}
	for (; done + 8 <= length; done += 8, word += GOLDEN_RATIO)
		memcpy(bytes + done, &word, 8);
	if (done < length)
		memcpy(bytes + done, &word, length - done);
}

void pattern_check(const void *buffer, size_t length, uint64_t id, size_t offset)
{
	uint8_t wanted[4096];

	for (size_t done = 0; done < length; done += sizeof(wanted)) {
		size_t size = length - done < sizeof(wanted) ? length - done : sizeof(wanted);
		const uint8_t *got = (const uint8_t *)buffer + done;

		pattern_fill(wanted, size, id, offset + done);
		if (!memcmp(got, wanted, size))
			continue;
		for (size_t i = 0; i < size; i++)
			if (got[i] != wanted[i])
				FAIL("byte %zu of message %" PRIu64 " is %#x, not %#x",
				     offset + done + i, id, got[i], wanted[i]);
		FAIL("message %" PRIu64 " was still changing after its completion", id);
	}
}

void poison_fill(void *buffer, size_t length)
{
	if (length)
		memset(buffer, POISON, length);
}

void poison_check(const void *buffer, size_t length)
{
	const uint8_t *bytes = buffer;

	if (length && (bytes[0] != POISON || memcmp(bytes, bytes + 1, length - 1) != 0))
		FAIL("%zu bytes outside any message were written to", length);
}

void *guarded_allocate(size_t length)
{
	char *memory = malloc(length + 2 * GUARD);

	CHECK(memory);
	poison_fill(memory, length + 2 * GUARD);
	return memory + GUARD;
}

void guarded_free(void *buffer, size_t length)
{
	poison_check((char *)buffer - GUARD, GUARD);
	poison_check((char *)buffer + length, GUARD);
	free((char *)buffer - GUARD);
}
