/*
 * Ranks the usable ports and makes rails of the best. Speed comes before distance, and distance
 * before the listed order. The node's common rail is always among them, so that any two processes
 * of a node share one.
 */
#include <stdlib.h>

#include <rdma/fi_errno.h>

#include "rail/locality.h"

struct ranking {
	struct mv_survey_port **port;
	unsigned count;
	uint32_t fastest;
};

static bool is_slow(const struct ranking *ranking, const struct mv_survey_port *port)
{
	return ranking->fastest && port->rail.megabits <= ranking->fastest / 2;
}

static int order(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

/* 0 for two ports of which neither is the better choice. */
static int compare_merit(const struct ranking *ranking, const struct mv_survey_port *a,
			 const struct mv_survey_port *b)
{
	if ((is_slow(ranking, a) || is_slow(ranking, b)) && a->rail.megabits != b->rail.megabits)
		return order(b->rail.megabits, a->rail.megabits);
	return order(a->distance, b->distance);
}

static int compare(const void *left, const void *right, void *ranking)
{
	const struct mv_survey_port *a = *(struct mv_survey_port *const *)left;
	const struct mv_survey_port *b = *(struct mv_survey_port *const *)right;
	int merit = compare_merit(ranking, a, b);

	if (merit)
		return merit;
	return a->item != b->item ? order(a->item, b->item) : order((uintptr_t)a, (uintptr_t)b);
}

static void sort(struct ranking *ranking)
{
	qsort_r(ranking->port, ranking->count, sizeof(*ranking->port), compare, ranking);
}

/*
 * Launchers deal ranks to packages in turn, so one package may have only even turns. The sum of
 * the digits spreads those as evenly as it does consecutive ones.
 */
static unsigned spread(unsigned turn, unsigned ways)
{
	unsigned sum = 0;

	for (; turn; turn /= ways)
		sum += turn % ways;
	return sum % ways;
}

/* Rotates the ports that tie for first place. */
static void take_turn(struct ranking *ranking, unsigned turn)
{
	struct mv_survey_port **port = ranking->port;
	unsigned ties = 1;

	while (ties < ranking->count && !compare_merit(ranking, port[0], port[ties]))
		ties++;
	if (ties == 1 || port[0]->distance == MV_FAR_AWAY)
		return;
	for (unsigned steps = spread(turn, ties); steps; steps--) {
		struct mv_survey_port *first = port[0];

		for (unsigned i = 1; i < ties; i++)
			port[i - 1] = port[i];
		port[ties - 1] = first;
	}
}

static void rank_by_locality(struct ranking *ranking)
{
	unsigned on_pci = 0, turn;

	for (unsigned i = 0; i < ranking->count; i++)
		on_pci += ranking->port[i]->rail.pci.known;
	if (on_pci < 2)
		return;
	turn = mv_locality_measure(ranking->port, ranking->count);
	sort(ranking);
	take_turn(ranking, turn);
}

static void make_rails(struct mv_rails *rails, const struct ranking *ranking,
		       const struct mv_survey_port *common)
{
	unsigned others = 0;

	for (unsigned i = 0; i < ranking->count; i++) {
		struct mv_survey_port *port = ranking->port[i];

		if (port == common)
			rails->common = rails->count;
		if (port == common || ++others < MV_RAILS_MAX)
			rails->rail[rails->count++] = port->rail;
		else
			port->verdict = MV_PORT_SURPLUS;
	}
}

int mv_survey_choose(struct mv_survey *survey)
{
	struct ranking ranking = {.port = calloc(survey->ports + 1, sizeof(*ranking.port))};
	const struct mv_survey_port *common;

	if (!ranking.port)
		return -FI_ENOMEM;
	for (unsigned i = 0; i < survey->ports; i++) {
		if (survey->port[i].verdict != MV_PORT_USED)
			continue;
		ranking.port[ranking.count++] = &survey->port[i];
		ranking.fastest = mv_max(ranking.fastest, survey->port[i].rail.megabits);
	}
	sort(&ranking);
	common = ranking.port[0];
	rank_by_locality(&ranking);
	make_rails(&survey->rails, &ranking, common);
	free(ranking.port);
	return 0;
}
