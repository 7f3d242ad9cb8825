// SPDX-License-Identifier: MIT
/* Creating, opening and destroying queue pairs. */
#include <errno.h>

#include "base/privilege.h"
#include "mem/file.h"
#include "mem/hazard.h"
#include "mem/mem_fd.h"
#include "shm/names.h"
#include "verbs/context/adapter.h"
#include "verbs/objects/objects.h"
#include "verbs/objects/verbs.h"

#define VERB "ibv_create_qp"

#define KNOWN_ATTRS                                                                    \
	(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS | \
	 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
#define OPEN_ATTRS (IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE)

static bool sends(enum ibv_qp_type type)
{
	return type != IBV_QPT_XRC_RECV;
}

static bool receives(enum ibv_qp_type type)
{
	return type != IBV_QPT_XRC_SEND && type != IBV_QPT_XRC_RECV;
}

static int check_srq(struct ibv_context *context, struct ibv_srq *ibsrq)
{
	if (ibsrq->context != context || to_umbra_srq(ibsrq)->cq)
		return umbra_refuse(EINVAL,
				    VERB ": the SRQ belongs to another context, or is for XRC");
	if (umbra_is_inherited(to_umbra_srq(ibsrq)->forks))
		return umbra_refuse_inherited(VERB);
	return umbra_check_handle(VERB, "SRQ", ibsrq->handle, to_umbra_srq(ibsrq)->map.id);
}

static int check_profile(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr)
{
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS &&
	    umbra_require(context, VERB, FEATURE_WR_API))
		return EOPNOTSUPP;
	if (attr->qp_type == IBV_QPT_UC)
		return umbra_require(context, VERB, FEATURE_UC);
	return receives(attr->qp_type) ? 0 : umbra_require(context, VERB, FEATURE_XRC);
}

/* In Linux's order: what a provider lacks, the objects that are named, and then the type. */
static int check_attrs(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr)
{
	enum ibv_qp_type type = attr->qp_type;
	bool is_foreign = type == IBV_QPT_RAW_PACKET || type == IBV_QPT_DRIVER;
	uint32_t mask = attr->comp_mask;

	if (mask & ~KNOWN_ATTRS || (mask & IBV_QP_INIT_ATTR_CREATE_FLAGS && attr->create_flags))
		return umbra_refuse(
			EOPNOTSUPP,
			VERB ": the device has no create_flags, TSO or RSS: comp_mask is %#x",
			mask);
	if (check_profile(context, attr))
		return EOPNOTSUPP;
	if (!sends(type))
		return umbra_check_xrcd(VERB, context,
					mask & IBV_QP_INIT_ATTR_XRCD ? attr->xrcd : NULL);
	if (mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS &&
	    umbra_check_send_ops(context, type, attr->send_ops_flags))
		return errno;
	if (!is_foreign && !opcode_suits(opcode_info(IBV_WR_SEND), type))
		return umbra_refuse(EINVAL, VERB ": there are no QPs of type %u", type);

	if (umbra_check_pd(VERB, context, mask & IBV_QP_INIT_ATTR_PD ? attr->pd : NULL) ||
	    umbra_check_cq(VERB, context, attr->send_cq, "send_cq") ||
	    (receives(type) && umbra_check_cq(VERB, context, attr->recv_cq, "recv_cq")) ||
	    (attr->srq && check_srq(context, attr->srq)))
		return errno;
	if (attr->srq && !receives(type))
		return umbra_refuse(EINVAL, VERB ": a QP of type XRC_SEND cannot have an SRQ");
	if (type == IBV_QPT_RAW_PACKET && !has_capability(CAP_NET_RAW))
		return umbra_refuse(EPERM, VERB ": a QP of type RAW_PACKET needs CAP_NET_RAW, "
						"and the device has none anyway");
	if (is_foreign)
		return umbra_refuse(EOPNOTSUPP, VERB ": the device has no QPs of type %s (%u)",
				    qp_type_name(type), type);
	return 0;
}

static struct umbra_qp *new_qp(struct ibv_context *context, enum ibv_qp_type type, void *qp_context)
{
	struct umbra_qp *qp = umbra_alloc(VERB, sizeof(*qp));
	struct ibv_qp *ibqp;

	if (!qp)
		return NULL;
	qp->ctx = to_umbra_context(context);
	qp->forks = umbra_forks;
	qp->opcodes = umbra_opcodes_of(context, type);
	qp->sq.qp = qp;
	qp->rq.qp = qp;
	pthread_mutex_init(&qp->lock, NULL);

	ibqp = to_ibv_qp(qp);
	ibqp->context = context;
	ibqp->qp_context = qp_context;
	ibqp->qp_type = type;
	pthread_mutex_init(&ibqp->mutex, NULL);
	pthread_cond_init(&ibqp->cond, NULL);
	return qp;
}

static void free_qp(struct umbra_qp *qp)
{
	int err = errno;

	if (qp->owns_srq)
		umbra_srq_free(qp->srq);
	shadow_cleanup(&qp->sq.shadow);
	shadow_cleanup(&qp->rq.shadow);
	free(qp->mcgs);
	free(qp);
	errno = err;
}

/* The daemon destroys the QP's own SRQ with it. */
static int destroy_shared(struct umbra_qp *qp)
{
	return umbra_destroy_object(qp->ctx, "ibv_destroy_qp", qp->xrc_ref ? SHM_XRC_REF : SHM_QP,
				    qp->xrc_ref ? qp->xrc_ref : qp->qpn, &qp->events, NULL);
}

/* Has the daemon create or open the shared part. */
static int get_shared(struct umbra_qp *qp, const char *verb, uint32_t op, const void *cmd,
		      size_t len)
{
	struct cmd_id reply;
	struct umbra_call call = { .op = op, .in = cmd, .in_len = len, CALL_OUT(reply) };
	int err = umbra_command(qp->ctx, verb, &call);

	if (err)
		return err;
	qp->qpn = reply.id;
	qp->xrc_ref = reply.xrc_ref;
	qp->events = umbra_async_events(qp->ctx, to_ibv_qp(qp));
	qp->shm = view_object(qp->ctx->view, SHM_QP, qp->qpn);
	if (!qp->shm) {
		destroy_shared(qp);
		return umbra_refuse(ENOMEM, "%s: cannot map shared memory", verb);
	}
	to_ibv_qp(qp)->handle = qp->qpn;
	to_ibv_qp(qp)->qp_num = qp->qpn;
	to_ibv_qp(qp)->state = qp_state(qp->shm->state);
	return 0;
}

static bool map_wq(struct umbra_wq *wq, struct shm_wq *shm, uint32_t max_wr, uint32_t size,
		   uint32_t stride)
{
	wq->lock.follows = umbra_pd_is_single_threaded(wq->qp->pd);
	return !shadow_init(&wq->shadow, max_wr, WQ_FIRST_POS) &&
	       (!max_wr ||
		(wq_open(wq->qp->ctx->view, shm, stride, &wq->ring) && wq->ring.mask == size - 1));
}

/* The entries have room for more than was asked, as an adapter's do, and the caller is told. */
static bool map_queues(struct umbra_qp *qp, struct ibv_qp_cap *cap)
{
	uint32_t stride = send_wqe_stride(cap->max_send_sge, cap->max_inline_data);
	uint32_t recv_wr = qp->srq ? 0 : cap->max_recv_wr;

	qp->sq.max_sge = max_u64(cap->max_send_sge, 1);
	qp->rq.max_sge = max_u64(cap->max_recv_sge, 1);
	qp->max_inline = min_u64(stride - sizeof(struct send_wqe),
				 umbra_adapter(to_ibv_qp(qp)->context)->max_inline_data);
	cap->max_send_sge = qp->sq.max_sge;
	cap->max_inline_data = qp->max_inline;
	if (cap->max_recv_wr)
		cap->max_recv_sge = qp->rq.max_sge;
	return map_wq(&qp->sq, &qp->shm->send_wq, cap->max_send_wr, send_wq_size(cap->max_send_wr),
		      stride) &&
	       map_wq(&qp->rq, &qp->shm->recv_wq, recv_wr, recv_wq_size(recv_wr),
		      recv_wqe_stride(qp->rq.max_sge));
}

static void join_cq(struct umbra_wq *wq, struct ibv_cq *cq)
{
	if (!cq)
		return;
	wq->cq = to_umbra_cq(cq);
	biased_lock_visit(&wq->cq->lock);
	LIST_INSERT_HEAD(&wq->cq->queues, wq, cq_link);
	biased_unlock(&wq->cq->lock);
}

static void leave_cq(struct umbra_wq *wq)
{
	if (!wq->cq)
		return;
	biased_lock_visit(&wq->cq->lock);
	LIST_REMOVE(wq, cq_link);
	biased_unlock(&wq->cq->lock);
}

/* Lets pollers find the QP. Its place in the table must exist. */
static void enlist(struct umbra_qp *qp)
{
	join_cq(&qp->sq, to_ibv_qp(qp)->send_cq);
	join_cq(&qp->rq, to_ibv_qp(qp)->recv_cq);
	*id_table_place(&qp->ctx->client.qps, qp->ctx->view, qp->qpn) = qp;
	umbra_event_sources++;
}

/* Before the daemon may give its shared part to another QP. */
static void delist(struct umbra_qp *qp)
{
	*id_table_place(&qp->ctx->client.qps, qp->ctx->view, qp->qpn) = NULL;
	leave_cq(&qp->sq);
	leave_cq(&qp->rq);
}

/* Many senders draw on a UD QP's receives, so they are a pool as an SRQ's are. */
static int choose_receives(struct umbra_qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	struct cmd_create_srq cmd = { .entries = attr->cap.max_recv_wr,
				      .sges = attr->cap.max_recv_sge };
	struct ibv_qp *ibqp = to_ibv_qp(qp);

	if (receives(attr->qp_type)) {
		ibqp->recv_cq = attr->recv_cq;
		ibqp->srq = attr->srq;
	}
	if (!ibqp->recv_cq || ibqp->srq) {
		qp->attr.cap.max_recv_wr = 0;
		qp->attr.cap.max_recv_sge = 0;
		qp->srq = ibqp->srq ? to_umbra_srq(ibqp->srq) : NULL;
	} else if (attr->qp_type == IBV_QPT_UD) {
		qp->srq = umbra_srq_new(VERB, qp->pd, &cmd, false);
		if (!qp->srq)
			return errno;
		qp->owns_srq = true;
	}
	return 0;
}

static int create_with_queues(struct umbra_qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp_cap *cap = &qp->attr.cap;
	struct ibv_qp *ibqp = to_ibv_qp(qp);
	struct cmd_create_qp cmd;
	int err;

	qp->pd = to_umbra_pd(attr->pd);
	qp->forced_flags = attr->sq_sig_all ? IBV_SEND_SIGNALED : 0;
	*cap = attr->cap;
	ibqp->pd = attr->pd;
	ibqp->send_cq = attr->send_cq;
	err = choose_receives(qp, attr);
	if (err)
		return err;

	cmd = (struct cmd_create_qp){
		.cookie = (uintptr_t)ibqp,
		.type = attr->qp_type,
		.pd = qp->pd->id,
		.send_cq = ibqp->send_cq->handle,
		.recv_cq = ibqp->recv_cq ? ibqp->recv_cq->handle : 0,
		.send_wr = cap->max_send_wr,
		.recv_wr = cap->max_recv_wr,
		.send_sge = cap->max_send_sge,
		.recv_sge = cap->max_recv_sge,
		.inline_data = cap->max_inline_data,
		.srq = qp->srq ? qp->srq->map.id : 0,
	};
	err = get_shared(qp, VERB, CMD_CREATE_QP, &cmd, sizeof(cmd));
	if (!qp->qpn && qp->owns_srq) {
		umbra_destroy_object(qp->ctx, VERB, SHM_SRQ, cmd.srq, NULL, NULL);
		errno = err;
	}
	if (err)
		return err;
	if (!id_table_place(&qp->ctx->client.qps, qp->ctx->view, qp->qpn) || !map_queues(qp, cap)) {
		destroy_shared(qp);
		return umbra_refuse(ENOMEM, VERB ": out of memory for its queues");
	}

	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		umbra_qp_extend(qp);
	if (qp->srq)
		qp->srq->users++;
	umbra_pd_get(qp->pd);
	enlist(qp);
	return 0;
}

static int create_xrc_target(struct umbra_qp *qp, struct ibv_xrcd *xrcd)
{
	struct cmd_create_qp cmd = {
		.cookie = (uintptr_t)to_ibv_qp(qp),
		.type = IBV_QPT_XRC_RECV,
		.xrcd_ref = to_umbra_xrcd(xrcd)->xrc_ref,
	};

	return get_shared(qp, VERB, CMD_CREATE_QP, &cmd, sizeof(cmd));
}

struct ibv_qp *umbra_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct umbra_qp *qp;

	if (check_attrs(context, attr))
		return NULL;
	qp = new_qp(context, attr->qp_type, attr->qp_context);
	if (!qp)
		return NULL;
	if (sends(attr->qp_type) ? create_with_queues(qp, attr) :
				   create_xrc_target(qp, attr->xrcd)) {
		free_qp(qp);
		return NULL;
	}
	/* An XRC target has no use for a PD, but librdmacm reads its own back from here. */
	if (attr->comp_mask & IBV_QP_INIT_ATTR_PD)
		to_ibv_qp(qp)->pd = attr->pd;
	attr->cap = qp->attr.cap;
	umbra_log(UMBRA_LOG_INFO, "created %s QP %#x", qp_type_name(attr->qp_type), qp->qpn);
	return to_ibv_qp(qp);
}

struct ibv_qp *umbra_create_qp(struct ibv_pd *ibpd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex ex = {
		.qp_context = attr->qp_context,
		.send_cq = attr->send_cq,
		.recv_cq = attr->recv_cq,
		.srq = attr->srq,
		.cap = attr->cap,
		.qp_type = attr->qp_type,
		.sq_sig_all = attr->sq_sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = ibpd,
	};
	struct ibv_qp *qp = umbra_create_qp_ex(ibpd->context, &ex);

	attr->cap = ex.cap;
	return qp;
}

struct ibv_qp *umbra_open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	struct cmd_open_qp cmd = { .qpn = attr->qp_num };
	struct umbra_qp *qp;

	if (attr->comp_mask >= IBV_QP_OPEN_ATTR_RESERVED)
		return umbra_refuse_null(EOPNOTSUPP, "ibv_open_qp: comp_mask %#x is unknown",
					 attr->comp_mask);
	if ((attr->comp_mask & ~IBV_QP_OPEN_ATTR_CONTEXT) != OPEN_ATTRS ||
	    attr->qp_type != IBV_QPT_XRC_RECV)
		return umbra_refuse_null(
			EINVAL, "ibv_open_qp: it needs a number, a domain and the type XRC_RECV");
	if (umbra_check_xrcd("ibv_open_qp", context, attr->xrcd))
		return NULL;
	qp = new_qp(context, attr->qp_type,
		    attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL);
	if (!qp)
		return NULL;

	cmd.cookie = (uintptr_t)to_ibv_qp(qp);
	cmd.xrcd_ref = to_umbra_xrcd(attr->xrcd)->xrc_ref;
	if (get_shared(qp, "ibv_open_qp", CMD_OPEN_QP, &cmd, sizeof(cmd))) {
		free_qp(qp);
		return NULL;
	}
	return to_ibv_qp(qp);
}

/* If the daemon cannot be told, the QP stays, in RESET. */
static int dismantle(struct umbra_qp *qp)
{
	struct ibv_qp *ibqp = to_ibv_qp(qp);
	struct fabric_view *view = qp->ctx->view;
	int err;

	if (qp->num_mcgs)
		return umbra_refuse(EBUSY,
				    "ibv_destroy_qp: QP %#x is still attached to a multicast group",
				    qp->qpn);
	if (!qp->xrc_ref) {
		umbra_qp_reset(qp);
		ibqp->state = IBV_QPS_RESET;
		delist(qp);
	}
	err = destroy_shared(qp);
	if (err && !qp->xrc_ref)
		enlist(qp);
	if (err)
		return err;

	if (qp->xrc_ref) {
		hazard_quiesce_qp(view, qp->qpn);
	} else {
		umbra_pd_put(qp->pd);
		if (qp->srq)
			qp->srq->users--;
	}
	mem_fd_close_dead(view);
	file_sweep(view, false);
	umbra_log(UMBRA_LOG_INFO, "destroyed QP %#x", qp->qpn);
	umbra_await_acks(&ibqp->mutex, &ibqp->cond, &ibqp->events_completed, &qp->events);
	return 0;
}

int umbra_destroy_qp(struct ibv_qp *ibqp)
{
	struct umbra_qp *qp = to_umbra_qp(ibqp);
	int err = umbra_check_handle("ibv_destroy_qp", "QP", ibqp->handle, qp->qpn);

	if (!err && !umbra_is_inherited(qp->forks))
		err = dismantle(qp);
	if (!err)
		free_qp(qp);
	return err;
}
