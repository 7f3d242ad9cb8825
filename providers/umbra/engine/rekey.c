// SPDX-License-Identifier: MIT
#include "engine/rekey.h"

#include <inttypes.h>

/* A key entry that a request is about to change. */
struct mkey_target {
	struct shm_mkey *entry;
	struct mkey_desc desc;
	uint64_t state;
};

static enum outcome refuse(struct step *step, uint32_t key, const char *cause)
{
	return step_fail(step, IBV_WC_MW_BIND_ERR, "key %#x %s", key, cause);
}

bool rekey_invalidate(struct step *step, uint32_t key, uint32_t pd, uint32_t qpn, bool commit)
{
	const char *cause = NULL;
	struct mkey_target it;

	do {
		it.entry = mkey_read(step->view, key, &it.desc, &it.state);
		if (!it.entry || it.desc.role == MKEY_POOLED || mkey_of(it.state) != key)
			cause = "is unknown or stale";
		else if (it.desc.role != MKEY_MW_2 && it.desc.role != MKEY_FAST_MR)
			cause = "cannot be invalidated: only a type 2 window's or a fast region's can";
		else if (it.desc.pd != pd)
			cause = "belongs to another PD";
		else if (it.state & MKEY_VALID && it.desc.qpn && qpn && it.desc.qpn != qpn)
			cause = "is of a window that was bound through another QP";
	} while (!cause && commit && it.state & MKEY_VALID && !mkey_seize(it.entry, &it.state, 0));

	if (cause)
		refuse(step, key, cause);
	return !cause;
}

static enum outcome find_mkey(struct step *step, struct shm_qp *qp, uint32_t key,
			      enum mkey_role role, struct mkey_target *it)
{
	it->entry = mkey_read(step->view, key, &it->desc, &it->state);
	if (!it->entry || it->desc.role != role)
		return refuse(step, key, "has been freed");
	if (it->desc.pd != qp->pd)
		return refuse(step, key, "belongs to another PD than the QP");
	if (it->state & MKEY_CHANGING || (it->state & MKEY_VALID && role != MKEY_MW_1))
		return refuse(step, mkey_of(it->state), "is still valid: invalidate it first");
	return STEP_OK;
}

/* Checks that an MR lets @use have its bytes, and says where they are. */
static enum outcome find_backing(struct step *step, const struct mkey_use *use,
				 struct mkey_desc *desc)
{
	struct span span;
	uint64_t state;

	if (!mkey_resolve(step->view, use, &span)) {
		mkey_explain(step->view, use, "lkey", step->why, sizeof(step->why));
		step->status = IBV_WC_MW_BIND_ERR;
		return STEP_FAILED;
	}
	if (!mkey_read(step->view, use->key, desc, &state) || !span_still_valid(&span))
		return STEP_AGAIN;
	if (desc->role != MKEY_MR || desc->kind == MKEY_NULL)
		return refuse(step, use->key, "is not of a registered region of memory");
	return STEP_OK;
}

static enum outcome bind_mw(struct step *step, struct shm_qp *qp, uint32_t qpn,
			    const struct send_wqe *wqe)
{
	struct mkey_use use = {
		.key = wqe->bind.lkey,
		.pd = qp->pd,
		.access = IBV_ACCESS_MW_BIND |
			  (wqe->access & ACCESS_WRITING ? IBV_ACCESS_LOCAL_WRITE : 0),
		.iova = wqe->remote_addr,
	};
	uint64_t length = wqe->bind.length;
	struct mkey_desc desc;
	struct mkey_target it;
	enum outcome outcome = find_mkey(step, qp, wqe->rkey, wqe->bind.role, &it);

	if (outcome)
		return outcome;
	desc = it.desc;
	if (length) {
		outcome = find_backing(step, &use, &desc);
		if (outcome)
			return outcome;
		/* A deregistration sees only the MWs of its own context. */
		if (desc.client != qp->client || it.desc.client != qp->client)
			return refuse(step, use.key,
				      "must be of the same context as the window and the QP");
		if (length > desc.length - (use.iova - desc.iova))
			return step_fail(step, IBV_WC_MW_BIND_ERR,
					 "%" PRIu64 " bytes at %#" PRIx64
					 " run past the end of the region of %" PRIu64
					 " bytes at %#" PRIx64,
					 length, use.iova, desc.length, desc.iova);
	} else if (it.desc.role == MKEY_MW_2) {
		return refuse(step, wqe->rkey,
			      "is of a type 2 window, which cannot be bound to 0 bytes");
	}

	/* The MR cannot go while the MW is bound, so the MW leads straight to memory. */
	desc.ends = file_ends_within(desc.ends, desc.length, use.iova - desc.iova, length);
	desc.addr += use.iova - desc.iova;
	desc.file += desc.file ? use.iova - desc.iova : 0;
	desc.iova = wqe->access & IBV_ACCESS_ZERO_BASED ? 0 : use.iova;
	desc.length = length;
	desc.access = wqe->access & ~IBV_ACCESS_LOCAL_WRITE;
	desc.role = it.desc.role;
	desc.rkey_flip = 0;
	desc.bound_mr = length ? use.key : 0;
	desc.qpn = desc.role == MKEY_MW_2 ? qpn : 0;
	if (!mkey_seize(it.entry, &it.state, MKEY_CHANGING))
		return STEP_AGAIN;
	mkey_republish(it.entry, it.state, wqe->rkey, &desc);
	return STEP_OK;
}

static enum outcome register_list(struct step *step, struct shm_qp *qp, const struct send_wqe *wqe,
				  const struct wqe_sge *sges, uint32_t count)
{
	struct mkey_target it;
	enum outcome outcome = find_mkey(step, qp, wqe->rkey, MKEY_FAST_MR, &it);
	struct mkey_piece *pieces;

	if (outcome)
		return outcome;
	pieces = view_at(step->view, it.entry->pieces, count * sizeof(*pieces));
	if (!pieces || count > it.entry->capacity)
		return refuse(step, wqe->rkey, "has no room for the list");

	it.desc.length = 0;
	for (uint32_t i = 0; i < count; i++) {
		struct mkey_use use = {
			.key = sges[i].lkey,
			.pd = it.desc.pd,
			.access = wqe->access & ACCESS_WRITING ? IBV_ACCESS_LOCAL_WRITE : 0,
			.length = sges[i].length,
			.iova = sges[i].addr,
		};
		struct mkey_desc backing;

		outcome = use.length ? find_backing(step, &use, &backing) : STEP_OK;
		if (outcome)
			return outcome;
		it.desc.length += use.length;
	}

	if (!mkey_seize(it.entry, &it.state, MKEY_CHANGING))
		return STEP_AGAIN;
	for (uint32_t i = 0; i < count; i++) {
		store_release(&pieces[i].iova, sges[i].addr);
		store_release(&pieces[i].length, sges[i].length);
		store_release(&pieces[i].key, sges[i].lkey);
	}
	it.desc.iova = wqe->remote_addr;
	it.desc.access = wqe->access;
	it.desc.kind = MKEY_LIST;
	it.desc.num_pieces = count;
	mkey_republish(it.entry, it.state, wqe->rkey, &it.desc);
	return STEP_OK;
}

enum outcome rekey_execute(struct step *step, const struct request_msg *msg)
{
	const struct send_wqe *wqe = &msg->wqe;
	struct shm_qp *qp = msg->from;
	enum outcome outcome;

	/* Whoever frees the key waits for its own threads' steps, and for the daemon's mark. */
	if (qp->client != step->view->id)
		hazard_mark(step->hazard, qp->client, HAZARD_COPY_UNCANCELLABLE, 0, 0);
	if (wqe->opcode == IBV_WR_BIND_MW)
		outcome = bind_mw(step, qp, msg->from_qpn, wqe);
	else if (wqe->opcode == WR_REGISTER_LIST)
		outcome = register_list(step, qp, wqe, msg->list, wqe->count);
	else
		outcome = rekey_invalidate(step, wqe->invalidate_rkey, qp->pd, 0, true) ?
				  STEP_OK :
				  STEP_FAILED;
	hazard_unmark(step->hazard);

	if (!outcome && wqe->opcode != WR_REGISTER_LIST)
		store_relaxed(&qp->sq.revoked, 1);
	return outcome;
}
