// SPDX-License-Identifier: MIT
/* Checks and dispatches commands, and serves those that concern only ids and channels. */
#include "umbrad/cm/command.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/hosts.h"
#include "umbrad/cm/cm.h"

int command_refuse(struct command *cmd, int err, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	vsnprintf(cmd->why, sizeof(cmd->why), fmt, args);
	va_end(args);
	return err;
}

int command_refuse_state(struct command *cmd)
{
	return command_refuse(cmd, EINVAL, "the id is in state %s", id_state_name(cmd->id));
}

int command_address(struct command *cmd, union cm_addr *addr, const void *from, size_t size)
{
	if (!addr_load(addr, from, size ? size : sizeof(addr->in6)) ||
	    (size && size != addr_size(addr)))
		return command_refuse(cmd, EINVAL, "an address of family %u is unknown or misfits",
				      addr->family);
	return 0;
}

static int create_id(struct command *cmd)
{
	const struct rdma_ucm_create_id *in = &cmd->in->create_id;
	uint8_t qp_type = in->qp_type;

	if (in->ps == RDMA_PS_TCP)
		qp_type = IBV_QPT_RC;
	else if (in->ps == RDMA_PS_UDP || in->ps == RDMA_PS_IPOIB)
		qp_type = IBV_QPT_UD;
	else if (in->ps != RDMA_PS_IB)
		return command_refuse(cmd, EINVAL, "there is no port space %#x", in->ps);

	cmd->id = id_create(cmd->channel->host, in->ps, qp_type);
	if (!cmd->id)
		return command_refuse(cmd, ENOMEM, "no room for an id; a fabric holds %u",
				      CM_MAX_HANDLES);
	cmd->id->uid = in->uid;
	channel_adopt(cmd->channel, cmd->id);
	cmd->out->created.id = cmd->id->handle;
	return 0;
}

static int destroy_id(struct command *cmd)
{
	cmd->out->reported.events_reported = cmd->id->events_reported;
	if (cmd->id->state == ID_LISTEN)
		port_note_pause(cmd->id);
	id_destroy(cmd->id);
	cmd->id = NULL;
	return 0;
}

static int migrate_id(struct command *cmd)
{
	cmd->out->reported.events_reported = cmd->id->events_reported;
	channel_adopt(cmd->channel, cmd->id);
	return 0;
}

static int get_event(struct command *cmd)
{
	struct cm_event *event = event_fetch(cmd->channel);

	if (!event)
		return EAGAIN;
	if (event->member)
		mcg_count_event(event->member);
	cmd->id = event->id;
	cmd->child = event->child;
	cmd->out->event = event->resp;
	free(event);
	return 0;
}

static int write_event(struct command *cmd)
{
	const struct cm_write_event *in = &cmd->in->write_event;
	struct cm_event *event;

	if (in->event != CM_EVENT_USER && in->event != CM_EVENT_INTERNAL)
		return command_refuse(cmd, EINVAL, "event %u is not RDMA_CM_EVENT_USER", in->event);
	event = event_raise(cmd->id, in->event, (int)in->status);
	if (event)
		memcpy(&event->resp.param, &in->arg, sizeof(in->arg));
	return 0;
}

/* Offsets in a request. No field is at offset 0, where the header is. */
#define AT(field) offsetof(struct cm_request, field)
#define UP_TO(field) (AT(field) - AT(body))
#define WHOLE(member) sizeof(((struct cm_request *)NULL)->member)
#define OUT(member) sizeof(((union cm_response *)NULL)->member)
#define OUT_UP_TO(field) offsetof(union cm_response, field)

/* Older libraries lack the last fields of some commands and responses. */
static const struct command_type {
	const char *name;
	int (*run)(struct command *cmd);
	uint16_t min_in;
	uint16_t id_at;
	uint16_t response_at;
	uint16_t min_out, max_out;
} types[] = {
#define TYPE(number, ...) [RDMA_USER_CM_CMD_##number] = { __VA_ARGS__ }
	TYPE(CREATE_ID, "rdma_create_id", create_id, WHOLE(create_id), 0, AT(create_id.response),
	     OUT(created), OUT(created)),
	TYPE(DESTROY_ID, "rdma_destroy_id", destroy_id, WHOLE(destroy_id), AT(destroy_id.id),
	     AT(destroy_id.response), OUT(reported), OUT(reported)),
	TYPE(BIND_IP, "rdma_bind_addr", cm_bind_ip, WHOLE(bind_ip), AT(bind_ip.id), 0, 0, 0),
	TYPE(RESOLVE_IP, "rdma_resolve_addr", cm_resolve_ip, WHOLE(resolve_ip), AT(resolve_ip.id),
	     0, 0, 0),
	TYPE(RESOLVE_ROUTE, "rdma_resolve_route", cm_resolve_route, WHOLE(resolve_route),
	     AT(resolve_route.id), 0, 0, 0),
	TYPE(QUERY_ROUTE, "querying a route", cm_query_route, WHOLE(query), AT(query.id),
	     AT(query.response), OUT_UP_TO(route.ibdev_index), OUT_UP_TO(route.ibdev_index)),
	TYPE(CONNECT, "rdma_connect", cm_connect, UP_TO(connect.reserved), AT(connect.id), 0, 0, 0),
	TYPE(LISTEN, "rdma_listen", cm_listen, WHOLE(listen), AT(listen.id), 0, 0, 0),
	TYPE(ACCEPT, "rdma_accept", cm_accept, UP_TO(accept.reserved), AT(accept.id), 0, 0, 0),
	TYPE(REJECT, "rdma_reject", cm_reject, WHOLE(reject), AT(reject.id), 0, 0, 0),
	TYPE(DISCONNECT, "rdma_disconnect", cm_disconnect, WHOLE(disconnect), AT(disconnect.id), 0,
	     0, 0),
	TYPE(INIT_QP_ATTR, "rdma_init_qp_attr", cm_init_qp_attr, WHOLE(init_qp_attr),
	     AT(init_qp_attr.id), AT(init_qp_attr.response), OUT(qp_attr), OUT(qp_attr)),
	TYPE(GET_EVENT, "rdma_get_cm_event", get_event, WHOLE(get_event), 0, AT(get_event.response),
	     OUT_UP_TO(event.reserved), OUT(event)),
	TYPE(SET_OPTION, "rdma_set_option", cm_set_option, WHOLE(set_option), AT(set_option.id), 0,
	     0, 0),
	TYPE(NOTIFY, "rdma_notify", cm_notify, WHOLE(notify), AT(notify.id), 0, 0, 0),
	TYPE(JOIN_IP_MCAST, "rdma_join_multicast", cm_join_ip_mcast, WHOLE(join_ip_mcast),
	     AT(join_ip_mcast.id), AT(join_ip_mcast.response), OUT(created), OUT(created)),
	TYPE(LEAVE_MCAST, "rdma_leave_multicast", cm_leave_mcast, WHOLE(destroy_id), 0,
	     AT(destroy_id.response), OUT(reported), OUT(reported)),
	TYPE(MIGRATE_ID, "rdma_migrate_id", migrate_id, WHOLE(migrate_id), AT(migrate_id.id),
	     AT(migrate_id.response), OUT(reported), OUT(reported)),
	TYPE(QUERY, "querying an id", cm_query, WHOLE(query), AT(query.id), AT(query.response),
	     OUT(paths), OUT_UP_TO(addr.ibdev_index)),
	TYPE(BIND, "rdma_bind_addr", cm_bind, WHOLE(bind), AT(bind.id), 0, 0, 0),
	TYPE(RESOLVE_ADDR, "rdma_resolve_addr", cm_resolve_addr, WHOLE(resolve_addr),
	     AT(resolve_addr.id), 0, 0, 0),
	TYPE(JOIN_MCAST, "rdma_join_multicast", cm_join_mcast, WHOLE(join_mcast), AT(join_mcast.id),
	     AT(join_mcast.response), OUT(created), OUT(created)),
#undef TYPE
	[CM_CMD_RESOLVE_IB_SERVICE] = { "rdma_resolve_addrinfo", cm_resolve_ib_service,
					UP_TO(resolve_ib_service.flags), AT(resolve_ib_service.id),
					0, 0, 0 },
	[CM_CMD_WRITE_EVENT] = { "rdma_write_cm_event", write_event, WHOLE(write_event),
				 AT(write_event.id), 0, 0, 0 },
};

static int find_id(struct command *cmd, const struct command_type *type)
{
	const struct cm_channel *home = type->run == migrate_id ? cmd->old_channel : cmd->channel;
	uint32_t handle;

	memcpy(&handle, (const char *)cmd->in + type->id_at, sizeof(handle));
	cmd->id = id_find(handle);
	if (!cmd->id)
		return command_refuse(cmd, ENOENT, "there is no id %u", handle);
	if (!home || cmd->id->channel != home)
		return command_refuse(cmd, EINVAL, "id %u belongs to another channel", handle);
	if (cmd->id->state == ID_REMOVED && type->run != destroy_id)
		return command_refuse(cmd, EIO, "the device has been removed");
	return 0;
}

static int execute(struct command *cmd, const struct command_type *type, struct cm_reply *reply)
{
	const struct rdma_ucm_cmd_hdr *hdr = &cmd->in->hdr;
	int err;

	if (!type->run)
		return command_refuse(cmd, hdr->cmd < ARRAY_SIZE(types) ? ENOSYS : EINVAL,
				      "there is no command %u", hdr->cmd);
	if (hdr->in < type->min_in)
		return command_refuse(cmd, EINVAL, "a command of only %u bytes", hdr->in);
	if (hdr->out < type->min_out)
		return command_refuse(cmd, ENOSPC, "only %u bytes for the response", hdr->out);
	if (type->response_at) {
		memcpy(&reply->address, (const char *)cmd->in + type->response_at,
		       sizeof(reply->address));
		if (!reply->address)
			return command_refuse(cmd, EFAULT, "no address for the response");
		reply->len = min_u64(hdr->out, type->max_out);
	}
	/* The commands without a response are those that answer with events. */
	if (!event_reserve() && !type->response_at)
		return command_refuse(cmd, ENOMEM, "the daemon has no memory for events");
	err = type->id_at ? find_id(cmd, type) : 0;
	return err ? err : type->run(cmd);
}

static void answer_ahead(struct cm_id *id, struct cm_ahead *ahead)
{
	static const uint16_t questions[ARRAY_SIZE(ahead->answers)][2] = {
		{ RDMA_USER_CM_CMD_QUERY, RDMA_USER_CM_QUERY_ADDR },
		{ RDMA_USER_CM_CMD_QUERY, RDMA_USER_CM_QUERY_GID },
		{ RDMA_USER_CM_CMD_QUERY, RDMA_USER_CM_QUERY_PATH },
		{ RDMA_USER_CM_CMD_INIT_QP_ATTR, IBV_QPS_INIT },
		{ RDMA_USER_CM_CMD_INIT_QP_ATTR, IBV_QPS_RTR },
		{ RDMA_USER_CM_CMD_INIT_QP_ATTR, IBV_QPS_RTS },
	};
	struct cm_request question = { 0 };

	ahead->present = true;
	ahead->handle = id->handle;
	ahead->revision = id_revision(id);
	for (size_t i = 0; i < ARRAY_SIZE(questions) && id->state != ID_REMOVED; i++) {
		struct cm_answer *answer = &ahead->answers[i];
		struct command cmd = { .in = &question, .out = &answer->response, .id = id };

		answer->cmd = questions[i][0];
		question.query.option = answer->option = questions[i][1];
		if (!types[answer->cmd].run(&cmd))
			answer->len = types[answer->cmd].max_out;
	}
}

static int handle_command(struct request *req)
{
	static const struct command_type unknown = { .name = CM_NAME };
	struct cm_reply *reply = req->out;
	struct command cmd = { .in = req->in, .out = &reply->response };
	const struct command_type *type = &unknown;

	if (cmd.in->hdr.cmd < ARRAY_SIZE(types) && types[cmd.in->hdr.cmd].run)
		type = &types[cmd.in->hdr.cmd];
	/*
	 * A port whose channel was closed before this command was sent must be free by now. No
	 * command with a response looks at ports.
	 */
	if (!type->response_at)
		channel_reap();
	cmd.channel = channel_find(cmd.in->channel);
	if (!cmd.channel)
		return request_refuse(req, ENODEV, "the event channel is an earlier daemon's");
	cmd.old_channel = channel_find(cmd.in->old_channel);

	reply->error = execute(&cmd, type, reply);
	if (reply->error)
		snprintf((char *)reply->response.bytes, sizeof(reply->response), "%s: %s",
			 type->name, cmd.why);
	else if (cmd.id)
		reply->id =
			(struct cm_id_note){ cmd.id->uid, cmd.id->handle, cmd.id->events_reported };
	if (cmd.id && cmd.id->channel == cmd.channel)
		answer_ahead(cmd.child ? cmd.child : cmd.id, &reply->ahead);
	if (req->num_in_fds)
		channel_settle(cmd.old_channel ?: cmd.channel, req->in_fds[0]);
	return 0;
}

static int handle_open(struct request *req)
{
	const struct cm_open *in = req->in;
	int err;

	if (!host_find(in->host))
		return request_refuse(req, ENODEV, HOST_VARIABLE " names no host of this fabric");
	err = channel_open(req->in_fds[0], req->in_fds[1], req->conn->pid, in->host);
	if (err)
		return request_refuse(req, err, "the daemon cannot take an event channel");
	req->in_fds[1] = -1;
	return 0;
}

static int handle_revisions(struct request *req)
{
	req->out_fds[req->num_out_fds++] = revisions_file();
	return 0;
}

static const struct conn_op ops[] = {
	[CM_OP_OPEN] = { .handle = handle_open, .in_len = sizeof(struct cm_open) },
	[CM_OP_COMMAND] = { .handle = handle_command,
			    .in_len = sizeof(struct cm_request),
			    .out_len = sizeof(struct cm_reply),
			    .keeps_no_fds = true },
	[CM_OP_REVISIONS] = { .handle = handle_revisions },
};

const struct conn_role cm_role = { .ops = ops, .num_ops = ARRAY_SIZE(ops) };
