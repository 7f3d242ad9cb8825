// SPDX-License-Identifier: MIT
/* Polling: a completion entry names its queue and position, and the shadow entry has the rest. */
#include <errno.h>

#include "verbs/flush.h"
#include "verbs/keys.h"
#include "verbs/verbs.h"

/* After this many empty polls in a row, what the caller waits for may need its CPU. */
#define POLLS_BEFORE_YIELD 4096
#define POLLS_PER_YIELD 256

static bool complete_send(struct umbra_qp *qp, const struct cqe *cqe, struct ibv_wc *wc)
{
	struct shadow_queue *shadow = &qp->sq.shadow;
	const struct shadow_entry *entry = shadow_at(shadow, cqe->pos);

	if (unlikely(!shadow_holds(shadow, cqe->pos)))
		return false;
	*wc = (struct ibv_wc){
		.wr_id = entry->wr_id,
		.opcode = opcode_info(entry->opcode)->wc_opcode,
		.byte_len = entry->length,
		.qp_num = cqe->qpn,
	};
	shadow_retire(shadow, cqe->pos);
	return true;
}

static bool complete_recv(struct umbra_cq *cq, struct umbra_qp *qp, const struct cqe *cqe,
			  struct ibv_wc *wc)
{
	struct shadow_queue *shadow = &qp->rq.shadow;

	if (unlikely(cqe->pos != load_relaxed(&shadow->tail) || !shadow_holds(shadow, cqe->pos)))
		return false;
	*wc = (struct ibv_wc){
		.wr_id = shadow_at(shadow, cqe->pos)->wr_id,
		.opcode = cqe->kind == CQE_RECV ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
		.byte_len = cqe->byte_len,
		.imm_data = cqe->imm,
		.qp_num = cqe->qpn,
		.src_qp = cqe->source,
		.wc_flags = cqe->wc_flags,
	};
	if (cqe->place != CQE_DELIVERED &&
	    unlikely(!umbra_cq_deliver(cq, qp, cqe, cq->reader.head))) {
		wc->status = IBV_WC_LOC_PROT_ERR;
		umbra_log(UMBRA_LOG_WARN, "QP %#x: a receive's entry in shared memory is damaged",
			  qp->qpn);
	}
	shadow_retire(shadow, cqe->pos);
	return true;
}

/* Returns false for an entry that makes no work completion: a marker, or a stale one. */
static bool consume(struct umbra_cq *cq, const struct cqe *cqe, struct ibv_wc *wc)
{
	struct umbra_qp *qp = umbra_find_qp(cq->ctx, cqe->qpn);

	if (unlikely(!qp))
		return false;
	/* It reports an invalidation, and so that nothing touches that memory any more. */
	if (unlikely(cqe->wc_flags & IBV_WC_WITH_INV))
		lane_quiesce(cq->ctx->node, cq->ctx->node->id);
	switch (cqe->kind) {
	case CQE_SEND:
		return qp->sq.cq == cq && complete_send(qp, cqe, wc);
	case CQE_RECV:
	case CQE_RECV_WRITE:
		return qp->rq.cq == cq && complete_recv(cq, qp, cqe, wc);
	case CQE_FLUSH:
		umbra_flush_start(cq, qp);
		return false;
	default:
		return false;
	}
}

static bool poll_one(struct umbra_cq *cq, struct ibv_wc *wc)
{
	for (;;) {
		struct shm_cqe *slot;
		struct cqe cqe;
		bool produced;

		if (umbra_flush_pending(cq) && umbra_flush_next(cq, wc))
			return true;
		slot = cq_reader_peek(&cq->reader);
		if (!slot)
			return false;
		cqe = slot->body;
		atomic_signal_fence(
			memory_order_seq_cst); /* the copy is checked, not a second fetch */
		produced = consume(cq, &cqe, wc);
		cq_reader_pop(&cq->reader, cqe.kind);
		if (likely(produced))
			return true;
	}
}

static void note_empty_poll(struct umbra_cq *cq)
{
	uint32_t polls = load_relaxed(&cq->empty_polls) + 1;

	if (unlikely(polls >= POLLS_BEFORE_YIELD)) {
		polls -= POLLS_PER_YIELD;
		umbra_keys_tend(cq->ctx);
		sys_yield();
	}
	store_relaxed(&cq->empty_polls, polls);
}

int umbra_poll_cq(struct ibv_cq *ibcq, int num_entries, struct ibv_wc *wc)
{
	struct umbra_cq *cq = to_umbra_cq(ibcq);
	int count = 0;

	if (umbra_is_inherited(cq->ctx))
		return -umbra_refuse_inherited("ibv_poll_cq");
	if (unlikely(load_relaxed(&cq->ctx->num_waiting)))
		umbra_retry_waiting(cq->ctx);

	spin_lock(&cq->lock);
	while (count < num_entries && poll_one(cq, &wc[count]))
		count++;
	cq_reader_commit(&cq->reader);
	spin_unlock(&cq->lock);

	if (count)
		store_relaxed(&cq->empty_polls, 0);
	else
		note_empty_poll(cq);
	return count;
}
