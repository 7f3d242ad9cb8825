// SPDX-License-Identifier: MIT
/* Changing and reading a QP's state and attributes. */
#include <errno.h>
#include <string.h>

#include "mem/hazard.h"
#include "shm/gid.h"
#include "shm/names.h"
#include "verbs/context/channel.h"
#include "verbs/context/fault.h"
#include "verbs/objects/objects.h"
#include "verbs/objects/verbs.h"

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
	FIELD(IBV_QP_QKEY, qkey),
	FIELD(IBV_QP_PORT, port_num),
	FIELD(IBV_QP_AV, ah_attr),
	FIELD(IBV_QP_ALT_PATH, alt_ah_attr),
	FIELD(IBV_QP_ALT_PATH, alt_pkey_index),
	FIELD(IBV_QP_ALT_PATH, alt_port_num),
	FIELD(IBV_QP_ALT_PATH, alt_timeout),
	FIELD(IBV_QP_PATH_MTU, path_mtu),
	FIELD(IBV_QP_TIMEOUT, timeout),
	FIELD(IBV_QP_RETRY_CNT, retry_cnt),
	FIELD(IBV_QP_RNR_RETRY, rnr_retry),
	FIELD(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic),
	FIELD(IBV_QP_MIN_RNR_TIMER, min_rnr_timer),
	FIELD(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic),
	FIELD(IBV_QP_PATH_MIG_STATE, path_mig_state),
	FIELD(IBV_QP_DEST_QPN, dest_qp_num),
};

static struct shm_port *port_of(struct umbra_qp *qp)
{
	return port_at(qp->ctx->view->fabric, qp->shm->port);
}

static void share_attrs(struct umbra_qp *qp)
{
	const struct ibv_qp_attr *attr = &qp->attr;
	struct shm_qp *shm = qp->shm;

	shm->access = attr->qp_access_flags;
	shm->pkey_index = attr->pkey_index;
	shm->qkey = attr->qkey;
	shm->dest_qpn = attr->dest_qp_num;
	shm->mtu = attr->path_mtu;
	shm->timeout = attr->timeout;
	shm->retry_cnt = attr->retry_cnt;
	shm->rnr_retry = attr->rnr_retry;
	shm->min_rnr_timer = attr->min_rnr_timer;
	shm->max_dest_rd_atomic = attr->max_dest_rd_atomic;
	shm->max_rd_atomic = attr->max_rd_atomic;
}

/* Another context that has opened an XRC target may have set these. */
static void refresh_attrs(struct umbra_qp *qp)
{
	struct ibv_qp_attr *attr = &qp->attr;
	struct shm_qp *shm = qp->shm;

	if (!qp->xrc_ref)
		return;
	attr->port_num = qp_state(shm->state) == IBV_QPS_RESET ? 0 : port_of(qp)->num;
	attr->qp_access_flags = shm->access;
	attr->dest_qp_num = shm->dest_qpn;
	attr->path_mtu = shm->mtu;
	attr->timeout = shm->timeout;
	attr->min_rnr_timer = shm->min_rnr_timer;
	attr->max_dest_rd_atomic = shm->max_dest_rd_atomic;
	attr->pkey_index = shm->pkey_index;
	attr->ah_attr.dlid = shm->dlid;
	attr->ah_attr.sl = shm->sl;
	if (shm->framing != FRAMING_IB_LOCAL)
		attr->ah_attr.grh.dgid = gid_load(&shm->dgid);
}

static void share_address(struct umbra_qp *qp, const struct ibv_ah_attr *attr)
{
	struct shm_qp *shm = qp->shm;
	union ibv_gid dgid;
	struct wqe_path path = umbra_path_of(qp->ctx, attr, &dgid);

	gid_store(&shm->sgid, port_gid(port_of(qp), path.sgid_index));
	gid_store(&shm->dgid, dgid);
	shm->traffic_class = path.traffic_class;
	shm->flow_label = path.flow_label;
	shm->hop_limit = path.hop_limit;
	shm->dlid = path.dlid;
	shm->sl = path.sl;
	shm->remote = !framing_has_lids(path.framing) &&
		      port_resolve(qp->ctx->view->fabric, port_of(qp), dgid, NULL) != DEST_LOCAL;
	/* The wire has only RoCE v2, whichever type the GID is of. */
	shm->framing = shm->remote ? FRAMING_ROCE_V2 : path.framing;
	if (shm->remote && qp->rq.cq)
		umbra_channel_bypass_mailbox(&qp->rq.cq->comp);
}

/* The alternate path takes the place of the primary one. */
static void migrate(struct umbra_qp *qp)
{
	struct ibv_qp_attr *attr = &qp->attr;

	attr->ah_attr = attr->alt_ah_attr;
	attr->pkey_index = attr->alt_pkey_index;
	attr->timeout = attr->alt_timeout;
	share_address(qp, &attr->ah_attr);
	qp_raise(qp->ctx->view, qp->qpn, qp->shm->serial, IBV_EVENT_PATH_MIG);
}

static void set_attrs(struct umbra_qp *qp, const struct ibv_qp_attr *attr, int mask, uint64_t state)
{
	bool is_armed = qp->attr.path_mig_state != IBV_MIG_MIGRATED && qp->attr.alt_port_num;
	struct shm_qp *shm = qp->shm;

	refresh_attrs(qp);
	for (unsigned int i = 0; i < ARRAY_SIZE(fields); i++)
		if (mask & fields[i].bit)
			memcpy((char *)&qp->attr + fields[i].offset,
			       (const char *)attr + fields[i].offset, fields[i].size);
	/* An adapter waits for a sign that the peer has an alternate path too; this one needs none. */
	if (qp->attr.path_mig_state == IBV_MIG_REARM && qp->attr.alt_port_num)
		qp->attr.path_mig_state = IBV_MIG_ARMED;
	if (is_armed && qp->attr.path_mig_state == IBV_MIG_MIGRATED)
		migrate(qp);
	share_attrs(qp);

	if (mask & IBV_QP_QKEY && attr->qkey == CM_QKEY)
		qp->pd->serves_udp = true;
	if (mask & IBV_QP_PORT)
		shm->port = umbra_port(qp->ctx, attr->port_num) - qp->ctx->view->fabric->ports;
	if (mask & IBV_QP_AV)
		share_address(qp, &qp->attr.ah_attr);
	/* The kernel drops a PSN's high bits too. */
	if (mask & IBV_QP_RQ_PSN)
		shm->responder = responder_word(qp_epoch(state), attr->rq_psn, WQ_FIRST_POS);
	if (mask & IBV_QP_SQ_PSN)
		shm->sq.psn = attr->sq_psn & PSN_MASK;
	/* Last, or a fast path could cache the old attributes' checks under the new generation. */
	shm->generation = shm_next_serial(qp->ctx->view->fabric);
}

/* A peer that was ready first may have a request waiting for this QP. */
static void prompt_peer(struct umbra_qp *qp)
{
	struct fabric_view *view = qp->ctx->view;
	struct hazard_slot *hazard = hazard_enter(view);
	struct shm_qp *peer = view_object(view, SHM_QP, qp->attr.dest_qp_num);
	bool waiting = peer && sq_timer_is_armed(&peer->sq);

	qp->peer_client = peer && !qp->shm->remote ? peer->client : 0;
	qp->peer_pid = shm_client(view->fabric, qp->peer_client)->pid;
	hazard_leave(hazard);
	if (waiting)
		view->ops->notify(view, NOTICE_QP_WAITING, qp->attr.dest_qp_num, 0);
}

static void advance(struct umbra_qp *qp, const struct ibv_qp_attr *attr, int mask, uint64_t state,
		    enum ibv_qp_state to)
{
	enum ibv_qp_state from = qp_state(state);
	bool notify = mask & IBV_QP_EN_SQD_ASYNC_NOTIFY && attr->en_sqd_async_notify;
	bool drains = from == IBV_QPS_SQD || to == IBV_QPS_SQD;

	/* A poster on the fast path has no SQ lock, so the queue would seem to have drained under it. */
	if (drains)
		biased_lock_visit(&qp->sq.lock);
	if (from == IBV_QPS_RTS && to == IBV_QPS_SQD)
		qp->shm->sq.draining = notify ? SQ_DRAINING_WITH_EVENT : SQ_DRAINING;

	if (to == IBV_QPS_RTR)
		qp->shm->connected_in = qp->shm->serial;

	/* If this fails a peer has just put it in error, as it might have a moment later. */
	atomic_compare_exchange_strong(&qp->shm->state, &state, qp_word_in(state, to));
	if (to == IBV_QPS_RTR)
		prompt_peer(qp);
	if (!drains)
		return;
	biased_unlock(&qp->sq.lock);
	umbra_qp_run(qp);
}

static int modify(struct umbra_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	struct fabric_view *view = qp->ctx->view;
	uint64_t state = qp->shm->state;
	enum ibv_qp_state from = qp_state(state);
	bool was_on_wire = qp_is_on_wire(view->fabric, qp->shm);
	int err = umbra_qp_admit_attrs(qp, attr, mask, from);
	enum ibv_qp_state to = attr->qp_state;

	if (!err && from == IBV_QPS_SQD && to != IBV_QPS_RESET && to != IBV_QPS_ERR &&
	    qp->shm->sq.draining)
		err = umbra_refuse(EINVAL,
				   "ibv_modify_qp: the send queue of QP %#x has not drained yet",
				   qp->qpn);
	if (err)
		return err;

	if (to == IBV_QPS_RESET) {
		umbra_qp_reset(qp);
		qp->attr = (struct ibv_qp_attr){ .cap = qp->attr.cap };
		share_attrs(qp);
	} else if (to == IBV_QPS_ERR) {
		umbra_qp_fail(qp, state);
	} else if (from == IBV_QPS_SQE) {
		if (umbra_qp_recover(qp, state))
			return umbra_refuse(ENOMEM,
					    "ibv_modify_qp: out of memory for the flushed sends");
		set_attrs(qp, attr, mask, state);
	} else {
		set_attrs(qp, attr, mask, state);
		advance(qp, attr, mask, state, to);
	}
	/* The daemon may have taken an entry of the SRQ for a message that will never end. */
	if (was_on_wire && (to == IBV_QPS_RESET || (from == IBV_QPS_SQD && mask & IBV_QP_AV)))
		view->ops->notify(view, NOTICE_QP_DOORBELL, qp->qpn, 0);
	umbra_log(UMBRA_LOG_INFO, "QP %#x went from %s to %s", qp->qpn, qp_state_name(from),
		  qp_state_name(to));
	return 0;
}

static int check_call(struct umbra_qp *qp, const char *verb)
{
	if (umbra_is_inherited(qp->forks))
		return umbra_refuse_inherited(verb);
	if (umbra_check_present(qp->ctx, verb))
		return errno;
	return umbra_check_handle(verb, "QP", to_ibv_qp(qp)->handle, qp->qpn);
}

int umbra_modify_qp(struct ibv_qp *ibqp, struct ibv_qp_attr *attr, int mask)
{
	struct umbra_qp *qp = to_umbra_qp(ibqp);
	struct ibv_qp_attr resolved = *attr;
	int err;

	if (umbra_qp_check_known_attrs(mask) || check_call(qp, "ibv_modify_qp"))
		return errno;
	pthread_mutex_lock(&qp->lock);
	err = modify(qp, &resolved, umbra_qp_heeded_attrs(qp, mask));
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
	refresh_attrs(qp);
	*attr = qp->attr;
	attr->qp_state = qp_state(qp->shm->state);
	attr->cur_qp_state = attr->qp_state;
	attr->sq_draining = attr->qp_state == IBV_QPS_SQD && qp->shm->sq.draining;
	if (ibqp->qp_type == IBV_QPT_UD)
		attr->path_mtu = port_active_mtu(port_of(qp));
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
	if (!qp->shm->recv_failure.word && !qp->shm->recv_failure.why[0])
		return;
	umbra_warn_at(qp_log_port(qp->ctx->view->fabric, qp->shm), "QP %#x: %s: %.*s", qp->qpn,
		      ibv_event_type_str(event), WHY_LEN, qp->shm->recv_failure.why);
}
