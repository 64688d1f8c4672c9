/*
 * Random operations of every kind among several ranks, under random faults.
 *
 * A seed gives a plan that all ranks know, and the plan is the model. Faults of the network must
 * not show at all. If the plan kills a rank, operations with that rank may fail, but each ends
 * once, and one that succeeds has the right data. The rank then starts again under a new name.
 */
#ifndef CHAOS_H
#define CHAOS_H

#include "../harness/endpoint.h"

#define RANKS 4
#define STEPS 48
#define NOBODY (-1)

enum action {
	ACTION_MESSAGE,
	ACTION_WRITE,
	ACTION_READ,
	ACTION_UPDATE, /* an atomic on a word that one initiator has to itself */
	ACTION_COUNT,  /* an addition to a word that all initiators share */
	ACTION_PAUSE,
	ACTION_FAULT,
	ACTION_DEATH,
};

struct step {
	enum action action;
	int from, to;
	struct request request; /* but for the peer, the place and the atomic */
	size_t offset;		/* in the target's region */
	enum fi_op op;
	uint64_t operand, expected; /* of an atomic; `operand` also chooses a pause or a fault */
};

/* A region starts with a word for each initiator, and then the shared one. */
#define SHARED_WORD (RANKS * sizeof(uint64_t))
#define WORDS (RANKS + 1)

struct plan {
	int victim;
	struct step steps[STEPS];
	size_t room[RANKS];	      /* the length of each rank's region */
	uint64_t words[RANKS][WORDS]; /* what they hold in the end */
};

/* plan.c */
void plan_make(struct plan *plan, uint64_t seed);

/* What a rank tells the others before each seed. */
struct identity {
	struct name name;
	struct place place;
	uint64_t life; /* no two processes have the same: it is the tag of its messages */
};

/* One rank's part in one seed. */
struct play {
	struct endpoint *endpoint;
	struct plan plan;
	struct identity identities[RANKS];
	char *memory;
	struct operation *started[STEPS], *received[STEPS]; /* NULL: not ours, or refused */
	uint64_t results[STEPS];
	int announced[STEPS]; /* completions at the target, of writes with CQ data */
};

/* play.c */
void play_prepare(struct play *play);
void play_post(struct play *play);
void play_finish_own(struct play *play);

/* Once all ranks have finished their own operations, or died. */
void play_check_target(struct play *play);

/* faults.c. Without softhca a fault is only a pause. */
extern bool has_blackholes;	  /* also ports that drop traffic and report nothing */
void faults_start(uint64_t seed); /* those that come at a rate */
void faults_stop(void);
void fault_cause(struct endpoint *endpoint, uint64_t choice);
void pause_for(struct endpoint *endpoint, uint64_t choice);

#endif
