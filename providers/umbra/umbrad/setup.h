/* SPDX-License-Identifier: MIT */
/* Puts the daemon's layers together. */
#ifndef UMBRA_DAEMON_SETUP_H
#define UMBRA_DAEMON_SETUP_H

#include "runtime/settings.h"
#include "umbrad/core/conn.h"

/* What serves each kind of connection: for conn_listen(). */
extern const struct conn_role *const daemon_roles[UMBRA_ROLE_COUNT];

/* Makes the shared memory and the device. Called once, after loop_init(). Returns a positive errno. */
int daemon_setup(const struct fabric_settings *settings, uint64_t node_guid);

#endif
