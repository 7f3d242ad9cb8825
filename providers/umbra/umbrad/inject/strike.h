/* SPDX-License-Identifier: MIT */
/*
 * A strike takes a fault to each port, id and object that it concerns, and after an outage's end
 * gives the ports back. That grows with the fabric, so it is a job, and may outlast its fault.
 */
#ifndef UMBRA_DAEMON_INJECT_STRIKE_H
#define UMBRA_DAEMON_INJECT_STRIKE_H

#include "umbrad/core/job.h"
#include "umbrad/objects/qp.h"
#include "umbrad/objects/walk.h"

/* Starts zeroed. The caller sets the first members, and reads the counts once done() is called. */
struct strike {
	const struct fault_spec *spec;
	uint64_t bit; /* of the fault's slot */
	void (*hit_qp)(struct strike *strike, struct qp *qp); /* for FAULT_QP_ERROR */
	void (*done)(struct strike *strike); /* each time that nothing is left to do */

	unsigned int num_contexts, num_ids; /* that have been told */

	struct job job;
	struct port_event event; /* under way, if it has a port */
	struct walk walk;
	unsigned int next_taken, next_returned; /* indices of ports */
	bool has_walked;
	bool is_over;
};

/* An outage silences all its ports before this returns. */
void strike_begin(struct strike *strike);

/* For an outage that has begun. */
void strike_end(struct strike *strike);

static inline bool strike_is_busy(const struct strike *strike)
{
	return strike->job.queued;
}

#endif
