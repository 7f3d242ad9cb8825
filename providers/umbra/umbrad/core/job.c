// SPDX-License-Identifier: MIT
#include "umbrad/core/job.h"

#include "base/util.h"
#include "umbrad/core/loop.h"

/* These are counted, not timed, so that a short job is done at once on a busy machine too. */
#define FIRST_STEPS 128

/* Of each turn of the loop, for all jobs together. */
#define SLICE_NS 250000

static void take_turn(struct loop_timer *timer);

static TAILQ_HEAD(, job) jobs = TAILQ_HEAD_INITIALIZER(jobs);
static struct loop_timer next_turn = { .expired = take_turn };

void job_cancel(struct job *job)
{
	if (job->queued)
		TAILQ_REMOVE(&jobs, job, link);
	job->queued = false;
}

void job_queue(struct job *job)
{
	if (!job->queued)
		TAILQ_INSERT_TAIL(&jobs, job, link);
	job->queued = true;
	if (!next_turn.pending)
		loop_timer_set(&next_turn, 0);
}

/* Runs @job for @min_steps, and beyond them until @deadline. */
static void run(struct job *job, unsigned int min_steps, uint64_t deadline)
{
	job_cancel(job);
	for (unsigned int steps = 1; job->step(job); steps++) {
		if (steps >= min_steps && umbra_now() >= deadline) {
			job_queue(job);
			return;
		}
	}
	if (job->done)
		job->done(job);
}

static void take_turn(struct loop_timer *timer)
{
	uint64_t deadline = umbra_now() + SLICE_NS;

	while (!TAILQ_EMPTY(&jobs)) {
		run(TAILQ_FIRST(&jobs), 1, deadline);
		if (umbra_now() >= deadline)
			break;
	}
	if (!TAILQ_EMPTY(&jobs))
		loop_timer_set(timer, 0);
}

void job_start(struct job *job)
{
	run(job, FIRST_STEPS, 0);
}

void job_finish_all(void)
{
	while (!TAILQ_EMPTY(&jobs))
		run(TAILQ_FIRST(&jobs), 1, UINT64_MAX);
}
