// SPDX-License-Identifier: MIT
/* XRC domains. */
#include <errno.h>

#include "verbs/context/adapter.h"
#include "verbs/objects/objects.h"
#include "verbs/objects/verbs.h"

#define XRCD_ATTRS (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)

int umbra_check_xrcd(const char *verb, struct ibv_context *context, struct ibv_xrcd *xrcd)
{
	if (!xrcd || xrcd->context != context)
		return umbra_refuse(EINVAL, "%s: the XRC domain %s", verb,
				    xrcd ? "belongs to another context" : "is missing");
	return umbra_is_inherited(to_umbra_xrcd(xrcd)->forks) ? umbra_refuse_inherited(verb) : 0;
}

struct ibv_xrcd *umbra_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	struct cmd_value cmd = { attr->oflags };
	struct cmd_id reply;
	struct umbra_call call = {
		.op = CMD_OPEN_XRCD,
		CALL_IN(cmd),
		.in_fds = &attr->fd,
		.num_in_fds = attr->fd != -1,
		CALL_OUT(reply),
	};
	struct umbra_xrcd *xrcd;

	if (umbra_require(context, "ibv_open_xrcd", FEATURE_XRC))
		return NULL;
	if (attr->comp_mask != XRCD_ATTRS)
		return umbra_refuse_null(
			attr->comp_mask & ~XRCD_ATTRS ? EOPNOTSUPP : EINVAL,
			"ibv_open_xrcd: comp_mask is %#x, and must have just FD and OFLAGS",
			attr->comp_mask);
	xrcd = umbra_alloc("ibv_open_xrcd", sizeof(*xrcd));
	if (!xrcd)
		return NULL;
	if (umbra_command(to_umbra_context(context), "ibv_open_xrcd", &call)) {
		free(xrcd);
		return NULL;
	}
	xrcd->ibv.context = context;
	xrcd->xrc_ref = reply.xrc_ref;
	xrcd->forks = umbra_forks;
	return &xrcd->ibv;
}

int umbra_close_xrcd(struct ibv_xrcd *ibxrcd)
{
	struct umbra_xrcd *xrcd = to_umbra_xrcd(ibxrcd);
	int err = 0;

	if (!umbra_is_inherited(xrcd->forks))
		err = umbra_destroy_object(to_umbra_context(ibxrcd->context), "ibv_close_xrcd",
					   SHM_XRC_REF, xrcd->xrc_ref, NULL, NULL);

	if (!err)
		free(xrcd);
	return err;
}
