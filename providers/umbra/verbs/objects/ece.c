// SPDX-License-Identifier: MIT
/* Enhanced connection establishment. The device has no option to agree on, so it accepts none. */
#include <errno.h>

#include "base/profile.h"
#include "runtime/log.h"
#include "verbs/context/adapter.h"
#include "verbs/objects/verbs.h"

int umbra_query_ece(struct ibv_qp *ibqp, struct ibv_ece *ece)
{
	if (umbra_require(ibqp->context, "ibv_query_ece", FEATURE_ECE))
		return EOPNOTSUPP;
	*ece = (struct ibv_ece){ .vendor_id = UMBRA_VENDOR_ID };
	return 0;
}

int umbra_set_ece(struct ibv_qp *ibqp, struct ibv_ece *ece)
{
	if (umbra_require(ibqp->context, "ibv_set_ece", FEATURE_ECE))
		return EOPNOTSUPP;
	if (ece->comp_mask)
		return umbra_refuse(EINVAL, "ibv_set_ece: comp_mask %#x is unknown",
				    ece->comp_mask);
	if (ece->vendor_id != UMBRA_VENDOR_ID)
		return umbra_refuse(EINVAL, "ibv_set_ece: vendor_id %#x is not the device's, %#x",
				    ece->vendor_id, UMBRA_VENDOR_ID);
	ece->options = 0;
	return 0;
}
