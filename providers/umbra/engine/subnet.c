// SPDX-License-Identifier: MIT
#include "engine/subnet.h"

enum outcome subnet_route(struct step *step, struct request_msg *msg, uint16_t dlid,
			  union ibv_gid dgid)
{
	struct shm_fabric *fabric = step->view->fabric;

	msg->to_port = port_with_lid(fabric, dlid);
	if (!dlid)
		return step_wait(
			step, STEP_NO_ANSWER,
			"ah_attr.dlid is 0, but InfiniBand needs the LID of the peer's port, "
			"with a GID or without");
	if (!msg->to_port)
		return step_wait(step, STEP_NO_ANSWER, "no port has LID %u (ah_attr.dlid)", dlid);
	if (msg->framing == FRAMING_IB_GLOBAL && !gid_equal(port_gid(msg->to_port, 0), dgid))
		return step_wait(step, STEP_NO_ANSWER, "the port with LID %u has GID %s, not %s",
				 dlid, gid_text(port_gid(msg->to_port, 0)).text,
				 gid_text(dgid).text);
	return STEP_OK;
}

void subnet_count_violation(const struct request_msg *msg, _Atomic uint32_t *counter)
{
	if (msg->from->sq.wait != SQ_WAIT_ANSWER)
		++*counter;
}

enum outcome subnet_admit(struct step *step, const struct request_msg *msg, struct shm_qp *to)
{
	struct shm_fabric *fabric = step->view->fabric;
	uint16_t slid = request_slid(fabric, msg);
	uint16_t ours = pkey_at(fabric, msg->from->pkey_index);
	uint16_t theirs = pkey_at(fabric, to->pkey_index);

	if (!pkeys_match(ours, theirs)) {
		subnet_count_violation(msg, &port_at(fabric, to->port)->bad_pkeys);
		return step_wait(
			step, STEP_NO_ANSWER,
			"the peer, QP %#x, has P_Key %#06x and we have %#06x: both must be "
			"in one partition, and one a full member",
			msg->to_qpn, theirs, ours);
	}
	if (to->type != IBV_QPT_UD && to->dlid != slid)
		return step_wait(step, STEP_NO_ANSWER,
				 "the peer, QP %#x, expects LID %u, but ours is %u", msg->to_qpn,
				 to->dlid, slid);
	return STEP_OK;
}
