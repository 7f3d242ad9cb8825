/* SPDX-License-Identifier: MIT */
/* What `umbra top` keeps of the daemon's tables: about a hundred bytes for each QP. */
#ifndef UMBRA_CLI_INSPECT_SAMPLE_H
#define UMBRA_CLI_INSPECT_SAMPLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct json_object;

#define SAMPLE_NAME_SIZE 12
#define SAMPLE_DEVICE_SIZE 20

/* As in the rows of `umbra show qp`. */
struct qp_sample {
	uint32_t qpn;
	uint32_t dest_qpn;
	uint32_t pid;
	uint32_t host;
	uint32_t sends;
	uint32_t recvs;
	uint32_t received;
	uint32_t cqes; /* pending in its CQs */
	uint32_t row; /* its place in the daemon's table */
	uint64_t messages;
	uint64_t bytes;
	uint64_t errors;
	uint64_t drops;
	char device[SAMPLE_DEVICE_SIZE];
	char type[SAMPLE_NAME_SIZE];
	char state[SAMPLE_NAME_SIZE];
	char waiting[SAMPLE_NAME_SIZE];
};

struct sample {
	uint64_t time;
	struct qp_sample *qps; /* each once, in the order of their numbers */
	size_t num_qps;
	struct json_object *clients; /* an array of rows */
};

/* Returns false, having printed why, if the daemon cannot be asked. Free @sample either way. */
bool sample_take(struct sample *sample);
void sample_free(struct sample *sample);

/* NULL if there is none. */
const struct qp_sample *sample_find_qp(const struct sample *sample, uint32_t qpn);

/* Zero for a member that is missing or null. */
uint64_t row_number(struct json_object *row, const char *name);

#endif
