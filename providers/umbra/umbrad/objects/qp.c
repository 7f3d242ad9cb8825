// SPDX-License-Identifier: MIT
#include "umbrad/objects/qp.h"

#include "engine/engine.h"
#include "mem/hazard.h"
#include "shm/names.h"
#include "umbrad/core/wrap.h"
#include "umbrad/objects/client.h"
#include "umbrad/objects/cq.h"
#include "umbrad/objects/mcg.h"
#include "umbrad/objects/srq.h"
#include "umbrad/objects/xrc.h"

/* A waiting request is retried after a quarter of the time that it has waited, within these. */
#define SHORTEST_RETRY_NS 250000
#define LONGEST_RETRY_NS 50000000
/* While its own process keeps a queue moving, the daemon only looks in now and then. */
#define LOOK_IN_NS 2000000
#define STEPS_PER_TURN 16
/* A reader abandons the slot of a marker if the daemon is preempted in it. */
#define MARKER_TRIES 16

static uint64_t next_retry(struct shm_qp *shm, uint64_t now)
{
	uint64_t delayed_until = shm->fault_delayed_until;
	uint64_t start = shm->sq.wait_start;
	uint64_t pause = start < now ? (now - start) / 4 : 0;

	if (delayed_until > now && shm->sq.wait == SQ_WAIT_RESOURCE)
		return min_u64(delayed_until, now + LONGEST_RETRY_NS);
	pause = min_u64(max_u64(pause, SHORTEST_RETRY_NS), LONGEST_RETRY_NS);
	return max_u64(min_u64(now + pause, shm->sq.wait_deadline), now + SHORTEST_RETRY_NS / 4);
}

static void look_again(struct qp *qp, uint64_t when)
{
	qp->seen_ci = qp->shm->sq.ci;
	loop_timer_set(&qp->timer, when);
}

/* Returns false if the queue is not delayed, or no longer. */
static bool sit_out_delay(struct qp *qp)
{
	struct shm_qp *shm = qp->shm;
	bool delayed = sq_holder(&shm->sq) == SQ_DELAYED;
	uint64_t now = umbra_now(), left = sq_expire_delay(&shm->sq, now);

	if (left)
		look_again(qp, now + min_u64(left, LONGEST_RETRY_NS));
	else if (delayed)
		qp->seen_ci = shm->sq.ci;
	return left;
}

static enum engine_result take_turn(struct qp *qp)
{
	if (qp->object.device->ops->must_pause())
		return ENGINE_BUSY;
	return engine_run(qp->object.device->view, qp->shm, NULL, STEPS_PER_TURN);
}

static void plan_next_turn(struct qp *qp, enum engine_result result)
{
	struct shm_qp *shm = qp->shm;

	switch (result) {
	case ENGINE_IDLE:
		sq_disarm_timer(&shm->sq);
		if (engine_has_work(shm) && sq_arm_timer(&shm->sq))
			look_again(qp, umbra_now() + LOOK_IN_NS);
		break;
	case ENGINE_BUSY:
	case ENGINE_REMOTE:
		look_again(qp, umbra_now() + LOOK_IN_NS);
		break;
	case ENGINE_WAITING:
		look_again(qp, next_retry(shm, umbra_now()));
		break;
	case ENGINE_MORE:
		look_again(qp, 0);
		break;
	}
}

static void retry(struct loop_timer *timer)
{
	struct qp *qp = container_of(timer, struct qp, timer);
	struct shm_qp *shm = qp->shm;

	if (sit_out_delay(qp))
		return;
	if (shm->sq.ci == qp->seen_ci || !engine_has_work(shm))
		plan_next_turn(qp, take_turn(qp));
	else
		plan_next_turn(qp, ENGINE_BUSY);
}

int qp_run(struct request *req)
{
	const struct cmd_id *cmd = req->in;
	struct qp *qp = object_of(req, SHM_QP, cmd->id);
	struct cmd_value *reply = req->out;
	enum engine_result result;

	if (!qp)
		return EINVAL;
	result = take_turn(qp);
	plan_next_turn(qp, result);
	reply->value = result == ENGINE_MORE;
	return 0;
}

void qp_watch(struct qp *qp)
{
	look_again(qp, umbra_now() + SHORTEST_RETRY_NS);
}

static void repair_cq(struct fabric_view *view, uint32_t id)
{
	struct cq_target cq;
	uint32_t head;

	if (!cq_open(view, id, &cq))
		return;
	/* It may have published a completion and not fired the CQ. */
	head = cq.ring.shm->head;
	if (slot_pos(*cq_ring_word(&cq.ring, head)) == head)
		cq_wake(view, &cq);
	view->ops->notify(view, NOTICE_CQ_FIRED, id, 0);
	if (cq.shm->overflowed)
		view->ops->notify(view, NOTICE_CQ_OVERFLOW, id, 0);
}

/* Returns whether there was an entry under @claim. */
static bool change_claims(const struct srq_map *srq, uint64_t claim, uint64_t to)
{
	bool found = false;

	for (uint32_t index = 0; index < srq_entries_used(srq); index++) {
		_Atomic uint64_t *word = &srq_entry(srq, index)->claim;
		uint64_t seen = *word;

		found |= seen == claim && atomic_compare_exchange_strong(word, &seen, to);
	}
	return found;
}

/*
 * Only the reader of the CQ knows whether an entry that was taken has a completion, so it gets a
 * marker. Once the QP has been destroyed there is none, but with XRC. By the time that the marker is
 * read the sender's number may be another's, so its entries get a claim of their own.
 */
static void repair_srq(struct fabric_view *view, const struct srq_map *srq, struct shm_qp *qp,
		       struct hazard_slot *dead)
{
	struct cqe marker = { .qpn = dead->peer_qpn, .srq = srq->id, .kind = CQE_FLUSH };
	uint64_t claim = RECV_ORPHANED | shm_next_serial(view->fabric);
	bool orphans = change_claims(srq, recv_taken_by(marker.qpn, dead->qpn), claim);
	uint32_t cq_id = srq->shm->xrcd ? srq->shm->cq : qp ? qp->recv_cq : 0;
	struct cq_target cq;

	memcpy(marker.data, &claim, sizeof(claim));
	if (!cq_id)
		srq_return_all(srq, claim);
	for (unsigned int tries = 0; orphans && tries < MARKER_TRIES; tries++)
		if (!cq_open(view, cq_id, &cq) || cq_mark(view, &cq, &marker))
			break;

	srq_check_limit(view, srq);
	view->ops->notify(view, NOTICE_SRQ_LIMIT, srq->id, 0);
	srq_count_return(srq->shm);
	repair_cq(view, srq->shm->cq);
}

void qp_repair(struct fabric_view *view, struct hazard_slot *dead)
{
	struct shm_qp *qp = view_object(view, SHM_QP, dead->peer_qpn);
	struct srq_map srq;

	if (srq_open(view, dead->srq, &srq))
		repair_srq(view, &srq, qp, dead);
	if (!qp)
		return;
	qp_mark_flush(view, qp);
	qp_raise_last_wqe(view, qp);
	repair_cq(view, qp->recv_cq);
}

void qp_raise_event(struct qp *qp, uint64_t notice)
{
	uint32_t event = notice & UINT8_MAX;
	uint64_t serial = notice >> 8;

	if (serial < qp->object.serial)
		return;
	if (event == IBV_EVENT_QP_LAST_WQE_REACHED) {
		if (serial <= qp->last_wqe_serial)
			return;
		qp->last_wqe_serial = serial;
	}
	if (qp->object.owner == &client_none)
		xrc_raise(qp, event);
	else
		object_raise(&qp->object, event);
}

bool qp_fail(struct qp *qp, const char *why, bool event)
{
	struct fabric_view *view = qp->object.device->view;
	struct shm_qp *shm = qp->shm;
	uint64_t state = shm->state;
	struct hazard_slot *hazard;

	if (qp_state(state) == IBV_QPS_RESET || qp_state(state) == IBV_QPS_ERR)
		return false;
	qp_record_failure(&shm->recv_failure, state, 0, IBV_WC_WR_FLUSH_ERR, why);
	hazard = hazard_enter(view);
	qp_enter_error(view, shm, state, event ? IBV_EVENT_QP_FATAL : NO_EVENT);
	hazard_leave(hazard);
	return true;
}

static void teardown(struct object *object)
{
	struct qp *qp = to_qp(object);

	loop_timer_cancel(&qp->timer);
	qp->transport->destroy(qp);
	qp_release_receive(object->device->view, qp->shm, object->id);
	mcg_detach_all(qp);
	object->device->ops->qp_destroyed(qp);
}

static int check_caps(struct request *req, const struct cmd_create_qp *cmd)
{
	const struct adapter *adapter = request_adapter(req);
	const struct {
		const char *name;
		uint32_t value;
		uint32_t limit;
	} caps[] = {
		{ "max_send_wr", cmd->send_wr, adapter->max_qp_wr },
		{ "max_recv_wr", cmd->recv_wr, adapter->max_qp_wr },
		{ "max_send_sge", cmd->send_sge, adapter->max_sge },
		{ "max_recv_sge", cmd->recv_sge, adapter->max_sge },
		{ "max_inline_data", cmd->inline_data, adapter->max_inline_data },
	};

	if (cmd->type != IBV_QPT_XRC_RECV && !opcode_suits(opcode_info(IBV_WR_SEND), cmd->type))
		return request_refuse(req, EOPNOTSUPP, "the device has no QPs of type %s (%u)",
				      qp_type_name(cmd->type), cmd->type);
	for (unsigned int i = 0; i < ARRAY_SIZE(caps); i++)
		if (caps[i].value > caps[i].limit)
			return request_refuse(req, EINVAL, "%s is %u, and the limit is %u%s",
					      caps[i].name, caps[i].value, caps[i].limit,
					      adapter_blame(adapter).text);
	return 0;
}

static int build(struct request *req, struct qp *qp, const struct cmd_create_qp *cmd)
{
	struct object *object = &qp->object;
	struct shm_qp *shm = qp->shm;
	uint32_t epoch = wrap_first_count();

	if (!object_use(req, object, SHM_PD, cmd->pd) ||
	    !object_use(req, object, SHM_CQ, cmd->send_cq) ||
	    !object_use(req, object, SHM_CQ, cmd->recv_cq) ||
	    !object_use(req, object, SHM_SRQ, cmd->srq))
		return EINVAL;
	if (!wq_create(object, &shm->send_wq, send_wq_size(cmd->send_wr),
		       send_wqe_stride(cmd->send_sge, cmd->inline_data)) ||
	    !wq_create(object, &shm->recv_wq, cmd->srq ? 0 : recv_wq_size(cmd->recv_wr),
		       recv_wqe_stride(cmd->recv_sge)))
		return request_refuse(req, ENOMEM, "there is no memory for its queues");

	qp->srq = object_find(SHM_SRQ, cmd->srq);
	shm->srq = cmd->srq;
	shm->owns_srq = qp->srq && !qp->srq->shared;
	shm->type = cmd->type;
	shm->client = qp->object.owner->id;
	shm->pd = cmd->pd;
	shm->send_cq = cmd->send_cq;
	shm->recv_cq = cmd->recv_cq;
	qp_clear_queues(shm, epoch, object->serial);
	shm->state = qp_word(qp->object.id, epoch, IBV_QPS_RESET);
	return 0;
}

int qp_create(struct request *req)
{
	const struct cmd_create_qp *cmd = req->in;
	struct cmd_id *reply = req->out;
	struct qp *qp;
	int err;

	err = check_caps(req, cmd);
	if (err)
		return err;
	qp = object_create(req, SHM_QP, sizeof(*qp));
	if (!qp)
		return errno;
	qp->shm = object_entry(&qp->object);
	qp->object.cookie = cmd->cookie;
	qp->object.teardown = teardown;
	qp->transport = qp->object.device->ops->transport;
	qp->timer.expired = retry;
	reply->id = qp->object.id;

	err = build(req, qp, cmd);
	if (!err && cmd->type == IBV_QPT_XRC_RECV)
		err = xrc_share_qp(req, qp);
	if (err)
		object_destroy(&qp->object);
	return err;
}
