// SPDX-License-Identifier: MIT
/* Posting: each request becomes a work queue entry and a shadow entry. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "device/lane.h"
#include "device/names.h"
#include "verbs/qp.h"
#include "verbs/verbs.h"

static_assert(sizeof(struct wqe_sge) == sizeof(struct ibv_sge), "entries are copied as they are");

static int check_room(struct umbra_wq *wq, const char *verb, uint32_t pos, int num_sge)
{
	if (unlikely(!shadow_has_room(&wq->shadow, pos)))
		return umbra_refuse(
			ENOMEM,
			"%s: the queue of QP %#x is full with %u requests; only polling "
			"a completion frees its request and those before it",
			verb, wq->qp->qpn, wq->shadow.capacity);
	if (unlikely((uint32_t)num_sge > wq->max_sge))
		return umbra_refuse(EINVAL, "%s: num_sge is %d, and QP %#x takes up to %u", verb,
				    num_sge, wq->qp->qpn, wq->max_sge);
	return 0;
}

static uint64_t copy_sges(struct wqe_sge *to, const struct ibv_sge *from, int count)
{
	uint64_t length = 0;

	for (int i = 0; i < count; i++) {
		to[i] = (struct wqe_sge){ from[i].addr, from[i].length, from[i].lkey };
		length += from[i].length;
	}
	return length;
}

static int copy_inline(struct umbra_qp *qp, struct send_wqe *wqe, const struct ibv_send_wr *wr)
{
	char *data = (char *)(wqe + 1);
	uint64_t length = 0;

	for (int i = 0; i < wr->num_sge; i++)
		length += wr->sg_list[i].length;
	if (unlikely(length > qp->max_inline))
		return umbra_refuse(EINVAL,
				    "ibv_post_send: %" PRIu64
				    " inline bytes, and max_inline_data of QP %#x is %u",
				    length, qp->qpn, qp->max_inline);

	for (int i = 0; i < wr->num_sge; i++)
		if (wr->sg_list[i].length)
			data = mempcpy(data, (const void *)(uintptr_t)wr->sg_list[i].addr,
				       wr->sg_list[i].length);
	wqe->count = length;
	return 0;
}

static void set_operands(struct send_wqe *wqe, const struct ibv_send_wr *wr,
			 const struct opcode_info *op)
{
	wqe->imm = op->recv_flags ? wr->imm_data : 0;
	if (op->class == OP_ATOMIC) {
		wqe->rkey = wr->wr.atomic.rkey;
		wqe->remote_addr = wr->wr.atomic.remote_addr;
		wqe->compare_add = wr->wr.atomic.compare_add;
		wqe->swap = wr->wr.atomic.swap;
	} else if (op->remote_access) {
		wqe->rkey = wr->wr.rdma.rkey;
		wqe->remote_addr = wr->wr.rdma.remote_addr;
	}
}

static int queue_send(struct umbra_qp *qp, const struct ibv_send_wr *wr, uint32_t pos)
{
	const struct opcode_info *op = opcode_info(wr->opcode);
	struct send_wqe *wqe;
	uint64_t length;
	int err;

	if (unlikely(!opcode_suits(op, to_ibv_qp(qp)->qp_type)))
		return umbra_refuse(EINVAL, "ibv_post_send: %s QP %#x has no opcode %s (%u)",
				    qp_type_name(to_ibv_qp(qp)->qp_type), qp->qpn,
				    opcode_name(wr->opcode), wr->opcode);
	err = check_room(&qp->sq, "ibv_post_send", pos, wr->num_sge);
	if (unlikely(err))
		return err;

	wqe = wq_at(&qp->sq.ring, pos);
	wqe->opcode = wr->opcode;
	wqe->flags = wr->send_flags | qp->forced_flags;
	set_operands(wqe, wr, op);
	if (wr->send_flags & IBV_SEND_INLINE && wr->num_sge) {
		if (unlikely(op->local_access))
			return umbra_refuse(EINVAL, "ibv_post_send: %s cannot be inline", op->name);
		err = copy_inline(qp, wqe, wr);
		if (unlikely(err))
			return err;
		length = wqe->count;
	} else {
		wqe->count = wr->num_sge;
		length = copy_sges((struct wqe_sge *)(wqe + 1), wr->sg_list, wr->num_sge);
	}

	*shadow_at(&qp->sq.shadow, pos) = (struct shadow_entry){
		.wr_id = wr->wr_id,
		.length = min_u64(length, SHADOW_MAX_LENGTH),
		.opcode = wr->opcode,
		.signaled = !!(wqe->flags & IBV_SEND_SIGNALED),
	};
	return 0;
}

static int check_state(struct umbra_qp *qp, const char *verb, enum ibv_qp_state first)
{
	enum ibv_qp_state state = qp_state(qp->shm->state);

	if (likely(state >= first))
		return 0;
	return umbra_refuse(EINVAL, "%s: QP %#x is in %s, and must have reached %s", verb, qp->qpn,
			    qp_state_name(state), qp_state_name(first));
}

/* Hands the entries before @pos to the poller. Returns whether there are any. */
static bool publish(struct umbra_wq *wq, uint32_t pos)
{
	if (unlikely(pos == load_relaxed(&wq->shadow.head)))
		return false;
	shadow_publish(&wq->shadow, pos);
	return true;
}

/* The device's index was written, with a fence, before this: the partner is qp_mark_flush(). */
static inline void flush_if_in_error(struct umbra_wq *wq)
{
	struct node *node = wq->qp->ctx->node;
	struct shm_lane *lane;

	if (likely(qp_state(wq->qp->shm->state) != IBV_QPS_ERR))
		return;
	lane = lane_enter(node);
	cq_mark_flush(node, wq->cq->target.id, wq->qp->qpn);
	lane_leave(lane);
}

int umbra_post_send(struct ibv_qp *ibqp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct umbra_qp *qp = to_umbra_qp(ibqp);
	uint32_t pos;
	bool posted;
	int err;

	if (umbra_is_inherited(qp->ctx)) {
		*bad_wr = wr;
		return umbra_refuse_inherited("ibv_post_send");
	}

	spin_lock(&qp->sq.lock);
	err = check_state(qp, "ibv_post_send", IBV_QPS_RTS);
	for (pos = load_relaxed(&qp->sq.shadow.head); wr && !err; wr = wr->next, pos++) {
		err = queue_send(qp, wr, pos);
		if (unlikely(err))
			break;
	}
	posted = publish(&qp->sq, pos);
	store_before_rmw(&qp->shm->sq.posted, pos);
	spin_unlock(&qp->sq.lock);

	if (likely(posted)) {
		umbra_qp_run(qp);
		flush_if_in_error(&qp->sq);
	}
	if (unlikely(err))
		*bad_wr = wr;
	return err;
}

static int queue_recv(struct umbra_wq *wq, const struct ibv_recv_wr *wr, uint32_t pos)
{
	int err = check_room(wq, "ibv_post_recv", pos, wr->num_sge);
	struct recv_wqe *wqe;
	uint64_t length;

	if (unlikely(err))
		return err;
	wqe = wq_at(&wq->ring, pos);
	__builtin_prefetch(wq_at(&wq->ring, pos + 8), 1); /* the sender has read that line */
	store_relaxed(&wqe->count, wr->num_sge);
	length = copy_sges((struct wqe_sge *)(wqe + 1), wr->sg_list, wr->num_sge);
	*shadow_at(&wq->shadow, pos) = (struct shadow_entry){
		.wr_id = wr->wr_id,
		.length = min_u64(length, SHADOW_MAX_LENGTH),
		.signaled = true,
	};
	return 0;
}

int umbra_post_recv(struct ibv_qp *ibqp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct umbra_qp *qp = to_umbra_qp(ibqp);
	uint32_t pos;
	bool posted;
	int err;

	if (umbra_is_inherited(qp->ctx)) {
		*bad_wr = wr;
		return umbra_refuse_inherited("ibv_post_recv");
	}

	spin_lock(&qp->rq.lock);
	err = check_state(qp, "ibv_post_recv", IBV_QPS_INIT);
	for (pos = load_relaxed(&qp->rq.shadow.head); wr && !err; wr = wr->next, pos++) {
		err = queue_recv(&qp->rq, wr, pos);
		if (unlikely(err))
			break;
	}
	posted = publish(&qp->rq, pos);
	qp->shm->rq_posted = pos;
	spin_unlock(&qp->rq.lock);

	if (likely(posted))
		flush_if_in_error(&qp->rq);
	if (unlikely(err))
		*bad_wr = wr;
	return err;
}
