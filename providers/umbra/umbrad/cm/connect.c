// SPDX-License-Identifier: MIT
/* Joins ids to connections: commands become messages, and messages become events. */

#include "umbrad/cm/command.h"
#include "umbrad/cm/locate.h"
#include "umbrad/inject/faults.h"

#define MAX_RETRY_COUNT 7
#define QPN_MASK 0xffffff
#define OUI_MASK 0xffffff

/* Leads the private data of a request between IP addresses (IBA, annex A11). */
struct ip_header {
	uint8_t version;
	uint8_t ip_version; /* in the high four bits */
	uint16_t src_port;
	struct in6_addr src, dst; /* an IPv4 address is in the last word, after zeroes */
};
static_assert(sizeof(struct ip_header) == 36, "IP addressing header");

static size_t header_len(const struct cm_id *id)
{
	return id->src.family == AF_IB ? 0 : sizeof(struct ip_header);
}

static void write_header(const struct cm_id *id, struct cm_msg *msg)
{
	struct ip_header header = {
		.ip_version = (id->src.family == AF_INET ? 4 : 6) << 4,
		.src_port = htons(addr_port(&id->src)),
		.src = addr_ip(&id->src),
		.dst = addr_ip(&id->dst),
	};

	if (id->src.family == AF_INET)
		header.src.s6_addr32[2] = header.dst.s6_addr32[2] = 0;
	memcpy(msg->private_data, &header, header_len(id));
}

static bool read_header(const struct cm_msg *msg, union cm_addr *ours, union cm_addr *theirs)
{
	struct ip_header header;
	unsigned int ip_version;

	memcpy(&header, msg->private_data, sizeof(header));
	ip_version = header.ip_version >> 4;
	if (header.version || (ip_version != 4 && ip_version != 6))
		return false;
	*ours = *theirs = (union cm_addr){ .ib.family = ip_version == 4 ? AF_INET : AF_INET6 };
	addr_set_ip(ours, &header.dst);
	addr_set_port(ours, (uint16_t)msg->service_id);
	addr_set_ip(theirs, &header.src);
	addr_set_port(theirs, ntohs(header.src_port));
	return true;
}

static int put_private_data(struct command *cmd, struct cm_msg *msg, size_t offset,
			    const void *data, size_t len)
{
	size_t room = cm_private_data_len(msg->kind) - offset;

	if (len > room)
		return command_refuse(cmd, EINVAL, "%zu bytes of private data, where %zu fit", len,
				      room);
	memcpy(msg->private_data + offset, data, len);
	return 0;
}

static int put_param(struct command *cmd, struct cm_msg *msg, size_t offset,
		     const struct rdma_ucm_conn_param *param, const struct rdma_ucm_ece *ece)
{
	msg->offer = (struct cm_offer){
		.qpn = param->qp_num & QPN_MASK,
		.responder_resources = param->responder_resources,
		.initiator_depth = param->initiator_depth,
		.retry_count =
			msg->kind == CM_REQ ? min_u64(param->retry_count, MAX_RETRY_COUNT) : 0,
		.rnr_retry_count = min_u64(param->rnr_retry_count, MAX_RETRY_COUNT),
		.flow_control = param->flow_control & 1,
		.srq = param->srq,
		.ack_delay = UMBRA_ACK_DELAY,
	};
	if (msg->kind == CM_REQ || msg->kind == CM_REP) {
		msg->offer.ece_vendor = ece->vendor_id & OUI_MASK;
		msg->offer.ece_options = ece->attr_mod;
	}
	return put_private_data(cmd, msg, offset, param->private_data, param->private_data_len);
}

static bool is_datagram(const struct cm_id *id)
{
	return id->qp_type == IBV_QPT_UD;
}

int cm_connect(struct command *cmd)
{
	const struct rdma_ucm_conn_param *param = &cmd->in->connect.conn_param;
	struct cm_id *id = cmd->id;
	struct cm_msg msg = {
		.kind = is_datagram(id) ? CM_SIDR_REQ : CM_REQ,
		.service_id = addr_service_id(&id->dst, id->port_space),
		.qp_type = id->qp_type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : id->qp_type,
	};
	struct cm_path path = id->path;
	int err;

	if (!param->valid)
		return command_refuse(cmd, EINVAL, "the parameters are missing");
	if (id->state != ID_ROUTE_RESOLVED)
		return command_refuse_state(cmd);
	if (id->qp_type != IBV_QPT_RC && id->qp_type != IBV_QPT_UC &&
	    id->qp_type != IBV_QPT_XRC_SEND && !is_datagram(id))
		return command_refuse(cmd, EINVAL, "a QP of type %u cannot connect", id->qp_type);
	err = put_param(cmd, &msg, header_len(id), param, &cmd->in->connect.ece);
	if (err)
		return err;
	write_header(id, &msg);
	path.ack_timeout = ack_timeout_for(path_packet_life_time(&path), UMBRA_ACK_DELAY);
	id->conn = cm_conn_request(id, id->channel->pid, &path, &msg);
	if (!id->conn)
		return command_refuse(cmd, errno, "the daemon cannot make a connection");
	id->state = ID_CONNECT;
	return 0;
}

/* Without parameters, this is the active side saying that its QP is ready. */
static int answer(struct command *cmd)
{
	const struct rdma_ucm_accept *in = &cmd->in->accept;
	struct cm_id *id = cmd->id;
	struct cm_msg msg = {
		.kind = is_datagram(id) ? CM_SIDR_REP : CM_REP,
		.service_id = addr_service_id(&id->src, id->port_space),
		.qkey = id_qkey(id),
		.qp_type = id->qp_type,
	};
	int err;

	if (!in->conn_param.valid) {
		err = is_datagram(id) ? cm_conn_accept(id->conn, &msg) : cm_conn_confirm(id->conn);
		return err ? command_refuse_state(cmd) : 0;
	}
	err = put_param(cmd, &msg, 0, &in->conn_param, &in->ece);
	if (err)
		return err;
	if (cm_conn_accept(id->conn, &msg))
		return command_refuse_state(cmd);
	id->uid = in->uid;
	return 0;
}

/* Whatever makes it fail also rejects a connection that is not yet established. */
int cm_accept(struct command *cmd)
{
	int err;

	if (cmd->id->state != ID_CONNECT)
		return command_refuse_state(cmd);
	err = answer(cmd);
	if (err)
		cm_conn_reject(cmd->id->conn, &(struct cm_msg){ .status = CM_REJ_CONSUMER });
	return err;
}

int cm_reject(struct command *cmd)
{
	const struct rdma_ucm_reject *in = &cmd->in->reject;
	struct cm_msg msg = {
		.kind = is_datagram(cmd->id) ? CM_SIDR_REP : CM_REJ,
		.status = in->reason ? in->reason : CM_REJ_CONSUMER,
	};
	int err;

	if (msg.status != CM_REJ_CONSUMER && msg.status != CM_REJ_VENDOR_OPTION)
		return command_refuse(cmd, EINVAL, "a program cannot give reason %u", in->reason);
	err = put_private_data(cmd, &msg, 0, in->private_data, in->private_data_len);
	if (err)
		return err;
	return !cmd->id->conn || cm_conn_reject(cmd->id->conn, &msg) ? command_refuse_state(cmd) :
								       0;
}

/* Once an id has tried to connect, this succeeds even if there is nothing to end. */
int cm_disconnect(struct command *cmd)
{
	if (cmd->id->conn)
		cm_conn_disconnect(cmd->id->conn);
	else if (cmd->id->state != ID_LISTEN || !cmd->id->ifindex)
		return command_refuse_state(cmd);
	return 0;
}

int cm_notify(struct command *cmd)
{
	int err;

	/* There is no alternate path to take note of. */
	if (cmd->in->notify.event == IBV_EVENT_PATH_MIG)
		return cmd->id->conn && cmd->id->conn->state == CM_ESTABLISHED ?
			       0 :
			       command_refuse_state(cmd);
	if (cmd->in->notify.event != IBV_EVENT_COMM_EST)
		return command_refuse(cmd, EINVAL, "event %u is not IBV_EVENT_COMM_EST",
				      cmd->in->notify.event);
	err = cmd->id->conn ? cm_conn_establish(cmd->id->conn) : EINVAL;
	if (err) {
		command_refuse_state(cmd);
		return err;
	}
	event_raise(cmd->id, CM_EVENT_ESTABLISHED, 0);
	return 0;
}

/* A program gets all the private data that the message has room for, however little was sent. */
static struct cm_event *report(struct cm_id *id, enum cm_event_type type, const struct cm_msg *msg,
			       size_t offset)
{
	struct cm_event *event = event_raise(id, type, msg->status);
	uint8_t len = cm_private_data_len(msg->kind) - offset;
	struct rdma_ucm_conn_param *conn;
	struct rdma_ucm_ud_param *ud;

	if (!event)
		return NULL;
	if (is_datagram(id)) {
		ud = &event->resp.param.ud;
		memcpy(ud->private_data, msg->private_data + offset, len);
		ud->private_data_len = len;
		if (type == CM_EVENT_ESTABLISHED) {
			ud->qp_num = msg->offer.qpn;
			ud->qkey = msg->qkey;
			path_to_ah_attr(&id->path, &ud->ah_attr);
		}
		return event;
	}
	conn = &event->resp.param.conn;
	memcpy(conn->private_data, msg->private_data + offset, len);
	conn->private_data_len = len;
	conn->qp_num = msg->offer.qpn;
	conn->responder_resources = msg->offer.initiator_depth;
	conn->initiator_depth = msg->offer.responder_resources;
	conn->retry_count = msg->offer.retry_count;
	conn->rnr_retry_count = msg->offer.rnr_retry_count;
	conn->flow_control = msg->offer.flow_control;
	conn->srq = msg->offer.srq;
	event->resp.ece = (struct rdma_ucm_ece){ msg->offer.ece_vendor, msg->offer.ece_options };
	return event;
}

static void set_scope(union cm_addr *addr, int ifindex)
{
	if (addr->family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&addr->in6.sin6_addr))
		addr->in6.sin6_scope_id = ifindex;
}

/*
 * Without memory or room in the backlog, the connection gets no owner and the peer asks again. But
 * a full backlog rejects a request for a UD service.
 */
static void spawn(struct cm_id *listener, struct cm_conn *conn, const struct cm_msg *msg,
		  const struct netdev_address *local)
{
	uint32_t *backlog = &listener->backlog[conn->path.transport->remote];
	struct cm_id *id =
		*backlog ? id_create(listener->host, listener->port_space, msg->qp_type) : NULL;
	struct cm_event *event;

	if (!*backlog && msg->kind == CM_SIDR_REQ)
		cm_conn_reject(conn, &(struct cm_msg){ .status = CM_REJ_CONSUMER });
	if (!id)
		return;
	event = report(listener, CM_EVENT_CONNECT_REQUEST, msg, header_len(listener));
	if (!event) {
		id_destroy(id);
		return;
	}
	event->child = id;
	event->resp.id = id->handle;
	--*backlog;

	if (!header_len(listener) || !read_header(msg, &id->src, &id->dst)) {
		id->src = addr_of_gid(path_pkey(&conn->path), &conn->path.sgid, msg->service_id);
		id->dst = addr_of_gid(path_pkey(&conn->path), &conn->path.dgid, 0);
	}
	set_scope(&id->src, local->ifindex);
	set_scope(&id->dst, local->ifindex);
	id->ifindex = local->ifindex;
	id->path = conn->path;
	id->conn = conn;
	id->state = ID_CONNECT;
	conn->owner = id;
	conn->pid = listener->channel->pid;
}

/* Another host may name only the addresses of its packet: not loopback, nor a third party. */
static bool may_name(const struct cm_path *path, const union cm_addr *ours,
		     const union cm_addr *theirs)
{
	struct in6_addr our_ip = addr_ip(ours), their_ip = addr_ip(theirs);

	return !path->transport->remote || (IN6_ARE_ADDR_EQUAL(&our_ip, &path->sgid) &&
					    IN6_ARE_ADDR_EQUAL(&their_ip, &path->dgid));
}

static void requested(struct cm_conn *conn, const struct cm_msg *msg)
{
	union cm_addr ours, theirs;
	bool by_ip = read_header(msg, &ours, &theirs) && may_name(&conn->path, &ours, &theirs);
	unsigned int host = port_host(conn->path.sport);
	struct cm_id *listener =
		port_find_listener(host, msg->service_id, by_ip ? &ours : NULL, &conn->path.sgid);
	struct in6_addr ip = listener && header_len(listener) ? addr_ip(&ours) : conn->path.sgid;
	struct netdev_address local;

	if (listener && cm_conn_is_cut(conn, listener->channel->pid))
		return;
	if (!listener && !port_has_listener(host, msg->service_id))
		cm_conn_park(conn, msg, port_wait_deadline(host, msg->service_id));
	else if (!listener || (listener->qp_type && listener->qp_type != msg->qp_type))
		cm_conn_reject(conn, &(struct cm_msg){ .status = CM_REJ_CONSUMER });
	else if (!locate_own(host, &ip, &local))
		cm_conn_reject(conn, &(struct cm_msg){ .status = CM_REJ_INVALID_SERVICE_ID });
	else
		spawn(listener, conn, msg, &local);
}

static void disconnected(struct cm_id *id, int status)
{
	id->state = ID_DISCONNECT;
	event_raise(id, CM_EVENT_DISCONNECTED, status);
}

static void received(struct cm_conn *conn, const struct cm_msg *msg)
{
	struct cm_id *id = conn->owner;

	if (id->state != ID_CONNECT)
		return;
	id_revise(id);
	switch (msg->kind) {
	case CM_REP:
		report(id, CM_EVENT_CONNECT_RESPONSE, msg, 0);
		break;
	case CM_RTU:
		event_raise(id, CM_EVENT_ESTABLISHED, 0);
		break;
	case CM_REJ:
		report(id, CM_EVENT_REJECTED, msg, 0);
		break;
	case CM_SIDR_REP:
		report(id, msg->status ? CM_EVENT_UNREACHABLE : CM_EVENT_ESTABLISHED, msg, 0);
		break;
	default:
		disconnected(id, 0);
		break;
	}
}

static void expired(struct cm_conn *conn, enum cm_conn_state state)
{
	struct cm_id *id = conn->owner;

	id_revise(id);
	if (state == CM_DREQ_SENT)
		disconnected(id, -ETIMEDOUT);
	else if (state != CM_TIMEWAIT)
		event_raise(id, CM_EVENT_UNREACHABLE, -ETIMEDOUT);
	else if (id->state == ID_DISCONNECT)
		event_raise(id, CM_EVENT_TIMEWAIT_EXIT, 0);
}

static bool is_cut(const struct cm_path *path, pid_t ours, pid_t theirs)
{
	return faults_cut((struct fault_end){ ours, path->sgid.s6_addr, path->sport },
			  (struct fault_end){ theirs, path->dgid.s6_addr, path->dport });
}

const struct cm_conn_user id_conn_user = { requested, received, expired, is_cut };
