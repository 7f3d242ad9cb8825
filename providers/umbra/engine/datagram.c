// SPDX-License-Identifier: MIT
#include "engine/datagram.h"

#include "engine/astray.h"
#include "engine/fault.h"
#include "engine/subnet.h"

/* mlx5 reports the kind of header in the completion's sl, and UCX has come to read it there. */
#define SL_IPV6 1
#define SL_IPV4 2

void datagram_build_header(uint8_t header[GRH_BYTES], const struct wqe_path *path,
			   union ibv_gid sgid, union ibv_gid dgid, uint32_t payload)
{
	struct ip_fields fields = {
		.sgid = sgid,
		.dgid = dgid,
		.flow_label = path->flow_label,
		.payload = payload,
		.traffic_class = path->traffic_class,
		.hop_limit = path->hop_limit,
	};
	struct ibv_grh grh;

	if (path->framing == FRAMING_ROCE_V2) {
		grh_build(header, &fields);
		return;
	}
	fields.payload -= UDP_BYTES;
	grh = grh_of(&fields);
	memcpy(header, &grh, sizeof(grh));
}

void datagram_add_header(struct request_msg *msg, union ibv_gid sgid, union ibv_gid dgid)
{
	datagram_build_header(msg->header, &msg->wqe.path, sgid, dgid,
			      datagram_payload(msg->op->recv_flags, msg->length));
	msg->has_header = true;
	if (msg->framing == FRAMING_ROCE_V2)
		msg->sl = gid_is_ipv4(sgid) ? SL_IPV4 : SL_IPV6;

	memmove(&msg->local.spans[1], &msg->local.spans[0], msg->local.count * sizeof(struct span));
	msg->local.spans[0] = span_of_buffer(msg->header, sizeof(msg->header));
	msg->local.count++;
	msg->local.len += sizeof(msg->header);
	msg->length = msg->local.len;
	msg->offset = 0;
	msg->part = msg->length;
}

/* The switch sends one copy to a port, however many members that has. */
static void count_copy(struct shm_fabric *fabric, struct request_msg *msg,
		       const struct shm_port **ports, unsigned int *num_ports)
{
	const struct shm_port *port = msg->reached;

	msg->reached = NULL;
	for (unsigned int i = 0; port && i < *num_ports; i++)
		if (ports[i] == port)
			return;
	if (!port)
		return;
	ports[(*num_ports)++] = port;
	flow_credit(fabric, port, (struct traffic){ msg->length - sizeof(msg->header), 1 }, false);
}

/* If a member makes it wait, it goes on there. */
static enum outcome multicast(struct step *step, struct request_msg *msg, struct shm_mcg *mcg)
{
	const struct shm_port *ports[UMBRA_MAX_MCG_QPS];
	struct shm_sq *sq = &msg->from->sq;
	unsigned int num_ports = 0;

	for (uint32_t place = sq->next_member; mcg && place < UMBRA_MAX_MCG_QPS; place++) {
		enum outcome outcome;

		msg->to_qpn = mcg->qpns[place];
		if (!msg->to_qpn)
			continue;
		step->guards[GUARD_RESPONDER].word = NULL;
		step->guards[GUARD_SRQ].word = NULL;
		outcome = request_deliver(step, msg);
		if (outcome_is_loss(outcome))
			request_note_loss(step, msg, msg->length - sizeof(msg->header), outcome);
		else if (outcome)
			return outcome;
		count_copy(step->view->fabric, msg, ports, &num_ports);
		store_relaxed(&sq->next_member, place + 1);
	}
	store_relaxed(&sq->next_member, 0);
	return STEP_OK;
}

/* Sets msg->to_port, unless the datagram is for a group. */
static enum outcome route(struct step *step, struct request_msg *msg, struct shm_port *from,
			  union ibv_gid dgid)
{
	uint16_t dlid = msg->wqe.path.dlid;

	if (framing_has_lids(msg->framing) && !lid_is_multicast(dlid))
		return subnet_route(step, msg, dlid, dgid);
	if (gid_is_multicast(dgid))
		return msg->to_qpn == MULTICAST_QPN ?
			       STEP_OK :
			       step_wait(step, STEP_NO_ANSWER, "a multicast must go to QP %#x",
					 MULTICAST_QPN);
	if (framing_has_lids(msg->framing))
		return step_wait(step, STEP_NO_ANSWER,
				 "LID %#x is a group's, and needs a GRH with the group's GID",
				 dlid);

	switch (port_resolve(step->view->fabric, from, dgid, &msg->to_port)) {
	case DEST_LOCAL:
		return STEP_OK;
	case DEST_WIRE:
		return STEP_REMOTE;
	default:
		return request_astray(step, msg);
	}
}

enum outcome datagram_send(struct step *step, struct request_msg *msg)
{
	struct shm_fabric *fabric = step->view->fabric;
	struct shm_port *port = port_at(fabric, msg->from->port);
	union ibv_gid dgid = datagram_dgid(&msg->wqe);
	enum outcome outcome;
	uint32_t mtu;

	msg->port_revision = port->revision;
	mtu = mtu_bytes(port_active_mtu(port));
	if (unlikely(msg->local.len > UMBRA_MTU))
		return step_fail(step, IBV_WC_LOC_LEN_ERR, "a datagram holds up to %u bytes",
				 UMBRA_MTU);
	/* The specification has this one vanish, with no error. */
	if (unlikely(msg->local.len > mtu))
		return step_wait(step, STEP_DROPPED, "the port's MTU is %u bytes", mtu);
	msg->wqe.qkey = datagram_qkey(msg->from, msg->wqe.qkey);
	msg->to_qpn = msg->wqe.remote_qpn & SHM_ID_MASK;
	msg->framing = msg->wqe.path.framing;
	msg->sl = msg->wqe.path.sl;
	outcome = route(step, msg, port, dgid);
	if (unlikely(outcome))
		return outcome;

	datagram_add_header(msg, datagram_sgid(fabric, msg), dgid);
	return msg->to_port ? request_deliver(step, msg) :
			      multicast(step, msg, mcg_find(fabric, dgid));
}
