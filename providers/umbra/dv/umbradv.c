// SPDX-License-Identifier: MIT
#include <errno.h>
#include <string.h>

#include "abi/private.h"
#include "base/buffer.h"
#include "base/profile.h"
#include "base/util.h"
#include "dv/ops.h"
#include "proto/devnode.h"

bool umbradv_is_supported(struct ibv_device *device)
{
	/* One that no provider has made, such as a test's stand-in, has no driver. */
	return device->node_type == IBV_NODE_CA &&
	       !strcmp(((const struct abi_device *)device)->driver->name, ADAPTER_NAME);
}

/* NULL unless the provider has the member at @offset: it may be older than this library. */
static const struct dv_ops *ops_with(struct ibv_context *context, size_t offset)
{
	const struct dv_context *dv;

	if (!umbradv_is_supported(context->device))
		return NULL;
	dv = container_of((void *)((char *)(context + 1) - verbs_get_ctx(context)->sz),
			  struct dv_context, verbs);
	return dv->ops->size > offset ? dv->ops : NULL;
}

#define ops_of(context, member) ops_with(context, offsetof(struct dv_ops, member))

struct umbradv_mr *umbradv_alloc_mr(struct ibv_pd *pd, uint32_t max_entries)
{
	const struct dv_ops *ops = ops_of(pd->context, alloc_mr);

	if (ops)
		return ops->alloc_mr(pd, max_entries);
	errno = EOPNOTSUPP;
	return NULL;
}

int umbradv_dealloc_mr(struct umbradv_mr *mr)
{
	const struct dv_ops *ops = ops_of(mr->pd->context, dealloc_mr);

	return ops ? ops->dealloc_mr(mr) : EOPNOTSUPP;
}

int umbradv_post_reg_mr(struct ibv_qp *qp, const struct umbradv_reg_wr *wr)
{
	const struct dv_ops *ops = ops_of(qp->context, post_reg_mr);

	return ops ? ops->post_reg_mr(qp, wr) : EOPNOTSUPP;
}

int umbradv_add_fault(struct ibv_context *context, const struct umbradv_fault *fault, uint32_t *id)
{
	const struct dv_ops *ops = ops_of(context, add_fault);

	return ops ? ops->add_fault(context, fault, id) : EOPNOTSUPP;
}

int umbradv_remove_fault(struct ibv_context *context, uint32_t id)
{
	const struct dv_ops *ops = ops_of(context, remove_fault);

	if (!ops)
		return EOPNOTSUPP;
	return id ? ops->remove_fault(context, id) : ENOENT;
}

int umbradv_clear_faults(struct ibv_context *context)
{
	const struct dv_ops *ops = ops_of(context, remove_fault);

	return ops ? ops->remove_fault(context, 0) : EOPNOTSUPP;
}

int umbradv_list_faults(struct ibv_context *context, struct umbradv_fault_info *list,
			uint32_t *count)
{
	const struct dv_ops *ops = ops_of(context, list_faults);

	return ops ? ops->list_faults(context, list, count) : EOPNOTSUPP;
}

void *umbradv_alloc_buf(size_t length)
{
	return buffer_alloc(length);
}

void umbradv_free_buf(void *buf)
{
	buffer_free(buf);
}
