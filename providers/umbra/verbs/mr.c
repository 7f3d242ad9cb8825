// SPDX-License-Identifier: MIT
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "device/names.h"
#include "verbs/keys.h"
#include "verbs/pd.h"
#include "verbs/range.h"
#include "verbs/verbs.h"

#define ACCESS_NEEDING_WRITE (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define ACCESS_KNOWN                                                              \
	(IBV_ACCESS_LOCAL_WRITE | ACCESS_NEEDING_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB)

struct umbra_mr {
	struct abi_mr abi;
	struct umbra_key key;
};

static int check_region(void *addr, size_t length, uint64_t iova, uint32_t access)
{
	bool write = access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);

	if (access & ~ACCESS_KNOWN)
		return umbra_refuse(EINVAL, "ibv_reg_mr: access flags %#x are unknown",
				    access & ~ACCESS_KNOWN);
	if (access & IBV_ACCESS_ON_DEMAND)
		return umbra_refuse(EOPNOTSUPP, "ibv_reg_mr: the device has no on-demand paging");
	if (access & ACCESS_NEEDING_WRITE && !(access & IBV_ACCESS_LOCAL_WRITE))
		return umbra_refuse(EINVAL, "ibv_reg_mr: %s needs LOCAL_WRITE too",
				    access_text(access & ACCESS_NEEDING_WRITE).text);
	if (!length)
		return umbra_refuse(EINVAL, "ibv_reg_mr: the length is 0");
	if ((uintptr_t)addr + length < length || iova + (length - 1) < iova)
		return umbra_refuse(EINVAL,
				    "ibv_reg_mr: %zu bytes at %p, iova %#" PRIx64 ", wrap around",
				    length, addr, iova);
	if (!umbra_range_is_accessible(addr, length, write))
		return umbra_refuse(EFAULT, "ibv_reg_mr: the %zu bytes at %p are not all mapped %s",
				    length, addr, write ? "writable" : "readable");
	return 0;
}

static int take_key(struct umbra_context *ctx, struct umbra_key *key)
{
	int err = ctx->num_mrs++ < UMBRA_MAX_MR ? umbra_key_get(ctx, key) : ENOMEM;

	if (!err)
		return 0;
	ctx->num_mrs--;
	return umbra_refuse(err, "ibv_reg_mr: no key is to be had; the limit is %u", UMBRA_MAX_MR);
}

struct ibv_mr *umbra_reg_mr(struct ibv_pd *ibpd, void *addr, size_t length, uint64_t iova,
			    int access)
{
	struct umbra_context *ctx = to_umbra_context(ibpd->context);
	struct umbra_pd *pd = to_umbra_pd(ibpd);
	struct key_view view = {
		.iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
		.length = length,
		.addr = (uintptr_t)addr,
		.pd = pd->id,
		.client = ctx->node->id,
		.access = access & ~IBV_ACCESS_OPTIONAL_RANGE,
		.kind = KEY_HOST,
	};
	struct umbra_mr *mr;

	if (umbra_is_inherited(ctx)) {
		umbra_refuse_inherited("ibv_reg_mr");
		return NULL;
	}
	if (umbra_check_handle("ibv_reg_mr", "PD", ibpd->handle, pd->id, EINVAL) ||
	    check_region(addr, length, view.iova, view.access))
		return NULL;
	mr = calloc(1, sizeof(*mr));
	if (!mr)
		return NULL;
	if (take_key(ctx, &mr->key)) {
		free(mr);
		return NULL;
	}

	pd->shm->users++;
	key_publish(mr->key.entry, mr->key.key, &view);
	mr->abi.type = ABI_MR_PLAIN;
	mr->abi.access = access;
	mr->abi.ibv.handle = mr->key.key;
	mr->abi.ibv.lkey = mr->key.key;
	mr->abi.ibv.rkey = mr->key.key;
	return &mr->abi.ibv;
}

int umbra_dereg_mr(struct abi_mr *abi_mr)
{
	struct umbra_mr *mr = container_of(abi_mr, struct umbra_mr, abi);
	struct umbra_context *ctx = to_umbra_context(abi_mr->ibv.context);
	int err = umbra_check_handle("ibv_dereg_mr", "MR", abi_mr->ibv.handle, mr->key.key, ENOENT);

	if (err)
		return err;
	if (!umbra_is_inherited(ctx)) {
		umbra_key_revoke(ctx, mr->key.entry);
		umbra_key_put(ctx, &mr->key);
		to_umbra_pd(abi_mr->ibv.pd)->shm->users--;
		ctx->num_mrs--;
	}
	free(mr);
	return 0;
}
