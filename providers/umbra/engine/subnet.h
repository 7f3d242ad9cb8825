/* SPDX-License-Identifier: MIT */
/* What InfiniBand's switch and ports do with a packet before a QP sees it. */
#ifndef UMBRA_ENGINE_SUBNET_H
#define UMBRA_ENGINE_SUBNET_H

#include "engine/request.h"

/*
 * Sets msg->to_port to the port with @dlid. Yields STEP_NO_ANSWER if there is none, or if the packet
 * has a GRH and @dgid is not that port's.
 */
enum outcome subnet_route(struct step *step, struct request_msg *msg, uint16_t dlid,
			  union ibv_gid dgid);

/* STEP_NO_ANSWER unless QP @to shares a partition with the sender, and expects its LID. */
enum outcome subnet_admit(struct step *step, const struct request_msg *msg, struct shm_qp *to);

/* Adds to one of a port's counters of violations, once however often the request is tried. */
void subnet_count_violation(const struct request_msg *msg, _Atomic uint32_t *counter);

#endif
