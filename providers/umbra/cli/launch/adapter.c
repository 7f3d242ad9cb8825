// SPDX-License-Identifier: MIT
/* --adapter. */
#include "adapters/builtin.h"
#include "cli/common/cli.h"
#include "cli/launch/configure.h"
#include "cli/launch/option.h"

static int take(const char *name)
{
	const struct adapter *adapter = adapter_find(name);

	if (!adapter)
		return cli_misuse("there is no adapter '%s'", name);
	configure_set_adapter(adapter);
	return 0;
}

const struct run_option adapter_option = {
	.name = "adapter",
	.argument = "NAME|FILE",
	.summary = "Imitate this adapter; see `umbra show adapters`",
	.take = take,
};
