// SPDX-License-Identifier: MIT
/* Within a fabric nothing is sent. These are the packets that two adapters would have exchanged. */
#include "engine/datagram.h"
#include "engine/engine.h"
#include "umbrad/inject/capture.h"
#include "umbrad/objects/qp.h"
#include "umbrad/roce/segment.h"

/* One step of one request. */
struct exchange {
	struct step step; /* a copy, for reading the requester's buffers */
	const struct request_msg *msg;
	struct frame there, back;
	struct roce_packet request; /* what all its packets share */
	uint8_t service;
	uint32_t mtu;
	uint32_t skip; /* bytes of msg->local that come before the data */
	uint32_t length; /* of the data */
	uint32_t start, end; /* of this step's part of it */
};

static struct roce_packet response_to(const struct exchange *x, enum roce_operation operation)
{
	return (struct roce_packet){
		.opcode = x->service | operation,
		.dest_qpn = x->msg->from_qpn,
		.psn = x->msg->psn + x->start / x->mtu,
		.syndrome = ROCE_ACK | ROCE_NO_CREDITS,
		.msn = x->msg->from->sq.messages + 1,
	};
}

/* The packets with the data from this step's start up to @end: a request's, or a read's answer. */
static void emit_data(struct exchange *x, uint32_t end)
{
	static uint8_t block[16 * UMBRA_MTU];
	const struct request_msg *msg = x->msg;
	bool read = msg->op->class == OP_READ, readable = true;
	uint32_t offset = x->start;

	do {
		struct roce_packet packet = read ? response_to(x, 0) : x->request;
		uint32_t at = (offset - x->start) % sizeof(block);
		bool first = !offset, last = x->length - offset <= x->mtu;

		if (!at && offset < end)
			readable = !msg->bad_sink &&
				   !sgl_read(&x->step, &msg->local, x->skip + offset, block,
					     min_u64(end - offset, sizeof(block)));
		packet.opcode =
			x->service | (read ? roce_read_response(first, last) :
					     roce_operation_of(msg->wqe.opcode, first, last));
		packet.psn = msg->psn + offset / x->mtu;
		packet.solicited &= last;
		packet.ack_request &= last;
		packet.payload = readable ? block + at : NULL;
		packet.length = min_u64(end - offset, x->mtu);
		capture_framed(read ? &x->back : &x->there, &packet);
		offset += packet.length;
	} while (offset < end);
}

static void emit_request(struct exchange *x, uint32_t end)
{
	if (roce_traits(x->request.opcode) & ROCE_PAYLOAD)
		emit_data(x, end);
	else if (!x->start)
		capture_framed(&x->there, &x->request);
}

static void emit_success(struct exchange *x)
{
	const struct request_msg *msg = x->msg;
	struct roce_packet ack = response_to(x, ROCE_ACKNOWLEDGE);

	emit_request(x, x->end);
	if (msg->op->class == OP_READ) {
		emit_data(x, x->end);
		return;
	}
	if (msg->op->class == OP_ATOMIC) {
		ack.opcode = x->service | ROCE_ATOMIC_ACKNOWLEDGE;
		ack.original = msg->old_value;
	} else if (msg->op->class == OP_FLUSH || msg->wqe.opcode == WR_ATOMIC_WRITE) {
		ack.opcode = x->service | ROCE_READ_RESPONSE_ONLY;
	}
	ack.psn = msg->psn + msg->packets - 1;
	if (request_ends(msg))
		capture_framed(&x->back, &ack);
}

/* The packet that got no further, and the answer with @syndrome unless that is ROCE_ACK. */
static void emit_setback(struct exchange *x, uint8_t syndrome)
{
	struct roce_packet nak = response_to(x, ROCE_ACKNOWLEDGE);

	emit_request(x, min_u64(x->length, (uint64_t)x->start + x->mtu));
	nak.syndrome = syndrome;
	nak.msn--;
	if (syndrome != ROCE_ACK)
		capture_framed(&x->back, &nak);
}

/* The engine tries a waiting request at any time; an adapter would once in each @period_ns. */
static void emit_retry(struct exchange *x, enum sq_wait wait, uint64_t period_ns, uint8_t syndrome)
{
	struct qp *qp = qp_find(x->msg->from_qpn);
	uint64_t now = umbra_now();

	if (!qp || (x->msg->from->sq.wait == wait && now - qp->captured_at < period_ns))
		return;
	qp->captured_at = now;
	emit_setback(x, syndrome);
}

static void emit_reliable(struct exchange *x, enum outcome outcome)
{
	static const uint8_t naks[] = {
		[IBV_WC_REM_INV_REQ_ERR] = ROCE_NAK | ROCE_NAK_INVALID,
		[IBV_WC_REM_ACCESS_ERR] = ROCE_NAK | ROCE_NAK_ACCESS,
		[IBV_WC_REM_OP_ERR] = ROCE_NAK | ROCE_NAK_OPERATION,
	};
	struct shm_qp *peer = view_object(x->step.view, SHM_QP, x->msg->to_qpn);
	uint32_t rnr_timer = peer ? peer->min_rnr_timer % 32 : 0;
	uint32_t status = x->step.status;

	if (outcome == STEP_OK)
		emit_success(x);
	else if (outcome == STEP_NO_RECEIVE)
		emit_retry(x, SQ_WAIT_RECEIVE, rnr_timer_ns(rnr_timer), ROCE_RNR_NAK | rnr_timer);
	else if (outcome == STEP_NO_ANSWER)
		emit_retry(x, SQ_WAIT_ANSWER, ack_timeout_ns(x->msg->from), ROCE_ACK);
	else if (status == IBV_WC_RNR_RETRY_EXC_ERR)
		emit_setback(x, ROCE_RNR_NAK | rnr_timer);
	else if (status == IBV_WC_RETRY_EXC_ERR)
		emit_setback(x, ROCE_ACK);
	else if (status < ARRAY_SIZE(naks) && naks[status])
		emit_setback(x, naks[status]);
}

static void describe_datagram(struct exchange *x)
{
	const struct send_wqe *wqe = &x->msg->wqe;

	x->there.route.sgid = datagram_sgid(x->step.view->fabric, x->msg);
	x->there.route.dgid = datagram_dgid(wqe);
	x->there.route.flow_label = wqe->path.flow_label;
	x->there.route.traffic_class = wqe->path.traffic_class;
	x->there.route.hop_limit = wqe->path.hop_limit;
	x->there.framing = wqe->path.framing;
	x->there.dlid = wqe->path.dlid;
	x->there.sl = wqe->path.sl;
	x->request.dest_qpn = wqe->remote_qpn;
	x->request.qkey = wqe->qkey & OWN_QKEY ? x->msg->from->qkey : wqe->qkey;
	x->mtu = UMBRA_MTU;
	/* One that got as far as a receiver has been given its header. */
	x->skip = x->msg->has_header ? sizeof(x->msg->header) : 0;
	x->length -= x->skip;
	x->start = 0;
	x->end = x->length;
}

static void describe(struct exchange *x, uint32_t qp_type)
{
	struct shm_fabric *fabric = x->step.view->fabric;
	const struct request_msg *msg = x->msg;

	x->service = roce_service_of(qp_type);
	x->mtu = mtu_bytes(max_u64(msg->from->mtu, IBV_MTU_256));
	x->length = msg->length;
	x->start = msg->offset;
	x->end = msg->offset + msg->part;
	x->there = (struct frame){
		.framing = msg->from->framing,
		.slid = request_slid(fabric, msg),
		.dlid = msg->from->dlid,
		.sl = msg->from->sl,
		.pkey = pkey_at(fabric, msg->from->pkey_index),
	};
	x->there.route = (struct roce_route){
		.sgid = gid_load(&msg->from->sgid),
		.dgid = gid_load(&msg->from->dgid),
		.flow_label = msg->from->flow_label,
		.traffic_class = msg->from->traffic_class,
		.hop_limit = msg->from->hop_limit,
	};
	x->request = segment_headers_of(msg);
	x->request.opcode = x->service | roce_operation_of(msg->wqe.opcode, true, true);
	x->request.solicited = msg->op->takes_recv && msg->wqe.flags & IBV_SEND_SOLICITED;
	x->request.ack_request = qp_type_is_reliable(qp_type);
	x->request.dest_qpn = msg->to_qpn;
	x->request.psn = msg->psn;
	if (qp_type == IBV_QPT_UD)
		describe_datagram(x);

	x->there.route.source_port = capture_source_port(msg->from_qpn, x->request.dest_qpn);
}

static void describe_way_back(struct exchange *x)
{
	struct shm_qp *peer = view_object(x->step.view, SHM_QP, x->msg->to_qpn);

	x->back = x->there;
	x->back.route.sgid = x->there.route.dgid;
	x->back.route.dgid = x->there.route.sgid;
	x->back.slid = x->there.dlid;
	x->back.dlid = x->there.slid;
	if (!peer || !framing_has_lids(x->there.framing))
		return;
	x->back.framing = peer->framing == FRAMING_IB_GLOBAL ? FRAMING_IB_GLOBAL : FRAMING_IB_LOCAL;
	x->back.sl = peer->sl;
	x->back.pkey = pkey_at(x->step.view->fabric, peer->pkey_index);
}

void capture_step(const struct step *step, const struct request_msg *msg, int outcome)
{
	struct exchange x = { .step = *step, .msg = msg };
	uint32_t type = msg->from->type;

	if (msg->op->class == OP_LOCAL || outcome == STEP_AGAIN || outcome == STEP_NO_RESOURCE ||
	    outcome == STEP_REMOTE)
		return;
	/* What has become of the responder does not bar the requester's memory. */
	x.step.guards[GUARD_RESPONDER].word = NULL;
	x.step.guards[GUARD_SRQ].word = NULL;
	describe(&x, type);
	describe_way_back(&x);

	if (qp_type_is_reliable(type))
		emit_reliable(&x, outcome);
	else if (outcome != STEP_FAILED)
		emit_request(&x, x.end);
}
