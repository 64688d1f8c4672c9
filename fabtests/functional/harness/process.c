/* What a rank asks of the operating system. Any error fails the test. */
#include <dirent.h>
#include <errno.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "test.h"

void *allocate(size_t size)
{
	void *memory = calloc(1, size);

	CHECK(memory);
	return memory;
}

static void *map_anonymous(size_t length, int flags)
{
	void *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);

	SYSTEM(pages != MAP_FAILED);
	return pages;
}

void *map_pages(size_t length)
{
	return map_anonymous(length, MAP_PRIVATE);
}

void *map_shared(size_t length)
{
	return map_anonymous(length, MAP_SHARED);
}

void sleep_us(uint64_t microseconds)
{
	struct timespec left = {microseconds / 1000000, microseconds % 1000000 * 1000};

	while (nanosleep(&left, &left))
		SYSTEM(errno == EINTR);
}

uint64_t now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000ULL + now.tv_nsec / 1000;
}

static long read_field(const char *path, const char *field)
{
	FILE *status = fopen(path, "re");
	size_t length = strlen(field);
	char line[256];

	SYSTEM(status);
	do
		CHECK(fgets(line, sizeof(line), status));
	while (strncmp(line, field, length) != 0 || line[length] != ':');
	fclose(status);
	return strtol(line + length + 1, NULL, 10);
}

long process_status(const char *field)
{
	return read_field("/proc/self/status", field);
}

long resident_kib(void)
{
	return process_status("RssAnon") + process_status("RssShmem");
}

long heap_bytes(void)
{
	struct mallinfo2 heap = mallinfo2();

	return (long)(heap.uordblks + heap.hblkhd);
}

long memory_available_kib(void)
{
	return read_field("/proc/meminfo", "MemAvailable");
}

int directory_entries(const char *path)
{
	DIR *directory = opendir(path);
	int count = 0;

	SYSTEM(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count - 2;
}

void descriptors_require(size_t count)
{
	struct rlimit files;

	SYSTEM(!getrlimit(RLIMIT_NOFILE, &files));
	if (files.rlim_max < count)
		skip("it needs %zu descriptors, and the hard limit is %lu", count, files.rlim_max);
	files.rlim_cur = files.rlim_max;
	SYSTEM(!setrlimit(RLIMIT_NOFILE, &files));
}

void mount_private(const char *path, const char *options)
{
	if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
	    mount("tmpfs", path, "tmpfs", 0, options))
		skip("no private mount on %s: %s", path, strerror(errno));
}

pid_t child_start(void)
{
	pid_t child = fork();

	SYSTEM(child >= 0);
	if (child == 0)
		SYSTEM(!prctl(PR_SET_PDEATHSIG, SIGKILL));
	return child;
}

void child_expect_success(pid_t child)
{
	int status;

	SYSTEM(waitpid(child, &status, 0) == child);
	EQUAL(status, 0);
}

void incarnate(void (*life)(void))
{
	pid_t child = child_start();
	int status;

	if (child == 0) {
		life();
		/* Leaks are looked for, and coverage is written, at exit. */
		exit(0);
	}
	SYSTEM(waitpid(child, &status, 0) == child);
	if (!WIFSIGNALED(status))
		EQUAL(status, 0);
	else if (WTERMSIG(status) != SIGKILL)
		FAIL("%s", WTERMSIG(status) == SIGALRM ? "hung" : strsignal(WTERMSIG(status)));
}

void stop_between_barriers(int then)
{
	pid_t rank = getpid(), child = child_start();

	if (child == 0) {
		SYSTEM(!kill(rank, SIGSTOP));
		sleep_us(50000);
		QUIET_BARRIER();
		QUIET_BARRIER();
		SYSTEM(!kill(rank, then));
		_exit(0);
	}
	child_expect_success(child);
}

static int capture, real_stderr;

void capture_start(void)
{
	capture = memfd_create("stderr", MFD_CLOEXEC);
	real_stderr = dup(STDERR_FILENO);
	SYSTEM(capture >= 0 && real_stderr >= 0 && dup2(capture, STDERR_FILENO) >= 0);
}

const char *capture_stop(void)
{
	static char text[256 * KIB];

	fflush(stderr);
	SYSTEM(dup2(real_stderr, STDERR_FILENO) >= 0);

	ssize_t length = pread(capture, text, sizeof(text) - 1, 0);

	SYSTEM(length >= 0);
	text[length] = '\0';
	close(capture);
	close(real_stderr);
	return text;
}

int count_lines(const char *text, const char *part)
{
	int count = 0;

	for (; *text && (text = strstr(text, part)); text += *text == '\n') {
		text = strchrnul(text, '\n');
		count++;
	}
	return count;
}
