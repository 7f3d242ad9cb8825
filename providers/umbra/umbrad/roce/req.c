// SPDX-License-Identifier: MIT
#include "umbrad/roce/req.h"

#include "engine/engine.h"
#include "engine/rekey.h"
#include "engine/requester.h"
#include "umbrad/port/counters.h"
#include "umbrad/roce/segment.h"

/* A QP's own window, in packets. */
#define SMALLEST_WINDOW 8
#define FIRST_WINDOW 64
#define TURNS_PER_WINDOW 4

/* A long read is asked for in parts, since its answer has no window. */
#define READ_PART_PACKETS 64

void req_rewind(struct wire_requester *req)
{
	req->window = max_u64(req->window / 2, SMALLEST_WINDOW * WINDOW_UNIT);
	req->next = req->acked;
	req->cursor = req->done;
	req->num_asked = 0;
	req->written_off = 0;
	req->rewound = true;
	req->probing = false;
	req->in_doubt = false;
	req->unconfirmed = false;
	req->timed_at = 0;
	req->due = 0;
}

void req_charge(struct wire_qp *wqp)
{
	const struct wire_requester *req = &wqp->req;

	remote_host_charge(wqp, req->next - req->acked - req->written_off);
}

enum outcome req_retire(struct step *step, struct wire_qp *wqp)
{
	struct wire_requester *req = &wqp->req;

	for (; req->done != req->begun; req->done++) {
		struct inflight_wqe *wqe = inflight_at(req, req->done);
		enum outcome outcome;
		struct cq_target cq;

		if (!wqe_is_before(wqe, req->acked))
			break;
		outcome = requester_open_cq(step, wqp->qp, wqe->flags, &cq);
		if (!outcome)
			outcome = requester_complete(step, wqp->qp, wqp->state, wqe->length,
						     wqe->packets);
		if (outcome)
			return outcome;
		flow_leave_out(wqp->qp, (struct traffic){ wqe->length, wqe->packets });
		counters_discount(wqp->qpn, wqe->length, wqe->packets);
		req->cursor += req->cursor == req->done;
	}
	return req->failure ? step_fail(step, req->failure, "%s", req->why) : STEP_OK;
}

enum outcome req_reload(struct step *step, struct wire_qp *wqp, uint32_t pos,
			struct request_msg *msg)
{
	const struct inflight_wqe *wqe = inflight_at(&wqp->req, pos);
	enum outcome outcome = requester_load(step, wqp->qp, wqp->state, pos, msg);

	if (!outcome && (msg->wqe.opcode != wqe->opcode || msg->local.len != wqe->length))
		return step_fail(step, IBV_WC_LOC_QP_OP_ERR,
				 "its entry in shared memory has changed");
	return outcome;
}

static uint32_t read_part(const struct wire_qp *wqp)
{
	return min_u64(READ_PART_PACKETS, PKT_BATCH_BYTES / wqp->mtu);
}

/*
 * A responder repeats only what lies within one earlier request, so the parts never shift. A packet
 * that was asked for alone may have been such a request.
 */
static uint32_t packets_to_ask_for(const struct wire_qp *wqp, const struct inflight_wqe *wqe,
				   uint32_t index)
{
	if (wqp->req.asked_alone && wqp->req.next == wqp->req.acked)
		return 1;
	return min_u64(read_part(wqp) - index % read_part(wqp), wqe->packets - index);
}

static void start_afresh(struct wire_qp *wqp)
{
	struct wire_requester *req = &wqp->req;

	req->done = req->cursor = req->begun = wqp->qp->sq.ci;
	req->acked = req->next = req->sent = req->end = wqp->qp->sq.psn;
	if (!req->window)
		req->window = FIRST_WINDOW * WINDOW_UNIT;
}

static bool has_new_request(const struct wire_qp *wqp)
{
	return qp_state(wqp->state) == IBV_QPS_RTS && wqp->qp->sq.pi != wqp->req.begun;
}

/* Keeps the effects of requests in their order, whatever has to be sent again. */
static bool must_wait(const struct wire_requester *req, const struct request_msg *msg)
{
	/* Earlier requests may still fail, or need the key again. */
	if (msg->op->class == OP_LOCAL)
		return !req_is_idle(req);
	if (msg->wqe.flags & IBV_SEND_FENCE)
		return req->num_asked;
	/* A read that is repeated would see what this changes. */
	return msg->op->class != OP_READ && req->reading && req->num_asked;
}

/* Loads the next request of the queue, and gives it its PSNs. */
static enum outcome begin_wqe(struct step *step, struct wire_qp *wqp, struct request_msg *msg)
{
	struct wire_requester *req = &wqp->req;
	enum outcome outcome;

	if (req->begun - req->done == MAX_INFLIGHT)
		return STEP_BLOCKED;
	outcome = requester_prepare(step, wqp->qp, wqp->state, req->begun, msg);
	if (outcome)
		return outcome;
	if (must_wait(req, msg))
		return STEP_BLOCKED;

	if (msg->op->class == OP_LOCAL)
		outcome = rekey_execute(step, msg);
	if (outcome)
		return outcome;
	*inflight_at(req, req->begun++) = (struct inflight_wqe){
		.psn = req->end,
		.packets = msg->packets,
		.length = msg->length,
		.opcode = msg->wqe.opcode,
		.flags = msg->wqe.flags,
	};
	req->end += msg->packets;
	req->reading = msg->op->class == OP_READ;
	return STEP_OK;
}

static uint32_t room_in_window(struct wire_qp *wqp)
{
	struct wire_requester *req = &wqp->req;
	uint32_t largest = remote_host_largest_window(wqp);
	uint32_t used = req->next - req->acked;

	req->window = min_u64(req->window, max_u64(largest, SMALLEST_WINDOW) * WINDOW_UNIT);
	return req->window / WINDOW_UNIT > used ? req->window / WINDOW_UNIT - used : 0;
}

/* All that is sent between a loss and the reading of its NAK is wasted, so turns are short. */
static uint32_t packets_per_turn(const struct wire_requester *req)
{
	return min_u64(max_u64(req->window / WINDOW_UNIT / TURNS_PER_WINDOW, SMALLEST_WINDOW),
		       TURN_PACKETS);
}

/* How many packets of the WQE at the cursor may go now. */
static uint32_t packets_to_send(struct wire_qp *wqp)
{
	struct wire_requester *req = &wqp->req;
	const struct inflight_wqe *wqe = inflight_at(req, req->cursor);
	uint32_t limit = min_u64(max_u64(wqp->qp->max_rd_atomic, 1), UMBRA_MAX_RD_ATOMIC);
	uint32_t index = req->next - wqe->psn;
	uint32_t room = room_in_window(wqp);
	bool waiting = req->next != req->acked;
	uint32_t count;

	if (needs_response(wqe->opcode)) {
		count = packets_to_ask_for(wqp, wqe, index);
		if (req->num_asked >= limit || (count > room && waiting))
			return 0;
		room = remote_host_claim(wqp, count);
		if (room >= count)
			return count;
		if (!room || waiting)
			return 0;
		req->asked_alone = true;
		return 1;
	}
	/* A burst costs much the same whatever its length, so it is worth waiting for room. */
	count = min_u64(wqe->packets - index, min_u64(segment_burst(wqp), packets_per_turn(req)));
	if (room < count && room < req->window / WINDOW_UNIT / 2)
		return 0;
	count = min_u64(min_u64(count, room), congestion_allowance(wqp));
	return count ? min_u64(count, remote_host_claim(wqp, count)) : 0;
}

static void note_sent(struct wire_qp *wqp, uint32_t count, bool asked)
{
	struct wire_requester *req = &wqp->req;

	if (req->acked == req->next)
		req->last_answer = umbra_now();
	if (req->next != req->sent && wqp->sock)
		wqp->sock->counters[WIRE_RESENT] +=
			asked ? 1 : min_u64(count, req->sent - req->next);
	if (req->next == req->sent && !req->timed_at) {
		req->timed = req->next;
		req->timed_at = umbra_now();
	}
	req->next += count;
	if (psn_before(req->sent, req->next))
		req->sent = req->next;
	if (asked)
		req->asked[(req->first_asked + req->num_asked++) % UMBRA_MAX_RD_ATOMIC] = req->next;
	req_charge(wqp);
}

/* Sends a burst of the WQE at the cursor, which may be a new one. */
static enum outcome send_burst(struct step *step, struct wire_qp *wqp, int *budget)
{
	struct wire_requester *req = &wqp->req;
	const struct inflight_wqe *wqe = inflight_at(req, req->cursor);
	bool is_new = req->cursor == req->begun;
	struct request_msg msg;
	enum outcome outcome = is_new ? begin_wqe(step, wqp, &msg) : STEP_OK;
	uint32_t count;

	if (outcome || !wqe->packets)
		return outcome;
	count = packets_to_send(wqp);
	if (!count)
		return STEP_BLOCKED;
	if (!is_new)
		outcome = req_reload(step, wqp, req->cursor, &msg);
	if (!outcome)
		outcome = segment_send(step, wqp, &msg, req->next - wqe->psn, count, req->next);
	if (outcome)
		return outcome;
	note_sent(wqp, count, needs_response(wqe->opcode));
	*budget -= (int)count - 1;
	return STEP_OK;
}

/* STEP_OK once all has been sent, STEP_AGAIN if the turn is over first. */
static enum outcome send_all(struct step *step, struct wire_qp *wqp)
{
	struct wire_requester *req = &wqp->req;

	for (int budget = (int)packets_per_turn(req); budget > 0 && step_still_valid(step);
	     budget--) {
		enum outcome outcome = req_retire(step, wqp);

		if (outcome)
			return outcome;
		while (req->cursor != req->begun &&
		       wqe_is_before(inflight_at(req, req->cursor), req->next))
			req->cursor++;
		if (req->cursor == req->begun && !has_new_request(wqp))
			return STEP_OK;

		outcome = send_burst(step, wqp, &budget);
		/* A request fails in its turn, when those before it have completed. */
		if (outcome == STEP_FAILED && req->cursor != req->done)
			return STEP_BLOCKED;
		if (outcome != STEP_OK && outcome != STEP_AGAIN)
			return outcome;
	}
	return STEP_AGAIN;
}

static bool run_locked(struct step *step, struct wire_qp *wqp)
{
	struct wire_requester *req = &wqp->req;
	enum outcome outcome;

	if (req_is_idle(req))
		start_afresh(wqp);
	outcome = req_retire(step, wqp);
	if (!outcome)
		outcome = req_check_time(step, wqp);
	req_charge(wqp);
	if (!outcome)
		outcome = send_all(step, wqp);
	if (outcome == STEP_FAILED) {
		engine_fail(step, wqp->qp, wqp->state);
		return true;
	}

	req_keep_time(wqp);
	if (qp_state(wqp->state) == IBV_QPS_SQD && req_is_idle(req))
		engine_drained(step->view, wqp->qp, wqp->state);
	/*
	 * Posters need not ring while another turn, an answer or the window will bring this back.
	 */
	if (outcome == STEP_AGAIN || outcome == STEP_BLOCKED)
		return outcome == STEP_AGAIN;
	if (outcome)
		wire_qp_wake_at(wqp, umbra_now() + RESOURCE_RETRY_NS);
	sq_set_db_pending(&wqp->qp->sq, false);
	return !step_still_valid(step) || (!outcome && has_new_request(wqp));
}

bool req_run(struct wire_qp *wqp)
{
	struct step step;
	bool more;

	if (qp_state(wqp->state) == IBV_QPS_RTR || !wire_qp_begin_turn(wqp, &step))
		return false;
	more = run_locked(&step, wqp);
	wire_qp_unlock(wqp, &step);
	return more;
}
