// SPDX-License-Identifier: MIT
/* Memory windows. The engine binds them, in order with the requests around. */
#include <errno.h>
#include <stdlib.h>

#include "device/lane.h"
#include "device/names.h"
#include "verbs/mr.h"
#include "verbs/post.h"
#include "verbs/verbs.h"

#define ACCESS_OF_WINDOWS (ACCESS_RIGHTS | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_OPTIONAL_RANGE)

struct umbra_mw {
	struct ibv_mw ibv;
	struct umbra_key key;
	LIST_ENTRY(umbra_mw) link;
};

static struct umbra_mw *to_umbra_mw(struct ibv_mw *mw)
{
	return container_of(mw, struct umbra_mw, ibv);
}

static enum key_role role_of(enum ibv_mw_type type)
{
	return type == IBV_MW_TYPE_1 ? KEY_WINDOW_1 : KEY_WINDOW_2;
}

struct ibv_mw *umbra_alloc_mw(struct ibv_pd *ibpd, enum ibv_mw_type type)
{
	struct umbra_context *ctx = to_umbra_context(ibpd->context);
	struct key_view view = { .pd = ibpd->handle, .role = role_of(type) };
	struct umbra_mw *mw;

	if (umbra_check_pd("ibv_alloc_mw", ibpd->context, ibpd))
		return NULL;
	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2) {
		umbra_refuse(EINVAL, "ibv_alloc_mw: there are no windows of type %d", type);
		return NULL;
	}
	mw = umbra_alloc("ibv_alloc_mw", sizeof(*mw));
	if (!mw)
		return NULL;
	if (umbra_key_get(ctx, "ibv_alloc_mw", POOL_MW, &ctx->num_mws, UMBRA_MAX_MW, &mw->key)) {
		free(mw);
		return NULL;
	}

	view.client = ctx->node->id;
	key_publish(mw->key.entry, mw->key.key, &view, 0);
	mw->ibv = (struct ibv_mw){
		.context = ibpd->context,
		.pd = ibpd,
		.rkey = mw->key.key,
		.handle = key_id(mw->key.key),
		.type = type,
	};
	umbra_pd_get(to_umbra_pd(ibpd));
	pthread_mutex_lock(&ctx->lock);
	LIST_INSERT_HEAD(&ctx->windows, mw, link);
	pthread_mutex_unlock(&ctx->lock);
	return &mw->ibv;
}

int umbra_dealloc_mw(struct ibv_mw *ibmw)
{
	struct umbra_context *ctx = to_umbra_context(ibmw->context);
	struct umbra_mw *mw = to_umbra_mw(ibmw);
	int err = umbra_check_handle("ibv_dealloc_mw", "MW", ibmw->handle, key_id(mw->key.key),
				     ENOENT);

	if (err)
		return err;
	if (!umbra_is_inherited(mw->key.forks)) {
		umbra_key_revoke(ctx, mw->key.entry);
		pthread_mutex_lock(&ctx->lock);
		LIST_REMOVE(mw, link);
		pthread_mutex_unlock(&ctx->lock);
		umbra_key_put(ctx, &ctx->num_mws, &mw->key);
		umbra_pd_put(to_umbra_pd(ibmw->pd));
	}
	free(mw);
	return 0;
}

bool umbra_has_windows(struct umbra_context *ctx, uint32_t key)
{
	struct umbra_mw *mw;

	pthread_mutex_lock(&ctx->lock);
	LIST_FOREACH(mw, &ctx->windows, link)
		if (mw->key.entry->state & KEY_VALID && mw->key.entry->parent == key)
			break;
	pthread_mutex_unlock(&ctx->lock);
	return mw;
}

void umbra_close_windows(struct umbra_context *ctx, uint32_t key)
{
	struct umbra_mw *mw;
	bool closed = false;

	pthread_mutex_lock(&ctx->lock);
	LIST_FOREACH(mw, &ctx->windows, link) {
		uint64_t state = mw->key.entry->state;

		while (state & KEY_VALID && mw->key.entry->parent == key)
			closed |= key_seize(mw->key.entry, &state, 0);
	}
	pthread_mutex_unlock(&ctx->lock);
	if (closed)
		lane_quiesce(ctx->node, ctx->node->id);
}

int umbra_set_bind(struct umbra_qp *qp, struct send_wqe *wqe, struct ibv_mw *mw,
		   enum ibv_mw_type type, uint32_t rkey, const struct ibv_mw_bind_info *info)
{
	uint32_t allowed = ACCESS_OF_WINDOWS & ~(type == IBV_MW_TYPE_1 ? IBV_ACCESS_ZERO_BASED : 0);

	if (!mw || mw->type != type)
		return umbra_refuse(
			EINVAL,
			"a window of type 1 is bound by ibv_bind_mw(), and one of type 2 by a work request");
	if (info->length && !info->mr)
		return umbra_refuse(EINVAL, "binding window %#x: bind_info.mr is NULL", mw->rkey);
	if (info->mw_access_flags & ~allowed)
		return umbra_refuse(EINVAL, "binding window %#x: the access flags cannot have %s",
				    mw->rkey, access_text(info->mw_access_flags & ~allowed).text);

	/* Only the tag is the caller's to choose. */
	wqe->rkey = (to_umbra_mw(mw)->key.key & ~KEY_LAST_TAG) | (rkey & KEY_LAST_TAG);
	wqe->imm = info->mw_access_flags & ~IBV_ACCESS_OPTIONAL_RANGE;
	wqe->remote_addr = info->addr;
	wqe->bind.length = info->length;
	wqe->bind.lkey = info->mr ? info->mr->lkey : 0;
	wqe->bind.role = role_of(type);
	umbra_key_note_queued(&to_umbra_mw(mw)->key, qp->qpn);
	return 0;
}

int umbra_bind_mw(struct ibv_qp *ibqp, struct ibv_mw *ibmw, struct ibv_mw_bind *bind)
{
	uint32_t rkey = ibv_inc_rkey(ibmw->rkey);
	struct send_batch batch;

	umbra_batch_start(&batch, to_umbra_qp(ibqp));
	if (umbra_batch_add(&batch, IBV_WR_BIND_MW, bind->wr_id, bind->send_flags))
		batch.err = umbra_set_bind(batch.qp, batch.wqe, ibmw, IBV_MW_TYPE_1, rkey,
					   &bind->bind_info);
	if (!batch.err)
		ibmw->rkey = rkey;
	return umbra_batch_commit(&batch, !batch.err);
}
