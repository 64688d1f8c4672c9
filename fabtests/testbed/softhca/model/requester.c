/*
 * The sending half of a QP. One pass sends requests; a second, behind it, takes responses and
 * completes them in order. The data of a read moves in the second pass, so later requests overtake
 * it unless they are fenced.
 */
#include "card.h"

#define ENDLESS_RNR 7
/* A QP that has moved this much lets the others run. */
#define TURN_BYTES (2 * PIECE_SIZE)
#define REQUEST_COST 2048

static char buffer[PIECE_SIZE] __attribute__((aligned(4096)));
static uint64_t turn_used;

/* In tens of microseconds: 0 is the longest, and from 2 on they double every second step. */
static uint64_t rnr_time(uint8_t code)
{
	unsigned step = code ? code : 32;

	return (step == 1 ? 1 : (2ul + step % 2) << (step / 2 - 1)) * 10 * MICROSECOND;
}

static bool has_come(struct qp *qp, uint64_t time)
{
	if (time > now)
		qp->wake = MIN(qp->wake, time);
	return time <= now;
}

static uint64_t one_way_delay(const struct qp *qp)
{
	return MAX(qp->object.port->delay, qp->route.to ? qp->route.to->delay : 0);
}

static uint64_t wire_time(const struct port *port, uint64_t bytes)
{
	return port->info->megabits ? bytes * 8 * MICROSECOND / port->info->megabits : 0;
}

/*
 * Books both ports for a piece, and says whether it has arrived. Time runs from when the request
 * was due, not from now, so a model that is scheduled late catches up.
 */
static bool has_crossed(struct cursor *cursor, const struct piece *piece)
{
	const struct route *route = &piece->sender->route;
	struct port *from = piece->response ? route->to : route->from;
	struct port *to = piece->response ? route->from : route->to;
	uint64_t start = MAX(piece->entry->due, cursor->resume);

	if (!cursor->on_wire && route_is_up(route)) {
		from->sending_until =
			MAX(from->sending_until, start) + wire_time(from, piece->length);
		to->receiving_until =
			MAX(to->receiving_until, start) + wire_time(to, piece->length);
		cursor->resume = MAX(from->sending_until, to->receiving_until);
		cursor->on_wire = true;
	}
	if (!has_come(piece->sender, cursor->resume))
		return false;
	cursor->on_wire = false;
	return true;
}

/* Turns silence and RNR into a wait or, when the retries are spent, into an error. */
static int retry(struct cursor *cursor, const struct piece *piece, int outcome)
{
	struct qp *qp = piece->sender;
	const struct ibv_qp_attr *limits = &qp->attributes;

	if (outcome == NOT_READY) {
		count(qp->object.port, COUNT_RNR_NAKS, 1);
		cursor->retries = 0;
		if (limits->rnr_retry != ENDLESS_RNR &&
		    cursor->rnr_retries++ >= limits->rnr_retry) {
			rule_broken(qp->pd, RULE_RNR_EXHAUSTED, "QP %#lx found no receive posted",
				    qp->number);
			return IBV_WC_RNR_RETRY_EXC_ERR;
		}
		cursor->resume = after_timeout(rnr_time(piece->rnr_timer));
	} else if (outcome == NO_ANSWER && route_is_blackhole(&qp->route)) {
		/* Like rxe with a blocked transmit queue, it neither retries nor reports an error.
		 */
		cursor->resume = NEVER;
	} else if (outcome == NO_ANSWER) {
		cursor->retries++;
		cursor->silence = piece->silence;
		cursor->resume =
			limits->timeout ? after_timeout(CODED_TIME(limits->timeout)) : NEVER;
	} else if (outcome == IBV_WC_SUCCESS) {
		cursor->retries = cursor->rnr_retries = 0;
	}
	if (outcome == NOT_READY || outcome == NO_ANSWER)
		qp->wake = MIN(qp->wake, cursor->resume);
	return outcome;
}

static int local_fault(const struct piece *piece, enum rule rule, const char *fault, int status)
{
	rule_broken(piece->sender->pd, rule, "request %#lx of %lu bytes on QP %#lx: %s",
		    piece->entry->wr_id, piece->entry->length, piece->sender->number, fault);
	return status;
}

static int find_local(const struct piece *piece, struct span *span)
{
	const struct send_entry *entry = piece->entry;
	const char *fault =
		span_find(span, piece->sender->pd, has_response(entry) ? IBV_ACCESS_LOCAL_WRITE : 0,
			  entry->sge, entry->sges, piece->offset, piece->length);

	return fault ? local_fault(piece, RULE_LOCAL_KEY, fault, IBV_WC_LOC_PROT_ERR) : 0;
}

static int judge_local_copy(struct piece *piece, int error)
{
	piece->silence = "its own memory cannot be reached";
	if (error == EFAULT)
		return local_fault(piece, RULE_UNMAPPED, "its memory is gone", IBV_WC_LOC_PROT_ERR);
	return error ? NO_ANSWER : IBV_WC_SUCCESS;
}

static int check_request(const struct piece *piece)
{
	const struct qp *qp = piece->sender;
	const struct send_entry *entry = piece->entry;
	uint64_t limit = qp->type == IBV_QPT_UD ? 128u << qp->object.port->info->mtu
						: arena->profile.message;

	if (entry->length > limit)
		return local_fault(piece, RULE_MESSAGE_LIMIT, "the port allows less",
				   IBV_WC_LOC_LEN_ERR);
	if (is_atomic(entry) && entry->length != sizeof(uint64_t))
		return local_fault(piece, RULE_ATOMIC_ALIGNMENT, "an atomic has 8 bytes",
				   IBV_WC_LOC_LEN_ERR);
	if (has_response(entry) && !qp->attributes.max_rd_atomic)
		return local_fault(piece, RULE_READ_DEPTH, "max_rd_atomic is 0",
				   IBV_WC_LOC_QP_OP_ERR);
	return IBV_WC_SUCCESS;
}

static int send_datagram(struct piece *piece)
{
	struct qp *qp = piece->sender;
	const struct ah *ah = object_at(piece->entry->ah, KIND_AH);
	struct route route;

	if (!ah || ah->object.uses[0] != qp->pd)
		return local_fault(piece, RULE_LOCAL_KEY,
				   "its address handle is not in the QP's PD",
				   IBV_WC_LOC_QP_OP_ERR);
	route = ah->route;
	route.pkey_index = qp->attributes.pkey_index;
	count_bytes(&route, route.from, piece->length);
	respond_to_datagram(piece, ah);
	return IBV_WC_SUCCESS;
}

static int send_request(struct piece *piece)
{
	struct send_entry *entry = piece->entry;
	struct span span;
	int status = check_request(piece);

	if (entry->flags & IBV_SEND_INLINE)
		piece->data = (char *)entry->sge;
	else if (!status && !has_response(entry) && !(status = find_local(piece, &span)))
		status = judge_local_copy(piece, span_read(&span, piece->data, piece->length));
	if (status)
		return status;
	return piece->sender->type == IBV_QPT_UD ? send_datagram(piece) : respond(piece);
}

static int take_response(struct piece *piece)
{
	struct span span;
	int status = IBV_WC_SUCCESS;

	if (is_atomic(piece->entry))
		piece->data = (char *)&piece->entry->fetched;
	else
		status = respond(piece);
	if (status || (status = find_local(piece, &span)))
		return status;
	return judge_local_copy(piece, span_write(&span, piece->data, piece->length));
}

/* Moves one piece. Returns a status, or a negative number if the cursor has to wait. */
static int move_piece(struct qp *qp, struct cursor *cursor, struct send_entry *entry)
{
	struct piece piece = {.sender = qp,
			      .entry = entry,
			      .offset = cursor->offset,
			      .data = buffer,
			      .response = cursor == &qp->done};
	int outcome;

	if (has_response(entry) == piece.response)
		piece.length = MIN(entry->length - cursor->offset, PIECE_SIZE);
	if (!has_come(qp, cursor->resume))
		return NO_ANSWER;
	if (cursor->retries > qp->attributes.retry_cnt)
		return local_fault(&piece, RULE_RETRY_EXHAUSTED, cursor->silence,
				   IBV_WC_RETRY_EXC_ERR);
	if (!has_crossed(cursor, &piece))
		return NO_ANSWER;
	if (cursor->retries)
		count(qp->object.port, COUNT_RETRIES, 1);
	turn_used += piece.length + REQUEST_COST;
	outcome = retry(cursor, &piece,
			piece.response ? take_response(&piece) : send_request(&piece));
	if (outcome == IBV_WC_SUCCESS)
		cursor->offset += piece.length;
	return outcome;
}

static void advance(struct cursor *cursor)
{
	*cursor = (struct cursor){.position = cursor->position + 1};
}

static bool may_send(struct qp *qp, const struct send_entry *entry)
{
	if (qp->halted || !has_come(qp, entry->due))
		return false;
	return !qp->reads || (!(entry->flags & IBV_SEND_FENCE) &&
			      (!has_response(entry) || qp->reads < qp->attributes.max_rd_atomic));
}

/* Either end fails, before a piece or between it and its acknowledgement. */
static void maybe_fail(struct qp *qp)
{
	struct qp *victim = qp;

	if (qp->type == IBV_QPT_UD || !fault_strikes(faults.qp_errors / 2, qp->object.port))
		return;
	if (random_below(2) && qp->route.to)
		victim = qp_by_number(qp->route.to, qp->attributes.dest_qp_num);
	if (!victim || victim->attributes.qp_state < IBV_QPS_RTR)
		victim = qp;
	qp_fail_with(victim, IBV_EVENT_QP_FATAL);
}

static bool is_sending(const struct qp *qp)
{
	return qp->attributes.qp_state == IBV_QPS_RTS;
}

static bool step_requests(struct qp *qp)
{
	struct send_entry *entry = ring_at(qp->send_ring, qp->sent.position);
	int status;

	if (qp->sent.position == qp->seen || !may_send(qp, entry))
		return false;
	status = move_piece(qp, &qp->sent, entry);
	if (status < 0)
		return false;
	if (!status && !has_response(entry) && qp->sent.offset < entry->length)
		return true;
	entry->status = status;
	entry->due = MAX(entry->due, qp->sent.resume) + one_way_delay(qp);
	qp->halted = status;
	qp->reads += has_response(entry);
	advance(&qp->sent);
	maybe_fail(qp);
	return true;
}

static void complete(struct qp *qp, const struct send_entry *entry, enum ibv_wc_status status)
{
	static const enum ibv_wc_opcode opcodes[] = {
		IBV_WC_RDMA_WRITE, IBV_WC_RDMA_WRITE, IBV_WC_SEND,     IBV_WC_SEND,
		IBV_WC_RDMA_READ,  IBV_WC_COMP_SWAP,  IBV_WC_FETCH_ADD};
	struct cq_entry completion = {.wc = {.wr_id = entry->wr_id,
					     .status = status,
					     .opcode = opcodes[entry->opcode % COUNT(opcodes)],
					     .byte_len = has_response(entry) ? entry->length : 0},
				      .queue = qp->send_cookie,
				      .position = qp->done.position,
				      .send = true};
	bool wanted = status || (entry->flags & IBV_SEND_SIGNALED);

	advance(&qp->done);
	if (wanted)
		cq_push(qp->send_cq, qp, completion, false);
	if (status)
		qp_fail(qp);
}

static bool step_responses(struct qp *qp)
{
	struct send_entry *entry = ring_at(qp->send_ring, qp->done.position);
	int status;

	if (qp->done.position == qp->sent.position || !has_come(qp, entry->due))
		return false;
	status = entry->status;
	if (!status && has_response(entry)) {
		status = move_piece(qp, &qp->done, entry);
		if (status < 0)
			return false;
		if (!status && qp->done.offset < entry->length)
			return true;
	}
	qp->reads -= has_response(entry);
	complete(qp, entry, status);
	return true;
}

static void note_posts(struct qp *qp)
{
	static const enum count kinds[] = {COUNT_WRITES, COUNT_WRITES,	COUNT_SENDS,  COUNT_SENDS,
					   COUNT_READS,	 COUNT_ATOMICS, COUNT_ATOMICS};
	uint32_t head = qp->send_ring->head, doorbells = qp->send_ring->doorbells;
	struct port *port = qp->object.port;

	count(port, COUNT_DOORBELLS, doorbells - qp->doorbells);
	qp->doorbells = doorbells;
	for (; qp->seen != head; qp->seen++) {
		struct send_entry *entry = ring_at(qp->send_ring, qp->seen);

		entry->due = now + one_way_delay(qp) + random_below(faults.jitter);
		count(port, COUNT_POSTS, 1);
		count(port, kinds[entry->opcode % COUNT(kinds)], 1);
		if (entry->flags & IBV_SEND_INLINE)
			count(port, COUNT_INLINE, 1);
		fault_note_post(port);
		if (is_sending(qp))
			maybe_fail(qp);
	}
}

static void flush(struct qp *qp)
{
	while (qp->done.position != qp->seen)
		complete(qp, ring_at(qp->send_ring, qp->done.position), IBV_WC_WR_FLUSH_ERR);
	responder_flush(qp);
}

/* Completions come as early as they can, except that requests run ahead of a read's data. */
static bool step(struct qp *qp)
{
	if (qp->reads)
		return step_requests(qp) || (is_sending(qp) && step_responses(qp));
	return step_responses(qp) || step_requests(qp);
}

static void run(struct qp *qp)
{
	if (!qp->send_ring)
		return;
	note_posts(qp);
	qp->wake = NEVER;
	turn_used = 0;
	while (is_sending(qp) && turn_used < TURN_BYTES && step(qp))
		continue;
	if (qp->attributes.qp_state == IBV_QPS_ERR)
		flush(qp);
	else if (turn_used >= TURN_BYTES)
		qp->wake = now;
	timer_set(&qp->timer, qp->wake);
}

void requester_wake(struct timer *timer)
{
	run(CONTAINER(timer, struct qp, timer));
}

static uint64_t take_bits(_Atomic uint64_t *word)
{
	return *word ? atomic_exchange(word, 0) : 0;
}

bool doorbells_rang(void)
{
	for (size_t i = 0; i < COUNT(arena->summary); i++)
		if (arena->summary[i])
			return true;
	return false;
}

void doorbells_answer(void)
{
	for (size_t i = 0; i < COUNT(arena->summary); i++)
		for (uint64_t words = take_bits(&arena->summary[i]); words; words &= words - 1) {
			size_t word = i * 64 + __builtin_ctzl(words);

			for (uint64_t bits = take_bits(&arena->doorbell[word]); bits;
			     bits &= bits - 1) {
				struct qp *qp =
					object_at(word * 64 + __builtin_ctzl(bits), KIND_QP);

				clock_update();
				if (qp)
					run(qp);
			}
		}
}
