/* SPDX-License-Identifier: MIT */
/* --wire, which `umbra run` and `umbra env` share. */
#ifndef UMBRA_CLI_WIRE_H
#define UMBRA_CLI_WIRE_H

#include "cli/run.h"

extern const struct run_option wire_option;

#endif
