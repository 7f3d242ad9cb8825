// SPDX-License-Identifier: MIT
/* The ibv_wr_*() way of posting. A batch is posted whole, or not at all. */
#include <errno.h>
#include <inttypes.h>

#include "shm/names.h"
#include "verbs/datapath/ah.h"
#include "verbs/datapath/post.h"

/* The bits of enum ibv_qp_create_send_ops_flags, in order. */
static const int send_ops[] = {
	IBV_WR_RDMA_WRITE,
	IBV_WR_RDMA_WRITE_WITH_IMM,
	IBV_WR_SEND,
	IBV_WR_SEND_WITH_IMM,
	IBV_WR_RDMA_READ,
	IBV_WR_ATOMIC_CMP_AND_SWP,
	IBV_WR_ATOMIC_FETCH_AND_ADD,
	IBV_WR_LOCAL_INV,
	IBV_WR_BIND_MW,
	IBV_WR_SEND_WITH_INV,
	IBV_WR_TSO,
#if ABI_RELEASE >= 45
	WR_FLUSH,
#else
	NUM_OPCODES,
#endif
#if ABI_RELEASE >= 44
	WR_ATOMIC_WRITE,
#endif
};

int umbra_check_send_ops(struct ibv_context *context, enum ibv_qp_type type, uint64_t flags)
{
	for (unsigned int i = 0; i < ARRAY_SIZE(send_ops); i++) {
		if (flags & UINT64_C(1) << i &&
		    umbra_check_opcode(context, "ibv_create_qp", EOPNOTSUPP, send_ops[i]))
			return EOPNOTSUPP;
		if (opcode_suits(opcode_info(send_ops[i]), type))
			flags &= ~(UINT64_C(1) << i);
	}
	/* Adapters grant this too, although the transport has no packet for it. */
	if (type == IBV_QPT_UC)
		flags &= ~(uint64_t)IBV_QP_EX_WITH_SEND_WITH_INV;
	if (!flags)
		return 0;
	return umbra_refuse(EOPNOTSUPP, "ibv_create_qp: a %s QP has no send_ops_flags %#" PRIx64,
			    qp_type_name(type), flags);
}

static struct send_batch *batch_of(struct ibv_qp_ex *ex)
{
	return &to_umbra_qp(&ex->qp_base)->batch;
}

/* After a failure this gives an entry that goes nowhere. */
static struct send_wqe *begin(struct ibv_qp_ex *ex, int opcode)
{
	static _Thread_local struct send_wqe discard;
	struct send_batch *batch = batch_of(ex);

	return likely(umbra_batch_add(batch, opcode, ex->wr_id, ex->wr_flags)) ? batch->wqe :
										 &discard;
}

static struct send_wqe *begin_remote(struct ibv_qp_ex *ex, int opcode, uint32_t rkey,
				     uint64_t remote_addr)
{
	struct send_wqe *wqe = begin(ex, opcode);

	wqe->rkey = rkey;
	wqe->remote_addr = remote_addr;
	return wqe;
}

/* The batch, if it has a request for a setter to complete. */
static struct send_batch *current(struct ibv_qp_ex *ex)
{
	struct send_batch *batch = batch_of(ex);

	if (unlikely(!batch->count) && !batch->err)
		batch->err = umbra_refuse(EINVAL, "ibv_wr_set_*: no request has been begun");
	return batch;
}

static __attribute__((flatten)) void wr_send(struct ibv_qp_ex *ex)
{
	begin(ex, IBV_WR_SEND);
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 imm_data)
{
	begin(ex, IBV_WR_SEND_WITH_IMM)->imm = imm_data;
}

static void wr_send_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	begin(ex, IBV_WR_SEND_WITH_INV)->invalidate_rkey = rkey;
}

static void wr_local_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	begin(ex, IBV_WR_LOCAL_INV)->invalidate_rkey = rkey;
}

static __attribute__((flatten)) void wr_rdma_read(struct ibv_qp_ex *ex, uint32_t rkey,
						  uint64_t remote_addr)
{
	begin_remote(ex, IBV_WR_RDMA_READ, rkey, remote_addr);
}

static __attribute__((flatten)) void wr_rdma_write(struct ibv_qp_ex *ex, uint32_t rkey,
						   uint64_t remote_addr)
{
	begin_remote(ex, IBV_WR_RDMA_WRITE, rkey, remote_addr);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr,
			      __be32 imm_data)
{
	begin_remote(ex, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, remote_addr)->imm = imm_data;
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr,
			      uint64_t compare, uint64_t swap)
{
	struct send_wqe *wqe = begin_remote(ex, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, remote_addr);

	wqe->compare_add = compare;
	wqe->swap = swap;
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr,
				uint64_t add)
{
	begin_remote(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, remote_addr)->compare_add = add;
}

#if ABI_RELEASE >= 44
static void wr_atomic_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr,
			    const void *value)
{
	begin_remote(ex, WR_ATOMIC_WRITE, rkey, remote_addr);
	umbra_batch_append_inline(batch_of(ex), value, sizeof(uint64_t));
}
#endif

#if ABI_RELEASE >= 45
static void wr_flush(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr, size_t length,
		     uint8_t type, uint8_t level)
{
	struct send_wqe *wqe = begin_remote(ex, WR_FLUSH, rkey, remote_addr);
	struct send_batch *batch = batch_of(ex);

	wqe->access = (type & IBV_FLUSH_GLOBAL ? ACCESS_FLUSH_GLOBAL : 0) |
		      (type & IBV_FLUSH_PERSISTENT ? ACCESS_FLUSH_PERSISTENT : 0);
	wqe->flush_length = level == IBV_FLUSH_MR ? 0 : length;
	if (!batch->err &&
	    (!wqe->access || level > IBV_FLUSH_MR || wqe->flush_length > UMBRA_MAX_MESSAGE))
		batch->err = umbra_refuse(
			EINVAL, "ibv_wr_flush: type %u, level %u or length %zu is out of range",
			type, level, length);
}
#endif

static void wr_bind_mw(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
		       const struct ibv_mw_bind_info *info)
{
	struct send_wqe *wqe = begin(ex, IBV_WR_BIND_MW);
	struct send_batch *batch = batch_of(ex);

	if (!batch->err)
		batch->err = umbra_set_bind(batch->qp, wqe, mw, IBV_MW_TYPE_2, rkey, info);
}

static void wr_send_tso(struct ibv_qp_ex *ex, void *header, uint16_t header_size, uint16_t mss)
{
	begin(ex, IBV_WR_TSO);
}

static void wr_set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct send_batch *batch = current(ex);

	if (!batch->err && ex->qp_base.qp_type == IBV_QPT_UD)
		batch->err = umbra_set_destination(batch->qp, batch->wqe, ah, qpn, qkey);
}

static void wr_set_xrc_srqn(struct ibv_qp_ex *ex, uint32_t srqn)
{
	struct send_batch *batch = current(ex);

	if (!batch->err && ex->qp_base.qp_type == IBV_QPT_XRC_SEND)
		batch->wqe->srqn = srqn;
}

static __attribute__((flatten)) void wr_set_inline_data(struct ibv_qp_ex *ex, void *addr,
							size_t length)
{
	umbra_batch_append_inline(current(ex), addr, length);
}

static void wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count,
				    const struct ibv_data_buf *bufs)
{
	for (size_t i = 0; i < count; i++)
		umbra_batch_append_inline(current(ex), bufs[i].addr, bufs[i].length);
}

/* An atomic write has its data already. */
static void wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *sges)
{
	struct send_batch *batch = current(ex);

	if (!batch->err && !(batch->wqe->flags & IBV_SEND_INLINE) &&
	    batch->shadow->opcode != WR_FLUSH)
		umbra_batch_set_sges(batch, sges, count);
}

static __attribute__((flatten)) void wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr,
						uint32_t length)
{
	wr_set_sge_list(ex, 1, &(struct ibv_sge){ .addr = addr, .length = length, .lkey = lkey });
}

static __attribute__((flatten)) void wr_start(struct ibv_qp_ex *ex)
{
	umbra_batch_start(batch_of(ex), to_umbra_qp(&ex->qp_base));
}

static __attribute__((flatten)) int wr_complete(struct ibv_qp_ex *ex)
{
	struct send_batch *batch = batch_of(ex);

	return umbra_batch_commit(batch, batch->err ? 0 : batch->count);
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	umbra_batch_commit(batch_of(ex), 0);
}

void umbra_qp_extend(struct umbra_qp *qp)
{
	struct ibv_qp_ex *ex = &qp->abi.ex;

	qp->abi.mask = ABI_QP_EXTENDED;
	ex->wr_start = wr_start;
	ex->wr_complete = wr_complete;
	ex->wr_abort = wr_abort;
	ex->wr_send = wr_send;
	ex->wr_send_imm = wr_send_imm;
	ex->wr_send_inv = wr_send_inv;
	ex->wr_send_tso = wr_send_tso;
	ex->wr_local_inv = wr_local_inv;
	ex->wr_bind_mw = wr_bind_mw;
	ex->wr_rdma_read = wr_rdma_read;
	ex->wr_rdma_write = wr_rdma_write;
	ex->wr_rdma_write_imm = wr_rdma_write_imm;
	ex->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	ex->wr_atomic_fetch_add = wr_atomic_fetch_add;
	ex->wr_set_ud_addr = wr_set_ud_addr;
	ex->wr_set_xrc_srqn = wr_set_xrc_srqn;
	ex->wr_set_inline_data = wr_set_inline_data;
	ex->wr_set_inline_data_list = wr_set_inline_data_list;
	ex->wr_set_sge = wr_set_sge;
	ex->wr_set_sge_list = wr_set_sge_list;
#if ABI_RELEASE >= 44
	ex->wr_atomic_write = wr_atomic_write;
#endif
#if ABI_RELEASE >= 45
	ex->wr_flush = wr_flush;
#endif
}
