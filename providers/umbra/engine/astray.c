// SPDX-License-Identifier: MIT
#include "engine/astray.h"

#include "engine/datagram.h"
#include "shm/reach.h"

static void explain(struct step *step, const struct request_msg *msg)
{
	struct shm_fabric *fabric = step->view->fabric;
	bool is_datagram = msg->from->type == IBV_QPT_UD;
	union ibv_gid sgid = is_datagram ? datagram_sgid(fabric, msg) : gid_load(&msg->from->sgid);
	union ibv_gid dgid = is_datagram ? datagram_dgid(&msg->wqe) : gid_load(&msg->from->dgid);
	struct reach_text why;

	if (reach_lacks_wire(fabric, port_at(fabric, msg->from->port), sgid, dgid, &why)) {
		step_say(step, "%s", why.text);
	} else if (reach_is_foreign_loopback(step->view, dgid, msg->to_qpn, &why)) {
		step_say(step, "%s", why.text);
		/* Only now does a datagram name its QP. */
		umbra_hint(HINT_LOOPBACK_GID, "%s", why.text);
	} else {
		step_say(step,
			 "there is no QP %#x: the number is wrong, or the peer has destroyed it or "
			 "exited",
			 msg->to_qpn);
	}
}

enum outcome request_astray(struct step *step, const struct request_msg *msg)
{
	if (step->explain)
		explain(step, msg);
	return STEP_NO_ANSWER;
}
