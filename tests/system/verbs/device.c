// SPDX-License-Identifier: MIT
/* What the device says about itself. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>

#include "base/profile.h"
#include "support/work.h"

static void the_only_device_is_a_channel_adapter_named_umbra0(void **state)
{
	int count;
	struct ibv_device **list = expect_created(ibv_get_device_list(&count));

	expect_eq(count, 1);
	expect_str(ibv_get_device_name(list[0]), "umbra0");
	expect_eq(list[0]->node_type, IBV_NODE_CA);
	expect_eq(list[0]->transport_type, IBV_TRANSPORT_IB);
	ibv_free_device_list(list);
}

static void device_attributes_follow_the_profile(void **state)
{
	struct ibv_context *context = side_open(NULL)->context;
	struct ibv_device_attr attr;

	expect_ok(ibv_query_device(context, &attr));
	expect_true(attr.node_guid);
	expect_eq(attr.node_guid, ibv_get_device_guid(context->device));
	expect_eq(attr.vendor_id, UMBRA_VENDOR_ID);
	expect_eq(attr.vendor_part_id, UMBRA_PART_ID);
	expect_eq(attr.phys_port_cnt, 1);
	expect_eq(attr.max_pd, UMBRA_MAX_PD);
	expect_eq(attr.max_mr, UMBRA_MAX_MR);
	expect_eq(attr.max_cq, UMBRA_MAX_CQ);
	expect_eq(attr.max_cqe, UMBRA_MAX_CQE);
	expect_eq(attr.max_qp, UMBRA_MAX_QP);
	expect_eq(attr.max_qp_wr, UMBRA_MAX_WR);
	expect_eq(attr.max_sge, UMBRA_MAX_SGE);
	expect_eq(attr.max_qp_rd_atom, UMBRA_MAX_RD_ATOMIC);
	expect_eq(attr.max_qp_init_rd_atom, UMBRA_MAX_RD_ATOMIC);
	expect_eq(attr.atomic_cap, IBV_ATOMIC_HCA);
	expect_true(attr.max_mr_size > UINT32_MAX);
	expect_ge(context->num_comp_vectors, 1);
}

static void the_extended_query_agrees_with_the_plain_one(void **state)
{
	struct ibv_context *context = side_open(NULL)->context;
	struct ibv_device_attr_ex extended;
	struct ibv_device_attr plain;

	memset(&extended, 0xee, sizeof(extended));
	expect_ok(ibv_query_device(context, &plain));
	expect_ok(ibv_query_device_ex(context, NULL, &extended));
	expect_str(extended.orig_attr.fw_ver, plain.fw_ver);
	expect_eq(extended.orig_attr.node_guid, plain.node_guid);
	expect_eq(extended.orig_attr.max_qp_wr, plain.max_qp_wr);
	expect_eq(extended.orig_attr.device_cap_flags, plain.device_cap_flags);
	expect_eq(extended.tso_caps.max_tso, 0);
}

static void the_port_is_active_ethernet(void **state)
{
	struct ibv_context *context = side_open(NULL)->context;
	struct ibv_port_attr attr;
	__be16 pkey;

	expect_ok(ibv_query_port(context, PORT, &attr));
	expect_eq(attr.state, IBV_PORT_ACTIVE);
	expect_eq(attr.link_layer, IBV_LINK_LAYER_ETHERNET);
	expect_eq(attr.max_mtu, IBV_MTU_4096);
	expect_eq(attr.active_mtu, IBV_MTU_4096);
	expect_eq(attr.active_width, 2 /* 4X */);
	expect_eq(attr.active_speed, 32 /* EDR */);
	expect_eq(attr.max_msg_sz, UMBRA_MAX_MESSAGE);
	expect_eq(attr.gid_tbl_len, UMBRA_GID_TABLE_LEN);
	expect_eq(attr.lid, 0);
	expect_ok(ibv_query_pkey(context, PORT, 0, &pkey));
	expect_eq(pkey, 0xffff);
}

static void other_ports_and_indices_are_refused(void **state)
{
	struct ibv_context *context = side_open(NULL)->context;
	struct ibv_port_attr attr;
	union ibv_gid gid;

	expect_eq(ibv_query_port(context, 0, &attr), EINVAL);
	expect_eq(ibv_query_port(context, PORT + 1, &attr), EINVAL);
	expect_eq(ibv_query_gid(context, PORT + 1, 0, &gid), -1);
	expect_eq(ibv_query_gid(context, PORT, UMBRA_GID_TABLE_LEN, &gid), -1);
}

static void the_first_gid_is_loopback_over_roce_v2(void **state)
{
	struct ibv_context *context = side_open(NULL)->context;
	char text[INET6_ADDRSTRLEN];
	struct ibv_gid_entry entry;

	expect_ok(ibv_query_gid_ex(context, PORT, 0, &entry, 0));
	expect_str(inet_ntop(AF_INET6, &entry.gid, text, sizeof(text)), "::ffff:127.0.0.1");
	expect_eq(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
	expect_eq(entry.ndev_ifindex, if_nametoindex("lo"));
}

static void every_gid_index_is_readable(void **state)
{
	struct ibv_context *context = side_open(NULL)->context;
	struct ibv_gid_entry table[UMBRA_GID_TABLE_LEN];
	int used = 0;

	for (int i = 0; i < UMBRA_GID_TABLE_LEN; i++) {
		union ibv_gid gid;

		describe("index %d", i);
		expect_ok(ibv_query_gid(context, PORT, i, &gid));
		used += gid.global.subnet_prefix || gid.global.interface_id;
	}
	expect_eq(ibv_query_gid_table(context, table, ARRAY_SIZE(table), 0), used);
}

static void every_ipv4_address_of_the_host_has_a_gid(void **state)
{
	struct ibv_gid_entry table[UMBRA_GID_TABLE_LEN];
	ssize_t used = ibv_query_gid_table(side_open(NULL)->context, table, ARRAY_SIZE(table), 0);
	struct ifaddrs *addresses;

	expect_ok(getifaddrs(&addresses));
	for (struct ifaddrs *entry = addresses; entry; entry = entry->ifa_next) {
		union ibv_gid gid = { .raw = { [10] = 0xff, 0xff } };
		bool found = false;

		if (!entry->ifa_addr || entry->ifa_addr->sa_family != AF_INET ||
		    !(entry->ifa_flags & IFF_UP))
			continue;
		describe("interface %s", entry->ifa_name);
		memcpy(&gid.raw[12], &((struct sockaddr_in *)entry->ifa_addr)->sin_addr, 4);
		for (ssize_t i = 0; i < used; i++)
			found |= !memcmp(table[i].gid.raw, gid.raw, sizeof(gid.raw));
		expect_true(found || used == UMBRA_GID_TABLE_LEN);
	}
	freeifaddrs(addresses);
}

static void a_nonblocking_async_descriptor_gives_eagain(void **state)
{
	struct ibv_context *context = side_open(NULL)->context;
	struct ibv_async_event event;

	expect_ok(fcntl(context->async_fd, F_SETFL, O_NONBLOCK));
	expect_eq(ibv_get_async_event(context, &event), -1);
	expect_eq(errno, EAGAIN);
}

static void what_is_not_offered_gives_eopnotsupp(void **state)
{
	struct side *side = side_open(NULL);
	struct ibv_srq_init_attr_ex tag_matching = { .attr = { 1, 1, 0 },
						     .comp_mask = IBV_SRQ_INIT_ATTR_TYPE |
								  IBV_SRQ_INIT_ATTR_PD,
						     .srq_type = IBV_SRQT_TM,
						     .pd = side->pd };

	expect_refused(ibv_create_flow(side->qp, &(struct ibv_flow_attr){ 0 }), EOPNOTSUPP);
	expect_refused(ibv_create_wq(side->context, &(struct ibv_wq_init_attr){ 0 }), EOPNOTSUPP);
	expect_refused(ibv_create_counters(side->context, &(struct ibv_counters_init_attr){ 0 }),
		       EOPNOTSUPP);
	expect_refused(ibv_create_srq_ex(side->context, &tag_matching), EOPNOTSUPP);
	expect_eq(ibv_modify_qp_rate_limit(side->qp, &(struct ibv_qp_rate_limit_attr){ 0 }),
		  EOPNOTSUPP);
}

/* A program that is told otherwise may poll any byte of a message, not only its last word. */
static void no_order_is_promised_within_a_message(void **state)
{
	struct side *side = side_open(NULL);

	for (int op = 0; op < RC_OPCODES; op++)
		expect_eq(ibv_query_qp_data_in_order(side->qp, op, 0), 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(the_only_device_is_a_channel_adapter_named_umbra0),
		TEST(device_attributes_follow_the_profile),
		TEST(the_extended_query_agrees_with_the_plain_one),
		TEST(the_port_is_active_ethernet),
		TEST(other_ports_and_indices_are_refused),
		TEST(the_first_gid_is_loopback_over_roce_v2),
		TEST(every_gid_index_is_readable),
		TEST(every_ipv4_address_of_the_host_has_a_gid),
		TEST(a_nonblocking_async_descriptor_gives_eagain),
		TEST(what_is_not_offered_gives_eopnotsupp),
		TEST(no_order_is_promised_within_a_message),
	};

	return RUN_TESTS(tests, argv);
}
