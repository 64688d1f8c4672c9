/*
 * For LD_PRELOAD. Linux 5.10 rejects UFFD_USER_MODE_ONLY, so the provider caches nothing there.
 * With the flag cleared, which needs root, it stands in for 5.11 to 5.18, whose copy-on-write it
 * shares.
 */
#include <dlfcn.h>
#include <linux/userfaultfd.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/syscall.h>

#define SYSCALL_ARGUMENT_COUNT 6

long syscall(long number, ...);

long syscall(long number, ...)
{
	/* Resolved at first use, because other libraries' constructors make system calls. */
	static typeof(syscall) *_Atomic next_syscall;
	long arguments[SYSCALL_ARGUMENT_COUNT];
	va_list list;

	if (!next_syscall)
		next_syscall = (typeof(syscall) *)dlsym(RTLD_NEXT, "syscall");
	va_start(list, number);
	for (size_t i = 0; i < SYSCALL_ARGUMENT_COUNT; i++)
		arguments[i] = va_arg(list, long);
	va_end(list);
	if (number == SYS_userfaultfd)
		arguments[0] &= ~UFFD_USER_MODE_ONLY;
	return next_syscall(number, arguments[0], arguments[1], arguments[2], arguments[3],
			    arguments[4], arguments[5]);
}
