// SPDX-License-Identifier: MIT
#include "engine/request.h"

enum outcome request_copy_failed(struct step *step, enum copy_result result)
{
	switch (result) {
	case COPY_AGAIN:
		return STEP_AGAIN;
	case COPY_GONE:
		return step_wait(step, STEP_NO_ANSWER, "the peer has exited");
	case COPY_NO_RESOURCE:
		return step_wait(step, STEP_NO_RESOURCE, "the peer's memory is out of reach");
	default:
		return step_fail(step, IBV_WC_LOC_PROT_ERR,
				 "a local buffer is registered but not mapped");
	}
}

void request_note_loss(struct step *step, const struct request_msg *msg, uint32_t length,
		       enum outcome outcome)
{
	msg->from->sq.drops++;
	msg->from->sq.starved += outcome == STEP_NO_RECEIVE;
	umbra_warn_at(qp_log_port(step->view->fabric, msg->from),
		      "QP %#x: %s of %u bytes was dropped: %s", msg->from_qpn, msg->op->name,
		      length, step->why);
}
