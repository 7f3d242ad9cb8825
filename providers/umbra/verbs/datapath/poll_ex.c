// SPDX-License-Identifier: MIT
/* The ibv_start_poll() way of polling. Between its calls the application may use any verb. */
#include <errno.h>

#include "verbs/datapath/cq.h"

static struct umbra_cq_ex *cq_of(struct ibv_cq_ex *ex)
{
	return to_umbra_cq_ex(ibv_cq_ex_to_cq(ex));
}

static __attribute__((flatten)) int next_poll(struct ibv_cq_ex *ex)
{
	struct umbra_cq_ex *cq = cq_of(ex);

	if (!umbra_cq_poll(&cq->cq, 1, &cq->current.wc, &cq->current.time))
		return ENOENT;
	ex->status = cq->current.wc.status;
	ex->wr_id = cq->current.wc.wr_id;
	return 0;
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	struct umbra_cq_ex *cq = cq_of(ex);
	int err;

	if (umbra_is_inherited(cq->cq.forks))
		return umbra_refuse_inherited("ibv_start_poll");
	if (unlikely(attr && attr->comp_mask))
		return umbra_refuse(EINVAL, "ibv_start_poll: comp_mask %#x is unknown",
				    attr->comp_mask);
	biased_lock(&cq->current_lock);
	err = next_poll(ex);
	if (err)
		biased_unlock(&cq->current_lock);
	return err;
}

static void end_poll(struct ibv_cq_ex *ex)
{
	biased_unlock(&cq_of(ex)->current_lock);
}

static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *ex)
{
	return cq_of(ex)->current.wc.opcode;
}

static uint32_t read_byte_len(struct ibv_cq_ex *ex)
{
	return cq_of(ex)->current.wc.byte_len;
}

static __be32 read_imm_data(struct ibv_cq_ex *ex)
{
	return cq_of(ex)->current.wc.imm_data;
}

static uint32_t read_qp_num(struct ibv_cq_ex *ex)
{
	return cq_of(ex)->current.wc.qp_num;
}

static uint32_t read_src_qp(struct ibv_cq_ex *ex)
{
	return cq_of(ex)->current.wc.src_qp;
}

static unsigned int read_wc_flags(struct ibv_cq_ex *ex)
{
	return cq_of(ex)->current.wc.wc_flags;
}

static uint8_t read_sl(struct ibv_cq_ex *ex)
{
	return cq_of(ex)->current.wc.sl;
}

static uint32_t read_vendor_err(struct ibv_cq_ex *ex)
{
	return cq_of(ex)->current.wc.vendor_err;
}

static uint32_t read_slid(struct ibv_cq_ex *ex)
{
	return cq_of(ex)->current.wc.slid;
}

static uint8_t read_dlid_path_bits(struct ibv_cq_ex *ex)
{
	return cq_of(ex)->current.wc.dlid_path_bits;
}

static uint64_t read_completion_ts(struct ibv_cq_ex *ex)
{
	return cq_of(ex)->current.time;
}

static uint64_t read_completion_wallclock_ns(struct ibv_cq_ex *ex)
{
	struct timespec wall;

	clock_gettime(CLOCK_REALTIME, &wall);
	return wall.tv_sec * NSEC_PER_SEC + wall.tv_nsec - (umbra_now() - cq_of(ex)->current.time);
}

void umbra_cq_extend(struct umbra_cq *cq)
{
	struct ibv_cq_ex *ex = &cq->ex;

	ex->start_poll = start_poll;
	ex->next_poll = next_poll;
	ex->end_poll = end_poll;
	ex->read_opcode = read_opcode;
	ex->read_vendor_err = read_vendor_err;
	ex->read_byte_len = read_byte_len;
	ex->read_imm_data = read_imm_data;
	ex->read_qp_num = read_qp_num;
	ex->read_src_qp = read_src_qp;
	ex->read_wc_flags = read_wc_flags;
	ex->read_slid = read_slid;
	ex->read_sl = read_sl;
	ex->read_dlid_path_bits = read_dlid_path_bits;
	ex->read_completion_ts = read_completion_ts;
	ex->read_completion_wallclock_ns = read_completion_wallclock_ns;
}
