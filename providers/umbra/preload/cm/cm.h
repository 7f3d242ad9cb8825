/* SPDX-License-Identifier: MIT */
/* The connection manager's device node. Both functions return a positive errno. */
#ifndef UMBRA_PRELOAD_CM_CM_H
#define UMBRA_PRELOAD_CM_CM_H

#include <stddef.h>
#include <stdint.h>

/* Makes an event channel. Of @flags only O_CLOEXEC counts. */
int cm_open(int flags, int *fd);

/* Executes a command that was written to channel @fd, which has @inode. A wait can be cancelled. */
int cm_command(int fd, uint64_t inode, const void *buf, size_t len);

#endif
