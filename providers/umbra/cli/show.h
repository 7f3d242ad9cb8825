/* SPDX-License-Identifier: MIT */
/* The daemon's tables. */
#ifndef UMBRA_CLI_SHOW_H
#define UMBRA_CLI_SHOW_H

#include "device/tool.h"

struct json_object;

/*
 * Returns an array of rows; or NULL, having printed why. Looking changes nothing: a fabric without
 * a directory or a daemon is an empty one.
 */
struct json_object *show_fetch(enum umbra_table table);

#endif
