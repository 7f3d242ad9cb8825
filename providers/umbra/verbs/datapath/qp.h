/* SPDX-License-Identifier: MIT */
#ifndef UMBRA_VERBS_DATAPATH_QP_H
#define UMBRA_VERBS_DATAPATH_QP_H

#include "engine/fastpath.h"
#include "verbs/context/pd.h"
#include "verbs/datapath/cq.h"
#include "verbs/datapath/srq.h"

/* A send or a receive queue: the shared ring, and its shadow. */
struct umbra_wq {
	struct biased_lock lock; /* among posters */
	struct wq_map ring;
	uint32_t max_sge;
	_Atomic bool was_full; /* a post has been refused for that; the checker clears it */
	struct shadow_queue shadow;

	struct umbra_qp *qp;
	struct umbra_cq *cq;
	/* Under the CQ's lock. */
	LIST_ENTRY(umbra_wq) cq_link;
	TAILQ_ENTRY(umbra_wq) flush_link;
	uint64_t last_in_backlog; /* of the QP, in the first of its queues that has this CQ */
	bool flushing;
	uint32_t flush_from; /* the CQ position at which its flush completions belong */
	uint64_t flush_time; /* and their timestamp */
};

/* Sends that are being written, and are not posted yet: see post.h. */
struct send_batch {
	struct umbra_qp *qp;
	uint32_t first;
	uint32_t count;
	int err;
	bool is_list; /* it is ibv_post_send()'s */
	struct send_wqe *wqe; /* the last one */
	struct shadow_entry *shadow;
};

struct umbra_qp {
	struct abi_qp abi;
	struct umbra_context *ctx;
	unsigned int forks;
	uint32_t max_inline;
	struct umbra_pd *pd;
	struct shm_qp *shm;
	uint32_t qpn;
	uint32_t xrc_ref; /* on an XRC target, which has no PD and no queues */
	struct umbra_srq *srq; /* where its receives are, if not in rq */
	bool owns_srq;
	uint8_t forced_flags; /* added to every send's */
	uint16_t opcodes; /* see umbra_opcodes_of() */
	_Atomic uint32_t num_mcgs; /* for multicast, that it is attached to */
	struct umbra_events events;
	struct send_batch batch; /* of ibv_wr_start() */
	struct conn_cache cache;
	struct umbra_wq sq;
	struct umbra_wq rq;
	struct lone_memo rq_memo; /* for delivering; under the lock of rq's CQ */

	atomic_bool waiting; /* on the context's list; changes under that list's lock */
	TAILQ_ENTRY(umbra_qp) waiting_link;

	pthread_mutex_t lock; /* for changes of state; taken before the queues' and CQs' locks */
	struct ibv_qp_attr attr; /* as last set */
	struct umbra_attachment *mcgs; /* num_mcgs of them */

	/* For explanations: who had the peer at the move to RTR, if anyone on this host. */
	_Atomic uint32_t peer_client;
	_Atomic uint32_t peer_pid;
};

static inline struct umbra_qp *to_umbra_qp(struct ibv_qp *qp)
{
	return container_of(qp, struct umbra_qp, abi.ex.qp_base);
}

static inline struct ibv_qp *to_ibv_qp(struct umbra_qp *qp)
{
	return &qp->abi.ex.qp_base;
}

/* The result lives while the caller holds the lock of one of its CQs. */
static inline struct umbra_qp *umbra_find_qp(struct umbra_context *ctx, uint32_t qpn)
{
	struct umbra_qp *qp = id_table_find(&ctx->client.qps, ctx->view, qpn);

	return qp && qp->qpn == qpn ? qp : NULL;
}

/* Refuses the send_ops_flags that a QP of @type lacks. */
int umbra_check_send_ops(struct ibv_context *context, enum ibv_qp_type type, uint64_t flags);

/* A bit for each opcode that QPs of @type have on this adapter. */
uint16_t umbra_opcodes_of(struct ibv_context *context, enum ibv_qp_type type);

/* Returns 0 unless the adapter profile lacks @opcode, and else refuses with @err. */
int umbra_check_opcode(struct ibv_context *context, const char *verb, int err, uint32_t opcode);
/* Fills in the ibv_wr_*() operations. */
void umbra_qp_extend(struct umbra_qp *qp);

/* The doorbell: runs the send queue, and sees to it that whatever must wait is retried. */
void umbra_qp_run(struct umbra_qp *qp);

/* Retries one of the context's waiting send queues. */
void umbra_retry_waiting(struct umbra_context *ctx);
/* Takes @qp off that list. Afterwards no retry is at work on it. */
void umbra_qp_stop_waiting(struct umbra_qp *qp);

#endif
