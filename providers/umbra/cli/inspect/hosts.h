/* SPDX-License-Identifier: MIT */
/* The rows of `umbra show hosts`, which follow from the fabric's settings. */
#ifndef UMBRA_CLI_INSPECT_HOSTS_H
#define UMBRA_CLI_INSPECT_HOSTS_H

struct json_object;

/* Returns a new array, or NULL, having printed why. */
struct json_object *hosts_fetch(void);

#endif
