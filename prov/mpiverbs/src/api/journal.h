/*
 * What the users of a named address vector share: the list of its changes, in a POSIX
 * shared-memory file of the user's own. Each replays it into a private book. The last to close it
 * removes the file, and one that a killed process left is emptied when the name is next opened.
 */
#ifndef MV_API_JOURNAL_H
#define MV_API_JOURNAL_H

#include <sys/types.h>

#include "link/name.h"

struct mv_journal;

/* An insertion or, with a token of 0, the removal of `index`. */
struct mv_change {
	struct mv_name name;
	uint64_t index;
};

/* `must_exist`: gives -FI_ENOENT unless a process has it open. */
int mv_journal_open(const char *name, bool must_exist, struct mv_journal **result);
void mv_journal_close(struct mv_journal *journal);

/* Gives 1 and the oldest change that we have not taken, 0 if there is none, or a negative code. */
int mv_journal_peek(struct mv_journal *journal, struct mv_change *change);
void mv_journal_take(struct mv_journal *journal);

/* Keeps other writers out. */
int mv_journal_lock(struct mv_journal *journal);
void mv_journal_unlock(struct mv_journal *journal);

/* Needs the lock, and every earlier change taken. The new one counts as taken. */
int mv_journal_append(struct mv_journal *journal, const struct mv_change *change);

#endif
