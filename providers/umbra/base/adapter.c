// SPDX-License-Identifier: MIT
#include "base/adapter.h"

const struct adapter default_adapter = {
	.name = "umbra",
	.device_prefix = "umbra",
	.gid_layout = GIDS_ADDRESSES,
};
