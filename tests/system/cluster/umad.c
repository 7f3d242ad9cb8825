// SPDX-License-Identifier: MIT
/*
 * /dev/infiniband/umadN against Linux's user_mad, on the first host of an InfiniBand fabric of 300
 * ports, two a host. Offsets and statuses are those of the InfiniBand specification.
 */
#include <endian.h>
#include <fcntl.h>
#include <rdma/ib_user_mad.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "support/check.h"
#include "support/process.h"

#define NUM_NODES (300 + 4)
#define SM_LID 1
#define LID_0 2
#define LID_1 3
#define NO_LID 0x4000

#define MAD 256
#define HEADER sizeof(struct ib_user_mad_hdr)
#define VENDOR_OUI 0x001405

enum {
	SUBN = 0x01,
	SA = 0x03,
	PERF = 0x04,
	VENDOR = 0x32,
	SUBN_DIRECTED = 0x81
};
enum {
	GET = 0x01,
	SET = 0x02,
	GET_TABLE = 0x12,
	DELETE = 0x15,
	GET_RESP = 0x81
};
enum {
	NODE_INFO = 0x11,
	PORT_COUNTERS = 0x12,
	PORT_INFO = 0x15,
	PATH_RECORD = 0x35,
	MEMBER_RECORD = 0x38
};

struct packet {
	struct ib_user_mad_hdr hdr;
	union {
		struct {
			uint8_t base_version, class, class_version, method;
			uint16_t status;
			uint8_t hop_pointer, hop_count;
			uint32_t tid_high, tid;
			uint16_t attr, reserved;
			uint32_t modifier;
		};
		uint8_t bytes[1000];
	};
};

#define expect_fails(call, err) (expect_eq(call, -1), expect_str(strerror(errno), strerror(err)))

static int open_node(const char *path)
{
	int fd = open(path, O_RDWR | O_NONBLOCK);

	expect_ge(fd, 0);
	return fd;
}

static int open_port(int device)
{
	int fd = open_node(device ? "/dev/infiniband/umad1" : "/dev/infiniband/umad0");

	expect_ok(ioctl(fd, IB_USER_MAD_ENABLE_PKEY, NULL));
	return fd;
}

static struct ib_user_mad_reg_req2 registration(uint8_t class, uint64_t methods)
{
	return (struct ib_user_mad_reg_req2){ .qpn = class != SUBN && class != SUBN_DIRECTED,
					      .mgmt_class = class,
					      .mgmt_class_version = class == SA ? 2 : 1,
					      .method_mask = { methods },
					      .oui = class == VENDOR ? VENDOR_OUI : 0,
					      .rmpp_version = class == SA || class == VENDOR };
}

/* A new open node, whose agent 0 is of @class. */
static int open_agent(int device, uint8_t class, uint64_t methods)
{
	struct ib_user_mad_reg_req2 reg = registration(class, methods);
	int fd = open_port(device);

	expect_ok(ioctl(fd, IB_USER_MAD_REGISTER_AGENT2, &reg));
	expect_eq(reg.id, 0);
	return fd;
}

static struct packet request(uint16_t lid, uint8_t class, uint8_t method, uint16_t attr)
{
	const struct ib_user_mad_reg_req2 reg = registration(class, 0);
	static uint32_t tid;
	struct packet packet = {
		.hdr = { .timeout_ms = 10 * PATIENCE_MS,
			 .qpn = htobe32(reg.qpn),
			 .lid = htobe16(lid) },
		.base_version = 1,
		.class = class,
		.class_version = reg.mgmt_class_version,
		.method = method,
		.tid = ++tid,
		.attr = htobe16(attr),
	};

	if (class == VENDOR)
		memcpy(&packet.bytes[36], &(uint32_t){ htobe32(VENDOR_OUI) }, 4);
	if (class == SUBN_DIRECTED)
		memset(&packet.bytes[32], 0xff, 4);
	return packet;
}

static void put(int fd, const struct packet *packet)
{
	expect_eq(write(fd, packet, HEADER + MAD), HEADER + MAD);
}

static struct packet get(int fd, size_t len)
{
	struct packet packet = { 0 };

	expect_true(readable_within(fd, PATIENCE_MS));
	expect_eq(read(fd, &packet, sizeof(packet)), HEADER + len);
	return packet;
}

static struct packet call(int fd, struct packet packet)
{
	struct packet response;

	put(fd, &packet);
	response = get(fd, MAD);
	expect_eq(response.hdr.status, 0);
	expect_eq(response.tid, packet.tid);
	expect_eq(response.method, packet.method == DELETE ? DELETE | 0x80 : GET_RESP);
	return response;
}

#define expect_status(fd, packet, expected) expect_eq(be16toh(call(fd, packet).status), expected)

/* Linux returns the common header of a send that has timed out. */
static void expect_lost(int fd, struct packet packet)
{
	struct packet report;

	packet.hdr.timeout_ms = 1;
	put(fd, &packet);
	report = get(fd, 24);
	expect_eq(report.hdr.status, ETIMEDOUT);
	expect_eq(report.tid, packet.tid);
}

static void an_open_node_is_a_character_device(void **state)
{
	int fd = open_port(1);
	struct packet packet;
	struct stat st;

	expect_ok(fstat(fd, &st));
	expect_true(S_ISCHR(st.st_mode));
	expect_eq(st.st_rdev, makedev(231, 1));
	expect_fails(read(fd, &packet, sizeof(packet)), EAGAIN);
	expect_fails(read(fd, &packet, 8), EINVAL);
	expect_fails(access("/dev/infiniband/umad2", F_OK), ENOENT);
	close(fd);
}

static void bad_registrations_are_refused(void **state)
{
	struct ib_user_mad_reg_req2 bad[] = {
		{ .qpn = 2 },
		{ .qpn = 1, .mgmt_class = SUBN },
		{ .qpn = 0, .mgmt_class = PERF },
		{ .qpn = 1, .mgmt_class = 0x50 },
		{ .qpn = 1, .mgmt_class = PERF, .mgmt_class_version = 0x83 },
		{ .qpn = 1, .mgmt_class = PERF, .rmpp_version = 1 },
		{ .qpn = 1, .mgmt_class = SA, .rmpp_version = 2 },
		{ .qpn = 1, .mgmt_class = VENDOR },
		{ .qpn = 1, .mgmt_class = VENDOR, .oui = 1 << 24 },
		{ .qpn = 1, .mgmt_class = SA, .flags = 0x80 },
	};
	struct ib_user_mad_reg_req2 reg = registration(PERF, 0);
	int fd = open_port(0);

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		describe("registration %zu", i);
		expect_fails(ioctl(fd, IB_USER_MAD_REGISTER_AGENT2, &bad[i]), EINVAL);
	}
	expect_eq(bad[ARRAY_SIZE(bad) - 1].flags, IB_USER_MAD_REG_FLAGS_CAP);
	expect_fails(ioctl(fd, IB_USER_MAD_REGISTER_AGENT2, NULL), EFAULT);
	expect_fails(ioctl(fd, _IO(RDMA_IOCTL_MAGIC, 0x77), NULL), ENOTTY);

	for (int i = 0; i < 32; i++)
		expect_ok(ioctl(fd, IB_USER_MAD_REGISTER_AGENT2, &reg));
	expect_fails(ioctl(fd, IB_USER_MAD_REGISTER_AGENT2, &reg), ENOMEM);
	expect_fails(ioctl(fd, IB_USER_MAD_ENABLE_PKEY, NULL), EINVAL);
	expect_ok(ioctl(fd, IB_USER_MAD_UNREGISTER_AGENT, &(uint32_t){ 7 }));
	expect_fails(ioctl(fd, IB_USER_MAD_UNREGISTER_AGENT, &(uint32_t){ 7 }), EINVAL);
	expect_fails(ioctl(fd, IB_USER_MAD_UNREGISTER_AGENT, &(uint32_t){ 32 }), EINVAL);
	expect_ok(ioctl(fd, IB_USER_MAD_REGISTER_AGENT2, &reg));
	expect_eq(reg.id, 7);
	close(fd);
}

static void a_method_has_one_agent_until_its_node_is_closed(void **state)
{
	struct ib_user_mad_reg_req2 reg = registration(VENDOR, 1 << GET | 1 << SET);
	int first = open_agent(0, VENDOR, 1 << GET), second = open_port(0);

	expect_fails(ioctl(second, IB_USER_MAD_REGISTER_AGENT2, &reg), EINVAL);
	close(open_agent(1, VENDOR, 1 << GET));
	close(first);
	expect_ok(ioctl(second, IB_USER_MAD_REGISTER_AGENT2, &reg));
	close(second);
}

static void bad_sends_are_refused(void **state)
{
	struct packet packet = request(NO_LID, SUBN, GET, NODE_INFO);
	int fd = open_agent(0, SUBN, 0);

	expect_fails(write(fd, &packet, HEADER - 1), EINVAL);
	expect_fails(write(fd, &packet, HEADER + 35), EINVAL);
	expect_fails(write(fd, &packet, HEADER + MAD + 1), EINVAL);
	put(fd, &packet);
	expect_fails(write(fd, &packet, HEADER + MAD), EINVAL);

	packet = request(0xffff, SUBN_DIRECTED, GET, NODE_INFO);
	packet.hdr.id = 1;
	expect_fails(write(fd, &packet, HEADER + MAD), EINVAL);
	packet.hdr.id = 0;
	packet.hop_count = 1;
	packet.bytes[128 + 1] = 2;
	expect_fails(write(fd, &packet, HEADER + MAD), EINVAL);
	close(fd);
}

static void the_older_header_is_the_default(void **state)
{
	const size_t header = sizeof(struct ib_user_mad_hdr_old);
	struct packet packet = request(LID_1, SUBN, GET, PORT_INFO);
	int fd = open_node("/dev/infiniband/umad0");
	uint8_t old[sizeof(packet)];

	expect_ok(ioctl(fd, IB_USER_MAD_REGISTER_AGENT, &(struct ib_user_mad_reg_req){ 0 }));
	memcpy(mempcpy(old, &packet.hdr, header), packet.bytes, MAD);
	expect_eq(write(fd, old, header + MAD), header + MAD);
	expect_ok(fcntl(fd, F_SETFL, 0));
	expect_eq(read(fd, old, sizeof(old)), header + MAD);
	expect_eq(old[header + 64 + 17], LID_1);
	close(fd);
}

static void a_request_reaches_its_server_and_is_repeated(void **state)
{
	int client = open_agent(0, VENDOR, 0), server = open_agent(1, VENDOR, 1 << GET);
	struct packet packet = request(LID_1, VENDOR, GET, 0), got;

	packet.hdr.sl = 5;
	/* A limited member of partition 1 reaches its full member. */
	packet.hdr.pkey_index = 2;
	packet.hdr.retries = 2;
	expect_lost(client, packet);
	for (int i = 0; i < 3; i++)
		got = get(server, MAD);
	expect_fails(read(server, &got, sizeof(got)), EAGAIN);
	expect_eq(be16toh(got.hdr.lid), LID_0);
	expect_eq(be32toh(got.hdr.qpn), 1);
	expect_eq(got.hdr.sl, 5);
	expect_eq(got.hdr.pkey_index, 1);
	expect_eq(got.hdr.length, HEADER + MAD);

	/* Nothing waits for this response any more, so the next one is the first to be read. */
	got.method = GET_RESP;
	put(server, &got);
	packet = request(LID_1, VENDOR, GET, 0);
	put(client, &packet);
	got = get(server, MAD);
	got.method = GET_RESP;
	put(server, &got);
	expect_eq(get(client, MAD).tid, packet.tid);

	expect_status(client, request(LID_1, VENDOR, SET, 0), 0x0c);
	packet.bytes[39]++;
	expect_status(client, packet, 0x0c);
	close(client);
	close(server);
}

static void an_rmpp_message_arrives_whole(void **state)
{
	int client = open_agent(0, VENDOR, 0), server = open_agent(1, VENDOR, 1 << SET);
	struct packet packet = request(LID_1, VENDOR, SET, 0), got;

	packet.bytes[26] = 1;
	for (size_t i = 40; i < sizeof(packet.bytes); i++)
		packet.bytes[i] = i % 251;
	expect_eq(write(client, &packet, sizeof(packet)), sizeof(packet));
	got = get(server, sizeof(packet.bytes));
	expect_ok(memcmp(&got.bytes[36], &packet.bytes[36], sizeof(packet.bytes) - 36));
	close(client);
	close(server);
}

static void a_table_that_does_not_fit_stays(void **state)
{
	const size_t len = HEADER + 56 + (size_t)NUM_NODES * 112;
	struct packet packet = request(SM_LID, SA, GET_TABLE, NODE_INFO);
	char *table = expect_created(malloc(len));
	int fd = open_agent(0, SA, 0);

	put(fd, &packet);
	expect_true(readable_within(fd, PATIENCE_MS));
	expect_fails(read(fd, &packet, HEADER + 100), EINVAL);
	expect_fails(read(fd, &packet, HEADER + MAD), ENOSPC);
	expect_eq(packet.hdr.length, len);
	expect_eq(read(fd, table, len), len);
	expect_str(table + HEADER + 56 + 112 + 44, "host1 mlx5_0");
	free(table);
	close(fd);
}

static struct packet path_query(uint16_t dlid, uint64_t more_components)
{
	struct packet packet = request(SM_LID, SA, GET, PATH_RECORD);

	memcpy(&packet.bytes[48], &(uint64_t){ htobe64(0x30 | more_components) }, 8);
	memcpy(&packet.bytes[56 + 40], (uint16_t[]){ htobe16(dlid), htobe16(LID_0) }, 4);
	return packet;
}

static void a_path_is_the_best_that_the_query_allows(void **state)
{
	struct packet packet = path_query(LID_1, 3 << 16);
	int fd = open_agent(0, SA, 0);

	/* Less than 2048 bytes is exactly 1024, and there is no MTU above 4096. */
	packet.bytes[56 + 54] = 1 << 6 | 4;
	expect_eq(call(fd, packet).bytes[56 + 54], 2 << 6 | 3);
	packet.bytes[56 + 54] = 5;
	expect_status(fd, packet, 0x300);

	expect_status(fd, path_query(LID_1, 0), 0);
	expect_status(fd, path_query(NO_LID, 0), 0x300);
	expect_status(fd, path_query(LID_1, 1 << 13), 0x300);
	expect_status(fd, path_query(LID_1, 1 << 2), 0x500);
	expect_status(fd, request(SM_LID, SA, GET, NODE_INFO), 0x400);
	expect_status(fd, request(SM_LID, SA, GET, PATH_RECORD), 0x100);
	close(fd);
}

/* The components of rdma-core's umad_sa_mcm.h: MGID, port and join state, and what creates a group. */
#define TO_JOIN 0x10003
#define TO_CREATE (TO_JOIN | 0x30c4)

/* For the port at @lid, as a full member of ff12::@group with the Q_Key 7. */
static struct packet membership(int fd, uint8_t method, uint16_t lid, uint8_t group,
				uint64_t components)
{
	struct packet packet = request(SM_LID, SA, method, MEMBER_RECORD);
	const struct packet path = call(fd, path_query(lid, 0));
	uint8_t *record = &packet.bytes[56];

	memcpy(&packet.bytes[48], &(uint64_t){ htobe64(components) }, 8);
	memcpy(record, (uint8_t[16]){ 0xff, 0x12, [15] = group }, 16);
	memcpy(record + 16, &path.bytes[56 + 8], 16);
	record[35] = 7;
	record[40] = record[41] = 0xff;
	record[48] = 1;
	return packet;
}

static unsigned int mlid_of(struct packet response)
{
	expect_eq(be16toh(response.status), 0);
	expect_eq(response.bytes[56 + 35], 7);
	return response.bytes[56 + 36] << 8 | response.bytes[56 + 37];
}

static void a_group_keeps_its_lid_until_its_last_port_leaves(void **state)
{
	int fd = open_agent(0, SA, 0);
	struct packet packet;

	expect_status(fd, membership(fd, SET, LID_0, 1, TO_JOIN), 0x600);
	expect_eq(mlid_of(call(fd, membership(fd, SET, LID_0, 1, TO_CREATE))), 0xc000);
	expect_eq(mlid_of(call(fd, membership(fd, SET, LID_0, 1, TO_CREATE))), 0xc000);
	expect_eq(mlid_of(call(fd, membership(fd, SET, LID_0, 2, TO_CREATE))), 0xc001);
	packet = membership(fd, SET, LID_1, 1, TO_CREATE);
	packet.bytes[56 + 35] = 8;
	expect_status(fd, packet, 0x200);
	expect_status(fd, membership(fd, DELETE, LID_1, 1, TO_JOIN), 0x200);
	expect_status(fd, membership(fd, SET, SM_LID, 1, TO_JOIN), 0x200);
	expect_eq(mlid_of(call(fd, membership(fd, SET, LID_1, 1, TO_JOIN))), 0xc000);

	expect_status(fd, membership(fd, DELETE, LID_0, 1, TO_JOIN), 0);
	expect_status(fd, membership(fd, DELETE, LID_0, 1, TO_JOIN), 0);
	expect_status(fd, membership(fd, DELETE, LID_0, 1, TO_JOIN), 0x200);
	expect_eq(mlid_of(call(fd, membership(fd, GET, LID_0, 1, 1))), 0xc000);
	expect_status(fd, membership(fd, DELETE, LID_1, 1, TO_JOIN), 0);
	expect_status(fd, membership(fd, GET, LID_0, 1, 1), 0x300);
	expect_status(fd, membership(fd, DELETE, LID_0, 2, TO_JOIN), 0);
	close(fd);
}

static void agents_refuse_with_a_status(void **state)
{
	int smi = open_agent(0, SUBN, 0), gsi = open_agent(0, PERF, 0);
	struct packet packet = request(LID_1, SUBN, GET, PORT_INFO);

	packet.modifier = htobe32(2);
	expect_status(smi, packet, 0x1c);
	packet.class_version = 2;
	expect_status(smi, packet, 0x04);
	expect_status(smi, request(LID_1, SUBN, GET, 0xff90), 0x0c);
	packet = call(smi, request(LID_1, SUBN, SET, PORT_INFO));
	expect_eq(be16toh(packet.status), 0x0c);
	expect_eq(packet.bytes[64 + 17], LID_1);

	packet = request(LID_1, PERF, GET, PORT_COUNTERS);
	packet.bytes[64 + 1] = 2;
	expect_status(gsi, packet, 0x1c);
	packet.hdr.pkey_index = 7;
	expect_lost(gsi, packet);
	expect_lost(gsi, request(NO_LID, PERF, GET, PORT_COUNTERS));
	expect_lost(gsi, request(LID_1, SUBN, GET, PORT_INFO));
	close(smi);
	close(gsi);
}

static void a_directed_route_records_its_way_back(void **state)
{
	/* To the first leaf, the spine, the second leaf, and its third adapter. */
	static const uint8_t out[] = { 0, 1, 129, 2, 3, 1 }, back[] = { 0, 2, 1, 129, 1 };
	struct packet packet = request(0xffff, SUBN_DIRECTED, GET, PORT_INFO), response;
	int fd = open_agent(1, SUBN_DIRECTED, 0);

	memcpy(&packet.bytes[128], out, sizeof(out));
	packet.hop_count = 4;
	response = call(fd, packet);
	expect_eq(be16toh(response.status), 0x8000);
	expect_eq(response.bytes[64 + 17], LID_0 + 128 + 2);
	expect_ok(memcmp(&response.bytes[192], back, sizeof(back)));

	/* An adapter passes nothing on. */
	packet.hop_count++;
	expect_lost(fd, packet);
	close(fd);
}

static void more_responses_than_a_socket_holds_are_kept_in_order(void **state)
{
	struct packet packet = request(SM_LID, SA, GET_TABLE, NODE_INFO);
	int fd = open_agent(0, SA, 0);
	static struct packet table[40];

	for (packet.tid = 0; packet.tid < 40; packet.tid++)
		put(fd, &packet);
	for (uint32_t tid = 0; tid < 40; tid++) {
		expect_true(readable_within(fd, PATIENCE_MS));
		expect_ge(read(fd, table, sizeof(table)), MAD);
		expect_eq(table->tid, tid);
	}
	close(fd);
}

static void a_node_fails_once_its_daemon_is_gone(void **state)
{
	struct packet packet = request(LID_1, SUBN, GET, NODE_INFO);
	int fd = open_agent(0, SUBN, 0);

	kill_fabric_daemon();
	expect_true(readable_within(fd, PATIENCE_MS));
	expect_fails(read(fd, &packet, sizeof(packet)), EIO);
	expect_fails(write(fd, &packet, HEADER + MAD), EIO);
	close(fd);

	fd = open_agent(0, SUBN, 0);
	expect_status(fd, packet, 0);
	close(fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_open_node_is_a_character_device),
		cmocka_unit_test(bad_registrations_are_refused),
		cmocka_unit_test(a_method_has_one_agent_until_its_node_is_closed),
		cmocka_unit_test(bad_sends_are_refused),
		cmocka_unit_test(the_older_header_is_the_default),
		cmocka_unit_test(a_request_reaches_its_server_and_is_repeated),
		cmocka_unit_test(an_rmpp_message_arrives_whole),
		cmocka_unit_test(a_table_that_does_not_fit_stays),
		cmocka_unit_test(a_path_is_the_best_that_the_query_allows),
		cmocka_unit_test(a_group_keeps_its_lid_until_its_last_port_leaves),
		cmocka_unit_test(agents_refuse_with_a_status),
		cmocka_unit_test(a_directed_route_records_its_way_back),
		cmocka_unit_test(more_responses_than_a_socket_holds_are_kept_in_order),
		cmocka_unit_test(a_node_fails_once_its_daemon_is_gone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
