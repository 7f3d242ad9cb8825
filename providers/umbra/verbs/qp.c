// SPDX-License-Identifier: MIT
/* Creating, resetting and destroying queue pairs. */
#include "verbs/qp.h"

#include <errno.h>

#include "device/lane.h"
#include "device/names.h"
#include "device/peer.h"
#include "verbs/flush.h"
#include "verbs/verbs.h"

static struct umbra_qp *_Atomic *table_entry(struct umbra_context *ctx, uint32_t qpn)
{
	uint32_t slot = shm_slot_of(qpn, ctx->node->seed);
	struct umbra_qp *_Atomic *chunk;

	pthread_mutex_lock(&ctx->lock);
	chunk = ctx->qps[slot / SHM_CHUNK_ENTRIES];
	if (!chunk) {
		chunk = calloc(SHM_CHUNK_ENTRIES, sizeof(*chunk));
		ctx->qps[slot / SHM_CHUNK_ENTRIES] = chunk;
	}
	pthread_mutex_unlock(&ctx->lock);
	return chunk ? &chunk[slot % SHM_CHUNK_ENTRIES] : NULL;
}

static int check_cq(struct ibv_context *context, struct ibv_cq *cq, const char *name)
{
	if (!cq || cq->context != context)
		return umbra_refuse(EINVAL, "ibv_create_qp: %s %s", name,
				    cq ? "belongs to another context" : "is NULL");
	return umbra_check_handle("ibv_create_qp", "CQ", cq->handle, to_umbra_cq(cq)->target.id,
				  EINVAL);
}

static int init_wq(struct umbra_qp *qp, struct umbra_wq *wq, struct shm_wq *shm, uint32_t max_wr,
		   uint32_t size, uint32_t stride)
{
	if (shadow_init(&wq->shadow, max_wr, WQ_FIRST_POS))
		return ENOMEM;
	wq->qp = qp;
	return !max_wr || (wq_open(qp->ctx->node, shm, stride, &wq->ring) &&
			   wq->ring.mask == size - 1) ?
		       0 :
		       ENOMEM;
}

static void join_cq(struct umbra_wq *wq, struct ibv_cq *cq)
{
	wq->cq = to_umbra_cq(cq);
	spin_lock_visit(&wq->cq->lock);
	LIST_INSERT_HEAD(&wq->cq->queues, wq, cq_link);
	spin_unlock(&wq->cq->lock);
}

static void leave_cq(struct umbra_wq *wq)
{
	spin_lock_visit(&wq->cq->lock);
	LIST_REMOVE(wq, cq_link);
	spin_unlock(&wq->cq->lock);
}

/* The entries have room for more than was asked, as an adapter's do, and the caller is told. */
static int map_queues(struct umbra_qp *qp, struct ibv_qp_cap *cap)
{
	uint32_t stride = send_wqe_stride(cap->max_send_sge, cap->max_inline_data);

	qp->shm = node_object(qp->ctx->node, SHM_QP, qp->qpn);
	if (!qp->shm ||
	    init_wq(qp, &qp->sq, &qp->shm->send_wq, cap->max_send_wr,
		    send_wq_size(cap->max_send_wr), stride) ||
	    init_wq(qp, &qp->rq, &qp->shm->recv_wq, cap->max_recv_wr,
		    recv_wq_size(cap->max_recv_wr), recv_wqe_stride(cap->max_recv_sge)))
		return ENOMEM;
	qp->sq.max_sge = max_u64(cap->max_send_sge, 1);
	qp->rq.max_sge = max_u64(cap->max_recv_sge, 1);
	qp->max_inline = min_u64(stride - sizeof(struct send_wqe), UMBRA_MAX_INLINE);
	cap->max_send_sge = qp->sq.max_sge;
	cap->max_recv_sge = qp->rq.max_sge;
	cap->max_inline_data = qp->max_inline;
	qp->attr.cap = *cap;
	return 0;
}

static void fill_public(struct umbra_qp *qp, const struct ibv_qp_init_attr *attr)
{
	struct ibv_qp *ibqp = to_ibv_qp(qp);

	ibqp->context = &qp->ctx->verbs.context;
	ibqp->qp_context = attr->qp_context;
	ibqp->pd = &qp->pd->ibv;
	ibqp->send_cq = attr->send_cq;
	ibqp->recv_cq = attr->recv_cq;
	ibqp->handle = qp->qpn;
	ibqp->qp_num = qp->qpn;
	ibqp->state = IBV_QPS_RESET;
	ibqp->qp_type = attr->qp_type;
	pthread_mutex_init(&ibqp->mutex, NULL);
	pthread_cond_init(&ibqp->cond, NULL);
}

static int create_shared(struct umbra_qp *qp, const struct ibv_qp_init_attr *attr)
{
	struct cmd_create_qp cmd = {
		.cookie = (uintptr_t)to_ibv_qp(qp),
		.type = attr->qp_type,
		.pd = qp->pd->ibv.handle,
		.send_cq = attr->send_cq->handle,
		.recv_cq = attr->recv_cq->handle,
		.send_wr = attr->cap.max_send_wr,
		.recv_wr = attr->cap.max_recv_wr,
		.send_sge = attr->cap.max_send_sge,
		.recv_sge = attr->cap.max_recv_sge,
		.inline_data = attr->cap.max_inline_data,
	};

	return umbra_create_object(qp->ctx, "ibv_create_qp", CMD_CREATE_QP, &cmd, sizeof(cmd),
				   &qp->qpn);
}

static void free_qp(struct umbra_qp *qp)
{
	shadow_cleanup(&qp->sq.shadow);
	shadow_cleanup(&qp->rq.shadow);
	free(qp);
}

struct ibv_qp *umbra_create_qp(struct ibv_pd *ibpd, struct ibv_qp_init_attr *attr)
{
	struct umbra_qp *_Atomic *entry;
	struct umbra_qp *qp;
	int err;

	if (check_cq(ibpd->context, attr->send_cq, "send_cq") ||
	    check_cq(ibpd->context, attr->recv_cq, "recv_cq"))
		return NULL;
	qp = calloc(1, sizeof(*qp));
	if (!qp)
		return NULL;
	qp->ctx = to_umbra_context(ibpd->context);
	qp->pd = to_umbra_pd(ibpd);
	qp->forced_flags = attr->sq_sig_all ? IBV_SEND_SIGNALED : 0;
	pthread_mutex_init(&qp->lock, NULL);

	err = create_shared(qp, attr);
	if (err)
		goto free_qp;
	entry = table_entry(qp->ctx, qp->qpn);
	if (!entry || map_queues(qp, &attr->cap)) {
		err = umbra_refuse(ENOMEM, "ibv_create_qp: out of memory for its queues");
		goto destroy;
	}

	fill_public(qp, attr);
	umbra_pd_get(qp->pd);
	join_cq(&qp->sq, attr->send_cq);
	join_cq(&qp->rq, attr->recv_cq);
	*entry = qp;
	umbra_log(UMBRA_LOG_INFO, "created %s QP %#x", qp_type_name(attr->qp_type), qp->qpn);
	return to_ibv_qp(qp);

destroy:
	umbra_destroy_object(qp->ctx, "ibv_create_qp", SHM_QP, qp->qpn, NULL, NULL);
free_qp:
	free_qp(qp);
	errno = err;
	return NULL;
}

/* Its holder is a thread of ours or the daemon, and lets go on seeing the new state. */
static void seize_send_queue(struct umbra_qp *qp)
{
	struct node *node = qp->ctx->node;
	unsigned int rounds = 0;
	uint32_t holder = 0;

	while (!atomic_compare_exchange_strong(&qp->shm->sq.owner, &holder, node->id)) {
		if (holder == node->id) {
			holder = 0;
			sys_backoff(&rounds);
		} else if (holder) {
			/* Once the daemon has answered, or cannot, its turn is over. */
			lane_is_stopped(node, node->lanes[0].shm);
		}
	}
}

static void reset_wq(struct umbra_wq *wq)
{
	spin_lock_visit(&wq->cq->lock);
	umbra_cq_purge(wq->cq, wq->qp->qpn);
	umbra_flush_cancel(wq);
	shadow_reset(&wq->shadow, WQ_FIRST_POS);
	spin_unlock(&wq->cq->lock);
}

void umbra_qp_reset(struct umbra_qp *qp)
{
	struct node *node = qp->ctx->node;
	uint32_t epoch = qp_epoch(qp->shm->state) + 1;

	spin_lock_visit(&qp->sq.lock);
	spin_lock_visit(&qp->rq.lock);
	qp->shm->state = qp_word(qp->qpn, epoch, IBV_QPS_RESET);
	umbra_qp_stop_waiting(qp);
	seize_send_queue(qp);
	lane_quiesce(node, node->id);

	reset_wq(&qp->sq);
	reset_wq(&qp->rq);
	qp_clear_queues(qp->shm, epoch);
	qp->shm->sq.owner = 0;
	spin_unlock(&qp->rq.lock);
	spin_unlock(&qp->sq.lock);
}

static void destroy_shared(struct umbra_qp *qp)
{
	struct ibv_qp *ibqp = to_ibv_qp(qp);
	struct cmd_destroyed events = { 0 };

	umbra_qp_reset(qp);
	*table_entry(qp->ctx, qp->qpn) = NULL;
	leave_cq(&qp->sq);
	leave_cq(&qp->rq);
	umbra_destroy_object(qp->ctx, "ibv_destroy_qp", SHM_QP, qp->qpn, NULL, &events);
	umbra_pd_put(qp->pd);
	peer_close_dead(qp->ctx->node);
	umbra_log(UMBRA_LOG_INFO, "destroyed QP %#x", qp->qpn);
	umbra_await_acks(&ibqp->mutex, &ibqp->cond, &ibqp->events_completed, events.async_events);
}

int umbra_destroy_qp(struct ibv_qp *ibqp)
{
	struct umbra_qp *qp = to_umbra_qp(ibqp);
	int err = umbra_check_handle("ibv_destroy_qp", "QP", ibqp->handle, qp->qpn, ENOENT);

	if (err)
		return err;
	if (!umbra_is_inherited(qp->ctx))
		destroy_shared(qp);
	free_qp(qp);
	return 0;
}
