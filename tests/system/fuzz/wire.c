// SPDX-License-Identifier: MIT
/*
 * Packets from another host, for a QP of each type that has requests and receives of its own.
 * Memory that no key opens must neither change nor leave, and all that is sent must be well-formed.
 */
#include <fcntl.h>
#include <netinet/in.h>
#include <stdalign.h>
#include <unistd.h>

#include "engine/engine.h"
#include "proto/tool.h"
#include "shm/srq.h"
#include "system/fuzz/fuzz.h"
#include "system/fuzz/rig.h"
#include "umbrad/objects/qp.h"
#include "umbrad/roce/wire_qp.h"

#define MTU 256
#define REGION 2048
#define DEPTH 4
#define FIRST_PSN 0xfffffeu
#define SECRET 0xee

static const union ibv_gid near = { .raw = { [10] = 0xff, 0xff, 127, 0, 0, 1 } };
static const union ibv_gid far = { .raw = { [10] = 0xff, 0xff, 127, 0, 0, 2 } };

/* Each has REGION bytes. */
enum {
	BEFORE,
	WRITABLE,
	BETWEEN,
	READABLE,
	AFTER,
	AREAS
};

static alignas(8) uint8_t memory[AREAS][REGION];
static uint32_t keys[AREAS];
static int context, far_fd;
static uint32_t pd;
static struct umbra_message reply;

/* Made for each input. */
static uint32_t cq, srq, qpn;
static struct shm_qp *qp;

static uint32_t command(int fd, uint32_t op, const void *body, size_t len)
{
	struct cmd_id id = { 0 };

	fuzz_check(!rig_call(fd, op, body, len, NULL, 0, &reply) && !reply.header.status);
	memcpy(&id, reply.body, min_u64(reply.len, sizeof(id)));
	return id.id;
}

static void destroy(enum shm_table table, uint32_t id)
{
	command(context, CMD_DESTROY, &(struct cmd_object){ table, id }, sizeof(struct cmd_object));
}

static void register_area(uint32_t client, unsigned int area, uint32_t access)
{
	const struct cmd_create_mkeys cmd = { .count = 1 };
	const struct mkey_desc desc = {
		.length = REGION,
		.addr = (uintptr_t)memory[area],
		.pd = pd,
		.client = client,
		.access = access,
		.role = MKEY_MR,
	};
	struct cmd_mkeys made;

	command(context, CMD_CREATE_MKEYS, &cmd, sizeof(cmd));
	memcpy(&made, reply.body, sizeof(made));
	keys[area] = made.ids[0] << 8;
	mkey_publish(view_object(device_default()->view, SHM_MKEY, made.ids[0]), keys[area], &desc,
		     MKEY_VALID);
}

static uint32_t open_context(void)
{
	const struct cmd_open cmd = { .async_inode =
					      sys_socket_inode(rig_connect(UMBRA_ROLE_EVENTS)) };
	int fds[] = { open("/proc/self/mem", O_RDWR), open("/proc/self/task", O_RDONLY) };
	struct cmd_id id;

	context = rig_connect(UMBRA_ROLE_CONTEXT);
	fuzz_check(!rig_call(context, CMD_OPEN, &cmd, sizeof(cmd), fds, 2, &reply));
	fuzz_check(!reply.header.status);
	memcpy(&id, reply.body, sizeof(id));
	return id.id;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(ROCE_UDP_PORT) };
	struct umbra_tool_wire wire = { .count = 1 };
	uint32_t client;
	int tool;

	rig_start();
	memcpy(&wire.addresses[0].ip, near.raw, sizeof(near.raw));
	tool = rig_connect(UMBRA_ROLE_TOOL);
	command(tool, UMBRA_TOOL_WIRE, &wire, sizeof(wire));
	close(tool);
	memcpy(&address.sin_addr, &far.raw[12], sizeof(address.sin_addr));
	far_fd = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	fuzz_check(!bind(far_fd, (struct sockaddr *)&address, sizeof(address)));

	client = open_context();
	pd = command(context, CMD_CREATE_PD, NULL, 0);
	register_area(client, WRITABLE, ~(uint32_t)IBV_ACCESS_ZERO_BASED);
	register_area(client, READABLE, IBV_ACCESS_REMOTE_READ);
	for (unsigned int area = BEFORE; area < AREAS; area += 2)
		memset(memory[area], SECRET, REGION);
	return 0;
}

static void connect_qp(struct fuzz_input *input)
{
	uint64_t state = qp->state;

	gid_store(&qp->sgid, near);
	gid_store(&qp->dgid, far);
	qp->remote = qp->type != IBV_QPT_UD;
	qp->dest_qpn = 2;
	qp->access = UINT32_MAX;
	qp->mtu = IBV_MTU_256;
	qp->max_rd_atomic = qp->max_dest_rd_atomic = 2;
	qp->min_rnr_timer = 1;
	qp->retry_cnt = qp->rnr_retry = 7 - fuzz_below(input, 8);
	qp_clear_queues(qp, qp_epoch(state) + 1, shm_next_serial(device_default()->view->fabric));
	qp->sq.psn = FIRST_PSN;
	qp->responder = responder_word(qp_epoch(state) + 1, FIRST_PSN, WQ_FIRST_POS);
	qp->state = qp_word(qpn, qp_epoch(state) + 1, IBV_QPS_RTS);
}

static void create_qp(struct fuzz_input *input)
{
	static const uint32_t types[] = { IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };
	const struct cmd_create_cq new_cq = { .cookie = 1, .entries = 4 * DEPTH };
	const struct cmd_create_srq new_srq = { .pd = pd, .entries = DEPTH, .sges = 1 };
	struct cmd_create_qp cmd = { .cookie = 2, .pd = pd, .send_sge = 1, .recv_sge = 1 };

	cq = command(context, CMD_CREATE_CQ, &new_cq, sizeof(new_cq));
	srq = command(context, CMD_CREATE_SRQ, &new_srq, sizeof(new_srq));
	cmd.type = types[fuzz_below(input, ARRAY_SIZE(types))];
	cmd.send_cq = cmd.recv_cq = cq;
	cmd.send_wr = cmd.recv_wr = DEPTH;
	cmd.srq = cmd.type == IBV_QPT_UD || fuzz_one_in(input, 2) ? srq : 0;
	qpn = command(context, CMD_CREATE_QP, &cmd, sizeof(cmd));
	qp = view_object(device_default()->view, SHM_QP, qpn);
	connect_qp(input);
}

static uint32_t some_length(struct fuzz_input *input)
{
	static const uint32_t lengths[] = { 8, MTU, MTU + 8, 2 * MTU, 3 * MTU, REGION };

	return fuzz_one_in(input, 4) ? fuzz_number(input, lengths, ARRAY_SIZE(lengths)) :
				       lengths[fuzz_below(input, ARRAY_SIZE(lengths))];
}

static void post_receive(struct fuzz_input *input)
{
	struct srq_map pool = { 0 };
	struct recv_wqe *wqe;
	bool shared = qp->srq;
	uint32_t pos;

	fuzz_check(shared ? srq_open(device_default()->view, srq, &pool) :
			    wq_open(device_default()->view, &qp->recv_wq, sizeof(*wqe), &pool.wq));
	pos = shared ? pool.shm->pi : qp->rq_pi;
	if (pos - WQ_FIRST_POS == DEPTH)
		return;
	wqe = wq_at(&pool.wq, pos);
	wqe->count = 1;
	*(struct wqe_sge *)(wqe + 1) = (struct wqe_sge){ 0, some_length(input), keys[WRITABLE] };
	if (shared) {
		wqe->claim = RECV_POSTED | pos;
		pool.ring[pos & pool.wq.mask] = pos & pool.wq.mask;
		pool.shm->used = pool.wq.mask + 1;
		pool.shm->pi++;
	} else {
		qp->rq_pi++;
	}
}

static void post_send(struct fuzz_input *input)
{
	struct send_wqe *wqe;
	struct wq_map sq;

	fuzz_check(wq_open(device_default()->view, &qp->send_wq, sizeof(*wqe), &sq));
	if (qp->sq.pi - qp->sq.ci == DEPTH)
		return;
	wqe = wq_at(&sq, qp->sq.pi);
	*wqe = (struct send_wqe){ .count = 1 };
	wqe->opcode = fuzz_below(input, IBV_WR_LOCAL_INV);
	wqe->flags = fuzz_u8(input) & (IBV_SEND_FENCE | IBV_SEND_SIGNALED);
	memcpy(wqe->dgid, far.raw, sizeof(far.raw));
	*(struct wqe_sge *)(wqe + 1) = (struct wqe_sge){ 0, some_length(input), keys[WRITABLE] };
	qp->sq.pi++;
	engine_run(device_default()->view, qp, NULL, 1);
}

/* Mostly with the PSN that is due. */
static size_t compose(struct fuzz_input *input, uint8_t *bytes)
{
	static const uint8_t cargo[UMBRA_MTU] = { 1, 2, 3 };
	static uint32_t last_psn;
	struct roce_packet packet = { .dest_qpn = qpn, .payload = cargo, .swap_add = 1 };
	struct wire_qp *wqp = qp_find(qpn)->transport_state;
	unsigned int traits;

	packet.opcode = fuzz_below(input, ROCE_OPERATIONS);
	packet.opcode |= qp->type == IBV_QPT_UD ? ROCE_UD : qp->type == IBV_QPT_UC ? ROCE_UC : 0;
	traits = roce_traits(packet.opcode);
	packet.psn = !wqp ? FIRST_PSN : traits & ROCE_REQUEST ? wqp->resp.expected : wqp->req.acked;
	if (fuzz_one_in(input, 3))
		packet.psn = last_psn + 1;
	if (fuzz_one_in(input, 4))
		packet.psn += fuzz_number(input, NULL, 0) - 2;
	last_psn = packet.psn;

	packet.rkey = fuzz_one_in(input, 4) ? fuzz_number(input, keys, AREAS) : keys[WRITABLE];
	packet.va = fuzz_one_in(input, 4) ? (uint64_t)(int32_t)fuzz_number(input, NULL, 0) : 0;
	packet.dma_length = some_length(input);
	packet.syndrome = fuzz_one_in(input, 2) ? fuzz_u8(input) : 0;
	packet.flush = packet.syndrome;
	packet.imm = packet.rkey;
	packet.ack_request = fuzz_one_in(input, 2);
	if (traits & ROCE_PAYLOAD)
		packet.length = traits & ROCE_LAST || fuzz_one_in(input, 16) ?
					min_u64(some_length(input), UMBRA_MTU) :
					MTU;
	return roce_build(&packet, bytes);
}

static void send_packet(struct fuzz_input *input)
{
	struct roce_route route = { .sgid = far, .dgid = near };
	uint8_t bytes[ROCE_MAX_PACKET] = { 0 };
	size_t size = compose(input, bytes);

	while (fuzz_one_in(input, 16))
		bytes[fuzz_below(input, ROCE_MAX_HEADERS)] = fuzz_u8(input);
	if (fuzz_one_in(input, 32))
		size = fuzz_below(input, 2 * ROCE_MAX_HEADERS);
	if (size >= ROCE_BTH_BYTES + ROCE_ICRC_BYTES && !fuzz_one_in(input, 32))
		roce_seal(&route, bytes, size);
	wire_receive(wire_socket_between(near, far), &route, bytes, size);
}

static void check_what_was_sent(void)
{
	uint8_t bytes[ROCE_MAX_PACKET];
	ssize_t size;

	while ((size = recv(far_fd, bytes, sizeof(bytes), 0)) >= 0) {
		struct roce_packet packet;
		const char *why;
		uint32_t run = 0;

		fuzz_check(!roce_parse(bytes, size, &packet, &why));
		/* Input can write such bytes, but only a word at a time. */
		for (uint32_t i = 0; i < packet.length; i++) {
			run = packet.payload[i] == SECRET ? run + 1 : 0;
			fuzz_check(run < 64);
		}
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct fuzz_input input = { data, size };

	memset(memory[WRITABLE], 0, REGION);
	create_qp(&input);
	while (input.size) {
		uint8_t choice = fuzz_below(&input, 8);

		if (choice < 4)
			send_packet(&input);
		else if (choice == 4)
			post_receive(&input);
		else if (choice == 5)
			post_send(&input);
		if (choice >= 3)
			wire_end_burst();
		if (choice == 7 && qp_state(qp->state) != IBV_QPS_RTS)
			connect_qp(&input);
	}
	wire_end_burst();
	if (!qp->owns_srq)
		destroy(SHM_SRQ, srq);
	destroy(SHM_QP, qpn);
	destroy(SHM_CQ, cq);

	check_what_was_sent();
	for (unsigned int i = 0; i < REGION; i++)
		fuzz_check(memory[BEFORE][i] == SECRET && memory[BETWEEN][i] == SECRET &&
			   memory[AFTER][i] == SECRET && !memory[READABLE][i]);
	return 0;
}
