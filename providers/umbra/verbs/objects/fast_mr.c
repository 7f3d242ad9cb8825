// SPDX-License-Identifier: MIT
/* Fast-registration MRs: the provider's side of <infiniband/umbradv.h>. */
#include <errno.h>
#include <stdlib.h>

#include "verbs/context/adapter.h"
#include "verbs/context/fault.h"
#include "verbs/datapath/post.h"
#include "verbs/objects/mr.h"
#include "verbs/objects/verbs.h"

static_assert(UMBRADV_MAX_ENTRIES == UMBRA_MAX_FRMR_ENTRIES, "the public limit");

struct fast_mr {
	struct umbradv_mr dv;
	struct umbra_mkey key;
};

static struct fast_mr *to_fast_mr(struct umbradv_mr *mr)
{
	return container_of(mr, struct fast_mr, dv);
}

static struct umbradv_mr *alloc_mr(struct ibv_pd *ibpd, uint32_t max_entries)
{
	struct umbra_context *ctx = to_umbra_context(ibpd->context);
	struct mkey_desc desc = { .pd = ibpd->handle, .role = MKEY_FAST_MR };
	struct fast_mr *mr;

	if (umbra_check_pd("umbradv_alloc_mr", ibpd->context, ibpd))
		return NULL;
	if (!max_entries || max_entries > UMBRADV_MAX_ENTRIES)
		return umbra_refuse_null(EINVAL,
					 "umbradv_alloc_mr: max_entries is %u, and must be 1 to %u",
					 max_entries, UMBRADV_MAX_ENTRIES);
	mr = umbra_alloc("umbradv_alloc_mr", sizeof(*mr));
	if (!mr)
		return NULL;
	if (umbra_mkey_get(ctx, "umbradv_alloc_mr", pool_index(POOL_FRMR, max_entries),
			   &ctx->client.num_mrs, umbra_adapter(ibpd->context)->max_mr, &mr->key)) {
		free(mr);
		return NULL;
	}

	desc.client = ctx->view->id;
	mkey_publish(mr->key.entry, mr->key.key, &desc, 0);
	mr->dv = (struct umbradv_mr){ .pd = ibpd,
				      .lkey = mr->key.key,
				      .rkey = mr->key.key,
				      .max_entries = pool_entries(mr->key.pool) };
	umbra_pd_get(to_umbra_pd(ibpd));
	return &mr->dv;
}

static int dealloc_mr(struct umbradv_mr *dv)
{
	struct umbra_context *ctx = to_umbra_context(dv->pd->context);
	struct fast_mr *mr = to_fast_mr(dv);

	if (!umbra_is_inherited(mr->key.forks)) {
		umbra_mkey_revoke(ctx, mr->key.entry);
		umbra_mkey_put(ctx, &ctx->client.num_mrs, &mr->key);
		umbra_pd_put(to_umbra_pd(dv->pd));
	}
	free(mr);
	return 0;
}

static int check_list(struct umbra_qp *qp, const struct umbradv_reg_wr *wr)
{
	uint32_t room = (qp->sq.ring.stride - sizeof(struct send_wqe)) / sizeof(struct wqe_sge);
	uint64_t length = 0;

	if (wr->comp_mask || !wr->mr || wr->mr->pd->context != to_ibv_qp(qp)->context)
		return umbra_refuse(
			EINVAL,
			"umbradv_post_reg_mr: comp_mask must be 0, and mr a region of the QP's context");
	if (umbra_is_inherited(to_fast_mr(wr->mr)->key.forks))
		return umbra_refuse_inherited("umbradv_post_reg_mr");
	if (!wr->num_sge || wr->num_sge > pool_entries(to_fast_mr(wr->mr)->key.pool) ||
	    wr->num_sge > room)
		return umbra_refuse(
			EINVAL,
			"umbradv_post_reg_mr: num_sge is %u; the region takes 1 to %u, and QP %#x up to %u (see max_send_sge and max_inline_data)",
			wr->num_sge, wr->mr->max_entries, qp->qpn, room);
	for (uint32_t i = 0; i < wr->num_sge; i++)
		length += wr->sg_list[i].length;
	if (!length || wr->iova + (length - 1) < wr->iova)
		return umbra_refuse(
			EINVAL,
			"umbradv_post_reg_mr: the list is empty, or wraps around from its iova");
	return umbra_check_access("umbradv_post_reg_mr", wr->access, ACCESS_RIGHTS);
}

static int post_reg_mr(struct ibv_qp *ibqp, const struct umbradv_reg_wr *wr)
{
	struct umbra_qp *qp = to_umbra_qp(ibqp);
	struct send_batch batch;

	umbra_batch_start(&batch, qp);
	if (umbra_batch_add(&batch, WR_REGISTER_LIST, wr->wr_id, wr->send_flags))
		batch.err = check_list(qp, wr);
	if (!batch.err) {
		struct fast_mr *mr = to_fast_mr(wr->mr);

		batch.wqe->rkey =
			(mr->key.key & ~MKEY_LAST_TAG) | ((mr->dv.rkey + 1) & MKEY_LAST_TAG);
		batch.wqe->access = wr->access & ACCESS_RIGHTS;
		batch.wqe->remote_addr = wr->iova;
		batch.wqe->count = wr->num_sge;
		umbra_copy_sges((struct wqe_sge *)(batch.wqe + 1), wr->sg_list, wr->num_sge);
		umbra_mkey_note_queued(&mr->key, qp->qpn);
		mr->dv.lkey = batch.wqe->rkey;
		mr->dv.rkey = batch.wqe->rkey;
	}
	return umbra_batch_commit(&batch, !batch.err);
}

const struct dv_ops umbra_dv_ops = {
	.size = sizeof(struct dv_ops),
	.alloc_mr = alloc_mr,
	.dealloc_mr = dealloc_mr,
	.post_reg_mr = post_reg_mr,
	.add_fault = umbra_add_fault,
	.remove_fault = umbra_remove_fault,
	.list_faults = umbra_list_faults,
};
