// SPDX-License-Identifier: MIT
/* `umbra ssh`, by which launchers start programs on a fabric's hosts. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/launch/enter.h"
#include "cli/launch/supervise.h"

/* ssh's status for a failure of its own. */
#define EXIT_SSH 255

/* Those of ssh's options that only say how to connect and log in, and so mean nothing here. */
#define IGNORED_OPTIONS "46AaCKkqTtvXxYb:c:e:F:i:l:m:o:p:S:"

/* Leaves optind at the next operand. Returns 0, or the status to exit with. */
static int take_options(int argc, char **argv)
{
	const struct option options[] = { CLI_HELP_OPTION, { 0 } };
	int letter;

	opterr = 0;
	while ((letter = getopt_long(argc, argv, "+:hn" IGNORED_OPTIONS, options, NULL)) != -1) {
		if (letter == 'h')
			cli_exit_with_help();
		if (letter == ':')
			return cli_misuse("option '-%c' needs an argument", optopt);
		if (letter == '?')
			return optopt ? cli_misuse("ssh's option '-%c' has no meaning here",
						   optopt) :
					cli_misuse("unknown option '%s'", argv[optind - 1]);
		if (letter == 'n' && !freopen("/dev/null", "r", stdin))
			return cli_fail(EXIT_SSH, "cannot open /dev/null");
	}
	return 0;
}

/* As ssh does it: launchers quote their words for the shell at the other end. */
static char *join_words(char **words)
{
	char *line = cli_format("%s", *words);

	while (*++words) {
		char *longer = cli_format("%s %s", line, *words);

		free(line);
		line = longer;
	}
	return line;
}

/* Launchers write for the shell of the user's account, which for `nobody` runs nothing. */
static char *find_shell(void)
{
	char *shell = getenv("SHELL");

	if (!shell || access(shell, X_OK) || !strcmp(basename(shell), "nologin") ||
	    !strcmp(basename(shell), "false"))
		return "/bin/sh";
	return shell;
}

static int ssh(int argc, char **argv)
{
	char *command[] = { find_shell(), NULL, NULL, NULL };
	int status = take_options(argc, argv);
	const char *host, *at;

	if (status)
		return status;
	if (optind == argc)
		return cli_misuse("no host given");
	host = argv[optind];

	/* Options may follow the host too. */
	argc -= optind;
	argv += optind;
	optind = 0;
	status = take_options(argc, argv);
	if (status)
		return status;

	at = strrchr(host, '@');
	enter_name_host(at ? at + 1 : host);
	if (!enter_fabric(getpid()))
		return EXIT_SSH;
	if (optind < argc) {
		command[1] = "-c";
		command[2] = join_words(argv + optind);
	}
	status = exec_command(command);
	free(command[2]);
	return status;
}

const struct subcommand ssh_command = {
	.name = "ssh",
	.arguments = "[OPTION...] [USER@]HOST [COMMAND...]",
	.summary = "Run a shell command on a host of the fabric, in place of ssh",
	.details =
		"HOST is a name or an address from `umbra show hosts`. The command keeps the\n"
		"user, the environment and the working directory. -n closes its input; ssh's\n"
		"options for connecting and logging in are ignored. " SSH_PROGRAM " is the same,\n"
		"for launchers that want one word.\n",
	.run = ssh,
};
