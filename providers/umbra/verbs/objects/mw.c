// SPDX-License-Identifier: MIT
/* Allocating and freeing MWs. datapath/bind.c binds them. */
#include "verbs/context/adapter.h"
#include "verbs/datapath/bind.h"
#include "verbs/objects/mr.h"
#include "verbs/objects/verbs.h"

struct ibv_mw *umbra_alloc_mw(struct ibv_pd *ibpd, enum ibv_mw_type type)
{
	struct umbra_context *ctx = to_umbra_context(ibpd->context);
	struct mkey_desc desc = { .pd = ibpd->handle, .role = mw_role(type) };
	struct umbra_mw *mw;

	if (umbra_require(ibpd->context, "ibv_alloc_mw", FEATURE_MW))
		return NULL;
	if (umbra_check_pd("ibv_alloc_mw", ibpd->context, ibpd))
		return NULL;
	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return umbra_refuse_null(EINVAL, "ibv_alloc_mw: there are no windows of type %d",
					 type);
	if (type == IBV_MW_TYPE_2 &&
	    umbra_require(ibpd->context, "ibv_alloc_mw", FEATURE_MW_TYPE_2))
		return NULL;
	mw = umbra_alloc("ibv_alloc_mw", sizeof(*mw));
	if (!mw)
		return NULL;
	if (umbra_mkey_get(ctx, "ibv_alloc_mw", POOL_MW, &ctx->client.num_mws,
			   umbra_adapter(ibpd->context)->max_mw, &mw->key)) {
		free(mw);
		return NULL;
	}

	desc.client = ctx->view->id;
	mkey_publish(mw->key.entry, mw->key.key, &desc, 0);
	mw->ibv = (struct ibv_mw){
		.context = ibpd->context,
		.pd = ibpd,
		.rkey = mw->key.key,
		.handle = mkey_id(mw->key.key),
		.type = type,
	};
	umbra_pd_get(to_umbra_pd(ibpd));
	return &mw->ibv;
}

int umbra_dealloc_mw(struct ibv_mw *ibmw)
{
	struct umbra_context *ctx = to_umbra_context(ibmw->context);
	struct umbra_mw *mw = to_umbra_mw(ibmw);
	int err = umbra_check_handle("ibv_dealloc_mw", "MW", ibmw->handle, mkey_id(mw->key.key));

	if (err)
		return err;
	if (!umbra_is_inherited(mw->key.forks)) {
		umbra_mkey_revoke(ctx, mw->key.entry);
		umbra_drop_bindings(ctx, mw);
		umbra_mkey_put(ctx, &ctx->client.num_mws, &mw->key);
		umbra_pd_put(to_umbra_pd(ibmw->pd));
	}
	free(mw);
	return 0;
}
