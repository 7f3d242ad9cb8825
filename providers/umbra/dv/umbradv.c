// SPDX-License-Identifier: MIT
#include <errno.h>
#include <string.h>

#include "device/buffer.h"
#include "device/profile.h"
#include "dv/ops.h"

bool umbradv_is_supported(struct ibv_device *device)
{
	return !strcmp(device->name, UMBRA_DEVICE_NAME);
}

static const struct dv_ops *ops_of(struct ibv_context *context)
{
	const struct dv_ops *const *start;

	if (!umbradv_is_supported(context->device))
		return NULL;
	start = (const void *)((char *)(context + 1) - verbs_get_ctx(context)->sz);
	return start[-1]->size >= sizeof(struct dv_ops) ? start[-1] : NULL;
}

struct umbradv_mr *umbradv_alloc_mr(struct ibv_pd *pd, uint32_t max_entries)
{
	const struct dv_ops *ops = ops_of(pd->context);

	if (ops)
		return ops->alloc_mr(pd, max_entries);
	errno = EOPNOTSUPP;
	return NULL;
}

int umbradv_dealloc_mr(struct umbradv_mr *mr)
{
	const struct dv_ops *ops = ops_of(mr->pd->context);

	return ops ? ops->dealloc_mr(mr) : EOPNOTSUPP;
}

int umbradv_post_reg_mr(struct ibv_qp *qp, const struct umbradv_reg_wr *wr)
{
	const struct dv_ops *ops = ops_of(qp->context);

	return ops ? ops->post_reg_mr(qp, wr) : EOPNOTSUPP;
}

void *umbradv_alloc_buf(size_t length)
{
	return buffer_alloc(length);
}

void umbradv_free_buf(void *buf)
{
	buffer_free(buf);
}
