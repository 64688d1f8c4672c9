/* Counts, kept for the cluster, each node, each rail and each port; and broken rules. */
#include <stdarg.h>

#include "model.h"

#define LINES_PER_RULE 5

#define NAMED(count, name) {name, true},
#define NAMED_PLAIN(count, name) {name, false},
static const struct {
	const char *name;
	bool level;
} names[] = {EACH_COUNT(NAMED, NAMED_PLAIN)};
static const struct {
	const char *name;
	bool misuse;
} rules[] = {EACH_RULE(NAMED, NAMED_PLAIN)};

/* Index 0 stands for all nodes, or all rails. */
static struct tally {
	int64_t value, peak;
} tallies[1 + MAX_NODES][1 + MAX_RAILS][COUNTS];
static uint64_t broken[RULES];

void count(const struct port *port, enum count what, int64_t change)
{
	for (unsigned scope = 0; scope < 4; scope++) {
		struct tally *tally = &tallies[scope & 1 ? port->node + 1 : 0]
					      [scope & 2 ? port->rail + 1 : 0][what];

		tally->value += change;
		tally->peak = MAX(tally->peak, tally->value);
	}
}

void count_level(const struct object *object, enum count what, int64_t change)
{
	/* What has no port yet counts on the first rail. */
	count(object->port ? object->port : &ports[object->client->node][0], what, change);
	if (object->client)
		object->client->levels[what] += change;
}

int64_t count_read(const struct port *port, enum count what)
{
	return tallies[port->node + 1][port->rail + 1][what].value;
}

void count_bytes(const struct route *route, const struct port *sender, uint64_t bytes)
{
	unsigned slot = 0;

	while (vlans[slot] != route->from->info->interface[route->interface].vlan)
		slot++;
	count(sender, COUNT_BYTES, bytes);
	count(sender, COUNT_BY_SL + route->sl, bytes);
	count(sender, COUNT_BY_CLASS + route->traffic_class, bytes);
	count(sender, COUNT_BY_PKEY + route->pkey_index, bytes);
	count(sender, COUNT_BY_VLAN + slot, bytes);
}

static void print_scope(FILE *output, const char *scope, const struct tally *tally)
{
	for (int i = 0; i < COUNTS; i++) {
		int64_t value = tally[i].value;

		if (i < COUNT_BY_SL)
			fprintf(output, "%s%s %ld\n", scope, names[i].name, value);
		if (i < COUNT_BY_SL && names[i].level)
			fprintf(output, "%s%s.peak %ld\n", scope, names[i].name, tally[i].peak);
		if (i < COUNT_BY_SL || !value)
			continue;
		if (i < COUNT_BY_CLASS)
			fprintf(output, "%sbytes.sl.%d", scope, i - COUNT_BY_SL);
		else if (i < COUNT_BY_PKEY)
			fprintf(output, "%sbytes.tclass.%d", scope, i - COUNT_BY_CLASS);
		else if (i < COUNT_BY_VLAN)
			fprintf(output, "%sbytes.pkey.0x%04x", scope, pkeys[i - COUNT_BY_PKEY]);
		else
			fprintf(output, "%sbytes.vlan.%u", scope, vlans[i - COUNT_BY_VLAN]);
		fprintf(output, " %ld\n", value);
	}
}

void counts_print(FILE *output, const struct client *process)
{
	uint64_t misuse = 0;

	for (unsigned node = 0; node <= arena->nodes; node++)
		for (unsigned rail = 0; rail <= arena->rails; rail++) {
			char scope[40] = "";

			if (node)
				sprintf(scope, "node%u.", node - 1);
			if (rail)
				sprintf(scope + strlen(scope), "rail%u.", rail - 1);
			print_scope(output, scope, tallies[node][rail]);
		}
	for (int i = COUNT_QPS; i < COUNT_QPS_CREATED; i++)
		fprintf(output, "process.%s %ld\n", names[i].name,
			process ? process->levels[i] : 0);
	fprintf(output, "failed_call %s\n", faults.failed_call ? faults.failed_call : "none");
	for (int rule = 0; rule < RULES; rule++) {
		fprintf(output, "rule.%s %lu\n", rules[rule].name, broken[rule]);
		misuse += rules[rule].misuse ? broken[rule] : 0;
	}
	fprintf(output, "rules_broken %lu\n", misuse);
}

void rule_broken(const struct object *where, enum rule rule, const char *format, ...)
{
	char text[512], place[64] = "";
	va_list arguments;

	if (++broken[rule] > LINES_PER_RULE)
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (where->port)
		sprintf(place, " node %u %s", where->port->node, where->port->info->name);
	if (where->client)
		sprintf(place + strlen(place), " pid %d", where->client->pid);
	fprintf(stderr, "softhca: %s %s:%s: %s%s\n", rules[rule].misuse ? "broken rule" : "note",
		rules[rule].name, place, text,
		broken[rule] == LINES_PER_RULE ? " (from now on only counted)" : "");
}

int rule_by_name(const char *name)
{
	for (int rule = 0; rule < RULES; rule++)
		if (!strcmp(name, rules[rule].name))
			return rule;
	return -1;
}

uint64_t rules_unforgiven(void)
{
	uint64_t total = 0;

	for (int rule = 0; rule < RULES; rule++)
		if (rules[rule].misuse && !settings.allowed[rule])
			total += broken[rule];
	return total;
}
