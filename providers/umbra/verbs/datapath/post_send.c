// SPDX-License-Identifier: MIT
/* Writing requests to the SQ, in the batches that all ways of posting sends share. */
#include <errno.h>

#include "shm/names.h"
#include "verbs/context/adapter.h"
#include "verbs/datapath/ah.h"
#include "verbs/datapath/post.h"

#define VERB "ibv_post_send"

static void start_locked(struct send_batch *batch, struct umbra_qp *qp)
{
	*batch = (struct send_batch){ .qp = qp, .first = load_relaxed(&qp->sq.shadow.head) };
	if (unlikely(qp_state(qp->shm->state) < IBV_QPS_RTS))
		batch->err = umbra_refuse_state(qp, VERB, IBV_QPS_RTS);
}

void umbra_batch_start(struct send_batch *batch, struct umbra_qp *qp)
{
	if (umbra_is_inherited(qp->forks)) {
		*batch = (struct send_batch){ .qp = qp, .err = umbra_refuse_inherited(VERB) };
		return;
	}
	biased_lock(&qp->sq.lock);
	start_locked(batch, qp);
}

/* What an adapter needs for @opcode, or NUM_FEATURES if all have it. */
static enum adapter_feature feature_for(uint32_t opcode)
{
	if (opcode == WR_ATOMIC_WRITE)
		return FEATURE_ATOMIC_WRITE;
	if (opcode == WR_FLUSH)
		return FEATURE_FLUSH;
	return opcode_info(opcode)->class == OP_ATOMIC ? FEATURE_ATOMICS : NUM_FEATURES;
}

static bool has_opcode(struct ibv_context *context, uint32_t opcode)
{
	return feature_for(opcode) == NUM_FEATURES ||
	       adapter_has(umbra_adapter(context), feature_for(opcode));
}

uint16_t umbra_opcodes_of(struct ibv_context *context, enum ibv_qp_type type)
{
	uint16_t opcodes = 0;

	static_assert(NUM_OPCODES <= 16, "a bit for each");
	for (uint32_t opcode = 0; opcode < NUM_OPCODES; opcode++)
		if (opcode_suits(opcode_info(opcode), type) && has_opcode(context, opcode))
			opcodes |= 1u << opcode;
	return opcodes;
}

int umbra_check_opcode(struct ibv_context *context, const char *verb, int err, uint32_t opcode)
{
	return has_opcode(context, opcode) ?
		       0 :
		       umbra_refuse_feature(context, verb, err, feature_for(opcode));
}

/*
 * For an opcode that the QP lacks. An adapter's library lets through any that it knows, and the
 * request fails in its turn.
 */
static __attribute__((cold, noinline)) int check_odd_opcode(const struct send_batch *batch,
							    enum ibv_wr_opcode opcode)
{
	struct ibv_qp *ibqp = to_ibv_qp(batch->qp);

	if (umbra_check_opcode(ibqp->context, VERB, EINVAL, opcode))
		return EINVAL;
	if (batch->is_list && (unsigned int)opcode <= IBV_WR_TSO &&
	    ibqp->qp_type != IBV_QPT_XRC_RECV)
		return 0;
	return umbra_refuse(EINVAL, VERB ": %s QP %#x has no opcode %s (%u)",
			    qp_type_name(ibqp->qp_type), batch->qp->qpn, opcode_name(opcode),
			    opcode);
}

/* For too many SGEs or inline bytes: Soft-RoCE's from ibv_post_send(), mlx5's from ibv_wr_complete(). */
static int oversize_errno(const struct send_batch *batch)
{
	return batch->is_list ? EINVAL : ENOMEM;
}

bool umbra_batch_add(struct send_batch *batch, enum ibv_wr_opcode opcode, uint64_t wr_id,
		     unsigned int flags)
{
	uint32_t pos = batch->first + batch->count;
	struct umbra_qp *qp = batch->qp;

	if (unlikely(batch->err))
		return false;
	if (unlikely((unsigned int)opcode >= NUM_OPCODES || !(qp->opcodes & 1u << opcode)))
		batch->err = check_odd_opcode(batch, opcode);
	if (likely(!batch->err) && unlikely(!shadow_has_room(&qp->sq.shadow, pos)))
		batch->err = umbra_refuse_full(&qp->sq, VERB);
	if (unlikely(batch->err))
		return false;

	flags = (flags | qp->forced_flags) & ~IBV_SEND_INLINE;
	batch->count++;
	batch->wqe = wq_at(&qp->sq.ring, pos);
	*batch->wqe = (struct send_wqe){ .opcode = opcode, .flags = flags };
	batch->shadow = shadow_at(&qp->sq.shadow, pos);
	*batch->shadow = (struct shadow_entry){ .wr_id = wr_id,
						.opcode = opcode,
						.signaled = !!(flags & IBV_SEND_SIGNALED) };
	return true;
}

void umbra_batch_set_sges(struct send_batch *batch, const struct ibv_sge *sges, size_t count)
{
	if (unlikely(batch->err))
		return;
	if (unlikely(count > batch->qp->sq.max_sge)) {
		batch->err = umbra_refuse_sges(oversize_errno(batch), VERB, count,
					       batch->qp->sq.max_sge);
		return;
	}
	batch->wqe->count = count;
	batch->shadow->length = umbra_copy_sges((struct wqe_sge *)(batch->wqe + 1), sges, count);
	/* An atomic takes no more of a longer buffer. */
	if (unlikely(batch->shadow->length > sizeof(uint64_t) &&
		     opcode_info(batch->shadow->opcode)->class == OP_ATOMIC))
		batch->shadow->length = sizeof(uint64_t);
}

void umbra_batch_append_inline(struct send_batch *batch, const void *data, size_t length)
{
	struct umbra_qp *qp = batch->qp;
	uint32_t used;

	if (unlikely(batch->err))
		return;
	used = batch->shadow->length;
	if (unlikely(opcode_info(batch->shadow->opcode)->local_access))
		batch->err = umbra_refuse(EINVAL, VERB ": %s cannot be inline",
					  opcode_name(batch->shadow->opcode));
	else if (unlikely(used > qp->max_inline || length > qp->max_inline - used))
		batch->err =
			umbra_refuse(oversize_errno(batch),
				     VERB ": %zu inline bytes, and max_inline_data of QP %#x is %u",
				     used + length, qp->qpn, qp->max_inline);
	if (unlikely(batch->err || !length))
		return;

	copy_small((char *)(batch->wqe + 1) + used, data, length);
	batch->wqe->flags |= IBV_SEND_INLINE;
	batch->wqe->count = used + length;
	batch->shadow->length = used + length;
}

static __attribute__((noinline)) void ring_doorbell(struct umbra_qp *qp)
{
	/*
	 * This is also a fence between our store of sq.pi and our read of the state. Whoever fails
	 * the QP stores the state, and then qp_mark_flush() reads sq.pi. In any other order both
	 * could miss the new WQEs, which would never be flushed.
	 */
	umbra_qp_run(qp);
	if (unlikely(qp_state(qp->shm->state) >= IBV_QPS_SQE))
		umbra_mark_flush(&qp->sq);
}

/* Lets go of the queue, whose WQEs from @first up to @end are still to be posted. */
static void publish(struct umbra_qp *qp, uint32_t first, uint32_t end)
{
	if (first == end) {
		umbra_sq_unlock(qp);
		return;
	}
	shadow_publish(&qp->sq.shadow, end);
	store_before_rmw(&qp->shm->sq.pi, end);
	biased_unlock(&qp->sq.lock);
	ring_doorbell(qp);
}

int umbra_batch_commit(struct send_batch *batch, uint32_t count)
{
	uint32_t end = batch->first + count;
	struct umbra_qp *qp = batch->qp;
	int err = batch->err; /* the batch is the next poster's once the queue is unlocked */

	if (!umbra_is_inherited(qp->forks))
		publish(qp, umbra_execute_wqes(qp, batch->first, end), end);
	return err;
}

static int set_operands(struct umbra_qp *qp, struct send_wqe *wqe, const struct ibv_send_wr *wr,
			const struct opcode_info *op)
{
	if (op->recv_flags || wr->opcode == IBV_WR_LOCAL_INV)
		wqe->imm = wr->imm_data;
	if (op->class == OP_ATOMIC) {
		wqe->rkey = wr->wr.atomic.rkey;
		wqe->remote_addr = wr->wr.atomic.remote_addr;
		wqe->compare_add = wr->wr.atomic.compare_add;
		wqe->swap = wr->wr.atomic.swap;
	} else if (op->remote_access) {
		wqe->rkey = wr->wr.rdma.rkey;
		wqe->remote_addr = wr->wr.rdma.remote_addr;
	} else if (unlikely(wr->opcode == IBV_WR_BIND_MW)) {
		return umbra_set_bind(qp, wqe, wr->bind_mw.mw, IBV_MW_TYPE_2, wr->bind_mw.rkey,
				      &wr->bind_mw.bind_info);
	} else if (unlikely(wr->opcode == WR_REGISTER_LIST || op->class == OP_FLUSH)) {
		return umbra_refuse(EINVAL, VERB ": %s has a call of its own", op->name);
	}
	return 0;
}

static bool add_request(struct send_batch *batch, const struct ibv_send_wr *wr)
{
	const struct opcode_info *op = opcode_info(wr->opcode);

	if (!umbra_batch_add(batch, wr->opcode, wr->wr_id, wr->send_flags))
		return false;
	if (unlikely(!opcode_suits(op, to_ibv_qp(batch->qp)->qp_type)))
		return true; /* its operands mean nothing */
	batch->err = set_operands(batch->qp, batch->wqe, wr, op);
	if (unlikely(op->class == OP_LOCAL || batch->err))
		return !batch->err;
	if (to_ibv_qp(batch->qp)->qp_type == IBV_QPT_UD)
		batch->err = umbra_set_destination(batch->qp, batch->wqe, wr->wr.ud.ah,
						   wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
	else if (to_ibv_qp(batch->qp)->qp_type == IBV_QPT_XRC_SEND)
		batch->wqe->srqn = wr->qp_type.xrc.remote_srqn;

	if (!(wr->send_flags & IBV_SEND_INLINE) || (size_t)wr->num_sge > batch->qp->sq.max_sge)
		umbra_batch_set_sges(batch, wr->sg_list, wr->num_sge);
	else
		for (int i = 0; i < wr->num_sge; i++)
			umbra_batch_append_inline(batch,
						  (const void *)(uintptr_t)wr->sg_list[i].addr,
						  wr->sg_list[i].length);
	return !batch->err;
}

__attribute__((flatten, noinline)) int umbra_queue_wrs(struct umbra_qp *qp, struct ibv_send_wr *wr,
						       struct ibv_send_wr **bad_wr)
{
	struct send_batch batch;
	uint32_t count = 0;

	start_locked(&batch, qp);
	batch.is_list = true;
	for (; wr && add_request(&batch, wr); wr = wr->next)
		count++;
	if (unlikely(batch.err))
		*bad_wr = wr;
	publish(qp, batch.first, batch.first + count);
	return batch.err;
}
