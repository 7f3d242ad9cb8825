/* SPDX-License-Identifier: MIT */
/* Making way for this build's daemon. */
#ifndef UMBRA_CLI_LAUNCH_UPGRADE_H
#define UMBRA_CLI_LAUNCH_UPGRADE_H

#include "runtime/fabric.h"

/*
 * Connects as umbra_ctrl_connect_to() does for a tool. A daemon of another build is first made to
 * exit, if nobody uses it. No signal is sent.
 */
int upgrade_connect(const struct umbra_fabric *fabric, const char *daemon, int *fd, char *why,
		    size_t why_len);

/* Whether a program has the preload library, even if it has yet to open a device. */
bool upgrade_has_users(const struct umbra_fabric *fabric);

/* In a shell from `umbra env` this process is such a program, until it calls this. */
void upgrade_drop_own_use(const struct umbra_fabric *fabric);

#endif
