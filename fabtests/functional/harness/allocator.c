/* The program's own malloc family, which passes every call on to the C library's. */
#include "allocator.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdckdint.h>

#include "instructions.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)

void allocator_arm(long nth)
{
	skip("allocation %ld cannot be made to fail under a sanitizer's allocator", nth);
}

bool allocator_disarm(long *leaks)
{
	*leaks = 0;
	return false;
}

#else

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *block);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static _Atomic bool armed;
static _Atomic long countdown;
static struct span provider;
static void *_Atomic blocks[4096];

void allocator_arm(long nth)
{
	provider = provider_span();
	countdown = nth;
	armed = true;
}

bool allocator_disarm(long *leaks)
{
	armed = false;
	*leaks = 0;
	for (size_t i = 0; i < COUNT(blocks); i++)
		*leaks += atomic_exchange(&blocks[i], NULL) != NULL;
	return countdown <= 0;
}

static void replace(void *old, void *new)
{
	for (size_t i = 0; i < COUNT(blocks) && old != new; i++) {
		void *expected = old;

		if (blocks[i] == old && atomic_compare_exchange_strong(&blocks[i], &expected, new))
			return;
	}
}

static bool is_watched(const void *caller)
{
	return armed && (uintptr_t)caller >= provider.start && (uintptr_t)caller < provider.end;
}

static bool must_fail(const void *caller)
{
	if (!is_watched(caller) || --countdown != 0)
		return false;
	errno = ENOMEM;
	return true;
}

static void *keep(const void *caller, void *old, void *new)
{
	if (armed && new && old)
		replace(old, new);
	else if (new && is_watched(caller))
		replace(NULL, new);
	return new;
}

#define CALLER __builtin_return_address(0)
#define EXPORTED __attribute__((visibility("default")))
#define GIVE(old, call) (must_fail(CALLER) ? NULL : keep(CALLER, old, call))

EXPORTED void *malloc(size_t size)
{
	return GIVE(NULL, __libc_malloc(size));
}

EXPORTED void *calloc(size_t count, size_t size)
{
	return GIVE(NULL, __libc_calloc(count, size));
}

EXPORTED void *aligned_alloc(size_t alignment, size_t size)
{
	return GIVE(NULL, __libc_memalign(alignment, size));
}

EXPORTED void *realloc(void *block, size_t size)
{
	return GIVE(block, __libc_realloc(block, size));
}

EXPORTED void *reallocarray(void *block, size_t count, size_t size)
{
	size_t total;

	return GIVE(block, __libc_realloc(block, ckd_mul(&total, count, size) ? SIZE_MAX : total));
}

EXPORTED void free(void *block)
{
	if (armed)
		replace(block, NULL);
	__libc_free(block);
}

#endif
