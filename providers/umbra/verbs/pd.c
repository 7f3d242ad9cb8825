// SPDX-License-Identifier: MIT
#include "verbs/pd.h"

#include <errno.h>
#include <stdlib.h>

#include "verbs/verbs.h"

int umbra_check_handle(const char *verb, const char *kind, uint32_t handle, uint32_t id, int err)
{
	if (likely(handle == id))
		return 0;
	return umbra_refuse(err, "%s: the %s's handle is %#x, but it was made as %#x", verb, kind,
			    handle, id);
}

struct ibv_pd *umbra_alloc_pd(struct ibv_context *context)
{
	struct umbra_context *ctx = to_umbra_context(context);
	struct umbra_pd *pd = calloc(1, sizeof(*pd));
	int err;

	if (!pd)
		return NULL;
	err = umbra_create_object(ctx, "ibv_alloc_pd", CMD_CREATE_PD, NULL, 0, &pd->id);
	if (err)
		goto free_pd;
	pd->shm = node_object(ctx->node, SHM_PD, pd->id);
	if (!pd->shm) {
		err = umbra_refuse(ENOMEM, "ibv_alloc_pd: cannot map shared memory");
		goto destroy;
	}
	pd->ibv.handle = pd->id;
	return &pd->ibv;

destroy:
	umbra_destroy_object(ctx, "ibv_alloc_pd", SHM_PD, pd->id, NULL, NULL);
free_pd:
	free(pd);
	errno = err;
	return NULL;
}

int umbra_dealloc_pd(struct ibv_pd *ibpd)
{
	struct umbra_context *ctx = to_umbra_context(ibpd->context);
	struct umbra_pd *pd = to_umbra_pd(ibpd);
	int err = umbra_check_handle("ibv_dealloc_pd", "PD", ibpd->handle, pd->id, ENOENT);

	if (err)
		return err;
	if (!umbra_is_inherited(ctx) && pd->shm->users)
		return umbra_refuse(EBUSY, "ibv_dealloc_pd: %u objects still belong to PD %#x",
				    pd->shm->users, pd->id);
	err = umbra_destroy_object(ctx, "ibv_dealloc_pd", SHM_PD, pd->id, NULL, NULL);
	if (!err)
		free(pd);
	return err;
}
