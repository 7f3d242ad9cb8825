// SPDX-License-Identifier: MIT
/*
 * ibv_post_send(). While the SQ is at rest, a request that the fast path can take is executed at
 * once, and gets a position and a shadow entry but no WQE. What it declines goes to the ring.
 */
#include "engine/fast_exec.h"
#include "verbs/datapath/ah.h"
#include "verbs/datapath/post.h"
#include "verbs/datapath/verbs.h"

/* What a caller knows of a request, so that the compiler can leave out the rest. */
enum shape {
	SHAPE_ANY,
	SHAPE_CONNECTED, /* these have one SGE, and run without valgrind */
	SHAPE_DATAGRAM,
};

static always_inline void start(struct fast_wr *fast, struct umbra_qp *qp)
{
	fast->view = qp->ctx->view;
	fast->qp = qp->shm;
	fast->cache = &qp->cache;
}

/* For a request that has been executed, and whose shadow entry has been written. */
static always_inline void finish(struct fast_wr *fast, struct umbra_qp *qp, uint32_t pos)
{
	shadow_publish(&qp->sq.shadow, pos + 1);
	if (unlikely(!fastpath_end(fast, pos)))
		umbra_mark_flush(&qp->sq);
}

__attribute__((flatten, hot, noinline)) uint32_t umbra_execute_wqes(struct umbra_qp *qp,
								    uint32_t first, uint32_t end)
{
	struct fast_wr fast;

	for (; first != end && sq_is_at_rest(&qp->shm->sq, first) && qp->cache.opcodes; first++) {
		start(&fast, qp);
		fast_wr_load(&fast, first);
		if (!fastpath_knows_wqe(&fast) || !fastpath_begin(&fast))
			break;
		finish(&fast, qp, first);
	}
	return first;
}

/* Fails where umbra_queue_wrs() would refuse the request. */
static always_inline bool load(struct fast_wr *fast, struct umbra_qp *qp,
			       const struct ibv_send_wr *wr, enum shape shape)
{
	uint32_t count = shape == SHAPE_ANY ? (uint32_t)wr->num_sge : 1;
	struct umbra_ah *ah;

	if (unlikely(count > qp->sq.max_sge))
		return false;
	start(fast, qp);
	fast_wr_set_sges(fast, wr->sg_list, count);
	fast->flags = wr->send_flags | qp->forced_flags;
	fast->wr = wr;
	fast->only_datagrams = shape == SHAPE_DATAGRAM;
	fast->is_datagram =
		shape == SHAPE_ANY ? qp->cache.type == IBV_QPT_UD : shape == SHAPE_DATAGRAM;
	if (fast->flags & IBV_SEND_INLINE && unlikely(fast->length > qp->max_inline))
		return false;
	for (uint32_t i = 0; shape == SHAPE_ANY && i < count && unlikely(umbra_under_memcheck); i++)
		umbra_memcheck_mark(wr->sg_list[i].addr, wr->sg_list[i].length);
	if (!fast->is_datagram)
		return true;
	ah = umbra_ah_of(qp, wr->wr.ud.ah);
	return likely(ah) && fastpath_knows_address(fast, wr->wr.ud.remote_qpn,
						    wr->wr.ud.remote_qkey, &ah->path, &ah->dgid);
}

static always_inline bool execute_wr(struct umbra_qp *qp, const struct ibv_send_wr *wr,
				     uint32_t opcode, enum shape shape)
{
	struct shadow_queue *shadow = &qp->sq.shadow;
	uint32_t pos = load_relaxed(&shadow->head);
	struct fast_wr fast;

	if (!sq_is_at_rest(&qp->shm->sq, pos) || unlikely(!shadow_has_room(shadow, pos)) ||
	    !fastpath_knows(qp->shm, &qp->cache, opcode) || !load(&fast, qp, wr, shape))
		return false;
	fast.opcode = opcode;
	*shadow_at(shadow, pos) = (struct shadow_entry){ wr->wr_id, fast.length, opcode,
							 !!(fast.flags & IBV_SEND_SIGNALED) };
	if (unlikely(!fastpath_begin(&fast)))
		return false;
	finish(&fast, qp, pos);
	return true;
}

static __attribute__((flatten, hot, noinline)) int
post_any(struct umbra_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	biased_lock(&qp->sq.lock);
	do {
		if (unlikely(!wr || !execute_wr(qp, wr, wr->opcode, SHAPE_ANY)))
			return umbra_queue_wrs(qp, wr, bad_wr);
		wr = wr->next;
	} while (wr);
	umbra_sq_unlock(qp);
	return 0;
}

static always_inline int post_one(struct umbra_qp *qp, struct ibv_send_wr *wr,
				  struct ibv_send_wr **bad_wr, uint32_t opcode, enum shape shape)
{
	biased_lock(&qp->sq.lock);
	if (unlikely(!execute_wr(qp, wr, opcode, shape)))
		return umbra_queue_wrs(qp, wr, bad_wr);
	umbra_sq_unlock(qp);
	return 0;
}

static __attribute__((flatten, hot, noinline)) int
post_send(struct umbra_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	return post_one(qp, wr, bad_wr, IBV_WR_SEND, SHAPE_CONNECTED);
}

static __attribute__((flatten, hot, noinline)) int
post_datagram(struct umbra_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	return post_one(qp, wr, bad_wr, IBV_WR_SEND, SHAPE_DATAGRAM);
}

static __attribute__((flatten, hot, noinline)) int
post_write(struct umbra_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	return post_one(qp, wr, bad_wr, IBV_WR_RDMA_WRITE, SHAPE_CONNECTED);
}

int umbra_post_send(struct ibv_qp *ibqp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct umbra_qp *qp = to_umbra_qp(ibqp);

	if (umbra_is_inherited(qp->forks)) {
		*bad_wr = wr;
		return umbra_refuse_inherited("ibv_post_send");
	}
	if (likely(wr && !wr->next && wr->num_sge == 1 && !umbra_under_memcheck)) {
		if (wr->opcode == IBV_WR_SEND)
			return ibqp->qp_type == IBV_QPT_UD ? post_datagram(qp, wr, bad_wr) :
							     post_send(qp, wr, bad_wr);
		if (wr->opcode == IBV_WR_RDMA_WRITE && ibqp->qp_type != IBV_QPT_UD)
			return post_write(qp, wr, bad_wr);
	}
	return post_any(qp, wr, bad_wr);
}
