/* Runs seed after seed in one set of processes, and starts again those that a plan kills. */
#include <inttypes.h>
#include <unistd.h>

#include "chaos.h"

#define BRISK_ONE_IN 8

/* In memory that outlives a rank's process. */
static struct career {
	uint64_t seed, end;
	bool playing;
} *career;

static void meet(struct play *play, struct place place)
{
	struct endpoint *endpoint = play->endpoint;
	struct identity mine = {endpoint->name, place, getpid() * RANKS + self.rank}, all[RANKS];

	AT(gather(&mine, all, sizeof(mine), progress_idly, endpoint));
	for (int rank = 0; rank < RANKS; rank++) {
		uint64_t known = play->identities[rank].life;

		play->identities[rank] = all[rank];
		if (known == all[rank].life)
			continue;
		if (known)
			OK(fi_av_remove(endpoint->av, &endpoint->addresses[rank], 1, 0));
		endpoint->addresses[rank] = endpoint_insert_name(endpoint, &all[rank].name);
	}
}

static void play_seed(struct play *play, uint64_t seed)
{
	struct fid_mr *mr;

	note("seed %" PRIu64 ": run it again with --seed %" PRIu64, seed, seed);
	/* One seed gets one deadline, however long the whole run may be. */
	alarm(self.deadline);
	/* A seed mostly waits for reconnections. Brisk polling has races of its own, so some do. */
	play->endpoint->drowsy = seed % BRISK_ONE_IN;
	plan_make(&play->plan, seed);
	play->memory = allocate(play->plan.room[self.rank]);
	play_prepare(play);
	if (self.rank == 0)
		faults_start(seed);
	meet(play, AT(memory_register(play->endpoint, play->memory, play->plan.room[self.rank],
				      READ_WRITE, &mr)));
	play_post(play);
	play_finish_own(play);
	BARRIER(play->endpoint);
	play_check_target(play);
	OK(fi_close(&mr->fid));
	/* What the victim wrote before the close is reported now, while this plan is in hand. */
	for (size_t i = 0; play->plan.victim != NOBODY && i < STEPS; i++)
		progress(play->endpoint);
	free(play->memory);
	operations_free();
}

static void life(void)
{
	struct play *play = allocate(sizeof(*play));

	/* Each death is reported, at length. */
	capture_start();
	play->endpoint = AT(endpoint_open(&(struct options){.caps = ONE_SIDED | FI_FENCE}));
	/* An inject that waits behind a fence fails when its peer dies. */
	AT(endpoint_ignore_inject_errors(play->endpoint));
	for (; career->seed < career->end; career->seed++)
		play_seed(play, career->seed);
	BARRIER(play->endpoint);
	for (int rank = 0; rank < RANKS; rank++)
		if (rank != play->plan.victim)
			EQUAL(WAIT(POST_RECEIVE(play->endpoint, .peer = ANY_RANK,
						.tag = play->identities[rank].life,
						.flags = FI_PEEK)),
			      -FI_ENOMSG);
	FINISH(play->endpoint);
	career->playing = false;
}

/* The variant is the number of seeds, which count up from --seed. */
static void chaos(void)
{
	career = map_shared(sizeof(*career));
	*career = (struct career){self.seed, self.seed + self.variant, true};
	for (incarnate(life); career->playing; incarnate(life)) {
		/* The dead rank's barrier, at the end of its last seed. */
		QUIET_BARRIER();
		career->seed++;
	}
	faults_stop();
}
TEST("chaos/quick", chaos, .ranks = RANKS, .variant = 100, .extra_deadlines = 1);
TEST("chaos/2000-seeds", chaos, .ranks = RANKS, .variant = 2000, .extra_deadlines = 40,
     .full = true);

static void run_with_blackholes(void)
{
	has_blackholes = true;
	chaos();
}
/* Each blackhole costs a stall timeout, which this setting makes one second. */
#define BLACKHOLE_TEST \
	run_with_blackholes, .ranks = RANKS, .model = true, .settings = "FI_MPIVERBS_TIMEOUT=10"
TEST("chaos/blackholes/quick", BLACKHOLE_TEST, .variant = 5, .extra_deadlines = 1);
TEST("chaos/blackholes/200-seeds", BLACKHOLE_TEST, .variant = 200, .extra_deadlines = 40,
     .full = true);
