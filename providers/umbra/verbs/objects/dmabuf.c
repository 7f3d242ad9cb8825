// SPDX-License-Identifier: MIT
/* MRs of a dma-buf, for which any descriptor that can be mapped will do. */
#include <inttypes.h>

#include "verbs/context/adapter.h"
#include "verbs/objects/mr.h"
#include "verbs/objects/verbs.h"
#include "verbs/range/rules.h"

#define VERB "ibv_reg_dmabuf_mr"

static int check_request(uint64_t offset, size_t length, uint64_t iova, uint32_t access)
{
	if (rule_iova_is_misaligned(offset, iova))
		return umbra_refuse(EINVAL,
				    VERB ": offset %#" PRIx64 " and iova %#" PRIx64
					 " must have the same place in a page",
				    offset, iova);
	if (offset + length < offset || (length && iova + (length - 1) < iova))
		return umbra_refuse(EINVAL,
				    VERB ": %zu bytes at offset %#" PRIx64 ", iova %#" PRIx64
					 ", wrap around",
				    length, offset, iova);
	/* Of the optional flags, the kernel takes only this one here. */
	if (access & IBV_ACCESS_OPTIONAL_RANGE & ~IBV_ACCESS_RELAXED_ORDERING)
		return umbra_refuse(EINVAL, VERB ": the access flags %#x are unknown", access);
	return umbra_check_access(VERB, access, ACCESS_RIGHTS);
}

static struct ibv_mr *map_and_register(struct ibv_pd *ibpd, int fd, uint64_t offset,
				       struct mkey_desc *desc)
{
	struct umbra_context *ctx = to_umbra_context(ibpd->context);
	struct umbra_dmabuf *dmabuf;
	struct ibv_mr *ibmr;

	dmabuf = umbra_dmabuf_map(ctx, VERB, fd, offset, desc);
	if (!dmabuf)
		return NULL;
	ibmr = umbra_make_mr(VERB, ibpd, desc);
	if (!ibmr) {
		int err = errno;

		umbra_file_put(ctx, desc->file);
		umbra_dmabuf_unmap(ctx, dmabuf);
		errno = err;
		return NULL;
	}
	dmabuf->key = ibmr->lkey;
	to_umbra_mr(ibmr)->dmabuf = dmabuf;
	to_umbra_mr(ibmr)->abi.type = ABI_MR_DMABUF;
	return ibmr;
}

struct ibv_mr *umbra_reg_dmabuf_mr(struct ibv_pd *ibpd, uint64_t offset, size_t length,
				   uint64_t iova, int fd, int access)
{
	struct umbra_context *ctx = to_umbra_context(ibpd->context);
	struct mkey_desc desc = {
		.iova = iova,
		.length = length,
		.access = access & ~IBV_ACCESS_OPTIONAL_RANGE,
		.kind = MKEY_HOST,
	};
	uint64_t dm;

	if (umbra_require(ibpd->context, VERB, FEATURE_DMABUF))
		return NULL;
	if (umbra_check_pd(VERB, ibpd->context, ibpd) ||
	    check_request(offset, length, iova, access))
		return NULL;
	dm = umbra_dm_of_export(ctx, fd);
	if (!dm && umbra_profile_check_dmabuf(ibpd->context, VERB, fd))
		return NULL;
	if (!dm)
		return map_and_register(ibpd, fd, offset, &desc);
	if (umbra_dm_describe_export(ctx, VERB, dm, offset, &desc))
		return NULL;
	return umbra_make_mr(VERB, ibpd, &desc);
}
