/* Faults: those that happen when told to, at a given work request, or at a seeded rate. */
#include "card.h"

struct faults faults = {.flap_time = 100 * MILLISECOND};

/* A fault that waits for a number of work requests. */
static struct postponed {
	uint64_t post;
	char *fault;
	struct postponed *next;
} *postponed;
static uint64_t posts;
static pid_t self; /* who gave the last list */

static struct {
	char name[32];
	int node;
	pid_t pid;
	uint64_t left;
} failing_call;

static struct flap {
	struct timer timer;
	struct port *port;
} flaps[MAX_NODES][MAX_RAILS];

/* SplitMix64. */
static uint64_t draw(void)
{
	uint64_t bits = settings.seed += 0x9e3779b97f4a7c15;

	bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
	bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
	return bits ^ bits >> 31;
}

uint64_t random_below(uint64_t limit)
{
	return limit ? draw() % limit : 0;
}

bool fault_strikes(double rate, const struct port *port)
{
	if (rate <= 0 || (double)(draw() >> 11) >= rate * 0x1p53)
		return false;
	count(port, COUNT_FAULTS, 1);
	return true;
}

static void port_set_state(struct port *port, bool up)
{
	timer_stop(&flaps[port->node][port->rail].timer);
	port->blackhole = false;
	if (port->info->up == up)
		return;
	port->info->up = up;
	contexts_notify(port, up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

static void end_flap(struct timer *timer)
{
	port_set_state(CONTAINER(timer, struct flap, timer)->port, true);
}

static void start_flap_timer(struct port *port)
{
	struct flap *flap = &flaps[port->node][port->rail];

	*flap = (struct flap){.timer.expire = end_flap, .port = port};
	timer_set(&flap->timer, now + faults.flap_time);
}

static void start_flap(struct port *port)
{
	port_set_state(port, false);
	start_flap_timer(port);
}

static void start_blackhole(struct port *port)
{
	port_set_state(port, true);
	port->blackhole = true;
}

static void start_blackhole_flap(struct port *port)
{
	start_blackhole(port);
	start_flap_timer(port);
}

static void take_down(struct port *port)
{
	port_set_state(port, false);
}

static void bring_up(struct port *port)
{
	port_set_state(port, true);
}

/* [self:|NODE:][NAME:]N */
static bool parse_failing_call(const char *text, bool act)
{
	typeof(failing_call) parsed = {.node = ANY};
	size_t length;
	char *end;

	if (self && !strncmp(text, "self:", strlen("self:"))) {
		parsed.pid = self;
		text += strlen("self:");
	} else if (strchr(text, ':') && *text >= '0' && *text <= '9') {
		parsed.node = strtoul(text, &end, 10);
		if (*end != ':' || (unsigned)parsed.node >= arena->nodes)
			return false;
		text = end + 1;
	}
	length = strcspn(text, ":");
	if (text[length]) {
		snprintf(parsed.name, sizeof(parsed.name), "%.*s", (int)length, text);
		text += length + 1;
	}
	if (!parse_number(text, UINT64_MAX, &parsed.left) ||
	    (*parsed.name && !call_can_fail(parsed.name)))
		return false;
	if (!act)
		return true;
	failing_call = parsed;
	if (parsed.left)
		faults.failed_call = NULL;
	return true;
}

bool fault_fails_call(const struct client *client, const char *name)
{
	const struct port *port = &ports[client->node][0];

	count(port, COUNT_CALLS, 1);
	if (!failing_call.left || (failing_call.pid && failing_call.pid != client->pid) ||
	    (failing_call.node != ANY && failing_call.node != client->node) ||
	    (*failing_call.name && strcmp(failing_call.name, name) != 0))
		return false;
	if (--failing_call.left)
		return false;
	count(port, COUNT_FAULTS, 1);
	faults.failed_call = name;
	return true;
}

static bool parse_rate(const char *text, double *rate, bool act)
{
	char *end;
	double value = strtod(text, &end);

	if (end == text || *end || !(value >= 0 && value <= 1))
		return false;
	if (act)
		*rate = value;
	return true;
}

static bool parse_scaled(const char *text, uint64_t *number, uint64_t unit, bool act)
{
	uint64_t value;

	if (!parse_number(text, UINT64_MAX / unit / (unit > 1 ? 4 : 1), &value))
		return false;
	if (act)
		*number = value * unit;
	return true;
}

static bool parse_action(const char *text, void (*action)(struct port *port), bool act)
{
	struct place place;

	if (!place_parse(text, &place))
		return false;
	each_port(port, place) {
		if (!act)
			break;
		count(port, COUNT_FAULTS, action != bring_up);
		action(port);
	}
	return true;
}

/* Checks NAME=VALUE, and carries it out if `act`. */
static bool parse_fault(const char *fault, bool act)
{
	static const struct {
		const char *name;
		void (*action)(struct port *port);
		double *rate;
		uint64_t *number, unit;
	} kinds[] = {
		{"port-down=", .action = take_down},
		{"port-up=", .action = bring_up},
		{"port-flap=", .action = start_flap},
		{"blackhole=", .action = start_blackhole},
		{"blackhole-flap=", .action = start_blackhole_flap},
		{"qp-error=", .action = qps_fail},
		{"qp-error-rate=", .rate = &faults.qp_errors},
		{"lost-cqe-rate=", .rate = &faults.lost_cqes},
		{"port-flap-rate=", .rate = &faults.port_flaps},
		{"route-failure-rate=", .rate = &faults.route_failures},
		{"cm-loss-rate=", .rate = &faults.cm_losses},
		{"flap-time=", .number = &faults.flap_time, .unit = MICROSECOND},
		{"placement-delay=", .number = &faults.placement_delay, .unit = MICROSECOND},
		{"jitter=", .number = &faults.jitter, .unit = MICROSECOND},
		{"seed=", .number = &settings.seed, .unit = 1},
		{.name = "fail-call="},
	};

	for (size_t i = 0; i < COUNT(kinds); i++) {
		size_t length = strlen(kinds[i].name);

		if (strncmp(fault, kinds[i].name, length) != 0)
			continue;
		if (kinds[i].action)
			return parse_action(fault + length, kinds[i].action, act);
		if (kinds[i].rate)
			return parse_rate(fault + length, kinds[i].rate, act);
		if (kinds[i].number)
			return parse_scaled(fault + length, kinds[i].number, kinds[i].unit, act);
		return parse_failing_call(fault + length, act);
	}
	return false;
}

static void postpone(const char *fault, uint64_t post)
{
	struct postponed **place = &postponed,
			 *entry = allocate(sizeof(*entry) + strlen(fault) + 1);

	while (*place && (*place)->post <= post)
		place = &(*place)->next;
	*entry = (struct postponed){post, memcpy(entry + 1, fault, strlen(fault)), *place};
	*place = entry;
}

static bool parse_list(const char *list, bool act, FILE *complaints)
{
	for (size_t length; *(list += strspn(list, ", ")); list += length) {
		char fault[128], *wait;
		uint64_t delay = 0;

		length = strcspn(list, ", ");
		snprintf(fault, sizeof(fault), "%.*s", (int)length, list);
		wait = strchr(fault, '@');
		if (wait)
			*wait++ = '\0';
		if ((wait && !parse_number(wait, UINT32_MAX, &delay)) ||
		    !parse_fault(fault, act && !delay)) {
			fprintf(complaints, "softhca: '%.*s' is not a fault of this cluster\n",
				(int)length, list);
			return false;
		}
		if (act && delay)
			postpone(fault, posts + delay);
	}
	return true;
}

bool faults_apply(const char *list, pid_t caller, FILE *complaints)
{
	self = caller;
	return parse_list(list, false, complaints) && parse_list(list, true, complaints);
}

void fault_note_post(struct port *port)
{
	posts++;
	while (postponed && postponed->post <= posts) {
		struct postponed *entry = postponed;

		postponed = entry->next;
		parse_fault(entry->fault, true);
		free(entry);
	}
	if (port->info->up && fault_strikes(faults.port_flaps, port))
		start_flap(port);
}
