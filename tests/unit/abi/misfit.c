// SPDX-License-Identifier: MIT
/* The verbs of a plugin that must never get as far as opening a device. */
#include <stdlib.h>

#include "abi/plugin.h"

static struct verbs_context *open_context(struct ibv_device *device, int cmd_fd, bool is_import)
{
	abort();
}

static __attribute__((constructor)) void register_provider(void)
{
	abi_register(open_context);
}
