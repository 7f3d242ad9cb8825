/* SPDX-License-Identifier: MIT */
/* The port's counters: the sums of its QPs' counters, past and present. */
#ifndef UMBRA_DAEMON_COUNTERS_H
#define UMBRA_DAEMON_COUNTERS_H

struct json_object;
struct shm_qp;

/* Keeps the counts of a QP that is being destroyed. */
void counters_retire_qp(struct shm_qp *qp);

/* Appends the port's row to the array @rows. */
void counters_show(struct json_object *rows);

#endif
