// SPDX-License-Identifier: MIT
#include "verbs/objects/hint.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "shm/reach.h"

static int UMBRA_PRINTF(4, 5)
	refuse(enum umbra_hint hint, int err, const char *verb, const char *fmt, ...)
{
	char why[512];
	va_list args;

	va_start(args, fmt);
	vsnprintf(why, sizeof(why), fmt, args);
	va_end(args);
	umbra_hint(hint, "%s: %s", verb, why);
	return umbra_refuse(err, "%s: %s", verb, why);
}

/* The ping-pongs and their descendants fall back on the LID when they are given a zero GID. */
int umbra_refuse_lid(struct umbra_context *ctx, const char *verb, const struct ibv_ah_attr *attr)
{
	uint32_t best = reach_best_index(ctx->view->fabric, umbra_port(ctx, attr->port_num));

	return refuse(
		HINT_LID_ON_ROCE, EINVAL, verb,
		"ah_attr.is_global is 0, so the peer is addressed by LID, but RoCE needs a GID: "
		"use `umbra run --adapter connectx-ib`, or choose a GID index that is not empty "
		"(often with -g %u or -x %u)",
		best, best);
}

int umbra_refuse_sgid(struct umbra_context *ctx, const char *verb, const struct ibv_ah_attr *attr)
{
	struct shm_port *port = umbra_port(ctx, attr->port_num);
	uint32_t index = attr->grh.sgid_index, best = reach_best_index(ctx->view->fabric, port);
	bool is_beyond = index >= ctx->view->fabric->settings.adapter.gid_tbl_len;

	return refuse(
		HINT_EMPTY_GID, is_beyond ? EINVAL : ENODATA, verb,
		"ah_attr.grh.sgid_index is %u, and that GID index is %s: try %u, which is %s; "
		"`ibv_devinfo -v` lists the port's GIDs",
		index, is_beyond ? "beyond the table" : "empty", best,
		gid_address_text(port_gid(port, best)).text);
}

int umbra_refuse_zero_dgid(const char *verb)
{
	return refuse(HINT_EMPTY_GID, EINVAL, verb,
		      "ah_attr.grh.dgid is zero, as when the peer has read a GID index that is "
		      "empty: `ibv_devinfo -v` lists its port's GIDs");
}

void umbra_hint_wire(struct umbra_context *ctx, const char *verb, const struct ibv_ah_attr *attr)
{
	struct shm_port *port = umbra_port(ctx, attr->port_num);
	struct reach_text why;

	if (reach_lacks_wire(ctx->view->fabric, port, port_gid(port, attr->grh.sgid_index),
			     attr->grh.dgid, &why))
		umbra_hint(HINT_NO_WIRE, "%s: %s", verb, why.text);
}

void umbra_hint_peer(struct umbra_context *ctx, const struct ibv_qp_attr *attr)
{
	struct reach_text why;

	if (reach_is_foreign_loopback(ctx->view, attr->ah_attr.grh.dgid, attr->dest_qp_num, &why))
		umbra_hint(HINT_LOOPBACK_GID, "ibv_modify_qp: %s", why.text);
}
