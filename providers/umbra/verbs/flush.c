// SPDX-License-Identifier: MIT
#include "verbs/flush.h"

#include <inttypes.h>

#include "device/lane.h"
#include "device/names.h"

static bool has_requests(struct umbra_wq *wq)
{
	return shadow_holds(&wq->shadow, load_relaxed(&wq->shadow.tail));
}

/*
 * Each completion of a QP has its slot claimed before the QP goes to error. So all of them lie
 * before the ring's end as seen afterwards, and flushing starts once the reader has got there.
 */
static void enlist(struct umbra_wq *wq)
{
	struct node *node = wq->qp->ctx->node;

	if (wq->flushing || qp_state(wq->qp->shm->state) != IBV_QPS_ERR || !has_requests(wq))
		return;
	wq->flushing = true;
	wq->flush_from = cq_reader_end(&wq->cq->reader);
	TAILQ_INSERT_TAIL(&wq->cq->flushing, wq, flush_link);

	/* A flush completion gives the buffer back. */
	lane_quiesce(node, node->id);
}

void umbra_flush_start(struct umbra_cq *cq, struct umbra_qp *qp)
{
	if (qp->sq.cq == cq)
		enlist(&qp->sq);
	if (qp->rq.cq == cq)
		enlist(&qp->rq);
}

void umbra_flush_cancel(struct umbra_wq *wq)
{
	if (wq->flushing)
		TAILQ_REMOVE(&wq->cq->flushing, wq, flush_link);
	wq->flushing = false;
}

static void explain(struct umbra_wq *wq, const struct shadow_entry *entry, const struct ibv_wc *wc,
		    const struct shm_failure *failure)
{
	const char *what = wq == &wq->qp->sq ? opcode_name(entry->opcode) : "receive";

	if (wc->status == IBV_WC_WR_FLUSH_ERR)
		umbra_log(UMBRA_LOG_INFO,
			  "QP %#x: %s with wr_id %#" PRIx64 " was flushed: the QP is in error",
			  wc->qp_num, what, wc->wr_id);
	else
		umbra_log(UMBRA_LOG_WARN,
			  "QP %#x: %s of %" PRIu64 " bytes with wr_id %#" PRIx64
			  " failed with %s: %.*s",
			  wc->qp_num, what, (uint64_t)entry->length, wc->wr_id,
			  wc_status_name(wc->status), WHY_LEN, failure->why);
}

static bool flush_one(struct umbra_wq *wq, struct ibv_wc *wc)
{
	struct shm_qp *shm = wq->qp->shm;
	bool sends = wq == &wq->qp->sq;
	struct shm_failure *failure = sends ? &shm->send_failure : &shm->recv_failure;

	while (has_requests(wq)) {
		uint32_t pos = load_relaxed(&wq->shadow.tail);
		struct shadow_entry entry = *shadow_at(&wq->shadow, pos);

		shadow_retire(&wq->shadow, pos);
		/* It succeeded in time, and asked for no completion. */
		if (sends && !entry.signaled && (int32_t)(shm->sq.done - pos) > 0)
			continue;

		*wc = (struct ibv_wc){
			.wr_id = entry.wr_id,
			.status = qp_failure_status(failure, shm->state, pos),
			.opcode = sends ? opcode_info(entry.opcode)->wc_opcode : IBV_WC_RECV,
			.qp_num = wq->qp->qpn,
		};
		explain(wq, &entry, wc, failure);
		return true;
	}
	return false;
}

static bool keep(struct shm_cqe *slot, uint32_t pos, void *arg)
{
	return true;
}

static bool is_due(struct umbra_wq *wq)
{
	struct cq_reader *reader = &wq->cq->reader;

	/* A producer that is stuck in a slot does not hold up a flush. */
	if ((int32_t)(reader->head - wq->flush_from) < 0 && !cq_reader_peek(reader))
		cq_reader_sweep(reader, keep, NULL);
	return (int32_t)(reader->head - wq->flush_from) >= 0;
}

bool umbra_flush_next(struct umbra_cq *cq, struct ibv_wc *wc)
{
	struct umbra_wq *wq;

	if (cq->target.shm->rescan && atomic_exchange(&cq->target.shm->rescan, 0))
		LIST_FOREACH(wq, &cq->queues, cq_link)
			enlist(wq);

	while ((wq = TAILQ_FIRST(&cq->flushing)) && is_due(wq)) {
		bool produced = flush_one(wq, wc);

		if (!has_requests(wq))
			umbra_flush_cancel(wq);
		if (produced)
			return true;
	}
	return false;
}
