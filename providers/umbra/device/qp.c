// SPDX-License-Identifier: MIT
#include "device/qp.h"

#include <stdio.h>

#include "device/cq.h"

void qp_clear_queues(struct shm_qp *qp, uint32_t epoch)
{
	qp->sq.posted = WQ_FIRST_POS;
	qp->sq.done = WQ_FIRST_POS;
	qp->sq.offset = 0;
	qp->sq.psn = 0;
	qp->sq.wait = SQ_RUNNING;
	qp->sq.peer_state = 0;
	qp->rq_posted = WQ_FIRST_POS;
	qp->responder = responder_word(epoch, 0, WQ_FIRST_POS);
	qp->established = 0;
}

static uint64_t failure_word(uint64_t state, uint32_t pos, enum ibv_wc_status status)
{
	return (uint64_t)qp_epoch(state) << 40 | (uint64_t)(status & 0xff) << 32 | pos;
}

void qp_record_failure(struct shm_failure *failure, uint64_t state, uint32_t pos,
		       enum ibv_wc_status status, const char *why)
{
	snprintf(failure->why, sizeof(failure->why), "%s", why);
	failure->word = failure_word(state, pos, status);
}

enum ibv_wc_status qp_failure_status(struct shm_failure *failure, uint64_t state, uint32_t pos)
{
	uint64_t word = failure->word;
	enum ibv_wc_status status = (word >> 32) & 0xff;

	if (status == IBV_WC_SUCCESS || word != failure_word(state, pos, status))
		return IBV_WC_WR_FLUSH_ERR;
	return status;
}

void qp_mark_flush(struct node *node, struct shm_qp *qp)
{
	uint64_t state = qp->state;
	bool sends = qp->sq.posted != qp->sq.done;
	bool receives = qp->rq_posted != responder_next(qp->responder);

	/*
	 * The state was written before these indices were read, and a poster writes its index
	 * before it reads the state: a request that is missed here is marked by its poster.
	 */
	if (qp_state(state) != IBV_QPS_ERR)
		return;
	if (sends)
		cq_mark_flush(node, qp->send_cq, shm_id_of(state));
	if (receives && !(sends && qp->recv_cq == qp->send_cq))
		cq_mark_flush(node, qp->recv_cq, shm_id_of(state));
}

bool qp_enter_error(struct node *node, struct shm_qp *qp, uint64_t state)
{
	uint64_t now = qp->state;

	do {
		if (!qp_same_epoch(now, state) || qp_state(now) == IBV_QPS_ERR)
			return false;
	} while (!atomic_compare_exchange_weak(&qp->state, &now, qp_word_in(now, IBV_QPS_ERR)));

	qp_mark_flush(node, qp);
	return true;
}
