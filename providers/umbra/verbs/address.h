/* SPDX-License-Identifier: MIT */
#ifndef UMBRA_VERBS_ADDRESS_H
#define UMBRA_VERBS_ADDRESS_H

#include "verbs/context.h"

int umbra_check_address(struct umbra_context *ctx, const char *verb,
			const struct ibv_ah_attr *attr);

#endif
