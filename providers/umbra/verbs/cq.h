/* SPDX-License-Identifier: MIT */
#ifndef UMBRA_VERBS_CQ_H
#define UMBRA_VERBS_CQ_H

#include "device/cq.h"
#include "device/cq_reader.h"
#include "verbs/context.h"

struct umbra_wq;

struct umbra_cq {
	struct ibv_cq ibv;
	struct umbra_context *ctx;
	struct cq_target target;
	LIST_ENTRY(umbra_cq) link;
	_Atomic uint32_t empty_polls;

	struct spinlock lock; /* for all below, and for the poller's side of its work queues */
	struct cq_reader reader;
	LIST_HEAD(, umbra_wq) queues; /* that complete here */
	TAILQ_HEAD(, umbra_wq) flushing; /* in error, with requests left to report */
};

static inline struct umbra_cq *to_umbra_cq(struct ibv_cq *cq)
{
	return container_of(cq, struct umbra_cq, ibv);
}

/* Takes the data that waits in the context's rings to its buffers. */
void umbra_deliver_all_staged(struct umbra_context *ctx);

/* The rest need the CQ's lock. */
void umbra_cq_deliver_staged(struct umbra_cq *cq);

/* Takes a receive's data from the ring to its buffers. Returns false if they are not valid. */
bool umbra_cq_deliver(struct umbra_cq *cq, struct umbra_qp *qp, const struct cqe *cqe,
		      uint32_t cq_pos);

/* Forgets every entry of a QP. */
void umbra_cq_purge(struct umbra_cq *cq, uint32_t qpn);

#endif
