/* SPDX-License-Identifier: MIT */
/* The daemon's tables. */
#ifndef UMBRA_CLI_INSPECT_FETCH_H
#define UMBRA_CLI_INSPECT_FETCH_H

#include <stdbool.h>

#include "cli/inspect/table.h"
#include "proto/tool.h"

/*
 * Sets @rows, which are read from a file as they are needed; or returns false, having printed why.
 * Looking changes nothing: a fabric without a directory or a daemon is an empty one.
 */
bool show_fetch(enum umbra_table table, struct rows *rows);

/* For struct rows. So has a fabric whose settings cannot be read. */
bool fabric_has_one_port(void);

/* Frees the rows of a show_fetch() that succeeded. */
void show_release(struct rows *rows);

#endif
