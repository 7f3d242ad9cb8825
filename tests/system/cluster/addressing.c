// SPDX-License-Identifier: MIT
/*
 * Where an address leads in a fabric with two devices. A test's name starts with the link layer
 * that it needs: that of --adapter connectx-ib, or of connectx-roce.
 */
#include <endian.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/work.h"

#define MULTICAST_QPN 0xffffff
#define MLID 0xc001
#define UNUSED_LID 0x1234
#define RECEIVED 8192 /* where in a buffer */
#define ROUNDS 3 /* the later ones take the fast path */

/* Places in the table of P_Keys, and in connectx-roce's of GIDs. */
enum {
	DEFAULT_PKEY,
	FULL_1,
	LIMITED_1,
	FULL_2,
	LIMITED_2,
	EMPTY_PKEY
};
enum {
	LINK_LOCAL_V1,
	LINK_LOCAL_V2,
	IPV4_V1,
	IPV4_V2
};

static int log_fd;

static void expect_logged(const char *words)
{
	char text[8192] = "";

	expect_ge(pread(log_fd, text, sizeof(text) - 1, 0), 0);
	if (!strstr(text, words))
		fail_at(HERE, "expected \"%s\" in the log: %s", words, text);
	expect_ok(ftruncate(log_fd, 0));
}

static void log_step(struct side *side, void *arg)
{
	expect_ge(dup2(log_fd, STDERR_FILENO), 0);
}

/* The receiver is local, on the second device. The sender is a peer, and writes to the log. */
static struct pair open_across(struct side_config config, enum ibv_qp_type type)
{
	struct pair pair;

	config.qp_type = type;
	pair.peer = side_spawn(&config);
	config.qp_type = type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : type;
	config.device = 1;
	pair.local = side_open(&config);
	side_call(pair.peer, log_step, NULL, 0);
	sides_introduce(pair.local, pair.peer);
	side_shorten_timeout(pair.peer);
	pair.local->attr.ah_attr.is_global = pair.peer->attr.ah_attr.is_global = !pair.local->lid;
	return pair;
}

static struct pair connect_across(enum ibv_qp_type type)
{
	struct pair pair = open_across(default_config, type);

	sides_connect(pair.local, pair.peer);
	return pair;
}

static struct ibv_wc carry_send(struct pair pair, uint32_t length)
{
	struct ibv_wc wc;

	post_recv(pair.local, .offset = RECEIVED, .length = GRH_SIZE + length);
	post_send(pair.peer, .opcode = IBV_WR_SEND, .length = length);
	wc = poll_one(pair.local->recv_cq);
	expect_eq(wc.status, IBV_WC_SUCCESS);
	expect_sent(pair.peer, .opcode = IBV_WC_SEND);
	return wc;
}

/* Connects the pair. Its send arrives nowhere, for a reason that has these @words. */
static void expect_lost(struct pair pair, const char *words)
{
	bool is_reliable = pair.peer->config.qp_type == IBV_QPT_RC;

	sides_connect(pair.local, pair.peer);
	post_recv(pair.local, .length = KIB);
	post_send(pair.peer, .opcode = IBV_WR_SEND, .length = 8);
	expect_sent(pair.peer, .opcode = IBV_WC_SEND,
		    .status = is_reliable ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS);
	expect_no_wc(pair.local);
	expect_logged(words);
}

static struct ibv_port_attr port_of(struct side *side)
{
	struct ibv_port_attr port;

	expect_ok(ibv_query_port(side->context, PORT, &port));
	return port;
}

static struct ibv_qp_attr attr_of(struct side *side)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	expect_ok(ibv_query_qp(side->qp, &attr, IBV_QP_AV | IBV_QP_ALT_PATH, &init));
	return attr;
}

static void ib_a_port_has_a_lid_and_p_keys(void **state)
{
	static const uint16_t pkeys[] = { 0xffff, 0x8001, 0x0001, 0x8002, 0x0002, 0 };
	struct pair pair = open_across(default_config, IBV_QPT_RC);
	struct ibv_port_attr port = port_of(pair.local);
	__be16 pkey;

	expect_eq(port.link_layer, IBV_LINK_LAYER_INFINIBAND);
	expect_eq(port.flags & IBV_QPF_GRH_REQUIRED, 0);
	expect_eq(port.sm_lid, 1);
	expect_eq(pair.peer->lid, 2);
	expect_eq(port.lid, 3);
	for (unsigned int i = 0; i < port.pkey_tbl_len; i++) {
		expect_ok(ibv_query_pkey(pair.local->context, PORT, i, &pkey));
		expect_eq(be16toh(pkey), pkeys[i < EMPTY_PKEY ? i : EMPTY_PKEY]);
	}
	pair.local->attr.pkey_index = port.pkey_tbl_len;
	expect_eq(side_modify(pair.local, IBV_QPS_INIT, required_mask(IBV_QPS_INIT)), EINVAL);
}

static void ib_a_completion_has_the_lid_and_service_level_of_its_sender(void **state)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_XRC_SEND,
						  IBV_QPT_UD };

	for (size_t i = 0; i < 2 * ARRAY_SIZE(types); i++) {
		struct pair pair = open_across(default_config, types[i / 2]);
		bool has_grh = i % 2 && types[i / 2] == IBV_QPT_UD;

		describe("type %d, is_global %zu", types[i / 2], i % 2);
		pair.peer->attr.ah_attr.is_global = pair.local->attr.ah_attr.is_global = i % 2;
		pair.peer->attr.ah_attr.sl = 5;
		pair.peer->attr.pkey_index = FULL_1;
		pair.local->attr.pkey_index = LIMITED_1;
		sides_connect(pair.local, pair.peer);
		for (int round = 0; round < ROUNDS; round++) {
			struct ibv_wc wc = carry_send(pair, 8);

			expect_eq(wc.slid, pair.peer->lid);
			expect_eq(wc.sl, 5);
			expect_eq(wc.pkey_index, LIMITED_1);
			expect_eq(wc.dlid_path_bits, 0);
			expect_eq(wc.wc_flags, has_grh ? IBV_WC_GRH : 0);
		}
		close_sides();
	}
}

static void ib_the_extended_poll_has_them_too(void **state)
{
	struct pair pair = open_across(default_config, IBV_QPT_UD);
	struct ibv_cq_init_attr_ex init = {
		.cqe = 8,
		.wc_flags = IBV_WC_EX_WITH_SLID | IBV_WC_EX_WITH_SL |
			    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
	};
	struct ibv_cq_ex *cq = expect_created(ibv_create_cq_ex(pair.local->context, &init));

	side_destroy_qp(pair.local);
	expect_ok(ibv_destroy_cq(pair.local->recv_cq));
	pair.local->recv_cq = ibv_cq_ex_to_cq(cq);
	side_create_qp(pair.local);
	pair.peer->attr.ah_attr.sl = 15;
	sides_connect(pair.local, pair.peer);
	for (int round = 0; round < ROUNDS; round++) {
		post_recv(pair.local, .length = KIB);
		post_send(pair.peer, .opcode = IBV_WR_SEND, .length = 8);
		expect_sent(pair.peer, .opcode = IBV_WC_SEND);
		expect_ok(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
		expect_eq(ibv_wc_read_slid(cq), pair.peer->lid);
		expect_eq(ibv_wc_read_sl(cq), 15);
		expect_eq(ibv_wc_read_wc_flags(cq), 0);
		ibv_end_poll(cq);
	}
}

static void ib_without_a_grh_its_room_is_skipped(void **state)
{
	static const uint32_t lengths[] = { 0, 1, 20, 21, 4096 };

	for (int variant = 0; variant < 4; variant++) {
		struct side_config config = default_config;
		struct pair pair;

		config.shareable = variant & 1;
		config.srq = variant & 2;
		pair = open_across(config, IBV_QPT_UD);
		sides_connect(pair.local, pair.peer);
		for (unsigned int i = 0; i < ROUNDS * ARRAY_SIZE(lengths); i++) {
			uint32_t length = lengths[i / ROUNDS];
			struct ibv_wc wc;

			describe("variant %d, %u bytes, round %u", variant, length, i % ROUNDS);
			fill(pair.local, RECEIVED, GRH_SIZE, 99);
			fill(pair.peer, 0, length, i + 1);
			wc = carry_send(pair, length);
			expect_eq(wc.byte_len, GRH_SIZE + length);
			expect_eq(wc.slid, pair.peer->lid);
			expect_bytes(pair.local, RECEIVED, GRH_SIZE, 99);
			expect_bytes(pair.local, RECEIVED + GRH_SIZE, length, i + 1);
		}
		close_sides();
	}
}

static void ib_the_room_for_a_grh_can_be_a_buffer_of_its_own(void **state)
{
	struct pair pair = connect_across(IBV_QPT_UD);
	struct side *side = pair.local;

	for (uint32_t round = 0; round < 2 * ROUNDS; round++) {
		uint32_t first = round % 2 ? GRH_SIZE : 16, length = round < ROUNDS ? 8 : KIB;
		struct ibv_sge sges[] = { { side->iova, first, side->lkey },
					  { side->iova + RECEIVED, 2 * KIB, side->lkey } };
		struct ibv_recv_wr wr = { .sg_list = sges, .num_sge = 2 }, *bad;

		fill(side, 0, RECEIVED + 2 * KIB, BLANK);
		fill(pair.peer, 0, length, round + 1);
		expect_ok(ibv_post_recv(side->qp, &wr, &bad));
		expect_eq(ibv_poll_cq(side->recv_cq, 1, &(struct ibv_wc){ 0 }), 0);
		post_send(pair.peer, .opcode = IBV_WR_SEND, .length = length, .unsignaled = true);
		expect_eq(poll_one(side->recv_cq).byte_len, GRH_SIZE + length);
		expect_bytes(side, 0, RECEIVED + GRH_SIZE - first, BLANK);
		expect_bytes(side, RECEIVED + GRH_SIZE - first, length, round + 1);
	}
}

/* After the BTH, the DETH and 8 bytes comes the ICRC. */
static void expect_grh(struct pair pair, uint32_t first_word)
{
	const struct ibv_grh *grh = (void *)(pair.local->buf + RECEIVED);

	expect_eq(be32toh(grh->version_tclass_flow), first_word);
	expect_eq(be16toh(grh->paylen), 12 + 8 + 8 + 4);
	expect_eq(grh->next_hdr, 0x1b);
	expect_ok(memcmp(&grh->sgid, &pair.peer->gid, sizeof(grh->sgid)));
	expect_ok(memcmp(&grh->dgid, &pair.local->gid, sizeof(grh->dgid)));
}

static void expect_answer_arrives(struct pair pair, struct ibv_wc *wc)
{
	struct side *side = pair.local;

	expect_ok(ibv_destroy_ah(side->ah));
	side->ah = expect_created(
		ibv_create_ah_from_wc(side->pd, wc, (void *)(side->buf + RECEIVED), PORT));
	post_recv(pair.peer, .length = KIB);
	post_send(side, .opcode = IBV_WR_SEND, .length = 8);
	expect_received(pair.peer, .opcode = IBV_WC_RECV, .byte_len = GRH_SIZE + 8,
			.wc_flags = wc->wc_flags, .src_qp = side->qp_num);
}

static void ib_a_datagram_can_be_answered_from_its_completion(void **state)
{
	for (int is_global = 0; is_global < 2; is_global++) {
		struct side_config config = default_config;
		struct ibv_ah_attr *address;
		struct pair pair;
		struct ibv_wc wc;

		config.shareable = true;
		pair = open_across(config, IBV_QPT_UD);
		address = &pair.peer->attr.ah_attr;
		address->is_global = is_global;
		address->grh.traffic_class = 0xa5;
		address->grh.flow_label = 0x12345;
		sides_connect(pair.local, pair.peer);
		for (int round = 0; round < ROUNDS; round++) {
			fill(pair.local, RECEIVED, GRH_SIZE, BLANK);
			wc = carry_send(pair, 8);
			if (is_global)
				expect_grh(pair, 0x6a512345);
		}
		expect_answer_arrives(pair, &wc);
	}
}

static void ib_a_wrong_address_leads_nowhere_and_is_named(void **state)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };
	static const struct {
		uint16_t dlid;
		bool has_wrong_gid;
		const char *words;
	} mistakes[] = {
		{ 0, false, "ah_attr.dlid is 0" },
		{ UNUSED_LID, false, "no port has LID 4660" },
		{ 2, false, "has LID 3, not 2" },
		{ 3, true, "the port with LID 3 has GID fe80:" },
	};

	for (size_t t = 0; t < ARRAY_SIZE(types); t++) {
		for (size_t m = 0; m < ARRAY_SIZE(mistakes); m++) {
			struct pair pair = open_across(default_config, types[t]);

			describe("type %d, mistake %zu", types[t], m);
			pair.peer->attr.ah_attr.dlid = mistakes[m].dlid;
			pair.peer->attr.ah_attr.is_global = mistakes[m].has_wrong_gid;
			pair.peer->attr.ah_attr.grh.dgid = pair.peer->gid;
			expect_lost(pair, mistakes[m].words);
			close_sides();
		}
	}
}

static void ib_a_connection_takes_packets_from_one_lid(void **state)
{
	struct pair pair = open_across(default_config, IBV_QPT_RC);

	pair.local->attr.ah_attr.dlid = pair.local->lid;
	expect_lost(pair, "expects LID 3, but ours is 2");
}

static void ib_a_packet_outside_its_partition_is_dropped_and_counted(void **state)
{
	static const uint16_t indices[][2] = { { DEFAULT_PKEY, FULL_1 },
					       { FULL_1, FULL_2 },
					       { LIMITED_2, LIMITED_2 },
					       { EMPTY_PKEY, EMPTY_PKEY } };

	for (size_t i = 0; i < 2 * ARRAY_SIZE(indices); i++) {
		struct pair pair = open_across(default_config, i % 2 ? IBV_QPT_UD : IBV_QPT_RC);
		uint32_t before = port_of(pair.local).bad_pkey_cntr;

		describe("case %zu", i);
		pair.peer->attr.pkey_index = indices[i / 2][0];
		pair.local->attr.pkey_index = indices[i / 2][1];
		expect_lost(pair, "has P_Key");
		expect_eq(port_of(pair.local).bad_pkey_cntr, before + 1);
		close_sides();
	}
}

static void ib_a_query_gives_back_the_address(void **state)
{
	struct pair pair = open_across(default_config, IBV_QPT_RC);
	struct ibv_ah_attr address;

	pair.local->attr.ah_attr.sl = 7;
	sides_connect(pair.local, pair.peer);
	address = attr_of(pair.local).ah_attr;
	expect_eq(address.dlid, pair.peer->lid);
	expect_eq(address.sl, 7);
	expect_eq(address.is_global, 0);
	expect_eq(address.grh.dgid.global.interface_id, 0);
}

static void ib_a_qp_migrates_to_its_alternate_path_when_told(void **state)
{
	struct pair pair = open_across(default_config, IBV_QPT_RC);
	struct side *side = pair.local;

	side->attr.alt_ah_attr = side->attr.ah_attr;
	side->attr.alt_port_num = PORT;
	side->attr.alt_timeout = 17;
	side->attr.ah_attr.dlid = UNUSED_LID;
	sides_connect(side, pair.peer);
	side->attr.path_mig_state = IBV_MIG_REARM;
	expect_ok(side_modify(side, IBV_QPS_RTS, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE));
	expect_eq(attr_of(side).alt_ah_attr.dlid, pair.peer->lid);
	expect_eq(attr_of(side).path_mig_state, IBV_MIG_ARMED);
	expect_no_async_event(side);

	side->attr.path_mig_state = IBV_MIG_MIGRATED;
	expect_ok(side_modify(side, IBV_QPS_RTS, IBV_QP_PATH_MIG_STATE));
	expect_async_event(side, IBV_EVENT_PATH_MIG);
	expect_eq(attr_of(side).ah_attr.dlid, pair.peer->lid);
	expect_eq(attr_of(side).timeout, 17);
	transfer(side, .opcode = IBV_WR_RDMA_WRITE, .length = KIB);
}

static const union ibv_gid group = { .raw = { 0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, [15] = 1 } };

static void join_step(struct side *side, void *arg)
{
	expect_ok(ibv_attach_mcast(side->qp, &group, MLID));
}

static void leave_step(struct side *side, void *arg)
{
	expect_ok(ibv_detach_mcast(side->qp, &group, MLID));
}

static void send_to_group(struct side *side, uint16_t dlid, bool is_global)
{
	struct ibv_ah_attr address = {
		.grh.dgid = group, .dlid = dlid, .is_global = is_global, .port_num = PORT
	};
	struct request request;

	request_init(&request, side, &(struct work){ .opcode = IBV_WR_SEND, .length = 8 });
	request.wr.wr.ud.ah = expect_created(ibv_create_ah(side->pd, &address));
	request.wr.wr.ud.remote_qpn = MULTICAST_QPN;
	expect_ok(request_post(side, &request));
	expect_sent(side, .opcode = IBV_WC_SEND);
	expect_ok(ibv_destroy_ah(request.wr.wr.ud.ah));
}

static void ib_a_multicast_needs_a_multicast_lid_and_a_grh(void **state)
{
	struct pair pair = connect_across(IBV_QPT_UD);
	struct side *members[] = { pair.local, pair.peer };

	expect_eq(ibv_attach_mcast(pair.local->qp, &group, 0xbfff), EINVAL);
	expect_eq(ibv_attach_mcast(pair.local->qp, &group, 0xffff), EINVAL);
	for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
		side_call(members[i], join_step, NULL, 0);
		post_recv(members[i], .offset = RECEIVED, .length = KIB);
		post_recv(members[i], .offset = RECEIVED, .length = KIB);
	}
	send_to_group(pair.local, MLID, false);
	send_to_group(pair.local, pair.peer->lid, true);
	send_to_group(pair.local, MLID, true);
	for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
		expect_datagram(members[i], pair.local, .byte_len = GRH_SIZE + 8);
		expect_no_wc(members[i]);
		side_call(members[i], leave_step, NULL, 0);
	}
}

static void gid_step(struct side *side, void *arg)
{
	expect_ok(
		ibv_query_gid(side->context, PORT, side->attr.ah_attr.grh.sgid_index, &side->gid));
}

static struct pair open_with_gids(enum ibv_qp_type type, uint8_t sender, uint8_t receiver)
{
	struct pair pair = open_across(default_config, type);

	pair.peer->attr.ah_attr.grh.sgid_index = sender;
	pair.local->attr.ah_attr.grh.sgid_index = receiver;
	side_call(pair.peer, gid_step, NULL, 0);
	side_call(pair.local, gid_step, NULL, 0);
	sides_introduce(pair.local, pair.peer);
	return pair;
}

static void roce_each_version_connects_only_to_itself(void **state)
{
	for (int index = LINK_LOCAL_V1; index <= IPV4_V2; index++) {
		struct pair pair = open_with_gids(IBV_QPT_RC, index, index);

		describe("index %d", index);
		sides_connect(pair.local, pair.peer);
		transfer(pair.local, .opcode = IBV_WR_SEND, .length = KIB);
		expect_lost(open_with_gids(IBV_QPT_RC, index, index ^ 1),
			    index % 2 ? "RoCE v1, but ours is v2" : "RoCE v2, but ours is v1");
		close_sides();
	}
}

static void roce_v1_has_a_grh_even_between_ipv4_addresses(void **state)
{
	struct pair pair = open_with_gids(IBV_QPT_UD, IPV4_V1, IPV4_V1);
	struct ibv_wc wc;

	sides_connect(pair.local, pair.peer);
	for (int round = 0; round < ROUNDS; round++) {
		wc = carry_send(pair, 8);
		expect_grh(pair, 0x60000000);
	}
	expect_answer_arrives(pair, &wc);
}

static void roce_a_qp_is_reached_only_through_its_own_port(void **state)
{
	for (int is_datagram = 0; is_datagram < 2; is_datagram++) {
		struct pair pair =
			open_with_gids(is_datagram ? IBV_QPT_UD : IBV_QPT_RC, IPV4_V2, IPV4_V2);

		pair.peer->attr.ah_attr.grh.dgid = pair.peer->gid;
		expect_lost(pair, is_datagram ? "is not on the port" : "has GID");
	}
}

static void roce_objects_of_one_device_are_refused_by_another(void **state)
{
	struct side *second = open_with_gids(IBV_QPT_UD, IPV4_V2, IPV4_V2).local;
	struct side *first = side_open(NULL);
	struct ibv_qp_init_attr_ex init = side_qp_attr(second);
	struct ibv_context *imported;
	struct request request;

	side_raise(second, IBV_QPS_RTS);
	init.send_cq = first->send_cq;
	expect_refused(ibv_create_qp_ex(second->context, &init), EINVAL);

	imported = expect_created(ibv_import_device(dup(second->context->cmd_fd)));
	expect_str(imported->device->name, second->context->device->name);
	expect_true(!ibv_import_pd(imported, first->pd->handle));
	expect_ok(ibv_close_device(imported));

	first->ah = expect_created(ibv_create_ah(first->pd, &second->attr.ah_attr));
	request_init(&request, second, &(struct work){ .opcode = IBV_WR_SEND, .length = 8 });
	request.wr.wr.ud.ah = first->ah;
	expect_eq(request_post(second, &request), EINVAL);

	request.wr.wr.ud.ah = second->ah;
	request.sge = (struct ibv_sge){ first->iova, 8, first->lkey };
	expect_ok(request_post(second, &request));
	expect_sent(second, .status = IBV_WC_LOC_PROT_ERR);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(ib_a_port_has_a_lid_and_p_keys),
		TEST(ib_a_completion_has_the_lid_and_service_level_of_its_sender),
		TEST(ib_the_extended_poll_has_them_too),
		TEST(ib_without_a_grh_its_room_is_skipped),
		TEST(ib_the_room_for_a_grh_can_be_a_buffer_of_its_own),
		TEST(ib_a_datagram_can_be_answered_from_its_completion),
		TEST(ib_a_wrong_address_leads_nowhere_and_is_named),
		TEST(ib_a_connection_takes_packets_from_one_lid),
		TEST(ib_a_packet_outside_its_partition_is_dropped_and_counted),
		TEST(ib_a_query_gives_back_the_address),
		TEST(ib_a_qp_migrates_to_its_alternate_path_when_told),
		TEST(ib_a_multicast_needs_a_multicast_lid_and_a_grh),
		TEST(roce_each_version_connects_only_to_itself),
		TEST(roce_v1_has_a_grh_even_between_ipv4_addresses),
		TEST(roce_a_qp_is_reached_only_through_its_own_port),
		TEST(roce_objects_of_one_device_are_refused_by_another),
	};

	log_fd = memfd_create("log", MFD_CLOEXEC);
	if (fcntl(log_fd, F_SETFL, O_APPEND) || setenv("UMBRA_LOG", "warn", true))
		return EXIT_FAILURE;
	return RUN_TESTS(tests, argv);
}
