#include "input.h"

#include <string.h>

#include "base/ids.h"

static const uint8_t *next, *end;

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerInitialize([[maybe_unused]] int *count, [[maybe_unused]] char ***arguments)
{
	prepare();
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	next = bytes;
	end = bytes + size;
	fuzz();
	return 0;
}

size_t input_left(void)
{
	return end - next;
}

void take_bytes(void *to, size_t size)
{
	size_t given = mv_min(size, input_left());

	memcpy(to, next, given);
	memset((char *)to + given, 0, size - given);
	next += given;
}

unsigned take_choice(unsigned bound)
{
	return next < end ? *next++ % bound : 0;
}

uint64_t take_number(void)
{
	unsigned form = take_choice(256), small = form % 32;
	uint64_t number = 0;

	switch (form / 32) {
	case 0:
		return small;
	case 1:
		return 32 * small;
	case 2:
		return MV_KIB * small;
	case 3:
		return MV_IDS_MAX + small;
	case 4:
		return UINT64_MAX - small;
	case 5:
		return (UINT64_C(1) << take_choice(64)) + small - 16;
	default:
		take_bytes(&number, 1 + small % sizeof(number));
		return number;
	}
}

void take_damage(void *bytes, size_t size)
{
	while (take_choice(8) == 7) {
		size_t place = take_number() % size;

		((uint8_t *)bytes)[place] ^= take_choice(256);
	}
}

void *allocate(size_t size)
{
	/* NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): an empty block is meant */
	void *block = calloc(1, size);

	REQUIRE(block);
	return block;
}
