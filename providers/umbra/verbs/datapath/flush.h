/* SPDX-License-Identifier: MIT */
/*
 * Software flush lists. The device writes no completion for the requests of a QP in error, only a
 * marker: the poller lists the QP's queues and turns their shadow entries into completions. All of
 * these need the CQ's lock.
 */
#ifndef UMBRA_VERBS_DATAPATH_FLUSH_H
#define UMBRA_VERBS_DATAPATH_FLUSH_H

#include "verbs/datapath/qp.h"

/* Whether any has not been reported. Without the lock, it may say so too long. */
bool umbra_wq_has_requests(struct umbra_wq *wq);

/* The reader has reached a marker for @qp. */
void umbra_flush_start(struct umbra_cq *cq, struct umbra_qp *qp);

/* Takes @wq off its CQ's flush list, if it is there. */
void umbra_flush_cancel(struct umbra_wq *wq);

/* Logs why the request that @entry shadows did not succeed. */
void umbra_explain_completion(struct log_port port, const char *what,
			      const struct shadow_entry *entry, const struct ibv_wc *wc,
			      const char *why);

/* Produces the next flush completion, if there is one. */
bool umbra_flush_next(struct umbra_cq *cq, struct ibv_wc *wc, uint64_t *time);

/* Whether umbra_flush_next() may have anything to do. */
static inline bool umbra_flush_pending(struct umbra_cq *cq)
{
	return unlikely(!TAILQ_EMPTY(&cq->flushing) || cq->target.shm->rescan);
}

#endif
