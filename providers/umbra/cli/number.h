/* SPDX-License-Identifier: MIT */
/* Numbers on the command line. */
#ifndef UMBRA_CLI_NUMBER_H
#define UMBRA_CLI_NUMBER_H

#include <stdint.h>

/* Reads the argument of @option. Returns 0, or what cli_misuse() does. */
int cli_number(const char *option, const char *text, uint64_t min, uint64_t max, uint64_t *number);

#endif
