/* What every libFuzzer target shares: the input, taken a field at a time, and the verdict. */
#ifndef MV_TEST_FUZZ_INPUT_H
#define MV_TEST_FUZZ_INPUT_H

#include <stdlib.h>

#include "base/common.h"

/* libFuzzer's report, and the sanitizer's stack, say where. */
#define REQUIRE(condition) ((condition) ? (void)0 : abort())

/* Starts what takes a function's place under the linker's --wrap. Their types must agree. */
#define STAND_IN(type, name, ...)   \
	typeof(name) __wrap_##name; \
	type __wrap_##name(__VA_ARGS__)

/* The target defines these. The first runs once, and the second for each input. */
void prepare(void);
void fuzz(void);

size_t input_left(void);

/* Past the input's end everything is zero. */
void take_bytes(void *to, size_t size);
/* Below `bound`, which is at most 256. */
unsigned take_choice(unsigned bound);
/* Any number, but more often a small one, one near a limit, or an ID that may be in use. */
uint64_t take_number(void);
/* As a rule leaves the bytes alone, and else changes a few. */
void take_damage(void *bytes, size_t size);

/* Zeroes in a block of exactly this size, so that a step outside it is reported. */
void *allocate(size_t size);

#endif
