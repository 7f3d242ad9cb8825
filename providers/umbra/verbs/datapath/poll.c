// SPDX-License-Identifier: MIT
/* Polling: a completion entry names its queue and position, and the shadow entry has the rest. */

#include "mem/offer.h"
#include "verbs/datapath/flush.h"
#include "verbs/datapath/idle.h"
#include "verbs/datapath/verbs.h"

static always_inline struct umbra_qp *find_qp(struct umbra_cq *cq, uint32_t qpn)
{
	return likely(cq->recent && cq->recent->qpn == qpn) ? cq->recent :
							      umbra_find_qp(cq->ctx, qpn);
}

static always_inline bool complete_send(struct umbra_cq *cq, uint32_t qpn, uint32_t pos,
					struct ibv_wc *wc)
{
	struct umbra_qp *qp = find_qp(cq, qpn);
	const struct shadow_entry *entry;

	if (unlikely(!qp || qp->sq.cq != cq || !shadow_contains(&qp->sq.shadow, pos)))
		return false;
	entry = shadow_at(&qp->sq.shadow, pos);
	*wc = (struct ibv_wc){
		.wr_id = entry->wr_id,
		.opcode = opcode_info(entry->opcode)->wc_opcode,
		.byte_len = entry->length,
		.qp_num = qpn,
		.wc_flags = opcode_info(entry->opcode)->recv_flags & IBV_WC_WITH_IMM,
	};
	shadow_retire(&qp->sq.shadow, pos);
	cq->recent = qp;
	return true;
}

/* Takes inline data to a receive's first SGE, if that has room and the memo knows its key. */
static always_inline bool deliver_inline(struct umbra_cq *cq, const struct lone_memo *memo,
					 struct wqe_sge sge, const volatile struct cqe *cqe,
					 enum cqe_place place, bool has_lids, uint32_t length)
{
	if (unlikely(!cqe_can_hold(place, length) || length > sge.length || !memo->direct ||
		     lone_memo_room(cq->ctx->view, memo, sge.lkey, sge.addr) < length))
		return false;
	cqe_unpack((const struct cqe *)cqe, place, !has_lids, length,
		   mkey_memo_address(&memo->key, sge.addr));
	return true;
}

static always_inline bool retire_from_rq(struct umbra_cq *cq, const volatile struct cqe *cqe,
					 enum cqe_place place, bool has_lids, struct ibv_wc *wc)
{
	struct umbra_qp *qp = find_qp(cq, wc->qp_num);
	const struct shadow_entry *entry;
	const struct recv_wqe *wqe;
	uint32_t pos = cqe->pos;
	struct umbra_wq *wq;

	if (unlikely(!qp || qp->rq.cq != cq))
		return false;
	wq = &qp->rq;
	if (unlikely(pos != load_relaxed(&wq->shadow.tail) || !shadow_contains(&wq->shadow, pos)))
		return false;
	entry = shadow_at(&wq->shadow, pos);
	wqe = wq_at(&wq->ring, pos);
	if (place != CQE_DELIVERED &&
	    unlikely(entry->length < wc->byte_len ||
		     !deliver_inline(cq, &qp->rq_memo, wqe_fetch_sge(wqe + 1), cqe, place, has_lids,
				     wc->byte_len)))
		return false;
	wc->wr_id = entry->wr_id;
	shadow_retire(&wq->shadow, pos);
	cq->recent = qp;
	return true;
}

static always_inline bool retire_from_srq(struct umbra_cq *cq, const volatile struct cqe *cqe,
					  enum cqe_place place, bool has_lids, struct ibv_wc *wc)
{
	struct umbra_srq *srq = umbra_cq_find_srq(cq, cqe->srq);
	uint32_t index = cqe->pos;

	if (unlikely(!srq || !umbra_srq_is_posted(srq, index)))
		return false;
	if (place != CQE_DELIVERED &&
	    unlikely(!deliver_inline(cq, &cq->srq_memo, srq->shadow[index].first, cqe, place,
				     has_lids, wc->byte_len)))
		return false;
	wc->wr_id = umbra_srq_retire(srq, index).wr_id;
	return true;
}

/* All of a receive's work completion but its wr_id, as for a success. */
static always_inline void describe_recv(const volatile struct cqe *cqe, struct ibv_wc *wc)
{
	uint32_t source = cqe->source;

	*wc = (struct ibv_wc){
		.opcode = cqe->kind == CQE_RECV ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
		.byte_len = cqe->byte_len,
		.imm_data = cqe->imm,
		.qp_num = cqe->qpn,
		.src_qp = source & SHM_ID_MASK,
		.wc_flags = cqe->wc_flags,
		.sl = source >> 24,
	};
}

/* What InfiniBand adds. A connection's packets come from one LID, so its CQEs need not say which. */
static void describe_path(struct fabric_view *view, const volatile struct cqe *cqe,
			  struct ibv_wc *wc)
{
	struct shm_qp *qp = view_object(view, SHM_QP, cqe->qpn);

	if (qp) {
		wc->slid = qp->dlid;
		wc->pkey_index = qp->pkey_index;
	}
	if (cqe->wc_flags & (IBV_WC_GRH | CQE_NO_GRH))
		memcpy(&wc->slid, (const uint8_t *)cqe->data, sizeof(wc->slid));
	wc->wc_flags &= ~CQE_NO_GRH;
}

static always_inline bool retire_plain_recv(struct umbra_cq *cq, const volatile struct cqe *cqe,
					    enum cqe_place place, bool has_lids, struct ibv_wc *wc)
{
	describe_recv(cqe, wc);
	if (unlikely(cqe->srq ? !retire_from_srq(cq, cqe, place, has_lids, wc) :
				!retire_from_rq(cq, cqe, place, has_lids, wc)))
		return false;
	if (wc->byte_len <= PACE_MAX_BYTES)
		pace_note_message(&cq->pace, &cq->reader);
	return true;
}

static __attribute__((flatten, noinline)) bool
complete_recv_from_lid(struct umbra_cq *cq, const volatile struct cqe *cqe, struct ibv_wc *wc)
{
	enum cqe_place place = cqe->place;

	if (!cq->has_lids || cqe->status || place >= CQE_STAGED ||
	    !retire_plain_recv(cq, cqe, place, true, wc))
		return false;
	describe_path(cq->ctx->view, cqe, wc);
	return true;
}

/* complete_recv() for an entry that is read in place. It may decline. */
static always_inline bool complete_plain_recv(struct umbra_cq *cq, const volatile struct cqe *cqe,
					      struct ibv_wc *wc)
{
	enum cqe_place place = cqe->place;

	/* One test serves both, so RoCE pays nothing for InfiniBand. */
	if (unlikely(cqe->status | cq->has_lids || place >= CQE_STAGED))
		return complete_recv_from_lid(cq, cqe, wc);
	return retire_plain_recv(cq, cqe, place, false, wc);
}

/* With XRC the QP may be another process's. */
static __attribute__((cold, noinline)) void explain_receive(struct fabric_view *view,
							    const struct cqe *cqe,
							    const struct shadow_entry *entry,
							    const struct ibv_wc *wc)
{
	struct hazard_slot *hazard = hazard_enter(view);
	struct shm_qp *qp = view_object(view, SHM_QP, cqe->qpn);
	struct log_port port = qp ? qp_log_port(view->fabric, qp) : NO_LOG_PORT;
	char why[WHY_LEN] = "its entry in shared memory is damaged, or its region is gone";

	if (qp && cqe->status)
		memcpy(why, qp->recv_failure.why, sizeof(why));
	hazard_leave(hazard);
	umbra_explain_completion(port, "receive", entry, wc, why);
}

static bool complete_recv(struct umbra_cq *cq, const struct cqe *cqe, struct ibv_wc *wc)
{
	enum ibv_wc_status status = cqe->status;
	struct shadow_entry entry;
	struct posted_recv receive;

	if (unlikely(!umbra_cq_find_receive(cq, cqe, &receive) ||
		     (receive.wq && cqe->pos != load_relaxed(&receive.wq->shadow.tail))))
		return false;
	if (cqe->place != CQE_DELIVERED && unlikely(!umbra_cq_deliver(cq, &receive, cqe)))
		status = IBV_WC_LOC_PROT_ERR;
	if (receive.srq) {
		entry = umbra_srq_retire(receive.srq, cqe->pos);
		if (unlikely(cq->draining))
			cq->draining->srq = cqe->srq;
	} else {
		entry = *shadow_at(&receive.wq->shadow, cqe->pos);
		shadow_retire(&receive.wq->shadow, cqe->pos);
	}

	describe_recv(cqe, wc);
	if (cq->has_lids)
		describe_path(cq->ctx->view, cqe, wc);
	wc->wr_id = entry.wr_id;
	wc->status = status;
	if (unlikely(status))
		explain_receive(cq->ctx->view, cqe, &entry, wc);
	return true;
}

static __attribute__((noinline)) void follow_marker(struct umbra_cq *cq, const struct cqe *marker)
{
	struct umbra_srq *srq = umbra_find_srq(cq->ctx, marker->srq);
	struct umbra_qp *qp = umbra_find_qp(cq->ctx, marker->qpn);

	if (srq)
		umbra_srq_return_orphans(srq, marker);
	if (qp)
		umbra_flush_start(cq, qp);
}

/* Returns false for an entry that makes no work completion: a marker, or a stale one. */
static bool consume(struct umbra_cq *cq, const struct cqe *cqe, struct ibv_wc *wc)
{
	/* It reports an invalidation, and so that nothing touches that memory any more. */
	if (unlikely(cqe->wc_flags & IBV_WC_WITH_INV))
		hazard_quiesce(cq->ctx->view, cq->ctx->view->id);
	if (cqe->kind == CQE_SEND)
		return complete_send(cq, cqe->qpn, cqe->pos, wc);
	if (likely(cqe->kind != CQE_FLUSH))
		return complete_recv(cq, cqe, wc);
	follow_marker(cq, cqe);
	return false;
}

__attribute__((noinline)) bool umbra_cq_next(struct umbra_cq *cq, struct ibv_wc *wc, uint64_t *time)
{
	for (;;) {
		struct shm_cqe *slot;
		struct cqe cqe;
		bool produced;

		if (umbra_flush_pending(cq) && umbra_flush_next(cq, wc, time))
			return true;
		slot = cq_reader_peek(&cq->reader);
		if (!slot)
			return false;
		cqe = slot->body;
		/* Or the compiler could read a checked field again, once a peer has changed it. */
		atomic_signal_fence(memory_order_seq_cst);
		if (time)
			memcpy(time, &cqe.data[CQE_TIME_OFFSET], sizeof(*time));
		produced = consume(cq, &cqe, wc);
		cq_reader_pop(&cq->reader, cqe.kind);
		if (cqe.kind == CQE_RECV && cqe.byte_len <= PACE_MAX_BYTES)
			pace_note_message(&cq->pace, &cq->reader);
		if (likely(produced))
			return true;
	}
}

/* umbra_cq_next(), with the commonest entries read in place. */
static always_inline bool next_completion(struct umbra_cq *cq, struct ibv_wc *wc, uint64_t *time)
{
	const volatile struct cqe *cqe;
	struct shm_cqe *slot;
	enum cqe_kind kind;

	if (umbra_flush_pending(cq))
		return umbra_cq_next(cq, wc, time);
	pace_wait(&cq->pace, &cq->reader);
	if (unlikely(offer_is_next(&cq->reader)))
		umbra_cq_take_offer(cq);
	slot = cq_reader_peek(&cq->reader);
	if (!slot) {
		offer_invite(cq->ctx->view, &cq->reader);
		pace_note_empty(&cq->pace);
		return false;
	}
	cqe = &slot->body;
	kind = cqe->kind;
	if (unlikely(kind == CQE_FLUSH || cqe->wc_flags & IBV_WC_WITH_INV) ||
	    !(kind == CQE_SEND ? complete_send(cq, cqe->qpn, cqe->pos, wc) :
				 complete_plain_recv(cq, cqe, wc)))
		return umbra_cq_next(cq, wc, time);
	if (time)
		memcpy(time, &slot->body.data[CQE_TIME_OFFSET], sizeof(*time));
	cq_reader_pop(&cq->reader, kind);
	return true;
}

static __attribute__((noinline)) int take_backlog(struct backlog *backlog, int num_entries,
						  struct ibv_wc *wc, uint64_t *time)
{
	int count = 0;

	for (; count < num_entries && backlog->first < backlog->end; backlog->first++) {
		if (backlog->entries[backlog->first].purged)
			continue;
		wc[count++] = backlog->entries[backlog->first].wc;
		if (time)
			*time = backlog->entries[backlog->first].time;
	}
	if (backlog->first == backlog->end) {
		free(backlog->entries);
		*backlog = (struct backlog){ 0 };
	}
	return count;
}

static always_inline int take_completions(struct umbra_cq *cq, int num_entries, struct ibv_wc *wc,
					  uint64_t *time)
{
	int count = 0;

	if (unlikely(load_relaxed(&cq->ctx->client.num_waiting)))
		umbra_retry_waiting(cq->ctx);

	biased_lock(&cq->lock);
	if (unlikely(cq->backlog.entries))
		count = take_backlog(&cq->backlog, num_entries, wc, time);
	while (count < num_entries && next_completion(cq, &wc[count], time))
		count++;
	cq_reader_commit(&cq->reader);
	biased_unlock(&cq->lock);

	if (count)
		umbra_cq_note_busy(cq);
	return count;
}

/*
 * The peer runs just when this thread gives its core away. A caller that goes on to ask whether the
 * peer has left must not be told of the time before.
 */
static __attribute__((noinline)) int look_again(struct umbra_cq *cq, int num_entries,
						struct ibv_wc *wc, uint64_t *time)
{
	return take_completions(cq, num_entries, wc, time);
}

static always_inline int poll_cq(struct umbra_cq *cq, int num_entries, struct ibv_wc *wc,
				 uint64_t *time)
{
	int count = take_completions(cq, num_entries, wc, time);

	return count || likely(!umbra_cq_note_empty(cq)) ? count :
							   look_again(cq, num_entries, wc, time);
}

int umbra_cq_poll(struct umbra_cq *cq, int num_entries, struct ibv_wc *wc, uint64_t *time)
{
	return poll_cq(cq, num_entries, wc, time);
}

int umbra_poll_cq(struct ibv_cq *ibcq, int num_entries, struct ibv_wc *wc)
{
	struct umbra_cq *cq = to_umbra_cq(ibcq);

	if (umbra_is_inherited(cq->forks))
		return -umbra_refuse_inherited("ibv_poll_cq");
	return poll_cq(cq, num_entries, wc, NULL);
}
