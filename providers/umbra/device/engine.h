/* SPDX-License-Identifier: MIT */
/*
 * The engine executes send queues. A posting thread runs it at once; a request that must wait stays
 * in the ring for later posts and polls, with the daemon's timers as the backstop.
 */
#ifndef UMBRA_DEVICE_ENGINE_H
#define UMBRA_DEVICE_ENGINE_H

#include "device/qp.h"

enum engine_result {
	ENGINE_IDLE, /* nothing is left that could run */
	ENGINE_BUSY, /* another thread is running the queue, and will see what was posted */
	ENGINE_WAITING, /* the first request must be retried: see sq.wait */
	ENGINE_MORE, /* the steps ran out */
};

struct route;

/*
 * Runs the send queue of @qp for up to @max_steps. The caller keeps @qp from being destroyed.
 * @route is its process's memory of the connection, or NULL.
 */
enum engine_result engine_run(struct node *node, struct shm_qp *qp, struct route *route,
			      unsigned int max_steps);

/* Whether the queue has requests, and a state in which they execute. */
bool engine_has_work(struct shm_qp *qp);

#endif
