// SPDX-License-Identifier: MIT
/* Changing and reading a QP's state and attributes. */
#include <errno.h>
#include <string.h>

#include "device/gid.h"
#include "device/lane.h"
#include "device/names.h"
#include "verbs/qp.h"
#include "verbs/verbs.h"

#define FIELD(bit, member)                                           \
	{                                                            \
		bit, offsetof(struct ibv_qp_attr, member),           \
			sizeof(((struct ibv_qp_attr *)NULL)->member) \
	}

static const struct {
	int bit;
	uint16_t offset;
	uint16_t size;
} fields[] = {
	FIELD(IBV_QP_ACCESS_FLAGS, qp_access_flags),
	FIELD(IBV_QP_PKEY_INDEX, pkey_index),
	FIELD(IBV_QP_PORT, port_num),
	FIELD(IBV_QP_AV, ah_attr),
	FIELD(IBV_QP_PATH_MTU, path_mtu),
	FIELD(IBV_QP_TIMEOUT, timeout),
	FIELD(IBV_QP_RETRY_CNT, retry_cnt),
	FIELD(IBV_QP_RNR_RETRY, rnr_retry),
	FIELD(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic),
	FIELD(IBV_QP_MIN_RNR_TIMER, min_rnr_timer),
	FIELD(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic),
	FIELD(IBV_QP_DEST_QPN, dest_qp_num),
};

static void share_attrs(struct umbra_qp *qp)
{
	const struct ibv_qp_attr *attr = &qp->attr;
	struct shm_qp *shm = qp->shm;

	shm->access = attr->qp_access_flags;
	shm->dest_qpn = attr->dest_qp_num;
	shm->mtu = attr->path_mtu;
	shm->timeout = attr->timeout;
	shm->retry_cnt = attr->retry_cnt;
	shm->rnr_retry = attr->rnr_retry;
	shm->min_rnr_timer = attr->min_rnr_timer;
	shm->max_dest_rd_atomic = attr->max_dest_rd_atomic;
}

static void set_attrs(struct umbra_qp *qp, const struct ibv_qp_attr *attr, int mask, uint64_t state)
{
	struct shm_qp *shm = qp->shm;

	for (unsigned int i = 0; i < ARRAY_SIZE(fields); i++)
		if (mask & fields[i].bit)
			memcpy((char *)&qp->attr + fields[i].offset,
			       (const char *)attr + fields[i].offset, fields[i].size);
	share_attrs(qp);

	if (mask & IBV_QP_AV) {
		gid_store(&shm->sgid,
			  gid_load(&qp->ctx->node->fabric->gids[attr->ah_attr.grh.sgid_index]));
		gid_store(&shm->dgid, attr->ah_attr.grh.dgid);
	}
	/* The kernel drops a PSN's high bits too. */
	if (mask & IBV_QP_RQ_PSN)
		shm->responder = responder_word(qp_epoch(state), attr->rq_psn, WQ_FIRST_POS);
	if (mask & IBV_QP_SQ_PSN)
		shm->sq.psn = attr->sq_psn & PSN_MASK;
}

static void move_to_error(struct umbra_qp *qp, uint64_t state)
{
	struct node *node = qp->ctx->node;
	struct shm_lane *lane = lane_enter(node);

	qp_enter_error(node, qp->shm, state);
	lane_leave(lane);

	lane_quiesce(node, node->id);
	spin_lock_visit(&qp->rq.cq->lock);
	umbra_cq_deliver_staged(qp->rq.cq);
	spin_unlock(&qp->rq.cq->lock);
}

/* A peer that was ready first may have a request waiting for this QP. */
static void prompt_peer(struct umbra_qp *qp)
{
	struct node *node = qp->ctx->node;
	struct shm_lane *lane = lane_enter(node);
	struct shm_qp *peer = node_object(node, SHM_QP, qp->attr.dest_qp_num);
	bool waiting = peer && peer->sq.watched;

	lane_leave(lane);
	if (waiting)
		node->ops->notify(node, NOTICE_QP_WAITING, qp->attr.dest_qp_num, 0);
}

static int modify(struct umbra_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	uint64_t state = qp->shm->state;
	enum ibv_qp_state from = qp_state(state);
	enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : from;
	int err = umbra_qp_check_attrs(qp, attr, mask, from, to);

	if (err)
		return err;
	if (to == IBV_QPS_RESET) {
		umbra_qp_reset(qp);
		qp->attr = (struct ibv_qp_attr){ .cap = qp->attr.cap };
		share_attrs(qp);
	} else if (to == IBV_QPS_ERR) {
		move_to_error(qp, state);
	} else {
		set_attrs(qp, attr, mask, state);
		/* If this fails a peer has just put it in error, as it might have a moment later. */
		atomic_compare_exchange_strong(&qp->shm->state, &state, qp_word_in(state, to));
		if (to == IBV_QPS_RTR)
			prompt_peer(qp);
	}
	umbra_log(UMBRA_LOG_INFO, "QP %#x went from %s to %s", qp->qpn, qp_state_name(from),
		  qp_state_name(to));
	return 0;
}

static int check_call(struct umbra_qp *qp, const char *verb)
{
	if (umbra_is_inherited(qp->ctx))
		return umbra_refuse_inherited(verb);
	return umbra_check_handle(verb, "QP", to_ibv_qp(qp)->handle, qp->qpn, EINVAL);
}

int umbra_modify_qp(struct ibv_qp *ibqp, struct ibv_qp_attr *attr, int mask)
{
	struct umbra_qp *qp = to_umbra_qp(ibqp);
	int err = check_call(qp, "ibv_modify_qp");

	if (err)
		return err;
	pthread_mutex_lock(&qp->lock);
	err = modify(qp, attr, mask);
	pthread_mutex_unlock(&qp->lock);
	return err;
}

int umbra_query_qp(struct ibv_qp *ibqp, struct ibv_qp_attr *attr, int mask,
		   struct ibv_qp_init_attr *init_attr)
{
	struct umbra_qp *qp = to_umbra_qp(ibqp);
	int err = check_call(qp, "ibv_query_qp");

	if (err)
		return err;
	pthread_mutex_lock(&qp->lock);
	*attr = qp->attr;
	attr->qp_state = qp_state(qp->shm->state);
	attr->cur_qp_state = attr->qp_state;
	attr->sq_psn = qp->shm->sq.psn;
	attr->rq_psn = responder_psn(qp->shm->responder);
	pthread_mutex_unlock(&qp->lock);

	*init_attr = (struct ibv_qp_init_attr){
		.qp_context = ibqp->qp_context,
		.send_cq = ibqp->send_cq,
		.recv_cq = ibqp->recv_cq,
		.srq = ibqp->srq,
		.cap = attr->cap,
		.qp_type = ibqp->qp_type,
		.sq_sig_all = !!(qp->forced_flags & IBV_SEND_SIGNALED),
	};
	return 0;
}

void umbra_qp_explain_event(struct umbra_qp *qp, enum ibv_event_type event)
{
	if (qp->shm->recv_failure.word || qp->shm->recv_failure.why[0])
		umbra_log(UMBRA_LOG_WARN, "QP %#x: %s: %.*s", qp->qpn, ibv_event_type_str(event),
			  WHY_LEN, qp->shm->recv_failure.why);
}
