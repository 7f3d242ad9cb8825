// SPDX-License-Identifier: MIT
#include "engine/fault.h"

#include "engine/datagram.h"

/* How far a request has come. send_wqe.fault is a value << 2 | this. */
enum stage {
	STAGE_SEEN, /* at that time, in microseconds */
	STAGE_DELAYED, /* until that time */
	STAGE_PASSED,
	STAGE_HIT, /* by a rule: its id << 8 | the status, which for a loss is SUCCESS */
};

#define STAGE_BITS 2
#define STAGE_MASK ((1u << STAGE_BITS) - 1)

/* A queue that is run late makes up for so much of a link's lost time, and no more. */
#define CATCH_UP_US 10000

struct fault_rule {
	struct shm_fault *shm;
	uint32_t id;
	struct fault_spec spec;
	uint64_t random; /* follows from the seed and the number of the match */
};

/* Takes the next rule out of @left. The daemon clears a slot's id before it writes there. */
static bool next_rule(struct shm_fabric *fabric, uint64_t *left, struct fault_rule *rule)
{
	while (*left) {
		rule->shm = &fabric->faults.rules[__builtin_ctzll(*left)];
		*left &= *left - 1;
		rule->id = rule->shm->id;
		rule->spec = rule->shm->spec;
		/* Or the id could be read again before a spec that the daemon was replacing. */
		atomic_thread_fence(memory_order_acquire);
		if (rule->id && rule->shm->id == rule->id)
			return true;
	}
	return false;
}

/* SplitMix64's finaliser. */
static uint64_t mix(uint64_t x)
{
	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
	x = (x ^ x >> 27) * 0x94d049bb133111eb;
	return x ^ x >> 31;
}

static bool is_due(const struct fault_spec *spec, uint64_t number)
{
	uint64_t first = spec->nth ? spec->nth : spec->every;

	if (!spec->every)
		return !first || number == first;
	return number >= first && (number - first) % spec->every == 0;
}

/* Counts a match, and says whether the rule acts on it. */
static bool hits(struct fault_rule *rule)
{
	const struct fault_spec *spec = &rule->spec;
	uint64_t number = ++rule->shm->matched;
	uint64_t before = rule->shm->hits;

	rule->random = mix(mix(spec->seed ^ mix(spec->type)) + number * 0x9e3779b97f4a7c15);
	if (!is_due(spec, number) || rule->random % FAULT_CERTAIN >= spec->chance)
		return false;
	do {
		if (spec->count && before >= spec->count)
			return false;
	} while (!atomic_compare_exchange_weak(&rule->shm->hits, &before, before + 1));
	return true;
}

/* What a rule is asked about. */
struct fault_subject {
	uint32_t qpn;
	uint32_t qp_type;
	uint32_t opcode;
};

static bool needs_responder(uint32_t status)
{
	return status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_ACCESS_ERR ||
	       status == IBV_WC_REM_OP_ERR || status == IBV_WC_REM_ABORT_ERR ||
	       status == IBV_WC_RETRY_EXC_ERR || status == IBV_WC_RNR_RETRY_EXC_ERR ||
	       status == IBV_WC_BAD_RESP_ERR || status == IBV_WC_RESP_TIMEOUT_ERR;
}

/* A rule passes over the requests to which hardware could not do what it says. */
static bool matches(const struct fault_spec *spec, const struct fault_subject *subject)
{
	bool travels = opcode_info(subject->opcode)->class != OP_LOCAL;
	bool reliable = qp_type_is_reliable(subject->qp_type);

	if ((spec->qpn && spec->qpn != subject->qpn) ||
	    (spec->opcodes && !(spec->opcodes >> subject->opcode % 64 & 1)))
		return false;
	if (spec->type == FAULT_DROP)
		return travels && !reliable;
	return !needs_responder(spec->status) || (travels && reliable);
}

/* Every rule counts the subject, so that none changes what another does. The oldest hit wins. */
static bool draw(struct shm_fabric *fabric, uint64_t rules, const struct fault_subject *subject,
		 struct fault_rule *hit)
{
	struct fault_rule rule;

	hit->id = 0;
	while (next_rule(fabric, &rules, &rule))
		if (matches(&rule.spec, subject) && hits(&rule) && (!hit->id || rule.id < hit->id))
			*hit = rule;
	return hit->id;
}

uint32_t fault_draw(struct shm_fabric *fabric, enum fault_type type, uint64_t rules, uint32_t qpn,
		    struct fault_spec *spec)
{
	struct fault_rule rule;

	if (draw(fabric, rules & fabric->faults.active[type], &(struct fault_subject){ .qpn = qpn },
		 &rule))
		*spec = rule.spec;
	return rule.id;
}

static uint64_t draw_delay_us(struct shm_fabric *fabric, uint64_t rules,
			      const struct fault_subject *subject)
{
	struct fault_rule rule;
	uint64_t sum = 0;

	while (next_rule(fabric, &rules, &rule))
		if (matches(&rule.spec, subject) && hits(&rule))
			sum += rule.spec.delay_us +
			       mix(rule.random) % (min_u64(rule.spec.jitter_us, FAULT_MAX_US) + 1);
	return sum;
}

/*
 * The port of @qpn, which @msg is for. If that QP is gone, the one that the address leads to. NULL
 * for the wire and for a group.
 */
static struct shm_port *far_port(struct fabric_view *view, const struct request_msg *msg,
				 uint32_t qpn)
{
	struct shm_qp *to = msg->from->remote ? NULL : view_object(view, SHM_QP, qpn);

	if (to)
		return port_at(view->fabric, to->port);
	if (msg->from->type == IBV_QPT_UD)
		return msg->to_port;
	return port_with_gid(view->fabric, gid_load(&msg->from->dgid));
}

/* Books @duration_ns on one direction of a link, from @earliest_ns on. Returns when that ends. */
static uint64_t book_link(_Atomic uint64_t *busy_until, uint64_t earliest_ns, uint64_t duration_ns)
{
	uint64_t before = *busy_until, end;

	if (!duration_ns)
		return 0;
	do
		end = max_u64(before, earliest_ns) + duration_ns;
	while (!atomic_compare_exchange_weak(busy_until, &before, end));
	return end;
}

/* When the last of @length bytes from @source has reached @sink, under the limits among @rules. */
static uint64_t book_links_us(struct shm_fabric *fabric, uint64_t rules, struct shm_port *source,
			      struct shm_port *sink, uint32_t length, uint64_t earliest_us)
{
	struct shm_fault_port *ends[] = { fault_port(fabric, source), fault_port(fabric, sink) };
	uint64_t duration_ns[ARRAY_SIZE(ends)] = { 0 }, end_ns = 0;
	struct fault_rule rule;

	while (length && next_rule(fabric, &rules, &rule)) {
		uint64_t bit = UINT64_C(1) << (rule.shm - fabric->faults.rules);
		uint64_t rate = max_u64(rule.spec.rate, FAULT_MIN_RATE);
		uint64_t ns = ((uint64_t)length * 8 * NSEC_PER_SEC + rate - 1) / rate;

		hits(&rule);
		for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
			if (ends[i]->near_end_of & bit)
				duration_ns[i] = max_u64(duration_ns[i], ns);
	}
	for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
		end_ns = max_u64(end_ns, book_link(&ends[i]->busy_until[i], earliest_us * 1000,
						   duration_ns[i]));
	return (end_ns + 999) / 1000;
}

/* Each post runs the engine, so delays count from there, and those of a pipeline overlap. */
static void note_new_requests(struct shm_qp *qp, const struct wq_map *sq, uint64_t now_us)
{
	uint32_t done = qp->sq.ci;
	uint32_t queued = min_u64(qp->sq.pi - done, (uint64_t)sq->mask + 1);
	uint32_t seen = qp->fault_seen - done;

	for (seen = seen <= queued ? seen : 0; seen < queued; seen++) {
		struct send_wqe *wqe = wq_at(sq, done + seen);

		wqe->fault = now_us << STAGE_BITS | STAGE_SEEN;
	}
	qp->fault_seen = done + queued;
}

/* A responder that refuses a request goes to error too. */
static void fail_responder(struct step *step, struct shm_qp *qp, uint32_t qpn)
{
	static const enum ibv_event_type events[] = {
		[IBV_WC_REM_INV_REQ_ERR] = IBV_EVENT_QP_REQ_ERR,
		[IBV_WC_REM_ACCESS_ERR] = IBV_EVENT_QP_ACCESS_ERR,
		[IBV_WC_REM_OP_ERR] = IBV_EVENT_QP_FATAL,
	};
	struct shm_qp *peer;
	uint64_t state;

	if (step->status >= ARRAY_SIZE(events) || !events[step->status] || qp->remote)
		return;
	store_relaxed(&step->hazard->peer_qpn, qp->dest_qpn);
	peer = view_find(step->view, SHM_QP, qp->dest_qpn, &state);
	if (!peer || peer == qp || peer->dest_qpn != qpn || qp_state(state) < IBV_QPS_RTR ||
	    qp_state(state) == IBV_QPS_ERR)
		return;
	qp_record_failure(&peer->recv_failure, state, 0, IBV_WC_WR_FLUSH_ERR, step->why);
	qp_enter_error(step->view, peer, state, events[step->status]);
}

static enum outcome apply_fault(struct step *step, struct shm_qp *qp, uint32_t pos, uint64_t hit)
{
	const struct guard *guard = &step->guards[GUARD_REQUESTER];

	step_fail(step, (uint8_t)hit, "fault %u was injected", (uint32_t)(hit >> 8));
	if (step->status == IBV_WC_SUCCESS)
		return STEP_DROPPED;
	/* On the wire, earlier requests may still be under way. This one is then asked about again. */
	if (pos != qp->sq.ci)
		return STEP_FAILED;
	fail_responder(step, qp, shm_id_of(guard->value));
	/* No request is flushed unless something else has put its QP in error. */
	if (step->status == IBV_WC_WR_FLUSH_ERR) {
		qp_record_failure(&qp->recv_failure, guard->value, 0, step->status, step->why);
		qp_enter_error(step->view, qp, guard->value, IBV_EVENT_QP_FATAL);
	}
	return STEP_FAILED;
}

enum outcome fault_request(struct step *step, const struct request_msg *msg, uint32_t pos)
{
	struct shm_fabric *fabric = step->view->fabric;
	struct shm_qp *qp = msg->from;
	uint32_t to_qpn = qp->type == IBV_QPT_UD ? msg->wqe.remote_qpn & SHM_ID_MASK : msg->to_qpn;
	struct shm_port *from = port_at(fabric, qp->port), *to = far_port(step->view, msg, to_qpn);
	uint64_t rules = fault_client(fabric, qp->client)->subject_of & way_rules(fabric, from, to);
	uint64_t delays = rules & fabric->faults.active[FAULT_DELAY];
	uint64_t limits = rules & fabric->faults.active[FAULT_BANDWIDTH];
	uint64_t now_us = umbra_now() / 1000;
	struct fault_subject subject;
	struct send_wqe *wqe;
	struct wq_map sq;
	struct fault_rule rule;

	if (!wq_open(step->view, &qp->send_wq, sizeof(*wqe), &sq))
		return step_wait(step, STEP_NO_RESOURCE, "the send queue cannot be mapped");
	note_new_requests(qp, &sq, now_us);
	wqe = wq_at(&sq, pos);
	subject = (struct fault_subject){ shm_id_of(qp->state), qp->type, wqe->opcode };

	if ((wqe->fault & STAGE_MASK) == STAGE_SEEN) {
		bool reads = msg->op->class == OP_READ;
		uint64_t delay_us = draw_delay_us(fabric, delays, &subject);
		uint64_t posted_us = wqe->fault >> STAGE_BITS;
		uint64_t earliest_us =
			max_u64(posted_us, now_us - min_u64(now_us, delay_us + CATCH_UP_US));
		uint64_t sent_us = book_links_us(fabric, limits, reads ? to : from,
						 reads ? from : to, msg->length, earliest_us);

		wqe->fault = (max_u64(posted_us, sent_us) + delay_us) << STAGE_BITS | STAGE_DELAYED;
	}
	if ((wqe->fault & STAGE_MASK) == STAGE_DELAYED) {
		if ((delays || limits) && wqe->fault >> STAGE_BITS > now_us) {
			qp->fault_delayed_until = (wqe->fault >> STAGE_BITS) * 1000;
			return step_wait(step, STEP_NO_RESOURCE, "a %s was injected",
					 delays ? "delay" : "limit on bandwidth");
		}
		qp->fault_delayed_until = 0;
		wqe->fault = STAGE_PASSED;
		if (draw(fabric, rules & fabric->faults.active[FAULT_FAIL], &subject, &rule) ||
		    draw(fabric, rules & fabric->faults.active[FAULT_DROP], &subject, &rule))
			wqe->fault = ((uint64_t)rule.id << 8 | (uint8_t)rule.spec.status)
					     << STAGE_BITS |
				     STAGE_HIT;
	}
	if ((wqe->fault & STAGE_MASK) == STAGE_HIT)
		return apply_fault(step, qp, pos, wqe->fault >> STAGE_BITS);
	return STEP_OK;
}

/* The partitions, among @rules, whose peer has address @gid, or is any on the far side. */
static uint64_t partitions_from(struct shm_fabric *fabric, uint64_t rules, union ibv_gid gid)
{
	uint64_t found = 0;
	struct fault_rule rule;

	while (next_rule(fabric, &rules, &rule))
		if (!fault_has_peer(&rule.spec) ||
		    (!rule.spec.peer_pid && !memcmp(rule.spec.peer_gid, gid.raw, sizeof(gid.raw))))
			found |= UINT64_C(1) << (rule.shm - fabric->faults.rules);
	return found;
}

/* The partitions, among @rules, that lie between the two QPs of @msg. */
static uint64_t partitions_between(struct fabric_view *view, uint64_t rules,
				   const struct request_msg *msg)
{
	struct shm_fabric *fabric = view->fabric;
	uint64_t active = rules & fabric->faults.active[FAULT_PARTITION];
	struct shm_qp *to = active ? view_object(view, SHM_QP, msg->to_qpn) : NULL;
	union ibv_gid sgid = gid_load(&msg->from->sgid), dgid = gid_load(&msg->from->dgid);
	struct shm_fault_client *ours, *theirs;

	if (!to)
		return 0;
	if (msg->from->type == IBV_QPT_UD) {
		sgid = datagram_sgid(fabric, msg);
		dgid = datagram_dgid(&msg->wqe);
	}
	ours = fault_client(fabric, msg->from->client);
	theirs = fault_client(fabric, to->client);
	return active &
	       ((ours->subject_of & (theirs->peer_of | partitions_from(fabric, active, dgid))) |
		(theirs->subject_of & (ours->peer_of | partitions_from(fabric, active, sgid))));
}

/* Finds one of @rules, and counts @msg against it unless it counts the contexts that it has hit. */
static bool blame(struct shm_fabric *fabric, uint64_t rules, const struct request_msg *msg,
		  struct fault_rule *rule)
{
	if (!next_rule(fabric, &rules, rule))
		return false;
	if (msg->from->sq.wait != SQ_WAIT_ANSWER && !fault_removes_devices(rule->spec.type))
		hits(rule);
	return true;
}

static const char *outage_text(uint32_t type)
{
	if (type == FAULT_POWER_OFF)
		return "host has lost power";
	return type == FAULT_DEVICE_REMOVAL ? "device has been removed" : "port is down";
}

static enum outcome meet_dead_end(struct step *step, const struct request_msg *msg,
				  const struct shm_port *port)
{
	struct shm_fabric *fabric = step->view->fabric;
	const char *whose = port == port_at(fabric, msg->from->port) ? "the" : "the peer's";
	struct fault_rule rule;

	if (!blame(fabric, fault_port(fabric, port)->silenced_by, msg, &rule))
		return step_wait(step, STEP_NO_ANSWER, "%s port is down", whose);
	return step_wait(step, STEP_NO_ANSWER, "%s %s: fault %u was injected", whose,
			 outage_text(rule.spec.type), rule.id);
}

enum outcome fault_on_the_way(struct step *step, const struct request_msg *msg)
{
	struct shm_fabric *fabric = step->view->fabric;
	struct shm_port *from = port_at(fabric, msg->from->port);
	struct shm_port *to = far_port(step->view, msg, msg->to_qpn);
	struct shm_port *dead = way_dead_end(fabric, from, to);
	struct fault_rule rule;

	if (dead)
		return meet_dead_end(step, msg, dead);
	if (!blame(fabric, partitions_between(step->view, way_rules(fabric, from, to), msg), msg,
		   &rule))
		return STEP_OK;
	return step_wait(step, STEP_NO_ANSWER, "QP %#x is cut off: fault %u was injected",
			 msg->to_qpn, rule.id);
}
