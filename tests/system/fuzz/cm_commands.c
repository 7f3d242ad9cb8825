// SPDX-License-Identifier: MIT
/*
 * The connection manager's commands. Each starts out plausible, so that ids get through their
 * states, and may then have any of its bytes changed. Closing the channels must leave nothing.
 */
#include "proto/cm.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/util.h"
#include "proto/tool.h"
#include "system/fuzz/fuzz.h"
#include "system/fuzz/rig.h"
#include "umbrad/cm/cm.h"
#include "umbrad/cm/id.h"

#define CHANNELS 2
#define PORT 7471
#define MAX_KNOWN 4
#define CMD(name) RDMA_USER_CM_CMD_##name

static int control, channels[CHANNELS];
static struct umbra_message message;

/* The latest ids and memberships. */
static struct known {
	uint32_t handle;
	unsigned int channel;
} known[MAX_KNOWN];
static unsigned int num_known;

static void open_channel(unsigned int channel)
{
	int ends[2];

	fuzz_check(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
	fuzz_check(!rig_call(control, CM_OP_OPEN, &(struct cm_open){ 0 }, sizeof(struct cm_open),
			     ends, 2, &message));
	fuzz_check(!message.header.status);
	close(ends[1]);
	channels[channel] = ends[0];
}

/* Returns its size. Zeroes make 127.0.0.1 and PORT. */
static uint16_t put_address(struct fuzz_input *input, void *to, size_t room)
{
	static const sa_family_t families[] = { AF_INET, AF_INET, AF_INET6, AF_IB };
	static const struct in6_addr ips[] = {
		{ .s6_addr = { [10] = 0xff, 0xff, 127, 0, 0, 1 } },
		IN6ADDR_ANY_INIT,
		IN6ADDR_LOOPBACK_INIT,
		{ .s6_addr = { [10] = 0xff, 0xff, 239, 0, 0, 1 } },
		{ .s6_addr = { 0xff, 0x0e, [15] = 1 } },
		{ .s6_addr = { 0xfe, 0x80, [15] = 1 } },
	};
	union cm_addr addr = { .ib.family = families[fuzz_below(input, ARRAY_SIZE(families))] };

	addr_set_ip(&addr, &ips[fuzz_below(input, ARRAY_SIZE(ips))]);
	if (addr.family == AF_IB)
		addr.ib.sid = htobe64((uint64_t)RDMA_PS_TCP << 16);
	addr_set_port(&addr, fuzz_one_in(input, 4) ? 0 : PORT);
	memcpy(to, &addr, min_u64(room, addr_size(&addr)));
	return addr_size(&addr);
}

#define PUT_ADDRESS(input, field) put_address(input, &(field), sizeof(field))

static void put_param(struct fuzz_input *input, struct rdma_ucm_conn_param *param)
{
	param->valid = !fuzz_one_in(input, 3);
	param->private_data_len = fuzz_number(input, NULL, 0);
	param->qp_num = fuzz_number(input, NULL, 0);
}

static void put_option(struct fuzz_input *input, struct cm_request *req)
{
	req->set_option.level = fuzz_below(input, 2);
	req->set_option.optname = fuzz_below(input, 5);
	req->set_option.optlen = fuzz_number(input, (uint32_t[]){ 1, 4, sizeof(req->option) }, 3);
	req->option.number = (int32_t)fuzz_number(input, NULL, 0);
	if (req->set_option.level != RDMA_OPTION_IB)
		return;
	req->option.paths[0].flags = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL;
	memset(req->option.paths[0].path_rec, fuzz_below(input, 8),
	       sizeof(req->option.paths[0].path_rec));
}

/* Commands that say more than which id they mean. Returns false for the others. */
static bool compose_with_address(struct fuzz_input *input, struct cm_request *req, uint32_t id)
{
	switch (req->hdr.cmd) {
	case CMD(BIND_IP):
		req->bind_ip.id = id;
		PUT_ADDRESS(input, req->bind_ip.addr);
		return true;
	case CMD(BIND):
		req->bind.id = id;
		req->bind.addr_size = PUT_ADDRESS(input, req->bind.addr);
		return true;
	case CMD(RESOLVE_IP):
		req->resolve_ip.id = id;
		PUT_ADDRESS(input, req->resolve_ip.dst_addr);
		if (fuzz_one_in(input, 4))
			PUT_ADDRESS(input, req->resolve_ip.src_addr);
		return true;
	case CMD(RESOLVE_ADDR):
		req->resolve_addr.id = id;
		req->resolve_addr.dst_size = PUT_ADDRESS(input, req->resolve_addr.dst_addr);
		if (fuzz_one_in(input, 4))
			req->resolve_addr.src_size = PUT_ADDRESS(input, req->resolve_addr.src_addr);
		return true;
	case CMD(JOIN_IP_MCAST):
		req->join_ip_mcast = (struct rdma_ucm_join_ip_mcast){ 1, 1, .id = id };
		PUT_ADDRESS(input, req->join_ip_mcast.addr);
		return true;
	case CMD(JOIN_MCAST):
		req->join_mcast = (struct rdma_ucm_join_mcast){ 1, 1, .id = id };
		req->join_mcast.addr_size = PUT_ADDRESS(input, req->join_mcast.addr);
		return true;
	default:
		return false;
	}
}

static void compose(struct fuzz_input *input, struct cm_request *req, uint16_t cmd, uint32_t id)
{
	static const uint16_t spaces[] = { RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IB, RDMA_PS_IPOIB };

	*req = (struct cm_request){ .hdr = { cmd, sizeof(req->body), sizeof(union cm_response) } };
	if (compose_with_address(input, req, id))
		return;
	switch (cmd) {
	case CMD(CREATE_ID):
		req->create_id = (struct rdma_ucm_create_id){ .uid = 1, .response = 1 };
		req->create_id.ps = spaces[fuzz_below(input, ARRAY_SIZE(spaces))];
		req->create_id.qp_type = IBV_QPT_RC + fuzz_below(input, 10);
		break;
	case CMD(CONNECT):
		req->connect.id = id;
		put_param(input, &req->connect.conn_param);
		break;
	case CMD(ACCEPT):
		req->accept = (struct rdma_ucm_accept){ .uid = 1, .id = id };
		put_param(input, &req->accept.conn_param);
		break;
	case CMD(SET_OPTION):
		req->set_option.id = id;
		put_option(input, req);
		break;
	case CM_CMD_WRITE_EVENT:
		req->write_event = (struct cm_write_event){ .id = id, .event = CM_EVENT_USER };
		break;
	case CM_CMD_RESOLVE_IB_SERVICE:
	case CMD(RESOLVE_ROUTE):
	case CMD(LISTEN):
	case CMD(REJECT):
	case CMD(DISCONNECT):
	case CMD(NOTIFY):
		/* These begin with the id and a number, */
		req->listen = (struct rdma_ucm_listen){ id, 1 + fuzz_number(input, NULL, 0) };
		break;
	default:
		/* and the rest have the address of their response before that. */
		req->query = (struct rdma_ucm_query){ 1, id, fuzz_number(input, NULL, 0) };
		break;
	}
}

static void submit(const struct cm_request *req, unsigned int channel, unsigned int old_channel)
{
	const struct cm_reply *reply = (const struct cm_reply *)message.body;
	uint32_t cmd = req->hdr.cmd;
	bool migrates = cmd == CMD(MIGRATE_ID);
	struct cm_request named = *req;

	named.channel = sys_socket_inode(channels[channel]);
	named.old_channel = migrates ? sys_socket_inode(channels[old_channel]) : 0;
	fuzz_check(!rig_call(control, CM_OP_COMMAND, &named, sizeof(named),
			     &channels[migrates ? old_channel : channel], cm_takes_events(cmd),
			     &message));
	fuzz_check(!message.header.status && message.len == sizeof(*reply));
	fuzz_check(reply->len <= sizeof(reply->response) && reply->len <= req->hdr.out);
	if (reply->error)
		return;
	if (cmd == CMD(CREATE_ID) || cmd == CMD(JOIN_MCAST) || cmd == CMD(JOIN_IP_MCAST))
		known[num_known++ % MAX_KNOWN] =
			(struct known){ reply->response.created.id, channel };
	if (cmd == CMD(GET_EVENT) && reply->response.event.event == CM_EVENT_CONNECT_REQUEST)
		known[num_known++ % MAX_KNOWN] =
			(struct known){ reply->response.event.id, channel };
}

/* Some of the way to a connection between the channels, with plain arguments. */
static void lead_in(unsigned int count)
{
	static const struct {
		uint16_t cmd, id, channel;
	} steps[] = {
		{ CMD(CREATE_ID), 0, 0 },    { CMD(CREATE_ID), 1, 1 }, { CMD(BIND), 0, 0 },
		{ CMD(RESOLVE_ADDR), 1, 1 }, { CMD(LISTEN), 0, 0 },    { CMD(RESOLVE_ROUTE), 1, 1 },
		{ CMD(CONNECT), 1, 1 },	     { CMD(GET_EVENT), 0, 0 }, { CMD(ACCEPT), 2, 0 },
	};
	struct cm_request req;

	for (unsigned int i = 0; i < min_u64(count, ARRAY_SIZE(steps)); i++) {
		compose(&(struct fuzz_input){ 0 }, &req, steps[i].cmd, known[steps[i].id].handle);
		submit(&req, steps[i].channel, 0);
		fuzz_check(!((const struct cm_reply *)message.body)->error);
	}
}

static void command(struct fuzz_input *input, uint16_t cmd)
{
	struct known *id = &known[fuzz_below(input, MAX_KNOWN)];
	unsigned int home = id->channel;
	struct cm_request req;

	compose(input, &req, cmd, id->handle);
	while (fuzz_one_in(input, 4))
		((uint8_t *)&req)[fuzz_number(input, NULL, 0) % sizeof(req)] = fuzz_u8(input);
	if (cmd == CMD(MIGRATE_ID))
		id->channel = fuzz_below(input, CHANNELS);
	submit(&req, id->channel ^ fuzz_one_in(input, 32), home);
}

static void show(void)
{
	const struct umbra_tool_show request = { .table = UMBRA_TABLE_CM };
	int tool = rig_connect(UMBRA_ROLE_TOOL);
	struct umbra_message reply;
	int err = rig_call(tool, UMBRA_TOOL_SHOW, &request, sizeof(request), NULL, 0, &reply);

	/* A long table takes more turns. */
	while (err == EAGAIN) {
		rig_turn();
		err = umbra_message_receive(tool, &reply);
		if (!err)
			umbra_close_fds(reply.fds, reply.num_fds);
	}
	fuzz_check(!err && !reply.header.status);
	close(tool);
	rig_turn();
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	rig_start();
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct fuzz_input input = { data, size };
	unsigned int open_fds = rig_count_fds();

	memset(known, 0, sizeof(known));
	num_known = 0;
	control = rig_connect(UMBRA_ROLE_CM);
	for (unsigned int i = 0; i < CHANNELS; i++)
		open_channel(i);
	lead_in(fuzz_below(&input, 12));

	while (input.size) {
		uint8_t choice = fuzz_u8(&input);

		if (choice < 200) {
			command(&input, choice % 25);
		} else if (choice < 250) {
			command(&input, choice % 4 ? CMD(GET_EVENT) : CMD(CREATE_ID));
		} else if (choice < 252) {
			close(channels[choice % CHANNELS]);
			open_channel(choice % CHANNELS);
		} else if (choice == 252) {
			port_dispatch_event(&(struct port_event){
				PORT_EVENT_ADDR_CHANGE, .port = device_default()->ports });
		} else if (choice == 253) {
			port_dispatch_event(&(struct port_event){
				PORT_EVENT_DEVICE_REMOVED, .port = device_default()->ports });
		} else {
			show();
		}
	}

	umbra_close_fds(channels, CHANNELS);
	close(control);
	rig_turn();
	channel_reap_fully();
	fuzz_check(!id_find_from(0));
	fuzz_check(rig_count_fds() <= open_fds);
	return 0;
}
