/* SPDX-License-Identifier: MIT */
/*
 * Work that grows with the number of objects. It is done in small steps, for a fraction of a
 * millisecond in each turn of the loop, so that it delays nothing else.
 */
#ifndef UMBRA_DAEMON_CORE_JOB_H
#define UMBRA_DAEMON_CORE_JOB_H

#include <stdbool.h>
#include <sys/queue.h>

struct job {
	bool (*step)(struct job *job); /* returns false once nothing is left to do */
	void (*done)(struct job *job); /* optional; may free the job, or start it again */
	bool queued;
	TAILQ_ENTRY(job) link;
};

/*
 * Takes the first steps at once, so a short job is done when this returns. Jobs that are not take
 * turns. One that is under way only gets those steps in addition. Not for use in @job's own step.
 */
void job_start(struct job *job);

/* The same with no step before the loop's next turn: for a job whose steps take long. */
void job_queue(struct job *job);

/* No step follows, nor done(). Harmless if @job is not under way. Not for use in its own step. */
void job_cancel(struct job *job);

/* Takes every job to its end, for a caller that does not run the loop. */
void job_finish_all(void);

#endif
