/* What a step can do to a rank or to its network. */
#include <inttypes.h>

#include "../harness/bed.h"
#include "chaos.h"

#define BLACKHOLE_MIN_US 20000

bool has_blackholes;

/* Some pauses are spent outside libfabric, and long enough for the service thread to step in. */
void pause_for(struct endpoint *endpoint, uint64_t choice)
{
	if (choice % 16 == 0)
		sleep_us(choice / 16 % 3000);
	else
		progress_for(endpoint, choice / 16 % 200);
}

static double pick_rate(uint64_t *random, double most)
{
	return random_below(random, 3) ? 0 : most * (double)random_below(random, 100) / 100;
}

void faults_start(uint64_t seed)
{
	uint64_t random = ~seed;
	double errors = pick_rate(&random, 0.03), losses = pick_rate(&random, 0.03);
	double routes = pick_rate(&random, 0.3), requests = pick_rate(&random, 0.1);
	int placement = (int)pick_rate(&random, 300), jitter = (int)pick_rate(&random, 200);

	model_fault("seed=%" PRIu64
		    ",qp-error-rate=%.4f,lost-cqe-rate=%.4f,route-failure-rate=%.2f,"
		    "cm-loss-rate=%.2f,placement-delay=%d,jitter=%d",
		    seed, errors, losses, routes, requests, placement, jitter);
	/* Each seed has at least one, on the rail that carries the packets if it can. */
	if (has_blackholes)
		model_fault("flap-time=%d,blackhole-flap=%d:0@%d", BLACKHOLE_MIN_US,
			    (int)random_below(&random, 2),
			    1 + (int)random_below(&random, STEPS / 2));
}

void faults_stop(void)
{
	model_calm();
	model_fault("placement-delay=0,jitter=0");
}

/* It strikes a few work requests from now, so in the middle of somebody's transfer. */
void fault_cause(struct endpoint *endpoint, uint64_t choice)
{
	int node = (int)random_below(&choice, 2), rail = (int)random_below(&choice, self.rails);
	int posts = (int)random_below(&choice, 8), outage = (int)random_below(&choice, 2000);

	if (!bed_is_model())
		pause_for(endpoint, choice);
	else if (has_blackholes && random_below(&choice, 2))
		model_fault("flap-time=%d,blackhole-flap=%d:%d@%d",
			    BLACKHOLE_MIN_US + outage * outage / 2, node, rail, posts);
	else if (random_below(&choice, 3))
		model_fault("qp-error=%d:%d@%d", node, rail, posts);
	else
		model_fault("flap-time=%d,port-flap=%d:%d@%d", outage, node, rail, posts);
}
