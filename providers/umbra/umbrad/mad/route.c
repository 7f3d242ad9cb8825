// SPDX-License-Identifier: MIT
#include "umbrad/mad/route.h"

#include "umbrad/inject/faults.h"
#include "umbrad/mad/agent.h"
#include "umbrad/mad/pma.h"
#include "umbrad/mad/sa.h"
#include "umbrad/mad/sma.h"

static struct fault_end end_at(const struct port *port)
{
	return (struct fault_end){ .gid = port->gids.entry->gid.s6_addr, .port = port };
}

/* A partition acts as a fault in the switches' tables would, so directed routes cross it. */
static bool arrives(const struct mad_address *address, struct node_port *at)
{
	const struct port *from = node_adapter(address->slid), *to = node_adapter(address->dlid);

	return subnet_forward(address->slid, address->dlid, at) &&
	       !(from && to && faults_cut(end_at(from), end_at(to)));
}

static void send_response(const struct mad_message *response)
{
	struct node_port at;

	if (arrives(&response->address, &at) && node_adapter(at.lid))
		agent_receive(node_adapter(at.lid), response);
}

void mad_respond(const struct mad_address *from, const struct mad *mad, size_t len)
{
	struct mad_message response = { *from, mad, len };

	response.address.slid = from->dlid;
	response.address.dlid = from->slid;
	send_response(&response);
}

void mad_refuse(const struct mad_message *request, uint16_t status)
{
	struct mad response = *request->mad;

	mad_turn_round(&response.hdr, status);
	if (mad_uses_rmpp(&response))
		response.rmpp = (struct rmpp_header){ 0 };
	mad_respond(&request->address, &response, MAD_SIZE);
}

/* A directed route may begin and end with a part that goes by LID. Only switches pass it on. */
static bool follow_route(const struct mad_address *address, struct mad *mad, struct node_port *at)
{
	const bool begins_here = be16toh(mad->smp.dr_slid) == PERMISSIVE_LID;
	const uint16_t dr_dlid = be16toh(mad->smp.dr_dlid);

	*at = node_end_port(address->slid);
	if (mad->hdr.hop_count > SMP_MAX_HOPS ||
	    (!begins_here && !subnet_forward(address->slid, address->dlid, at)))
		return false;
	for (unsigned int hop = 1; hop <= mad->hdr.hop_count; hop++) {
		const struct node_port out = { at->lid, mad->smp.initial_path[hop] };

		if ((node_adapter(at->lid) && (hop > 1 || !begins_here)) || !link_is_up(out))
			return false;
		*at = link_peer(out);
		mad->smp.return_path[hop] = at->num;
	}
	if (dr_dlid == PERMISSIVE_LID || dr_dlid == at->lid)
		return true;
	return !node_adapter(at->lid) && subnet_forward(at->lid, dr_dlid, at);
}

/* The response retraces the route, which cannot have changed. So a port that is down gets its own. */
static void send_directed(const struct mad_message *request)
{
	struct mad mad = *request->mad;
	struct mad_message response = {
		{ .slid = request->address.dlid, .dlid = request->address.slid }, &mad, MAD_SIZE
	};
	struct node_port at;

	if (mad_is_response(&mad.hdr) || !follow_route(&request->address, &mad, &at) ||
	    !sma_answer(at, &mad))
		return;
	mad.hdr.status |= htobe16(MAD_STATUS_RETURNING);
	agent_receive(node_adapter(request->address.slid), &response);
}

static void receive_request(struct node_port at, const struct mad_message *request)
{
	struct port *port = node_adapter(at.lid);
	struct mad mad = *request->mad;

	if (mad.hdr.class == MAD_CLASS_SUBNET) {
		if (sma_answer(at, &mad))
			mad_respond(&request->address, &mad, MAD_SIZE);
	} else if (mad.hdr.class == MAD_CLASS_PERFORMANCE && mad_is_get_or_set(&mad.hdr)) {
		pma_receive(request);
	} else if (mad.hdr.class == MAD_CLASS_SA && at.lid == SM_LID) {
		sa_receive(request);
	} else if (!(port && agent_receive(port, request)) && mad_is_get_or_set(&mad.hdr)) {
		/* As Linux does, to spare the sender its timeout. */
		mad_refuse(request, MAD_STATUS_BAD_ATTRIBUTE);
	}
}

void mad_send(const struct mad_message *message)
{
	const struct mad_header *hdr = &message->mad->hdr;
	struct node_port at;

	if (hdr->base_version != MAD_BASE_VERSION)
		return;
	if (hdr->class == MAD_CLASS_SUBNET_DIRECTED)
		send_directed(message);
	else if (mad_is_response(hdr))
		send_response(message);
	else if (arrives(&message->address, &at))
		receive_request(at, message);
}
