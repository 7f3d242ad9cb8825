/* SPDX-License-Identifier: MIT */
/* The daemon inside a fuzz target, in a network namespace that has only loopback. */
#ifndef UMBRA_TESTS_FUZZ_RIG_H
#define UMBRA_TESTS_FUZZ_RIG_H

#include "proto/message.h"
#include "runtime/settings.h"

/* Exits with the status of a skipped test if there are no namespaces to be had. */
void rig_start(void);
void rig_start_with(const struct fabric_settings *settings);

/* One turn of the daemon's loop: it reads one message of each caller, and fires the timers. */
void rig_turn(void);

/* A connection that has not been greeted, and one that has. */
int rig_dial(void);
int rig_connect(enum umbra_role role);

/* Returns 0 with the daemon's @reply, EAGAIN if there was none, or EPIPE if it has hung up. */
int rig_call(int fd, uint32_t op, const void *body, size_t len, const int *fds,
	     unsigned int num_fds, struct umbra_message *reply);

/* How many descriptors are open, the daemon's among them, but for the heap's, which only grows. */
unsigned int rig_count_fds(void);

#endif
