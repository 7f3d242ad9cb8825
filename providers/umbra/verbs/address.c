// SPDX-License-Identifier: MIT
#include "verbs/address.h"

#include <errno.h>

#include "device/gid.h"

int umbra_check_address(struct umbra_context *ctx, const char *verb, const struct ibv_ah_attr *attr)
{
	uint32_t index = attr->grh.sgid_index;

	if (attr->port_num != UMBRA_PORT)
		return umbra_refuse(EINVAL, "%s: ah_attr.port_num is %u, and the only port is %u",
				    verb, attr->port_num, UMBRA_PORT);
	if (!attr->is_global)
		return umbra_refuse(EINVAL,
				    "%s: ah_attr.is_global is 0, but RoCE needs a GID: set it and "
				    "ah_attr.grh (often the option -g 0 or -x 0)",
				    verb);
	if (index >= UMBRA_GID_TABLE_LEN || gid_is_zero(gid_load(&ctx->node->fabric->gids[index])))
		return umbra_refuse(
			index >= UMBRA_GID_TABLE_LEN ? EINVAL : ENODATA,
			"%s: ah_attr.grh.sgid_index is %u, and the port has no such GID", verb,
			index);
	if (gid_is_zero(attr->grh.dgid))
		return umbra_refuse(EINVAL, "%s: ah_attr.grh.dgid is zero", verb);
	return 0;
}
