/* SPDX-License-Identifier: MIT */
/* The argument of --adapter. */
#ifndef UMBRA_CLI_LAUNCH_ADAPTER_H
#define UMBRA_CLI_LAUNCH_ADAPTER_H

#include "base/adapter.h"

/* @name is that of a built-in profile, or else a file's. Returns 0 or, having printed why, an exit status. */
int adapter_open(const char *name, struct adapter *adapter);

#endif
