// SPDX-License-Identifier: MIT
/*
 * Commands to open umad nodes, on an InfiniBand fabric with leaf switches whose ports go down and
 * up. What can be read must be well formed, and closing the nodes must leave no descriptor.
 */
#include <errno.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "system/fuzz/fuzz.h"
#include "system/fuzz/rig.h"
#include "umbrad/mad/inbox.h"
#include "umbrad/mad/route.h"
#include "umbrad/port/counters.h"

#define NODES 3
#define HOSTS 130

static const uint32_t classes[] = { MAD_CLASS_SUBNET, MAD_CLASS_SUBNET_DIRECTED, MAD_CLASS_SA,
				    MAD_CLASS_PERFORMANCE, MAD_CLASS_FIRST_OUI };
static const uint32_t methods[] = { 0x01, 0x01, 0x01, 0x02, 0x12, 0x81 };
static const uint32_t attributes[] = { 0x01, 0x10, 0x11, 0x12, 0x14, 0x15,
				       0x16, 0x19, 0x1d, 0x20, 0x35 };
/* The spine, the ports of the open nodes, the last port, the leaves, and none. */
static const uint32_t lids[] = { 1, 1, 2, 3, 4, 261, 262, 264, 265, PERMISSIVE_LID };
static const uint32_t ports[] = { 1, 1, 2, 3, 4, 5, 129, 130 };

static int control, nodes[NODES];
static struct umbra_message reply;

/* Mostly one of @values. */
#define PICK(input, values) \
	(fuzz_one_in(input, 16) ? fuzz_u32(input) : (values)[fuzz_below(input, ARRAY_SIZE(values))])

static uint32_t command(int node, uint32_t op, const void *body, size_t len)
{
	fuzz_check(!rig_call(control, op, body, len, &node, 1, &reply));
	return reply.header.status;
}

/* It has an agent for each class, in their order, which takes all requests. */
static int open_node(unsigned int index)
{
	const struct umad_open cmd = { index / 2, index % 2 };
	int node;

	fuzz_check(!umbra_message_send(control, (struct umbra_ctrl_header){ .op = UMAD_OP_OPEN },
				       &cmd, sizeof(cmd), NULL, 0));
	rig_turn();
	fuzz_check(!umbra_message_receive(control, &reply) && reply.num_fds == 1);
	node = reply.fds[0];
	for (size_t i = 0; i < ARRAY_SIZE(classes); i++) {
		const struct umad_ioctl reg = {
			.request = IB_USER_MAD_REGISTER_AGENT2,
			.arg.reg2 = { .qpn = !mad_class_is_subnet(classes[i]),
				      .mgmt_class = classes[i],
				      .mgmt_class_version = 1,
				      .method_mask = { UINT64_MAX, UINT64_MAX },
				      .oui = 1,
				      .rmpp_version = !!rmpp_data_offset(classes[i]) },
		};

		fuzz_check(!command(node, UMAD_OP_IOCTL, &reg, sizeof(reg)));
	}
	return node;
}

static void send_ioctl(struct fuzz_input *input, int node)
{
	static const uint32_t requests[] = { IB_USER_MAD_REGISTER_AGENT,
					     IB_USER_MAD_REGISTER_AGENT2,
					     IB_USER_MAD_UNREGISTER_AGENT,
					     IB_USER_MAD_ENABLE_PKEY };
	struct umad_ioctl cmd = { .request = PICK(input, requests) };

	for (unsigned int count = fuzz_below(input, 5); count; count--)
		((uint8_t *)&cmd.arg)[fuzz_below(input, sizeof(cmd.arg))] =
			fuzz_number(input, classes, ARRAY_SIZE(classes));
	command(node, UMAD_OP_IOCTL, &cmd, sizeof(cmd));
}

static void fill_class_part(struct fuzz_input *input, struct mad *mad)
{
	if (mad->hdr.class == MAD_CLASS_SUBNET_DIRECTED) {
		mad->hdr.hop_count = fuzz_below(input, 6);
		mad->smp.dr_slid =
			htobe16(fuzz_one_in(input, 4) ? PICK(input, lids) : PERMISSIVE_LID);
		mad->smp.dr_dlid =
			htobe16(fuzz_one_in(input, 4) ? PICK(input, lids) : PERMISSIVE_LID);
		for (unsigned int hop = 1; hop <= mad->hdr.hop_count; hop++)
			mad->smp.initial_path[hop] = hop == 1 ? 1 : PICK(input, ports);
	} else if (mad->hdr.class == MAD_CLASS_PERFORMANCE) {
		mad->perf.data[1] = PICK(input, ports);
		mad->perf.data[2] = fuzz_u8(input);
	} else if (mad->hdr.class == MAD_CLASS_SA) {
		const __be16 ends[] = { htobe16(PICK(input, lids)), htobe16(PICK(input, lids)) };
		const uint32_t mask = fuzz_u32(input);

		mad->hdr.class_version = 2;
		mad->sa.component_mask = htobe64(mask & fuzz_u32(input));
		memcpy(&mad->sa.data[40], ends, sizeof(ends));
		fuzz_bytes(input, &mad->sa.data[54], 3);
	} else if (mad->hdr.class == MAD_CLASS_FIRST_OUI) {
		mad->vendor.oui[2] = 1;
		mad->rmpp.flags = fuzz_u8(input);
	}
}

/* A MAD that makes sense, and then a few bytes that may not. */
static void send_mad(struct fuzz_input *input, int node)
{
	const uint32_t id = fuzz_below(input, ARRAY_SIZE(classes));
	struct ib_user_mad_hdr header = { .id = id,
					  .qpn = htobe32(!mad_class_is_subnet(classes[id])) };
	struct mad mad = { .hdr = { MAD_BASE_VERSION, classes[id], .class_version = 1 } };
	struct umad_write cmd = { .len = sizeof(header) + sizeof(mad) };

	header.lid = htobe16(PICK(input, lids));
	header.timeout_ms = fuzz_below(input, 4);
	header.retries = fuzz_below(input, 2);
	mad.hdr.method = PICK(input, methods);
	mad.hdr.tid = fuzz_u8(input);
	mad.hdr.attr_id = htobe16(PICK(input, attributes));
	mad.hdr.attr_mod = htobe32(fuzz_number(input, ports, ARRAY_SIZE(ports)));
	fill_class_part(input, &mad);
	memcpy(mempcpy(cmd.bytes, &header, sizeof(header)), &mad, sizeof(mad));

	while (fuzz_one_in(input, 2)) {
		const uint32_t offset = fuzz_below(input, cmd.len);

		cmd.bytes[offset] = fuzz_u8(input);
	}
	if (fuzz_one_in(input, 8))
		cmd.len = fuzz_number(input, NULL, 0) + fuzz_below(input, 2) * cmd.len;
	command(node, UMAD_OP_WRITE, &cmd, sizeof(cmd));
}

static void check_input_of(int node)
{
	struct {
		struct ib_user_mad_hdr header;
		struct mad_header mad;
	} got;
	ssize_t len;

	while ((len = recv(node, &got, sizeof(got), MSG_DONTWAIT | MSG_TRUNC)) > 0) {
		fuzz_check((size_t)len >= sizeof(got) &&
			   (size_t)len <= sizeof(got.header) + MAD_MAX_MESSAGE);
		fuzz_check(got.header.id < 32);
		if (got.header.status)
			fuzz_check(got.header.status == ETIMEDOUT && len == sizeof(got));
		else
			fuzz_check(got.header.length == len &&
				   got.mad.base_version == MAD_BASE_VERSION);
	}
	fuzz_check(len < 0 && errno == EAGAIN);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	struct fabric_settings settings = settings_default();

	settings.num_hosts = HOSTS;
	settings.num_devices = 2;
	settings.adapter.gid_layout = GIDS_INFINIBAND;
	rig_start_with(&settings);
	fuzz_check(!counters_init());
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct fuzz_input input = { data, size };
	unsigned int open_fds = rig_count_fds();

	control = rig_connect(UMBRA_ROLE_UMAD);
	for (unsigned int i = 0; i < NODES; i++) {
		port_of_index(i)->outages = 0;
		nodes[i] = open_node(i);
	}
	while (input.size) {
		const uint8_t choice = fuzz_u8(&input), i = choice % NODES;

		if (choice < 230)
			send_mad(&input, nodes[i]);
		else if (choice < 250)
			send_ioctl(&input, nodes[i]);
		else
			port_of_index(i)->outages ^= 1;
		check_input_of(nodes[i]);
	}

	umbra_close_fds(nodes, NODES);
	close(control);
	for (unsigned int i = 0; i <= NODES; i++)
		rig_turn();
	fuzz_check(rig_count_fds() <= open_fds);
	return 0;
}
