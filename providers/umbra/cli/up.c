// SPDX-License-Identifier: MIT
/* `umbra up` and `umbra down`. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/common/ask.h"
#include "cli/launch/configure.h"
#include "cli/launch/enter.h"
#include "cli/launch/option.h"
#include "cli/launch/upgrade.h"
#include "proto/tool.h"

static const struct run_option *const up_options[] = {
	&adapter_option, &devices_option, &hosts_option, &lasting_wire_option, NULL,
};

static void print_options(void)
{
	options_print(up_options);
}

static bool given[MAX_RUN_OPTIONS];

static bool make_up(void)
{
	struct umbra_call call = { .op = UMBRA_TOOL_UP };
	size_t started;

	return !options_start(up_options, given, &started) && ask_running_daemon(&call);
}

static int up(int argc, char **argv)
{
	int status = options_take(argc, argv, up_options, true, given);

	if (status)
		return status;
	cli_refuse_extra(argv[optind]);
	return enter_fabric_for_up(make_up) ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct subcommand up_command = {
	.name = "up",
	.arguments = "[OPTION...]",
	.summary = "Start a fabric that lasts until `umbra down`",
	.details = "`umbra run` and `umbra env` then join it.\n",
	.print_more = print_options,
	.run = up,
};

static bool stop_daemon(const struct umbra_fabric *fabric)
{
	uint32_t num_contexts;
	struct umbra_call call = { .op = UMBRA_TOOL_DOWN, CALL_OUT(num_contexts) };
	int fd, err = upgrade_connect(fabric, NULL, &fd, call.why, sizeof(call.why));

	if (err == ECONNREFUSED)
		return true;
	if (!err) {
		err = umbra_ctrl_call(fd, &call);
		close(fd);
	}
	if (err)
		return cli_fail(false, "%s", call.why);
	if (num_contexts)
		cli_fail(EXIT_SUCCESS, "%u open context%s lost the device", num_contexts,
			 num_contexts == 1 ? " has" : "s have");
	return true;
}

static int take_down(const struct umbra_fabric *fabric)
{
	const struct fabric_settings fresh = settings_default();
	struct fabric_settings settings;

	if (settings_load(fabric->fd, &settings) != EPROTONOSUPPORT && !settings.is_up)
		return cli_fail(EXIT_SUCCESS, "no fabric is up in %s", fabric->path);
	if (!stop_daemon(fabric) || !configure_afresh(fabric, &fresh))
		return EXIT_FAILURE;
	/* The programs that have locked this file are no users of the next fabric. */
	unlinkat(fabric->fd, UMBRA_FABRIC_USERS, 0);
	return EXIT_SUCCESS;
}

static int down(int argc, char **argv)
{
	const struct option options[] = { CLI_HELP_OPTION, { 0 } };
	struct umbra_fabric fabric;
	int err, lock, status;
	char why[1024];

	cli_refuse_extra(argv[cli_parse(argc, argv, options, true)]);
	err = umbra_fabric_open(&fabric, false, why, sizeof(why));
	if (err == ENOENT)
		return cli_fail(EXIT_SUCCESS, "no fabric is up");
	if (err)
		return cli_fail(EXIT_FAILURE, "%s", why);
	lock = configure_lock(&fabric);
	status = lock < 0 ? EXIT_FAILURE : take_down(&fabric);
	if (lock >= 0)
		close(lock);
	umbra_fabric_close(&fabric);
	return status;
}

const struct subcommand down_command = {
	.name = "down",
	.arguments = "",
	.summary = "End the fabric that `umbra up` has started",
	.details = "Programs that still run in it lose their devices.\n",
	.run = down,
};
