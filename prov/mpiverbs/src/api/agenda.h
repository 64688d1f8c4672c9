/*
 * A domain's triggered operations and deferred work. The agenda is a client of the engine only
 * while it holds work, so other programs pay nothing for it. All under the engine's lock.
 */
#ifndef MV_API_AGENDA_H
#define MV_API_AGENDA_H

#include "base/engine.h"
#include "match/match.h"

struct fi_deferred_work;
struct mv_cntr;
struct mv_endpoint;
struct mv_handle;
struct mv_deferred_work;

/* The work that waits for one counter: a heap by threshold, then by age. Zeroed at first. */
struct mv_trigger {
	struct mv_deferred_work **heap;
	size_t count, capacity;
	struct mv_list
		pending; /* also what has left the heap but not begun; valid once `heap` is */
};

struct mv_agenda {
	struct mv_client client;
	struct mv_engine *engine;
	/* All work that has not begun, by its request, or else by its context and handle. */
	struct mv_matcher pending;
	struct mv_list due;   /* of that, what has reached its threshold */
	struct mv_list begun; /* deferred transfers whose end has yet to be counted */
	/* Counters that have changed: those that work waits for, and the `ending` of begun work. */
	struct mv_list changed_triggers, changed_endings;
	struct mv_list blocked_handles;
	uint64_t sequence;
	bool listed;
};

void mv_agenda_init(struct mv_agenda *agenda, struct mv_engine *engine);
/* No work is left. */
void mv_agenda_fini(struct mv_agenda *agenda);

/* Takes over the work, even when it fails. */
int mv_agenda_add(struct mv_agenda *agenda, struct mv_deferred_work *work);

/* Starts what has come due. Returns false if there was nothing. */
bool mv_agenda_run(struct mv_agenda *agenda);

/* Drops deferred work that has not begun, with no report. False if there is none. */
bool mv_agenda_cancel_request(struct mv_agenda *agenda, const struct fi_deferred_work *request);

/* Likewise all the deferred work that `cntr` triggers, or with NULL that of every counter. */
void mv_agenda_flush(struct mv_agenda *agenda, struct mv_cntr *cntr);

/* fi_cancel for triggered operations. False if the handle has none with that context. */
bool mv_agenda_cancel_call(struct mv_agenda *agenda, const struct mv_handle *handle, void *context);

/* The handle is being closed: drops its pending work, and keeps the rest from reporting to it. */
void mv_agenda_disown(struct mv_agenda *agenda, struct mv_handle *handle);

/* Drops the endpoint's disowned work, once the protocol has been closed or has recalled it. */
void mv_agenda_drop_begun(struct mv_agenda *agenda, const struct mv_endpoint *endpoint);

#endif
