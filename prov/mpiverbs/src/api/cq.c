#include "api/cq.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

/* A prov_errno is the FI code, plus this many times the failure's serial number. */
#define CODE_SPAN 1000
#define SERIAL_SPAN 1000000
/* Some microseconds of them, so that a prompt answer never meets a system call. */
#define EMPTY_READS_PER_LOOK 256

/* The struct of callers from API 1.20 on. */
struct sourced_error {
	struct fi_cq_err_entry entry;
	fi_addr_t source;
};

struct reading {
	struct mv_cq *cq;
	void *buffer;
	size_t count, threshold;
	fi_addr_t *sources;
	bool started;
	uint64_t signals;
	ssize_t result;
};

/* Each format is a prefix of the tagged one. */
MV_INLINE void store(enum fi_cq_format format, void *buffer, size_t at,
		     const struct fi_cq_tagged_entry *entry)
{
	if (format == FI_CQ_FORMAT_TAGGED)
		((struct fi_cq_tagged_entry *)buffer)[at] = *entry;
	else if (format == FI_CQ_FORMAT_CONTEXT)
		((struct fi_cq_entry *)buffer)[at].op_context = entry->op_context;
	else if (format == FI_CQ_FORMAT_MSG)
		memcpy((struct fi_cq_msg_entry *)buffer + at, entry,
		       sizeof(struct fi_cq_msg_entry));
	else
		memcpy((struct fi_cq_data_entry *)buffer + at, entry,
		       sizeof(struct fi_cq_data_entry));
}

/* Moves successes to the caller's array and returns their number. */
MV_INLINE size_t take(struct mv_queue *queue, enum fi_cq_format format, void *buffer, size_t count,
		      fi_addr_t *sources)
{
	const struct mv_completion *ring = queue->ring;
	size_t head = queue->head, tail = queue->tail, mask = queue->capacity - 1, at = 0;

	for (; at < count && head != tail && !ring[head & mask].failure; at++, head++) {
		store(format, buffer, at, &ring[head & mask].entry);
		if (sources)
			sources[at] = ring[head & mask].source;
	}
	queue->head = head;
	return at;
}

/* What a read returns that took `taken` entries. */
MV_INLINE ssize_t outcome(const struct mv_queue *queue, size_t taken)
{
	const struct mv_completion *oldest;

	if (taken)
		return (ssize_t)taken;
	oldest = mv_queue_peek(queue);
	if (oldest)
		return oldest->failure ? -FI_EAVAIL : 0;
	return queue->overrun ? -FI_EAVAIL : -FI_EAGAIN;
}

/* Leaves the lock. */
static MV_NOINLINE ssize_t yield_if_idle(struct mv_cq *cq)
{
	bool idle = mv_idler_should_yield(&cq->idler);

	mv_engine_leave(cq->engine);
	if (idle)
		sched_yield();
	return -FI_EAGAIN;
}

/* Ends a read that found nothing. */
MV_INLINE ssize_t leave_empty(struct mv_cq *cq)
{
	if (mv_unlikely(++cq->empty_reads % EMPTY_READS_PER_LOOK == 0))
		return yield_if_idle(cq);
	mv_engine_leave(cq->engine);
	return -FI_EAGAIN;
}

MV_INLINE ssize_t leave_with(struct mv_cq *cq, ssize_t result)
{
	mv_engine_leave(cq->engine);
	return result;
}

static ssize_t read_locked(struct mv_cq *cq, void *buffer, size_t count, fi_addr_t *sources)
{
	if (cq->queue.tail - cq->queue.head < count || !count)
		mv_engine_progress(cq->engine);
	return outcome(&cq->queue, take(&cq->queue, cq->format, buffer, count, sources));
}

static ssize_t cq_readfrom(struct fid_cq *fid, void *buffer, size_t count, fi_addr_t *sources)
{
	struct mv_cq *cq = mv_cq_of(&fid->fid);
	ssize_t result;

	mv_engine_enter(cq->engine);
	result = read_locked(cq, buffer, count, sources);
	return result == -FI_EAGAIN ? leave_empty(cq) : leave_with(cq, result);
}

static ssize_t cq_read(struct fid_cq *fid, void *buffer, size_t count)
{
	return cq_readfrom(fid, buffer, count, NULL);
}

/* One progress run whose successes land in the caller's array. Returns where they end. */
MV_INLINE struct fi_cq_tagged_entry *progress_into(struct mv_cq *cq, struct mv_engine *engine,
						   struct fi_cq_tagged_entry *first,
						   struct fi_cq_tagged_entry *end)
{
	cq->queue.direct = first;
	cq->queue.direct_end = end;
	mv_engine_progress(engine);
	cq->queue.direct_end = cq->queue.direct;
	return cq->queue.direct;
}

/* The rest of a tagged read that found entries queued. It leaves the lock. */
static MV_NOINLINE ssize_t read_queued(struct mv_cq *cq, struct fi_cq_tagged_entry *entries,
				       size_t count)
{
	size_t taken = take(&cq->queue, FI_CQ_FORMAT_TAGGED, entries, count, NULL);

	if (taken < count && !mv_cq_has_entries(cq))
		taken = progress_into(cq, cq->engine, entries + taken, entries + count) - entries;
	else if (taken < count || !count)
		mv_engine_progress(cq->engine);
	return leave_with(cq, outcome(&cq->queue, taken));
}

/* A failure that this call's progress brings is left for the next call to announce. */
static ssize_t cq_read_tagged(struct fid_cq *fid, void *buffer, size_t count)
{
	struct mv_cq *cq = mv_cq_of(&fid->fid);
	struct mv_engine *engine = cq->engine;
	struct fi_cq_tagged_entry *entries = buffer, *end;

	mv_engine_enter(engine);
	if (mv_cq_has_entries(cq))
		return read_queued(cq, entries, count);
	end = progress_into(cq, engine, entries, entries + count);
	return end == entries ? leave_empty(cq) : leave_with(cq, end - entries);
}

/* Whether a read that waits for a threshold has to go on waiting. */
static bool is_short_of(const struct mv_queue *queue, size_t threshold)
{
	if (queue->overrun || queue->tail - queue->head >= threshold)
		return false;
	for (size_t at = queue->head; at != queue->tail; at++)
		if (queue->ring[at & (queue->capacity - 1)].failure)
			return false;
	return true;
}

static bool attempt_read(void *argument)
{
	struct reading *reading = argument;
	struct mv_cq *cq = reading->cq;

	if (!reading->started)
		reading->signals = cq->signals;
	reading->started = true;
	if (cq->queue.tail - cq->queue.head < mv_max(reading->count, 1))
		mv_engine_progress(cq->engine);
	if (!is_short_of(&cq->queue, reading->threshold)) {
		reading->result = outcome(&cq->queue, take(&cq->queue, cq->format, reading->buffer,
							   reading->count, reading->sources));
		return true;
	}
	if (!cq->signal_pending && cq->signals == reading->signals)
		return false;
	cq->signal_pending = false;
	return true;
}

static ssize_t cq_sreadfrom(struct fid_cq *fid, void *buffer, size_t count, fi_addr_t *sources,
			    const void *condition, int timeout)
{
	struct mv_cq *cq = mv_cq_of(&fid->fid);
	struct reading reading = {cq, buffer, count, 1, sources, .result = -FI_EAGAIN};
	int error;

	if (cq->waitable.kind == FI_WAIT_NONE)
		return mv_refuse(FI_EINVAL, "fi_cq_sread needs a queue with a wait object");
	if (cq->has_threshold)
		reading.threshold = mv_max(1, mv_min((size_t)condition, count));
	error = mv_waitable_wait(&cq->waitable, attempt_read, &reading, mv_wait_deadline(timeout));
	if (error == -FI_ETIMEDOUT && reading.threshold > 1)
		return cq_readfrom(fid, buffer, count, sources);
	return !error || error == -FI_ETIMEDOUT || error == -FI_EINTR ? reading.result : error;
}

static ssize_t cq_sread(struct fid_cq *fid, void *buffer, size_t count, const void *condition,
			int timeout)
{
	return cq_sreadfrom(fid, buffer, count, NULL, condition, timeout);
}

/* Ends every wait under way or, if there is none, the next one. */
static int cq_signal(struct fid_cq *fid)
{
	struct mv_cq *cq = mv_cq_of(&fid->fid);

	mv_engine_lock(cq->engine);
	cq->signals++;
	cq->signal_pending = true;
	mv_bell_ring(&cq->queue.bell);
	mv_engine_unlock(cq->engine);
	return 0;
}

static void give_cause(struct mv_cq *cq, struct fi_cq_err_entry *to, int error, const char *text)
{
	unsigned serial = cq->failures_read++ % SERIAL_SPAN;
	struct mv_failure_text *kept = &cq->texts[serial % MV_TEXTS_KEPT];

	to->err = error;
	to->prov_errno = kept->number = (int)serial * CODE_SPAN + error;
	/* Not snprintf: each MPI_Iprobe that finds nothing comes here. The last byte stays 0. */
	memccpy(kept->text, text, '\0', sizeof(kept->text) - 1);
}

/*
 * Only an unknown sender's address goes into err_data. A text would be written through whatever
 * pointer the many programs that pass an uninitialised struct happen to hold.
 */
static void give_error_data(struct mv_cq *cq, struct fi_cq_err_entry *to,
			    const struct mv_name *sender)
{
	uint32_t version = cq->domain->fabric->fid.api_version;
	bool sized = version >= FI_VERSION(1, 5);
	size_t room = sizeof(cq->sender), size = 0;

	/* A caller that uses one struct twice hands our own buffer back. */
	if (sized && to->err_data_size && to->err_data && to->err_data != cq->sender)
		room = to->err_data_size;
	else
		to->err_data = sender ? cq->sender : NULL;
	if (sender)
		size = mv_address_from_name(cq->domain->info->addr_format, sender, to->err_data,
					    room);
	if (sized)
		to->err_data_size = mv_min(size, room);
	if (version >= FI_VERSION(1, 20))
		((struct sourced_error *)to)->source = FI_ADDR_NOTAVAIL;
}

static ssize_t take_failure(struct mv_cq *cq, struct fi_cq_err_entry *to)
{
	struct mv_completion *oldest = mv_queue_peek(&cq->queue);
	struct mv_failure *failure = oldest ? oldest->failure : NULL;

	if (!oldest && cq->queue.overrun) {
		memset(to, 0, offsetof(struct fi_cq_err_entry, err));
		give_cause(cq, to, FI_EOVERRUN, "the queue lost an entry for want of memory");
		give_error_data(cq, to, NULL);
		return 1;
	}
	if (!failure)
		return -FI_EAGAIN;
	memcpy(to, &oldest->entry, sizeof(oldest->entry));
	to->olen = failure->dropped;
	give_cause(cq, to, failure->error, failure->text);
	give_error_data(cq, to, failure->sender.token ? &failure->sender : NULL);
	free(failure);
	cq->queue.head++;
	return 1;
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *to,
			  [[maybe_unused]] uint64_t flags)
{
	struct mv_cq *cq = mv_cq_of(&fid->fid);
	ssize_t result;

	if (!to)
		return mv_refuse(FI_EINVAL, "fi_cq_readerr has nowhere to store the entry");
	mv_engine_enter(cq->engine);
	result = take_failure(cq, to);
	mv_engine_leave(cq->engine);
	return result;
}

static const char *cq_strerror(struct fid_cq *fid, int number, [[maybe_unused]] const void *data,
			       char *buffer, size_t size)
{
	struct mv_cq *cq = mv_cq_of(&fid->fid);
	const struct mv_failure_text *kept =
		&cq->texts[(unsigned)number / CODE_SPAN % MV_TEXTS_KEPT];
	const char *text;

	mv_engine_lock(cq->engine);
	text = number && kept->number == number ? kept->text : fi_strerror(abs(number % CODE_SPAN));
	text = mv_text_give(text, buffer, size);
	mv_engine_unlock(cq->engine);
	return text;
}

static bool has_news(struct mv_waitable *waitable)
{
	struct mv_cq *cq = mv_container_of(waitable, struct mv_cq, waitable);
	bool signalled = cq->signal_pending;

	cq->signal_pending = false;
	return signalled || mv_cq_has_entries(cq);
}

static int cq_control(struct fid *fid, int command, void *argument)
{
	struct mv_waitable *waitable = &mv_cq_of(fid)->waitable;

	return mv_wait_control(waitable->kind, waitable->descriptor, command, argument);
}

static int cq_close(struct fid *fid)
{
	struct mv_cq *cq = mv_cq_of(fid);
	int result;

	if (mv_object_stays(&cq->object, "completion queue", &result))
		return result;
	mv_waitable_close(&cq->waitable);
	mv_queue_fini(&cq->queue);
	mv_object_fini(&cq->object);
	free(cq);
	return 0;
}

static struct fi_ops fid_ops = MV_FID_OPS(cq_close, mv_no_bind, cq_control);

#define CQ_OPS(reader)                            \
	{                                         \
		.size = sizeof(struct fi_ops_cq), \
		.read = (reader),                 \
		.readfrom = cq_readfrom,          \
		.readerr = cq_readerr,            \
		.sread = cq_sread,                \
		.sreadfrom = cq_sreadfrom,        \
		.signal = cq_signal,              \
		.strerror = cq_strerror,          \
	}

static struct fi_ops_cq plain_ops = CQ_OPS(cq_read), tagged_ops = CQ_OPS(cq_read_tagged);

static int check(const struct fi_cq_attr *attr)
{
	if (!attr)
		return mv_refuse(FI_EINVAL, "fi_cq_open needs attributes");
	if ((unsigned)attr->format > FI_CQ_FORMAT_TAGGED)
		return mv_refuse(FI_ENOSYS, "completion format %d is not supported", attr->format);
	if (attr->flags & ~FI_AFFINITY)
		return mv_refuse(FI_EINVAL, "a completion queue takes no flag but FI_AFFINITY");
	if (attr->wait_obj != FI_WAIT_NONE && (unsigned)attr->wait_cond > FI_CQ_COND_THRESHOLD)
		return mv_refuse(FI_EINVAL, "%d is not a wait condition", attr->wait_cond);
	return 0;
}

static int open_parts(struct mv_cq *cq, const struct fi_cq_attr *attr)
{
	int error = mv_queue_init(&cq->queue, attr->size);

	if (error)
		return error;
	error = mv_waitable_open(&cq->waitable, attr->wait_obj, attr->wait_set);
	if (error)
		mv_queue_fini(&cq->queue);
	return error;
}

int mv_cq_open(struct fid_domain *fid, struct fi_cq_attr *attr, struct fid_cq **result,
	       void *context)
{
	struct mv_domain *domain = mv_domain_of(fid);
	struct mv_cq *cq;
	int error = check(attr);

	if (error)
		return error;
	cq = malloc(sizeof(*cq));
	if (!cq)
		return -FI_ENOMEM;
	/* The shortest format, which overruns no array that the caller may have in mind. */
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	*cq = (struct mv_cq){
		.fid = {{FI_CLASS_CQ, context, &fid_ops},
			attr->format == FI_CQ_FORMAT_TAGGED ? &tagged_ops : &plain_ops},
		.engine = &domain->engine,
		.format = attr->format,
		.has_threshold = attr->wait_cond == FI_CQ_COND_THRESHOLD,
		.domain = domain,
		.waitable = {&domain->engine, .bell = &cq->queue.bell, .has_news = has_news},
	};
	error = open_parts(cq, attr);
	if (error) {
		free(cq);
		return error;
	}
	mv_object_init(&cq->object, &domain->object);
	*result = &cq->fid;
	return 0;
}

void mv_cq_attach(struct mv_queue **slot, struct mv_cq *cq)
{
	mv_object_hold(&cq->object);
	*slot = &cq->queue;
}

void mv_cq_detach(struct mv_queue **slot)
{
	if (*slot)
		mv_object_release(&mv_container_of(*slot, struct mv_cq, queue)->object);
	*slot = NULL;
}
