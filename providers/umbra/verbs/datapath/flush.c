// SPDX-License-Identifier: MIT
#include "verbs/datapath/flush.h"

#include <inttypes.h>
#include <stdio.h>

#include "shm/names.h"

bool umbra_wq_has_requests(struct umbra_wq *wq)
{
	if (wq == &wq->qp->rq && wq->qp->owns_srq)
		return umbra_srq_outstanding(wq->qp->srq);
	return shadow_contains(&wq->shadow, load_relaxed(&wq->shadow.tail));
}

static bool is_in_error(struct umbra_wq *wq)
{
	return qp_state(wq->qp->shm->state) >= (wq == &wq->qp->sq ? IBV_QPS_SQE : IBV_QPS_ERR);
}

/*
 * Each completion of a QP has its slot claimed before the QP goes to error. So all of them lie
 * before the ring's end as seen afterwards, and flushing starts once the reader has got there.
 */
static void enlist(struct umbra_wq *wq)
{
	struct fabric_view *view = wq->qp->ctx->view;

	if (wq->flushing || !is_in_error(wq) || !umbra_wq_has_requests(wq))
		return;
	wq->flushing = true;
	wq->flush_time = umbra_now();
	if (wq == &wq->qp->rq && wq->qp->owns_srq)
		wq->qp->srq->must_recall = true;
	wq->flush_from = cq_reader_end(&wq->cq->reader);
	TAILQ_INSERT_TAIL(&wq->cq->flushing, wq, flush_link);

	/* A flush completion gives the buffer back. */
	hazard_quiesce_qp(view, wq->qp->qpn);
}

static bool has_failed_receive(struct umbra_qp *qp)
{
	return qp_failure_status(&qp->shm->recv_failure, qp->shm->state,
				 load_relaxed(&qp->rq.shadow.tail)) != IBV_WC_WR_FLUSH_ERR;
}

/* The queue that has the cause goes first, as many programs stop at the first error. */
void umbra_flush_start(struct umbra_cq *cq, struct umbra_qp *qp)
{
	if (qp->rq.cq == cq && has_failed_receive(qp))
		enlist(&qp->rq);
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

void umbra_explain_completion(struct log_port port, const char *what,
			      const struct shadow_entry *entry, const struct ibv_wc *wc,
			      const char *why)
{
	if (wc->status == IBV_WC_WR_FLUSH_ERR)
		umbra_log(UMBRA_LOG_INFO,
			  "QP %#x: %s with wr_id %#" PRIx64 " was flushed: the QP is in error",
			  wc->qp_num, what, wc->wr_id);
	else
		umbra_warn_at(port,
			      "QP %#x: %s of %" PRIu64 " bytes with wr_id %#" PRIx64
			      " failed with %s: %.*s",
			      wc->qp_num, what, (uint64_t)entry->length, wc->wr_id,
			      wc_status_name(wc->status), WHY_LEN, why);
}

/* Retires the next request that is to be reported, and says what became of it. */
static bool take_request(struct umbra_wq *wq, struct shm_failure *failure,
			 struct shadow_entry *entry, enum ibv_wc_status *status)
{
	struct shm_qp *shm = wq->qp->shm;

	*status = IBV_WC_WR_FLUSH_ERR;
	if (wq == &wq->qp->rq && wq->qp->owns_srq)
		return umbra_srq_withdraw(wq->qp->srq, entry);

	while (umbra_wq_has_requests(wq)) {
		uint32_t pos = load_relaxed(&wq->shadow.tail);

		*entry = *shadow_at(&wq->shadow, pos);
		*status = qp_failure_status(failure, shm->state, pos);
		shadow_retire(&wq->shadow, pos);
		/* Otherwise it succeeded in time, and asked for no completion. */
		if (entry->signaled || (int32_t)(shm->sq.ci - pos) <= 0)
			return true;
	}
	return false;
}

/* Adds whose the peer is to a cause that lies with it, which the engine may no longer know. */
static void name_peer(struct umbra_qp *qp, enum ibv_wc_status status, const char *cause, char *why,
		      size_t why_len)
{
	bool blames_peer = status == IBV_WC_RETRY_EXC_ERR || status == IBV_WC_RNR_RETRY_EXC_ERR ||
			   status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_OP_ERR;
	int len = snprintf(why, why_len, "%.*s", (int)why_len - 1, cause);

	if (blames_peer && qp->peer_client && qp->peer_pid)
		snprintf(why + len, why_len - len,
			 shm_client_alive(qp->ctx->view->fabric, qp->peer_client) ?
				 "; the peer is process %u" :
				 "; the peer, process %u, has exited or closed the device",
			 qp->peer_pid);
}

static bool flush_one(struct umbra_wq *wq, struct ibv_wc *wc)
{
	bool sends = wq == &wq->qp->sq;
	struct shm_failure *failure =
		sends ? &wq->qp->shm->send_failure : &wq->qp->shm->recv_failure;
	struct shadow_entry entry;
	enum ibv_wc_status status;
	char why[WHY_LEN];

	if (!take_request(wq, failure, &entry, &status))
		return false;
	*wc = (struct ibv_wc){
		.wr_id = entry.wr_id,
		.status = status,
		.opcode = sends ? opcode_info(entry.opcode)->wc_opcode : IBV_WC_RECV,
		.qp_num = wq->qp->qpn,
	};
	name_peer(wq->qp, status, failure->why, why, sizeof(why));
	umbra_explain_completion(qp_log_port(wq->qp->ctx->view->fabric, wq->qp->shm),
				 sends ? opcode_name(entry.opcode) : "receive", &entry, wc, why);
	return true;
}

static bool keep(struct shm_cqe *slot, uint32_t pos, void *arg)
{
	return true;
}

static bool is_due(struct umbra_wq *wq)
{
	struct cq_reader *reader = &wq->cq->reader;

	/* A producer that is stuck in a slot does not delay a flush. */
	if ((int32_t)(reader->head - wq->flush_from) < 0 && !cq_reader_peek(reader))
		cq_reader_sweep(reader, keep, NULL);
	return (int32_t)(reader->head - wq->flush_from) >= 0;
}

bool umbra_flush_next(struct umbra_cq *cq, struct ibv_wc *wc, uint64_t *time)
{
	struct umbra_wq *wq;

	if (cq->target.shm->rescan && atomic_exchange(&cq->target.shm->rescan, 0)) {
		cq_reader_recount_markers(&cq->reader);
		LIST_FOREACH(wq, &cq->queues, cq_link)
			umbra_flush_start(cq, wq->qp);
	}

	while ((wq = TAILQ_FIRST(&cq->flushing)) && is_due(wq)) {
		bool produced = flush_one(wq, wc);

		if (!produced || !umbra_wq_has_requests(wq))
			umbra_flush_cancel(wq);
		if (time)
			*time = wq->flush_time;
		if (produced)
			return true;
	}
	return false;
}
