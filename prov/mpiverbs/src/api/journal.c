#include "api/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <rdma/fi_errno.h>

#include "api/object.h"
#include "base/fork.h"
#include "base/service.h"
#include "base/settings.h"

/* Bytes whose locks mean: someone changes the file; the file is in use. They die with a process. */
enum {
	WRITER_BYTE,
	USER_BYTE,
};

struct mv_journal {
	int descriptor;
	uint64_t *length; /* the file's first word: the number of changes that follow */
	uint64_t taken;
	char path[64];
};

static int fail(const struct mv_journal *journal, const char *step)
{
	int error = errno;

	return mv_refuse(error, "cannot %s the named address vector's file %s: %s", step,
			 journal->path, strerror(error));
}

static bool lock_byte(const struct mv_journal *journal, off_t byte, short type)
{
	struct flock range = {.l_type = type, .l_start = byte, .l_len = 1};

	return !fcntl(journal->descriptor, F_OFD_SETLK, &range);
}

/* The wait is bounded, since the holder may be a stopped process. */
int mv_journal_lock(struct mv_journal *journal)
{
	uint64_t deadline = mv_now() + mv_settings.timeout;

	while (!lock_byte(journal, WRITER_BYTE, F_WRLCK)) {
		if (errno != EAGAIN)
			return fail(journal, "lock");
		if (mv_now() > deadline)
			return mv_refuse(FI_ETIMEDOUT, "another process keeps %s locked",
					 journal->path);
		mv_nap();
	}
	return 0;
}

void mv_journal_unlock(struct mv_journal *journal)
{
	lock_byte(journal, WRITER_BYTE, F_UNLCK);
}

/* Gives the writer's lock, or -FI_EAGAIN if the last user removed the file meanwhile. */
static int open_file(struct mv_journal *journal, bool must_exist)
{
	struct stat status;
	int error;

	journal->descriptor =
		mv_fork_claim(shm_open(journal->path, O_RDWR | (must_exist ? 0 : O_CREAT), 0600));
	if (journal->descriptor < 0 || fstat(journal->descriptor, &status))
		return fail(journal, "open");
	if (status.st_uid != geteuid() || (status.st_mode & 077))
		return mv_refuse(FI_EACCES, "%s is not this user's alone", journal->path);
	error = mv_journal_lock(journal);
	if (error)
		return error;
	if (fstat(journal->descriptor, &status))
		return fail(journal, "open");
	return status.st_nlink ? 0 : -FI_EAGAIN;
}

static bool is_only_user(const struct mv_journal *journal)
{
	return lock_byte(journal, USER_BYTE, F_WRLCK);
}

static int join(struct mv_journal *journal, bool must_exist)
{
	const uint64_t zero = 0;

	if (is_only_user(journal)) {
		if (must_exist) {
			shm_unlink(journal->path);
			return mv_refuse(FI_ENOENT, "no address vector of that name is open");
		}
		if (ftruncate(journal->descriptor, 0) ||
		    pwrite(journal->descriptor, &zero, sizeof(zero), 0) < 0)
			return fail(journal, "prepare");
	}
	if (!lock_byte(journal, USER_BYTE, F_RDLCK))
		return fail(journal, "lock");
	journal->length = mmap(NULL, sizeof(zero), PROT_READ | PROT_WRITE, MAP_SHARED,
			       journal->descriptor, 0);
	if (journal->length == MAP_FAILED)
		return fail(journal, "map");
	/* A forked child's mapping would keep our locks after our death. */
	madvise(journal->length, sizeof(zero), MADV_DONTFORK);
	mv_journal_unlock(journal);
	return 0;
}

int mv_journal_open(const char *name, bool must_exist, struct mv_journal **result)
{
	struct mv_journal *journal = calloc(1, sizeof(*journal));
	int error;

	if (!journal)
		return -FI_ENOMEM;
	snprintf(journal->path, sizeof(journal->path), "/mpiverbs-av%d-%u-%016" PRIx64,
		 MV_WIRE_VERSION, geteuid(), mv_digest(name, strlen(name)));
	while ((error = open_file(journal, must_exist)) == -FI_EAGAIN)
		mv_fork_close(journal->descriptor);
	if (!error)
		error = join(journal, must_exist);
	if (error) {
		mv_fork_close(journal->descriptor);
		free(journal);
		return error;
	}
	*result = journal;
	return 0;
}

void mv_journal_close(struct mv_journal *journal)
{
	munmap(journal->length, sizeof(*journal->length));
	if (!mv_journal_lock(journal) && is_only_user(journal))
		shm_unlink(journal->path);
	mv_fork_close(journal->descriptor);
	free(journal);
}

static off_t next_offset(const struct mv_journal *journal)
{
	return (off_t)(sizeof(*journal->length) + journal->taken * sizeof(struct mv_change));
}

/* A short transfer sets no errno. */
static bool is_whole(ssize_t size, int short_error)
{
	if (size >= 0)
		errno = short_error;
	return size == sizeof(struct mv_change);
}

int mv_journal_peek(struct mv_journal *journal, struct mv_change *change)
{
	/* Pairs with the release in mv_journal_append: a change is written before it is counted. */
	if (__atomic_load_n(journal->length, __ATOMIC_ACQUIRE) <= journal->taken)
		return 0;
	if (!is_whole(pread(journal->descriptor, change, sizeof(*change), next_offset(journal)),
		      EIO))
		return fail(journal, "read");
	return 1;
}

void mv_journal_take(struct mv_journal *journal)
{
	journal->taken++;
}

int mv_journal_append(struct mv_journal *journal, const struct mv_change *change)
{
	if (!is_whole(pwrite(journal->descriptor, change, sizeof(*change), next_offset(journal)),
		      ENOSPC))
		return fail(journal, "extend");
	__atomic_store_n(journal->length, ++journal->taken, __ATOMIC_RELEASE);
	return 0;
}
