/* SPDX-License-Identifier: MIT */
/*
 * This process's notes on its ids, which let it see them out after the daemon has died. A channel
 * is named by its inode. The caller serializes.
 */
#ifndef UMBRA_PRELOAD_CM_IDS_H
#define UMBRA_PRELOAD_CM_IDS_H

#include "proto/cm.h"

/* Follows a command that has succeeded. */
void cm_ids_note(const struct cm_request *req, const struct cm_reply *reply);

/* Stands in for a dead daemon: each id gets DEVICE_REMOVAL, and only tearing down succeeds. */
void cm_ids_answer(const struct cm_request *req, struct cm_reply *reply);

#endif
