#include "api/cntr.h"

#include <stdlib.h>

struct waiting {
	struct mv_cntr *cntr;
	uint64_t threshold, failures;
	bool started;
	int result;
};

static bool catch_up(struct mv_tally *tally, const struct mv_counter *counter)
{
	bool behind =
		tally->successes != counter->successes || tally->failures != counter->failures;

	*tally = (struct mv_tally){counter->successes, counter->failures};
	return behind;
}

bool mv_cntr_poll(struct mv_cntr *cntr)
{
	return catch_up(&cntr->polled, &cntr->counter);
}

static bool has_news(struct mv_waitable *waitable)
{
	struct mv_cntr *cntr = mv_container_of(waitable, struct mv_cntr, waitable);

	return catch_up(&cntr->seen, &cntr->counter);
}

static uint64_t read_value(struct mv_cntr *cntr, const uint64_t *value, uint64_t *seen)
{
	struct mv_engine *engine = &cntr->domain->engine;
	uint64_t result;

	mv_engine_enter(engine);
	mv_engine_progress(engine);
	result = *seen = *value;
	mv_engine_leave(engine);
	return result;
}

static uint64_t cntr_read(struct fid_cntr *fid)
{
	struct mv_cntr *cntr = mv_cntr_of(&fid->fid);

	return read_value(cntr, &cntr->counter.successes, &cntr->seen.successes);
}

static uint64_t cntr_readerr(struct fid_cntr *fid)
{
	struct mv_cntr *cntr = mv_cntr_of(&fid->fid);

	return read_value(cntr, &cntr->counter.failures, &cntr->seen.failures);
}

/* A control call's lock, because its use is to wake a thread that is inside fi_cntr_wait. */
static int change(struct fid_cntr *fid, bool of_failures, bool adds, uint64_t amount)
{
	struct mv_cntr *cntr = mv_cntr_of(&fid->fid);
	uint64_t *value = of_failures ? &cntr->counter.failures : &cntr->counter.successes;

	mv_engine_lock(&cntr->domain->engine);
	*value = adds ? *value + amount : amount;
	if (!of_failures)
		cntr->polled.successes = *value;
	mv_counter_notify(&cntr->counter);
	mv_agenda_run(&cntr->domain->agenda);
	mv_engine_unlock(&cntr->domain->engine);
	return 0;
}

static int cntr_add(struct fid_cntr *fid, uint64_t amount)
{
	return change(fid, false, true, amount);
}

static int cntr_set(struct fid_cntr *fid, uint64_t amount)
{
	return change(fid, false, false, amount);
}

static int cntr_adderr(struct fid_cntr *fid, uint64_t amount)
{
	return change(fid, true, true, amount);
}

static int cntr_seterr(struct fid_cntr *fid, uint64_t amount)
{
	return change(fid, true, false, amount);
}

/*
 * A failure that the application has not read counts as a change, even if it came before the
 * call: the service thread may have found it first, and the wait would then never end.
 */
static bool attempt_wait(void *argument)
{
	struct waiting *waiting = argument;
	struct mv_cntr *cntr = waiting->cntr;

	if (!waiting->started)
		waiting->failures = cntr->seen.failures;
	waiting->started = true;
	if (cntr->counter.successes < waiting->threshold)
		mv_engine_progress(&cntr->domain->engine);
	if (cntr->counter.successes >= waiting->threshold) {
		cntr->seen.successes = cntr->counter.successes;
		return true;
	}
	if (cntr->counter.failures == waiting->failures)
		return false;
	cntr->seen.failures = cntr->counter.failures;
	waiting->result = -FI_EAVAIL;
	return true;
}

static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct waiting waiting = {.cntr = mv_cntr_of(&fid->fid), .threshold = threshold};
	uint64_t deadline = mv_wait_deadline(timeout);
	int error;

	do
		error = mv_waitable_wait(&waiting.cntr->waitable, attempt_wait, &waiting, deadline);
	while (error == -FI_EINTR);
	return error ? error : waiting.result;
}

static int cntr_control(struct fid *fid, int command, void *argument)
{
	struct mv_waitable *waitable = &mv_cntr_of(fid)->waitable;
	uint64_t *flags = argument;

	if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG)
		return mv_wait_control(waitable->kind, waitable->descriptor, command, argument);
	if (!flags || (command == FI_SETOPSFLAG && *flags))
		return mv_refuse(FI_EINVAL, "a counter's flags are reserved, and must be 0");
	if (command == FI_GETOPSFLAG)
		*flags = 0;
	return 0;
}

static int cntr_close(struct fid *fid)
{
	struct mv_cntr *cntr = mv_cntr_of(fid);
	int result;

	if (mv_object_stays(&cntr->object, "counter", &result))
		return result;
	mv_waitable_close(&cntr->waitable);
	mv_object_fini(&cntr->object);
	free(cntr->trigger.heap);
	free(cntr);
	return 0;
}

static struct fi_ops fid_ops = MV_FID_OPS(cntr_close, mv_no_bind, cntr_control);

static struct fi_ops_cntr cntr_ops = {
	.size = sizeof(struct fi_ops_cntr),
	.read = cntr_read,
	.readerr = cntr_readerr,
	.add = cntr_add,
	.set = cntr_set,
	.wait = cntr_wait,
	.adderr = cntr_adderr,
	.seterr = cntr_seterr,
};

int mv_cntr_open(struct fid_domain *fid, struct fi_cntr_attr *attr, struct fid_cntr **result,
		 void *context)
{
	struct mv_domain *domain = mv_domain_of(fid);
	struct mv_cntr *cntr;
	int error;

	if (!attr || attr->flags)
		return mv_refuse(FI_EINVAL, "fi_cntr_open needs attributes, with no flags");
	if (attr->events != FI_CNTR_EVENTS_COMP)
		return mv_refuse(FI_ENOSYS, "counters count FI_CNTR_EVENTS_COMP only");
	cntr = malloc(sizeof(*cntr));
	if (!cntr)
		return -FI_ENOMEM;
	*cntr = (struct mv_cntr){
		.fid = {{FI_CLASS_CNTR, context, &fid_ops}, &cntr_ops},
		.domain = domain,
		.waitable = {&domain->engine, .bell = &cntr->counter.bell, .has_news = has_news},
	};
	error = mv_waitable_open(&cntr->waitable, attr->wait_obj, attr->wait_set);
	if (error) {
		free(cntr);
		return error;
	}
	mv_object_init(&cntr->object, &domain->object);
	*result = &cntr->fid;
	return 0;
}

void mv_cntr_attach(struct mv_counter **slot, struct mv_cntr *cntr)
{
	mv_object_hold(&cntr->object);
	*slot = &cntr->counter;
}

void mv_cntr_detach(struct mv_counter **slot)
{
	if (*slot)
		mv_object_release(&mv_container_of(*slot, struct mv_cntr, counter)->object);
	*slot = NULL;
}
