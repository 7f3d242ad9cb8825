// SPDX-License-Identifier: MIT
#include "umbrad/mad/umad.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "base/sys.h"
#include "umbrad/core/life.h"
#include "umbrad/mad/agent.h"

/* As in Linux. */
#define MAX_AGENTS 32

struct umad_file {
	struct mad_inbox inbox;
	uint64_t inode; /* of the program's end */
	struct port *port;
	bool has_registered; /* which settles the header's length */
	struct agent *agents[MAX_AGENTS];
	LIST_ENTRY(umad_file) link;
};

static LIST_HEAD(, umad_file) files;

static void file_close(struct mad_inbox *inbox)
{
	struct umad_file *file = container_of(inbox, struct umad_file, inbox);

	for (unsigned int id = 0; id < MAX_AGENTS; id++)
		if (file->agents[id])
			agent_destroy(file->agents[id]);
	mad_inbox_close(inbox);
	LIST_REMOVE(file, link);
	free(file);
	daemon_put();
}

static int handle_open(struct request *req)
{
	const struct umad_open *cmd = req->in;
	struct device *device = device_find(cmd->host, cmd->device);
	struct deferred_reply reply;
	struct umad_file *file;
	int err, fd;

	if (!device || device->removals || !adapter_is_infiniband(device_adapter(device)))
		return request_refuse(req, ENXIO, "host %u has no InfiniBand device %u",
				      cmd->host + 1, cmd->device);
	file = calloc(1, sizeof(*file));
	err = file ? mad_inbox_open(&file->inbox, file_close, &fd) : ENOMEM;
	if (err) {
		free(file);
		return request_refuse(req, err, "the daemon cannot open another node");
	}
	file->inode = sys_socket_inode(fd);
	file->port = device->ports;
	LIST_INSERT_HEAD(&files, file, link);
	daemon_get();

	/* The daemon must not keep that end, or it would never see the program close it. */
	request_defer(req, &reply);
	deferred_reply_send(&reply, NULL, 0, fd);
	close(fd);
	return 0;
}

static struct umad_file *file_of(struct request *req)
{
	uint64_t inode = sys_socket_inode(req->in_fds[0]);
	struct umad_file *file;

	LIST_FOREACH(file, &files, link)
		if (file->inode == inode)
			return file;
	request_refuse(req, EIO, "the daemon does not know this open node");
	return NULL;
}

static struct agent *agent_of(struct request *req, struct umad_file *file, uint32_t id)
{
	if (id < MAX_AGENTS && file->agents[id])
		return file->agents[id];
	request_refuse(req, EINVAL, "there is no agent %u", id);
	return NULL;
}

static int add_agent(struct request *req, struct umad_file *file, struct ib_user_mad_reg_req2 *reg)
{
	int err;

	for (reg->id = 0; reg->id < MAX_AGENTS && file->agents[reg->id]; reg->id++)
		continue;
	if (reg->id == MAX_AGENTS)
		return request_refuse(req, ENOMEM, "an open node has at most %u agents",
				      MAX_AGENTS);
	err = agent_create(req, file->port, &file->inbox, reg, &file->agents[reg->id]);
	file->has_registered |= !err;
	return err;
}

static int register_agent(struct request *req, struct umad_file *file,
			  struct ib_user_mad_reg_req *old)
{
	struct ib_user_mad_reg_req2 reg = {
		.qpn = old->qpn,
		.mgmt_class = old->mgmt_class,
		.mgmt_class_version = old->mgmt_class_version,
		.oui = old->oui[0] << 16 | old->oui[1] << 8 | old->oui[2],
		.rmpp_version = old->rmpp_version,
	};
	int err;

	memcpy(reg.method_mask, old->method_mask, sizeof(reg.method_mask));
	err = add_agent(req, file, &reg);
	old->id = reg.id;
	return err;
}

/* A caller that asks for an unknown flag is told the known ones. */
static int register_agent2(struct request *req, struct umad_file *file, struct umad_ioctl *cmd)
{
	const bool is_first = !file->has_registered;
	int err;

	if (cmd->arg.reg2.flags & ~IB_USER_MAD_REG_FLAGS_CAP) {
		cmd->arg.reg2.flags = IB_USER_MAD_REG_FLAGS_CAP;
		cmd->error = EINVAL;
		return 0;
	}
	err = add_agent(req, file, &cmd->arg.reg2);
	if (!err && is_first)
		file->inbox.header_len = sizeof(struct ib_user_mad_hdr);
	return err;
}

static int unregister_agent(struct request *req, struct umad_file *file, uint32_t id)
{
	struct agent *agent = agent_of(req, file, id);

	if (!agent)
		return EINVAL;
	agent_destroy(agent);
	file->agents[id] = NULL;
	return 0;
}

static int enable_pkey(struct request *req, struct umad_file *file)
{
	if (file->has_registered)
		return request_refuse(req, EINVAL,
				      "P_Key indices must be enabled before the first agent");
	file->inbox.header_len = sizeof(struct ib_user_mad_hdr);
	return 0;
}

static int handle_ioctl(struct request *req)
{
	struct umad_file *file = file_of(req);
	struct umad_ioctl *cmd = memcpy(req->out, req->in, sizeof(*cmd));

	if (!file)
		return EIO;
	cmd->error = 0;
	switch (cmd->request) {
	case IB_USER_MAD_REGISTER_AGENT:
		return register_agent(req, file, &cmd->arg.reg);
	case IB_USER_MAD_REGISTER_AGENT2:
		return register_agent2(req, file, cmd);
	case IB_USER_MAD_UNREGISTER_AGENT:
		return unregister_agent(req, file, cmd->arg.id);
	case IB_USER_MAD_ENABLE_PKEY:
		return enable_pkey(req, file);
	default:
		return request_refuse(req, ENOTTY, "there is no ioctl %#x", cmd->request);
	}
}

static int handle_write(struct request *req)
{
	const struct umad_write *cmd = req->in;
	struct umad_file *file = file_of(req);
	struct ib_user_mad_hdr header = { 0 };
	struct agent *agent;
	size_t header_len;

	if (!file)
		return EIO;
	header_len = file->inbox.header_len;
	if (cmd->len < header_len)
		return request_refuse(req, EINVAL, "the header alone has %zu bytes", header_len);
	if (cmd->len > sizeof(cmd->bytes))
		return request_refuse(req, ENOMEM, "a message may have at most %zu bytes",
				      sizeof(cmd->bytes) - header_len);
	memcpy(&header, cmd->bytes, header_len);
	agent = agent_of(req, file, header.id);
	if (!agent)
		return EINVAL;
	return agent_send(req, agent, &header, cmd->bytes + header_len, cmd->len - header_len);
}

static const struct conn_op ops[UMAD_OP_COUNT] = {
	[UMAD_OP_OPEN] = { .handle = handle_open, .in_len = sizeof(struct umad_open) },
	[UMAD_OP_IOCTL] = { .handle = handle_ioctl,
			    .in_len = sizeof(struct umad_ioctl),
			    .out_len = sizeof(struct umad_ioctl),
			    .keeps_no_fds = true },
	[UMAD_OP_WRITE] = { .handle = handle_write,
			    .in_len = sizeof(struct umad_write),
			    .keeps_no_fds = true },
};

const struct conn_role umad_role = { .ops = ops, .num_ops = UMAD_OP_COUNT };

static bool close_one_removed(struct port_event *event)
{
	struct umad_file *file;

	if (event->type != PORT_EVENT_DEVICE_REMOVED)
		return false;
	LIST_FOREACH(file, &files, link) {
		if (file->port->device == event->port->device) {
			file_close(&file->inbox);
			return true;
		}
	}
	return false;
}

void umad_init(void)
{
	static struct port_event_handler handler = { .handle = close_one_removed };

	port_register_event_handler(&handler);
}
