// SPDX-License-Identifier: MIT
#include "adapters/builtin.h"

#include <string.h>

#include "base/util.h"

static const struct adapter adapters[] = {
	{ "connectx-ib", "mlx5_", GIDS_INFINIBAND },
	{ "connectx-roce", "mlx5_", GIDS_ROCE_V1_AND_V2 },
	{ "e810", "irdma", GIDS_ROCE_V2 },
	{ "rxe", "rxe", GIDS_ROCE_V2 },
};

const struct adapter *adapter_find(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(adapters); i++)
		if (!strcmp(name, adapters[i].name))
			return &adapters[i];
	return !strcmp(name, default_adapter.name) ? &default_adapter : NULL;
}
