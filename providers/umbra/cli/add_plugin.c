// SPDX-License-Identifier: MIT
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"

static int add_plugin(int argc, char **argv)
{
	const struct option options[] = { CLI_HELP_OPTION, { 0 } };
	int first = cli_parse(argc, argv, options, true);
	char self[PATH_MAX];
	char *script;
	int status;

	if (first == argc || !*argv[first])
		return cli_misuse("no libibverbs given");
	if (first + 1 < argc)
		return cli_misuse("unexpected argument '%s'", argv[first + 1]);
	if (!realpath("/proc/self/exe", self))
		return cli_fail(EXIT_FAILURE, "/proc/self/exe: %s", strerror(errno));
	*strrchr(self, '/') = '\0';

	script = cli_format("%s/" UMBRA_BIN_TO_LIBEXEC "/umbra/add-plugin", self);
	execl(script, script, argv[first], NULL);
	status = cli_fail(EXIT_FAILURE, "cannot run %s: %s", script, strerror(errno));
	free(script);
	return status;
}

const struct command add_plugin_command = {
	.name = "add-plugin",
	.arguments = "PREFIX|LIBRARY",
	.summary = "Build the provider for another libibverbs",
	.details =
		"Give the prefix that holds it, such as \"$CONDA_PREFIX\", or the library's file.\n"
		"This needs that library's headers, and a C compiler: CC, or else cc. The plugin\n"
		"goes into the installation if that is writable, and else into ~/.local/share.\n",
	.run = add_plugin,
};
