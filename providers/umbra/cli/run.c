// SPDX-License-Identifier: MIT
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/enter.h"
#include "cli/program.h"

/* As env(1) and the shell have them. */
#define EXIT_NO_FABRIC 125
#define EXIT_CANNOT_EXECUTE 126
#define EXIT_NOT_FOUND 127

static int run(int argc, char **argv)
{
	const struct option options[] = { CLI_HELP_OPTION, { 0 } };
	char **command = argv + cli_parse(argc, argv, options, false);
	int err;

	if (!*command)
		return cli_misuse("no command given");
	if (!enter_fabric(getpid()))
		return EXIT_NO_FABRIC;

	execvp(*command, command);
	err = errno;
	/* A directory in PATH that cannot be searched gives EACCES, whatever the name. */
	if (!strchr(*command, '/') && !program_exists(*command))
		return cli_fail(EXIT_NOT_FOUND, "%s: command not found", *command);
	return cli_fail(err == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE, "%s: %s", *command,
			strerror(err));
}

const struct command run_command = {
	.name = "run",
	.arguments = "[--] COMMAND...",
	.summary = "Run a command with the device",
	.details = "The command takes umbra's place, so its PID, signals and exit status are its\n"
		   "own. Its children see the device too.\n",
	.run = run,
};
