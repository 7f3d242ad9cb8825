/* SPDX-License-Identifier: MIT */
/* Requests to a daemon that already runs. */
#ifndef UMBRA_CLI_COMMON_ASK_H
#define UMBRA_CLI_COMMON_ASK_H

#include <stdbool.h>

#include "proto/ctrl.h"

enum answer {
	ANSWER_GIVEN,
	ANSWER_NO_DAEMON, /* nor is a directory or a daemon made */
	ANSWER_FAILED, /* and the reason has been printed */
};

/* Makes @call as a tool, on a connection of its own. */
enum answer ask_daemon(struct umbra_call *call);

/* The same in a fabric that has been entered. Returns false, having printed why, without an answer. */
bool ask_running_daemon(struct umbra_call *call);

#endif
