// SPDX-License-Identifier: MIT
#include "cli/common/ask.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/common/cli.h"
#include "runtime/settings.h"

/* A fabric that is up gets its daemon back. No other is started for a question. */
static int connect_tool(const struct umbra_fabric *fabric, int *fd, char *why, size_t why_len)
{
	struct fabric_settings settings;
	bool is_up = !settings_load(fabric->fd, &settings) && settings.is_up;
	char *daemon = is_up ? cli_part_path("umbrad") : NULL;
	int err = umbra_ctrl_connect_to(fabric, daemon, UMBRA_ROLE_TOOL, fd, why, why_len);

	free(daemon);
	return err;
}

enum answer ask_daemon(struct umbra_call *call)
{
	struct umbra_fabric fabric;
	char why[1024];
	int fd, err;

	err = umbra_fabric_open(&fabric, false, why, sizeof(why));
	if (!err) {
		err = connect_tool(&fabric, &fd, why, sizeof(why));
		umbra_fabric_close(&fabric);
	}
	if (err == ENOENT || err == ECONNREFUSED)
		return ANSWER_NO_DAEMON;
	if (err)
		return cli_fail(ANSWER_FAILED, "%s", why);
	err = umbra_ctrl_call(fd, call);
	close(fd);
	return err ? cli_fail(ANSWER_FAILED, "%s", call->why) : ANSWER_GIVEN;
}

bool ask_running_daemon(struct umbra_call *call)
{
	enum answer answer = ask_daemon(call);

	if (answer == ANSWER_NO_DAEMON)
		cli_fail(EXIT_FAILURE, "the daemon has exited");
	return answer == ANSWER_GIVEN;
}
