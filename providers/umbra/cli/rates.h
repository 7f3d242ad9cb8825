/* SPDX-License-Identifier: MIT */
/* The figures of `umbra top`: what has happened between two samples of the daemon's tables. */
#ifndef UMBRA_CLI_RATES_H
#define UMBRA_CLI_RATES_H

#include <stdbool.h>
#include <stdint.h>

struct json_object;

/* Each table is an object that has the rows under their numbers. */
struct sample {
	uint64_t time;
	struct json_object *qps, *cqs, *clients;
};

/* Returns false, having printed why, if the daemon cannot be asked. */
bool sample_take(struct sample *sample);
void sample_free(struct sample *sample);

/* These return arrays of rows, the busiest first. */
struct json_object *rates_of_qps(const struct sample *before, const struct sample *after);
struct json_object *rates_of_processes(const struct sample *after, struct json_object *qps);

/* Zero for a member that is missing or null. */
uint64_t row_number(struct json_object *row, const char *name);

#endif
