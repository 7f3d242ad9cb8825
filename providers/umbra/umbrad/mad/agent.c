// SPDX-License-Identifier: MIT
#include "umbrad/mad/agent.h"

#include <errno.h>
#include <stdlib.h>

/* Linux's MAX_MGMT_CLASS and MAX_MGMT_VERSION. */
#define CLASS_LIMIT 80
#define CLASS_VERSION_LIMIT 0x83

#define MAX_WAITING_SENDS 8192

/* A send is kept until it has its response or has timed out, unless it has no timeout. */
struct send {
	struct agent *agent;
	struct loop_timer timer;
	uint32_t retries; /* that are left */
	RB_ENTRY(send) tree_link;
	struct ib_user_mad_hdr header; /* as it was written */
	size_t len;
	struct mad mad; /* goes on for @len bytes */
};

struct agent {
	struct port *port;
	struct mad_inbox *inbox;
	struct ib_user_mad_reg_req2 reg;
	uint32_t tid_high; /* the upper half of its requests' transaction ids */
	RB_HEAD(send_tree, send) sends;
	LIST_ENTRY(agent) link;
};

static LIST_HEAD(, agent) agents_of[UMBRA_MAX_PORTS];

/* What sets a send apart beside its TID. Responses to two ports may have the same one. */
static uint64_t kind_of(const struct send *send)
{
	const struct mad_header *hdr = &send->mad.hdr;

	return mad_is_response(hdr) ? (uint64_t)(send->header.lid + 1) << 8 | hdr->class :
				      hdr->class;
}

static int compare_sends(const struct send *a, const struct send *b)
{
	int order = umbra_compare(a->mad.hdr.tid, b->mad.hdr.tid);

	return order ? order : umbra_compare(kind_of(a), kind_of(b));
}

RB_GENERATE_INTERNAL(send_tree, send, tree_link, compare_sends, __attribute__((unused)) static)

/* Whether the kernel would split and join RMPP messages for it. */
static bool has_rmpp(const struct agent *agent)
{
	return agent->reg.rmpp_version && !(agent->reg.flags & IB_USER_MAD_USER_RMPP);
}

/* The agent of @port that has registered for any of the requests that @reg describes. */
static struct agent *find_server(const struct port *port, const struct ib_user_mad_reg_req2 *reg)
{
	struct agent *agent;

	LIST_FOREACH(agent, &agents_of[port->index], link) {
		const struct ib_user_mad_reg_req2 *has = &agent->reg;

		if (has->mgmt_class && has->mgmt_class == reg->mgmt_class &&
		    has->mgmt_class_version == reg->mgmt_class_version &&
		    (!mad_class_has_oui(has->mgmt_class) || has->oui == reg->oui) &&
		    ((has->method_mask[0] & reg->method_mask[0]) ||
		     (has->method_mask[1] & reg->method_mask[1])))
			return agent;
	}
	return NULL;
}

/* Returns NULL, or what is wrong. Class 0 makes an agent that takes only responses. */
static const char *check_registration(const struct port *port,
				      const struct ib_user_mad_reg_req2 *reg)
{
	const uint8_t class = reg->mgmt_class;

	if (reg->qpn > 1)
		return "the QP must be 0 or 1";
	if (reg->rmpp_version > RMPP_VERSION)
		return "there is no such version of RMPP";
	if (!class)
		return reg->flags ? "to do its own RMPP an agent needs a class" : NULL;
	if (class >= CLASS_LIMIT && class != MAD_CLASS_SUBNET_DIRECTED)
		return "there is no such class";
	if (reg->mgmt_class_version >= CLASS_VERSION_LIMIT)
		return "the class's version is too high";
	if (reg->oui >> 24 || (mad_class_has_oui(class) && !reg->oui))
		return "a vendor's class needs an OUI, which has 24 bits";
	if (reg->rmpp_version && !rmpp_data_offset(class))
		return "the class has no RMPP";
	if (mad_class_is_subnet(class) != !reg->qpn)
		return "QP 0 is for subnet management, and QP 1 for the other classes";
	return find_server(port, reg) ? "another agent of the port has one of its methods" : NULL;
}

int agent_create(struct request *req, struct port *port, struct mad_inbox *inbox,
		 const struct ib_user_mad_reg_req2 *reg, struct agent **agent)
{
	static uint32_t last_tid_high;
	const char *wrong = check_registration(port, reg);

	if (wrong)
		return request_refuse(req, EINVAL, "class %#x, version %u, on QP %u: %s",
				      reg->mgmt_class, reg->mgmt_class_version, reg->qpn, wrong);
	*agent = malloc(sizeof(**agent));
	if (!*agent)
		return request_refuse(req, ENOMEM, "the daemon has no memory for an agent");
	**agent = (struct agent){ port, inbox, *reg, .tid_high = ++last_tid_high };
	LIST_INSERT_HEAD(&agents_of[port->index], *agent, link);
	return 0;
}

static void forget(struct send *send)
{
	RB_REMOVE(send_tree, &send->agent->sends, send);
	send->agent->inbox->num_awaited--;
	loop_timer_cancel(&send->timer);
	free(send);
}

void agent_destroy(struct agent *agent)
{
	struct send *send, *next;

	RB_FOREACH_SAFE(send, send_tree, &agent->sends, next)
		forget(send);
	LIST_REMOVE(agent, link);
	free(agent);
}

/* Whether the send's QP, P_Key and GID let it arrive, if its LID does. */
static bool is_deliverable(const struct send *send, const struct mad_address *address)
{
	const uint32_t qpn = !mad_class_is_subnet(send->mad.hdr.class);
	union ibv_gid dgid;

	memcpy(&dgid, send->header.gid, sizeof(dgid));
	if (send->agent->reg.qpn != qpn || be32toh(send->header.qpn) != qpn)
		return false;
	return !qpn || (address->pkey_index < IB_PKEY_TABLE_LEN &&
			(!send->header.grh_present || subnet_find_gid(dgid) == address->dlid));
}

/* The response may come at once, and free @send. So it is a copy that travels. */
static void transmit(struct send *send)
{
	const struct ib_user_mad_hdr *header = &send->header;
	union {
		struct mad mad;
		char bytes[sizeof(struct umad_write)];
	} copy;
	const struct mad_message message = {
		.address = { .slid = FIRST_PORT_LID + send->agent->port->index,
			     .dlid = be16toh(header->lid),
			     .sl = header->sl & 0xf,
			     .pkey_index = send->agent->reg.qpn ? subnet_match_pkey(subnet_pkey(
									  header->pkey_index)) :
								  0,
			     .has_grh = header->grh_present,
			     .traffic_class = header->traffic_class,
			     .flow_label = be32toh(header->flow_label) & 0xfffff },
		.mad = &copy.mad,
		.len = send->len,
	};
	const bool deliverable = is_deliverable(send, &message.address);

	memcpy(&copy, &send->mad, max_u64(send->len, MAD_SIZE));
	if (header->timeout_ms)
		loop_timer_set(&send->timer,
			       umbra_now() + header->timeout_ms * (NSEC_PER_SEC / 1000));
	else
		forget(send);
	if (deliverable)
		mad_send(&message);
}

static void timed_out(struct loop_timer *timer)
{
	struct send *send = container_of(timer, struct send, timer);

	if (send->retries) {
		send->retries--;
		transmit(send);
		return;
	}
	send->header.status = ETIMEDOUT;
	mad_inbox_put(send->agent->inbox, &send->header, &send->mad.hdr, sizeof(send->mad.hdr));
	forget(send);
}

/* Linux checks only the part of a directed route that its own port must act on. */
static bool has_bad_route(const struct mad *mad)
{
	if (mad->hdr.class != MAD_CLASS_SUBNET_DIRECTED || mad_is_response(&mad->hdr) ||
	    be16toh(mad->smp.dr_slid) != PERMISSIVE_LID)
		return false;
	if (mad->hdr.hop_pointer || mad->hdr.hop_count > SMP_MAX_HOPS)
		return true;
	return mad->hdr.hop_count ? mad->smp.initial_path[1] != UMBRA_PORT :
				    be16toh(mad->smp.dr_dlid) != PERMISSIVE_LID;
}

/* Checks a send that is as it was written, and makes its MAD what is to leave. */
static int prepare(struct request *req, struct send *send)
{
	struct mad *mad = &send->mad;
	const bool segmented = has_rmpp(send->agent) && mad_uses_rmpp(mad);

	if (send->len <
	    max_u64(rmpp_data_offset(mad->hdr.class), sizeof(mad->hdr) + sizeof(mad->rmpp)))
		return request_refuse(req, EINVAL, "%zu bytes are too few for a MAD's headers",
				      send->len);
	if (send->len > MAD_SIZE && !segmented)
		return request_refuse(req, EINVAL, "a MAD of %zu bytes needs RMPP", send->len);
	if (send->header.grh_present && send->header.gid_index)
		return request_refuse(req, EINVAL, "the port has no GID %u",
				      send->header.gid_index);
	if (has_bad_route(mad))
		return request_refuse(
			req, EINVAL,
			"a directed route must leave by port %u, and have at most %u hops",
			UMBRA_PORT, SMP_MAX_HOPS);

	if (segmented)
		rmpp_begin(mad, send->len);
	else
		send->len = MAD_SIZE;
	if (!mad_is_response(&mad->hdr))
		mad->hdr.tid = htobe64((uint64_t)send->agent->tid_high << 32 |
				       (uint32_t)be64toh(mad->hdr.tid));
	return 0;
}

int agent_send(struct request *req, struct agent *agent, const struct ib_user_mad_hdr *header,
	       const void *mad, size_t len)
{
	struct send *send;
	int err;

	if (agent->inbox->num_awaited >= MAX_WAITING_SENDS)
		return request_refuse(req, ENOMEM, "%u sends wait for a response",
				      agent->inbox->num_awaited);
	send = calloc(1, offsetof(struct send, mad) + max_u64(len, MAD_SIZE));
	if (!send)
		return request_refuse(req, ENOMEM, "the daemon has no memory for a MAD");
	*send = (struct send){ .agent = agent,
			       .timer.expired = timed_out,
			       .retries = header->retries,
			       .header = *header,
			       .len = len };
	memcpy((char *)send + offsetof(struct send, mad), mad, len);

	err = prepare(req, send);
	if (!err && RB_INSERT(send_tree, &agent->sends, send))
		err = request_refuse(req, EINVAL,
				     "a MAD with the same transaction id is under way");
	if (err) {
		free(send);
		return err;
	}
	agent->inbox->num_awaited++;
	transmit(send);
	return 0;
}

/* An agent without the kernel's RMPP gets the first segment, as no ACK asks for another. */
static void deliver(struct agent *agent, const struct mad_message *message)
{
	const struct mad_address *address = &message->address;
	const size_t len = has_rmpp(agent) ? message->len : MAD_SIZE;
	struct ib_user_mad_hdr header = {
		.id = agent->reg.id,
		.length = agent->inbox->header_len + len,
		.qpn = htobe32(agent->reg.qpn),
		.lid = htobe16(address->slid),
		.sl = address->sl,
		.pkey_index = address->pkey_index,
	};

	if (address->has_grh) {
		header.grh_present = true;
		header.hop_limit = UINT8_MAX;
		header.traffic_class = address->traffic_class;
		header.flow_label = htobe32(address->flow_label);
		memcpy(header.gid, node_gid(address->slid).raw, sizeof(header.gid));
	}
	mad_inbox_put(agent->inbox, &header, message->mad, len);
}

static struct agent *server_for(const struct port *port, const struct mad *request)
{
	const uint8_t *oui = request->vendor.oui;
	struct ib_user_mad_reg_req2 reg = { .mgmt_class = request->hdr.class,
					    .mgmt_class_version = request->hdr.class_version,
					    .oui = oui[0] << 16 | oui[1] << 8 | oui[2] };

	reg.method_mask[request->hdr.method / 64] = UINT64_C(1) << request->hdr.method % 64;
	return find_server(port, &reg);
}

/* Returns the agent that takes @response, whose wait is then over. */
static struct agent *conclude(const struct port *port, const struct mad_message *response)
{
	const struct mad_header *hdr = &response->mad->hdr;
	struct send key = { .mad.hdr = { .class = hdr->class, .tid = hdr->tid } }, *request;
	struct agent *agent;

	LIST_FOREACH(agent, &agents_of[port->index], link)
		if (agent->tid_high == be64toh(hdr->tid) >> 32)
			break;
	if (!agent)
		return NULL;
	request = RB_FIND(send_tree, &agent->sends, &key);
	if (request && be16toh(request->header.lid) == response->address.slid) {
		forget(request);
		return agent;
	}
	/* The later segments of a response are not waited for. */
	return !has_rmpp(agent) && mad_uses_rmpp(response->mad) ? agent : NULL;
}

bool agent_receive(struct port *port, const struct mad_message *message)
{
	struct agent *agent = mad_is_response(&message->mad->hdr) ? conclude(port, message) :
								    server_for(port, message->mad);

	if (agent)
		deliver(agent, message);
	return agent;
}
