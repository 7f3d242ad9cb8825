/* SPDX-License-Identifier: MIT */
/* How long the daemon lives: while someone uses the fabric or may, and its directory is there. */
#ifndef UMBRA_DAEMON_LIFE_H
#define UMBRA_DAEMON_LIFE_H

#include <sys/types.h>

#include "device/fabric.h"

/* The daemon's own fabric, open before anything else starts. UMBRA_DIR holds its path too. */
extern struct umbra_fabric daemon_fabric;

/* Called once the socket is bound. From then on the loop stops when the time has come. */
int life_init(void);

/* The daemon is not idle between these two. */
void life_hold(void);
void life_release(void);

/* Holds the daemon until process @pid, behind @pidfd, exits. On success it owns @pidfd. */
int life_follow(pid_t pid, int pidfd);

#endif
