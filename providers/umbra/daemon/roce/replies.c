// SPDX-License-Identifier: MIT
/* What a reliable responder sends, in the order of its PSNs. */
#include "daemon/roce/receiver.h"
#include "daemon/roce/segment.h"

#define NUM_ESTATES 256
#define ESTATE_NS (10 * NSEC_PER_SEC)

/* What is left of a destroyed QP. */
static struct estate {
	uint64_t until;
	uint32_t qpn;
	struct wire_socket *sock;
	struct roce_route route;
	struct roce_packet ack;
} estates[NUM_ESTATES];

static struct roce_packet acknowledgement(const struct flow *flow, uint8_t syndrome, uint32_t psn)
{
	return (struct roce_packet){
		.opcode = ROCE_ACKNOWLEDGE,
		.psn = psn,
		.syndrome = syndrome == ROCE_ACK ? ROCE_ACK | ROCE_NO_CREDITS : syndrome,
		.msn = flow->receiver.msn,
	};
}

void receiver_refuse(struct flow *flow, uint32_t psn, enum ibv_wc_status status)
{
	enum roce_nak reason = status == IBV_WC_REM_ACCESS_ERR	? ROCE_NAK_ACCESS :
			       status == IBV_WC_REM_INV_REQ_ERR ? ROCE_NAK_INVALID :
								  ROCE_NAK_OPERATION;
	struct roce_packet nak = acknowledgement(flow, ROCE_NAK | reason, psn);

	flow_send(flow, &nak);
	flow->receiver.num_replies = 0;
	flow->receiver.answer_due = false;
	receiver_abandon(flow);
}

static struct reply *reply_at(struct receiver *receiver, uint32_t index)
{
	return &receiver->replies[(receiver->first_reply + index) % UMBRA_MAX_RD_ATOMIC];
}

static bool is_read(const struct roce_packet *request)
{
	return request->opcode % ROCE_OPERATIONS == ROCE_READ_REQUEST;
}

static uint32_t psns_of(const struct flow *flow, const struct roce_packet *request)
{
	return is_read(request) ? packets_for(request->dma_length, flow->mtu) : 1;
}

/* Sends the next part of a read. Returns how many packets that was, or zero if no more can be. */
static uint32_t send_data(struct flow *flow, struct reply *reply)
{
	struct roce_packet packet = acknowledgement(flow, ROCE_ACK, 0);
	static uint8_t bytes[TRAIN_BYTES];
	struct request_msg msg;
	enum outcome outcome;
	struct step step;
	uint32_t count;

	segment_join(&msg, &flow->receiver.peer, &reply->request, &reply->request);
	msg.accepted = true;
	msg.lenient = reply->duplicate; /* its requester may no longer need it */
	msg.offset = reply->offset;
	msg.part = min_u64(msg.length - msg.offset, sizeof(bytes));
	sgl_of_part(&msg.local, bytes, msg.offset, msg.part);
	packet.psn = msg.psn + msg.offset / flow->mtu;
	packet.msn = reply->msn;

	outcome = receiver_execute(&step, &msg);
	if (outcome == STEP_FAILED)
		receiver_refuse(flow, packet.psn, step.status);
	if (outcome)
		return 0;
	count = packets_for(msg.part, flow->mtu);
	for (uint32_t i = 0; i < count; i++, packet.psn++) {
		packet.payload = bytes + (size_t)i * flow->mtu;
		packet.length = min_u64(msg.length - reply->offset, flow->mtu);
		packet.opcode = roce_read_response(!reply->offset,
						   reply->offset + packet.length == msg.length);
		flow_send(flow, &packet);
		reply->offset += packet.length;
	}
	return count;
}

/* An atomic write and a flush are answered as a read of nothing is. */
static void send_result(struct flow *flow, const struct reply *reply)
{
	struct roce_packet packet = acknowledgement(flow, ROCE_ACK, reply->request.psn);
	bool is_atomic = roce_traits(reply->request.opcode) & ROCE_ATOMIC_ETH;

	packet.opcode = is_atomic ? ROCE_ATOMIC_ACKNOWLEDGE : ROCE_READ_RESPONSE_ONLY;
	packet.msn = reply->msn;
	packet.original = reply->original;
	flow_send(flow, &packet);
}

static void send_replies(struct flow *flow, int budget)
{
	struct receiver *receiver = &flow->receiver;

	for (; receiver->num_replies && budget > 0; budget--) {
		struct reply *reply = reply_at(receiver, 0);

		if (is_read(&reply->request)) {
			uint32_t count = send_data(flow, reply);

			budget -= (int)count;
			if (!receiver->num_replies ||
			    (count && reply->offset < reply->request.dma_length))
				continue;
		} else {
			send_result(flow, reply);
		}
		receiver->first_reply++;
		receiver->num_replies--;
	}
}

/* Its first part goes at once, so that it seldom shows what an adapter's next request writes. */
void reply_add(struct flow *flow, const struct reply *reply)
{
	struct receiver *receiver = &flow->receiver;

	*reply_at(receiver, receiver->num_replies++) = *reply;
	if (receiver->num_replies == 1 && !reply->duplicate)
		send_replies(flow, 1);
	if (receiver->num_replies)
		flow_queue(flow);
}

static bool recall_atomic(const struct receiver *receiver, struct reply *reply)
{
	for (uint64_t age = 1; age <= min_u64(receiver->num_atomics, UMBRA_MAX_RD_ATOMIC); age++) {
		uint32_t slot = (receiver->num_atomics - age) % UMBRA_MAX_RD_ATOMIC;

		reply->original = receiver->atomics[slot].original;
		if (receiver->atomics[slot].psn == reply->request.psn)
			return true;
	}
	return false;
}

void reply_repeat(struct flow *flow, const struct roce_packet *request)
{
	struct receiver *receiver = &flow->receiver;
	struct reply reply = { .request = *request, .msn = receiver->msn, .duplicate = true };

	if (request->dma_length > UMBRA_MAX_MESSAGE ||
	    psns_of(flow, request) > ((receiver->expected - request->psn) & PSN_MASK) ||
	    (roce_traits(request->opcode) & ROCE_ATOMIC_ETH && !recall_atomic(receiver, &reply)))
		return;
	/* The requester has gone back, and will ask again for all that follows. */
	for (; receiver->num_replies; receiver->num_replies--) {
		const struct roce_packet *last =
			&reply_at(receiver, receiver->num_replies - 1)->request;

		if (psn_distance(last->psn + psns_of(flow, last) - 1, request->psn) < 0)
			break;
	}
	if (reply_has_room(flow))
		reply_add(flow, &reply);
}

bool receiver_answer(struct flow *flow)
{
	struct receiver *receiver = &flow->receiver;

	send_replies(flow, TURN_PACKETS);
	if (receiver->answer_due && !receiver->num_replies) {
		struct roce_packet ack =
			acknowledgement(flow, receiver->syndrome,
					receiver->expected - (receiver->syndrome == ROCE_ACK));

		flow_send(flow, &ack);
		receiver->answer_due = false;
	}
	return receiver->num_replies;
}

void receiver_stop(struct flow *flow)
{
	if (!flow->receiver.num_replies)
		receiver_answer(flow);
	receiver_abandon(flow);
}

void receiver_bequeath(const struct flow *flow)
{
	struct estate *estate = &estates[flow->qpn % NUM_ESTATES];

	if (flow->type != IBV_QPT_RC || !flow->receiver.msn)
		return;
	*estate = (struct estate){
		.until = umbra_now() + ESTATE_NS,
		.qpn = flow->qpn,
		.sock = flow->sock,
		.route = flow->route,
		.ack = acknowledgement(flow, ROCE_ACK, flow->receiver.expected - 1),
	};
	estate->ack.dest_qpn = flow->dest_qpn;
}

void receiver_answer_for_the_dead(const struct train *train)
{
	const struct estate *estate = &estates[train->first.dest_qpn % NUM_ESTATES];

	if (estate->qpn != train->first.dest_qpn || estate->sock != train->sock ||
	    !gid_equal(estate->route.dgid, train->route.sgid) || umbra_now() > estate->until ||
	    !(roce_traits(train->first.opcode) & ROCE_REQUEST) ||
	    psn_distance(train->psn, estate->ack.psn) > 0) {
		train_drop(train, WIRE_STRAY, "there is no such QP");
		return;
	}
	train->sock->counters[WIRE_DUPLICATE] += train->packets;
	wire_send(estate->sock, &estate->route, estate->qpn, &estate->ack);
}
