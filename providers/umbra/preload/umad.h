/* SPDX-License-Identifier: MIT */
/* The nodes for management datagrams. Functions that return an int return a positive errno. */
#ifndef UMBRA_PRELOAD_UMAD_H
#define UMBRA_PRELOAD_UMAD_H

#include <stdbool.h>
#include <stddef.h>

#include "proto/umad.h"

/* Makes the file that stands for the open node of this host's @device. */
int umad_open(unsigned int device, int flags, int *fd);

/* Each does what the kernel's user_mad would for the call of that name. */
int umad_write(int fd, const void *buf, size_t len);
int umad_ioctl(int fd, unsigned long request, void *arg);
int umad_read(int fd, void *buf, size_t len, size_t *got);

/* Whether this process has ever opened such a node. */
bool umad_is_in_use(void);

#endif
