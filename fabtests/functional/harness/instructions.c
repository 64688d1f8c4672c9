#include "instructions.h"

#include <errno.h>
#include <link.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

static int find_provider(struct dl_phdr_info *object, size_t size, void *result)
{
	struct span *span = result;

	(void)size;
	if (!strstr(object->dlpi_name, "libmpiverbs-fi"))
		return 0;
	span->start = object->dlpi_addr;
	for (int i = 0; i < object->dlpi_phnum; i++)
		if (object->dlpi_phdr[i].p_type == PT_LOAD)
			span->end = span->start + object->dlpi_phdr[i].p_vaddr +
				    object->dlpi_phdr[i].p_memsz;
	return 1;
}

struct span provider_span(void)
{
	struct span span;

	CHECK(dl_iterate_phdr(find_provider, &span));
	return span;
}

struct tally {
	_Atomic bool allowed, watched;
	_Atomic int sample;
	long counts[INSTRUCTION_SAMPLES];
};

[[noreturn]] static void follow(pid_t rank, struct span span, struct tally *tally)
{
	struct __ptrace_syscall_info state;

	while (!tally->allowed)
		sched_yield();
	if (ptrace(PTRACE_SEIZE, rank, NULL, NULL) || ptrace(PTRACE_INTERRUPT, rank, NULL, NULL))
		skip("instructions cannot be counted: ptrace: %s", strerror(errno));
	SYSTEM(waitpid(rank, NULL, 0) == rank);
	tally->watched = true;
	for (int sample; (sample = tally->sample) < INSTRUCTION_SAMPLES;) {
		SYSTEM(ptrace(PTRACE_GET_SYSCALL_INFO, rank, sizeof(state), &state) > 0);
		tally->counts[sample] += state.instruction_pointer >= span.start &&
					 state.instruction_pointer < span.end;
		SYSTEM(!ptrace(PTRACE_SINGLESTEP, rank, NULL, NULL) &&
		       waitpid(rank, NULL, 0) == rank);
	}
	SYSTEM(!ptrace(PTRACE_DETACH, rank, NULL, NULL));
	_exit(0);
}

long provider_instructions(void (*work)(void *), void *argument)
{
	struct tally *tally = map_shared(sizeof(*tally));
	struct span span = provider_span();
	pid_t rank = getpid(), tracer = child_start();

	if (tracer == 0)
		follow(rank, span, tally);
	/* It fails where there is no Yama, and so nothing to allow. */
	prctl(PR_SET_PTRACER, tracer);
	tally->allowed = true;
	while (!tally->watched)
		if (waitpid(tracer, NULL, WNOHANG))
			FAIL("the tracer has ended");
	for (; tally->sample < INSTRUCTION_SAMPLES; tally->sample++)
		work(argument);
	child_expect_success(tracer);

	long least = tally->counts[0];

	for (int i = 1; i < INSTRUCTION_SAMPLES; i++)
		least = tally->counts[i] < least ? tally->counts[i] : least;
	munmap(tally, sizeof(*tally));
	CHECK(least > 0);
	return least;
}
