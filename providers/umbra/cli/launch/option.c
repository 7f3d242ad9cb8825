// SPDX-License-Identifier: MIT
#include "cli/launch/option.h"

#include <assert.h>
#include <stdlib.h>

#include "cli/common/cli.h"

void options_print(const struct run_option *const *options)
{
	for (size_t i = 0; options[i]; i++) {
		const struct run_option *option = options[i];
		char *form =
			!option->argument ? cli_format("%s", option->name) :
			option->optional  ? cli_format("%s[=%s]", option->name, option->argument) :
					    cli_format("%s %s", option->name, option->argument);

		printf("%s  --%-20s %s\n", i ? "" : "\n", form, option->summary);
		free(form);
	}
}

int options_take(int argc, char **argv, const struct run_option *const *options, bool anywhere,
		 bool given[MAX_RUN_OPTIONS])
{
	struct option forms[MAX_RUN_OPTIONS + 2] = { CLI_HELP_OPTION };
	int value, status = 0;

	for (int i = 0; options[i]; i++) {
		assert(i < MAX_RUN_OPTIONS);
		forms[i + 1].name = options[i]->name;
		forms[i + 1].val = CLI_FIRST_OPTION + i;
		if (options[i]->argument)
			forms[i + 1].has_arg =
				options[i]->optional ? optional_argument : required_argument;
	}
	while (!status && (value = cli_next_option(argc, argv, forms, anywhere)) != -1) {
		const struct run_option *option = options[value - CLI_FIRST_OPTION];

		given[value - CLI_FIRST_OPTION] = true;
		if (option->take)
			status = option->take(optarg);
	}
	for (int i = 0; !status && options[i]; i++)
		if (given[i] && options[i]->check)
			status = options[i]->check();
	return status;
}

int options_start(const struct run_option *const *options, const bool given[MAX_RUN_OPTIONS],
		  size_t *started)
{
	for (*started = 0; options[*started]; ++*started) {
		const struct run_option *option = options[*started];
		int status = given[*started] && option->start ? option->start() : 0;

		if (status)
			return status;
	}
	return 0;
}
