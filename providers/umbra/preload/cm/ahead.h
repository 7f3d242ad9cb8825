/* SPDX-License-Identifier: MIT */
/*
 * Keeps the answers that the daemon has sent ahead, for the few ids that were used last. Any thread
 * or signal handler may look for an answer at any time; the caller serializes the rest.
 */
#ifndef UMBRA_PRELOAD_CM_AHEAD_H
#define UMBRA_PRELOAD_CM_AHEAD_H

#include <stdbool.h>

#include "proto/cm.h"

/*
 * Follows each new connection to the daemon, with the file of its revisions, which stays the
 * caller's. Without one, @file is -1 and the daemon answers everything.
 */
void cm_ahead_reset(int file);

/* For the child, which lacks the thread that may have been looking. */
void cm_ahead_after_fork(void);

/* Follows every reply of the daemon's. */
void cm_ahead_keep(const struct cm_request *req, const struct cm_reply *reply);

/* Returns false if the daemon has to answer. */
bool cm_ahead_answer(const struct cm_request *req, struct cm_reply *reply);

#endif
