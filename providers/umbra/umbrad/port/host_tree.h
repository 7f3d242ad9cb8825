/* SPDX-License-Identifier: MIT */
/* Writes a host's sysfs tree when a program first runs there, so that an idle host costs no files. */
#ifndef UMBRA_DAEMON_PORT_HOST_TREE_H
#define UMBRA_DAEMON_PORT_HOST_TREE_H

#include "umbrad/core/conn.h"

/* Serves UMBRA_TOOL_ENTER_HOST, and replies once the tree is whole. */
int host_tree_request(struct request *req);

/* Starts a job that writes what the trees of the hosts after the first lack, and watches them. */
int host_trees_restore(void);

#endif
