/* SPDX-License-Identifier: MIT */
/* Open umad nodes: the daemon's side of proto/umad.h, which does the work of Linux's user_mad. */
#ifndef UMBRA_DAEMON_MAD_UMAD_H
#define UMBRA_DAEMON_MAD_UMAD_H

#include "umbrad/core/conn.h"

extern const struct conn_role umad_role;

/* From then on a device that is removed loses its open nodes. */
void umad_init(void);

#endif
