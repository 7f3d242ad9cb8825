// SPDX-License-Identifier: MIT
#include "device/express.h"

#include <string.h>

#include "device/requester.h"

void express_learn(struct step *step, struct shm_qp *qp, uint64_t state, struct route *route)
{
	const struct guard *guard = &step->guards[GUARD_RESPONDER];
	struct node *node = step->node;
	struct shm_qp *peer;

	if (!guard->word || qp->type != IBV_QPT_RC || qp_state(state) != IBV_QPS_RTS ||
	    (route->state == state && route->peer_state == guard->value &&
	     cq_is_current(&route->cq) && cq_is_current(&route->peer_cq)))
		return;
	peer = container_of(guard->word, struct shm_qp, state);
	*route = (struct route){
		.peer = peer,
		.peer_state = guard->value,
		.mtu = mtu_bytes(min_u64(qp->mtu, peer->mtu)),
	};
	if (!peer->srq && peer->client != node->id &&
	    wq_open(node, &qp->send_wq, send_wqe_stride(1, 0), &route->sq) &&
	    wq_open(node, &peer->recv_wq, recv_wqe_stride(1), &route->peer_rq) &&
	    cq_open(node, qp->send_cq, &route->cq) && cq_open(node, peer->recv_cq, &route->peer_cq))
		route->state = state;
}

/* The data of a plain send, or NULL. */
static const void *source_of(struct node *node, struct shm_qp *qp, struct route *route,
			     const struct send_wqe *wqe, uint32_t *length)
{
	const volatile struct wqe_sge *sge = (const struct wqe_sge *)(wqe + 1);
	uint32_t count = ((const volatile struct send_wqe *)wqe)->count;
	struct key_use use;

	if (wqe->opcode != IBV_WR_SEND && wqe->opcode != IBV_WR_SEND_WITH_IMM)
		return NULL;
	if (wqe->flags & IBV_SEND_INLINE) {
		*length = count;
		return count <= route->sq.stride - sizeof(*wqe) ? wqe + 1 : NULL;
	}

	use = (struct key_use){
		.key = sge->lkey, .pd = qp->pd, .length = sge->length, .iova = sge->addr
	};
	*length = use.length;
	if (count != 1 || !key_recall(node, &route->key, &use, node->id, 0))
		return NULL;
	return key_memo_address(&route->key, use.iova);
}

static bool receive_fits(struct node *node, struct shm_qp *qp, struct route *route, uint32_t pos,
			 uint32_t length)
{
	struct recv_wqe *wqe = wq_at(&route->peer_rq, pos);
	const struct wqe_sge *sge = (const struct wqe_sge *)(wqe + 1);

	if (!qp_peer_has_receive(qp, route->peer, route->peer_state, pos))
		return false;
	__builtin_prefetch(wq_at(&route->peer_rq, pos + 6));
	return load_relaxed(&wqe->count) && sge->length >= length &&
	       key_recall(node, &route->peer_key,
			  &(struct key_use){ .key = sge->lkey,
					     .pd = route->peer->pd,
					     .access = IBV_ACCESS_LOCAL_WRITE,
					     .length = length,
					     .iova = sge->addr },
			  route->peer->client, KEY_STAGED);
}

/* As the responder's publish() does. */
static bool deliver(struct node *node, struct shm_qp *qp, struct route *route,
		    const struct send_wqe *wqe, uint32_t pos, const void *data, uint32_t length)
{
	enum cqe_place place = cq_place_for(&route->peer_cq, length);
	struct cq_target *cq = &route->peer_cq;
	struct cq_claim claim;
	struct cqe *cqe;

	if (place == CQE_DELIVERED || cq_claim(node, cq, place, &claim))
		return false;
	if (unlikely(qp->state != route->state || route->peer->state != route->peer_state ||
		     !key_memo_holds(&route->peer_key))) {
		cq_ring_cancel(&claim);
		return false;
	}

	copy_small(cq_ring_buffer(&cq->ring, slot_pos(claim.word), place, length), data, length);
	cqe = &claim.slot->body;
	cqe->qpn = shm_id_of(route->peer_state);
	cqe->pos = pos;
	cqe->byte_len = length;
	cqe->imm = wqe->imm;
	cqe->source = shm_id_of(route->state);
	cqe->srq = 0;
	cqe->kind = CQE_RECV;
	cqe->place = place;
	cqe->wc_flags = wqe->opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM;
	cqe->status = IBV_WC_SUCCESS;
	return cq_publish(node, cq, &claim, wqe->flags & IBV_SEND_SOLICITED);
}

bool express_send(struct step *step, struct shm_qp *qp, uint64_t state, struct route *route,
		  enum outcome *outcome)
{
	uint32_t pos = load_relaxed(&qp->sq.done);
	uint32_t psn = load_relaxed(&qp->sq.psn);
	const struct send_wqe *wqe;
	const void *data;
	uint32_t length;
	uint64_t word;

	if (route->state != state || route->peer->state != route->peer_state ||
	    !cq_is_current(&route->cq) || !cq_is_current(&route->peer_cq) ||
	    load_relaxed(&step->node->fabric->detours))
		return false;
	store_relaxed(&step->lane->peer_qpn, shm_id_of(route->peer_state));
	word = route->peer->responder;
	wqe = wq_at(&route->sq, pos);
	data = source_of(step->node, qp, route, wqe, &length);
	if (!data || !length || length > route->mtu || responder_psn(word) != psn ||
	    !receive_fits(step->node, qp, route, responder_next(word), length) ||
	    !deliver(step->node, qp, route, wqe, responder_next(word), data, length))
		return false;

	qp_advance_responder(route->peer, word, 1, 1);
	*outcome = requester_finish(step, qp, state,
				    wqe->flags & IBV_SEND_SIGNALED ? &route->cq : NULL, length, 1);
	return true;
}
