/* SPDX-License-Identifier: MIT */
/*
 * A short cut through the engine for the commonest request: a small send from one buffer into one
 * buffer, on a connection that has just worked. It remembers what the long way looked up and
 * checked, and only compares state words. Whatever it cannot do, it leaves untouched.
 */
#ifndef UMBRA_DEVICE_EXPRESS_H
#define UMBRA_DEVICE_EXPRESS_H

#include "device/cq.h"
#include "device/step.h"

/* Private to one process, and used only by the holder of the send queue. Starts zeroed. */
struct route {
	uint64_t state; /* of the QP, while this holds */
	uint64_t peer_state;
	struct shm_qp *peer;
	struct wq_view sq;
	struct wq_view peer_rq;
	struct cq_target cq;
	struct cq_target peer_cq;
	uint32_t mtu; /* the smaller of the two */
	struct key_memo key;
	struct key_memo peer_key;
};

/* Follows a step that succeeded the long way. */
void express_learn(struct step *step, struct shm_qp *qp, uint64_t state, struct route *route);

/* Executes the first request of the queue, or returns false. */
bool express_send(struct step *step, struct shm_qp *qp, uint64_t state, struct route *route,
		  enum outcome *outcome);

#endif
