/* SPDX-License-Identifier: MIT */
/* The requester half: executes the first request of a send queue, a step at a time. */
#ifndef UMBRA_DEVICE_REQUESTER_H
#define UMBRA_DEVICE_REQUESTER_H

#include "device/cq.h"
#include "device/request.h"

/*
 * The caller holds the send queue, which is not empty, and has seen the QP in @state. STEP_OK means
 * progress: the request is complete once sq.done has moved.
 */
enum outcome requester_step(struct step *step, struct shm_qp *qp, uint64_t state);

/* Reads the request at @pos into @msg, checks its local keys, and sets the step's guards. */
enum outcome requester_load(struct step *step, struct shm_qp *qp, uint64_t state, uint32_t pos,
			    struct request_msg *msg);

/* Logs that an unreliable request of @length bytes is lost, for the reason in step->why. */
void requester_note_loss(struct step *step, const struct request_msg *msg, uint32_t length);

/* Completes the first request, which has been executed, in @cq unless that is NULL. */
enum outcome requester_finish(struct step *step, struct shm_qp *qp, uint64_t state,
			      struct cq_target *cq, uint32_t length, uint32_t packets);

#endif
