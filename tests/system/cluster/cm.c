// SPDX-License-Identifier: MIT
/*
 * librdmacm on two hosts with two devices each. The test is on host 1, and the other process on
 * host 2. InfiniBand's values are those of Linux's cma.c, of RFC 4391 and of OpenSM's defaults.
 */
#include <arpa/inet.h>
#include <infiniband/ib.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "system/cm/common.h"

#define OURS_0 "127.100.0.1"
#define OURS_1 "127.101.0.1"
#define THEIRS_0 "127.100.0.2"
#define THEIRS_1 "127.101.0.2"
#define GROUP "239.1.2.3"

static const char *adapter, *umbra;

/* What a step in the other process leaves for its next. */
static struct rdma_cm_id *theirs;

static bool is_infiniband(void)
{
	return !strcmp(adapter, "connectx-ib");
}

static const char *name_of(const struct rdma_cm_id *id)
{
	return ibv_get_device_name(id->verbs->device);
}

static int device_of(const struct rdma_cm_id *id)
{
	const char *name = name_of(id);

	return name[strlen(name) - 1] - '0';
}

static uint16_t lid_of(const struct rdma_cm_id *id)
{
	struct ibv_port_attr port;

	expect_ok(ibv_query_port(id->verbs, id->port_num, &port));
	return port.lid;
}

static const char *gid_string(const union ibv_gid *gid)
{
	static char text[INET6_ADDRSTRLEN];

	return inet_ntop(AF_INET6, gid, text, sizeof(text));
}

static struct ibv_qp_attr attr_of(const struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	expect_ok(ibv_query_qp(id->qp, &attr,
			       IBV_QP_AV | IBV_QP_TIMEOUT | IBV_QP_QKEY | IBV_QP_PKEY_INDEX,
			       &init));
	return attr;
}

static void run_umbra(const char *const *argv)
{
	int status;
	pid_t pid;

	expect_ok(posix_spawn(&pid, argv[0], NULL, NULL, (char *const *)argv, environ));
	expect_eq(waitpid(pid, &status, 0), pid);
	expect_eq(status, 0);
}

#define fault(...) run_umbra((const char *const[]){ umbra, "fault", __VA_ARGS__, NULL })

static void listen_everywhere(struct side *side, void *arg)
{
	listener(RDMA_PS_TCP, "0.0.0.0", 0);
}

static void accept_call(struct side *side, void *arg)
{
	theirs = take_event(CONNECT_REQUEST, 0).cm.id;
	add_qp(theirs);
	expect_ok(rdma_accept(theirs, NULL));
}

static void see_it_established(struct side *side, void *arg)
{
	take_event(ESTABLISHED, 0);
}

static void hear_nothing(struct side *side, void *arg)
{
	expect_no_event();
}

/* Connects @id, which has its route, to the other process's listener. */
static struct rdma_cm_id *call_other(struct rdma_cm_id *id)
{
	add_qp(id);
	expect_ok(rdma_connect(id, NULL));
	in_other(accept_call);
	take_event(ESTABLISHED, 0);
	in_other(see_it_established);
	return id;
}

static char inbox[64];

static void post_receive(struct side *side, void *arg)
{
	struct ibv_mr *mr = expect_created(rdma_reg_msgs(theirs, inbox, sizeof(inbox)));

	expect_ok(rdma_post_recv(theirs, NULL, inbox, sizeof(inbox), mr));
}

static void get_greeting(struct side *side, void *arg)
{
	expect_completion(theirs->recv_cq, IBV_WC_SUCCESS);
	expect_str(inbox + (theirs->qp_type == IBV_QPT_UD ? sizeof(struct ibv_grh) : 0), "hello");
}

static void greet_other(struct rdma_cm_id *id, struct rdma_ud_param *ud)
{
	in_other(post_receive);
	if (ud)
		expect_ok(rdma_post_ud_send(
			id, NULL, "hello", sizeof("hello"), NULL, IBV_SEND_INLINE,
			expect_created(ibv_create_ah(id->pd, &ud->ah_attr)), ud->qp_num));
	else
		expect_ok(
			rdma_post_send(id, NULL, "hello", sizeof("hello"), NULL, IBV_SEND_INLINE));
	expect_completion(id->send_cq, IBV_WC_SUCCESS);
	in_other(get_greeting);
}

static void bind_only_own_addresses(struct side *side, void *arg)
{
	expect_eq(device_of(bound_id(RDMA_PS_TCP, THEIRS_1, 0)), 1);
	/* As in Linux, where no device has that address. */
	expect_true(!bound_id(RDMA_PS_TCP, HOME, 0)->verbs);
	expect_fails(rdma_bind_addr(new_id(RDMA_PS_TCP), address(OURS_0, 0)), EADDRNOTAVAIL);
}

static void a_host_has_only_its_own_addresses(struct side *side, void *arg)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	in_other(bind_only_own_addresses);
	expect_fails(rdma_bind_addr(id, address(THEIRS_0, 0)), EADDRNOTAVAIL);
	expect_fails(rdma_bind_addr(id, address("127.100.0.3", 0)), EADDRNOTAVAIL);
	expect_ok(rdma_resolve_addr(id, NULL, address("127.100.0.3", PORT), TIMEOUT_MS));
	take_event(ADDR_ERROR, -EHOSTUNREACH);
	expect_fails(rdma_resolve_addr(new_id(RDMA_PS_TCP), address(HOME, 0),
				       address(THEIRS_0, PORT), TIMEOUT_MS),
		     EINVAL);
}

static void call_own_host(struct side *side, void *arg)
{
	static const char *const ips[] = { HOME, "0.0.0.0", "127.0.1.1" };

	for (size_t i = 0; i < ARRAY_SIZE(ips); i++) {
		struct rdma_cm_id *id = routed_id(RDMA_PS_TCP, ips[i]);

		expect_traffic(id, join_up(id));
	}
}

static void both_hosts_listen_on_one_port_and_loopback_stays_home(struct side *side, void *arg)
{
	listen_everywhere(side, arg);
	in_other(listen_everywhere);
	in_other(call_own_host);
	expect_no_event();
	call_own_host(side, arg);
	in_other(hear_nothing);
}

static void came_from_device_1_to_1(struct side *side, void *arg)
{
	expect_eq(device_of(theirs), 1);
	expect_str(ip_of(rdma_get_peer_addr(theirs)), OURS_1);
	expect_str(ip_of(rdma_get_local_addr(theirs)), THEIRS_1);
}

static void came_from_device_1_to_0(struct side *side, void *arg)
{
	expect_eq(device_of(theirs), 0);
	expect_str(ip_of(rdma_get_peer_addr(theirs)), OURS_1);
}

static void the_source_or_else_the_network_picks_the_device(struct side *side, void *arg)
{
	struct rdma_cm_id *id;

	in_other(listen_everywhere);
	id = call_other(routed_id(RDMA_PS_TCP, THEIRS_1));
	expect_eq(device_of(id), 1);
	in_other(came_from_device_1_to_1);
	greet_other(id, NULL);

	id = bound_id(RDMA_PS_TCP, OURS_1, 0);
	route_to(id, address(THEIRS_0, PORT));
	expect_eq(device_of(call_other(id)), 1);
	in_other(came_from_device_1_to_0);
	greet_other(id, NULL);
}

static void listen_on_device_0(struct side *side, void *arg)
{
	listener(RDMA_PS_TCP, THEIRS_0, 0);
}

static void reject_call(struct side *side, void *arg)
{
	expect_ok(rdma_reject(take_event(CONNECT_REQUEST, 0).cm.id, "no", sizeof("no")));
}

static void another_host_rejects_though_this_one_listens(struct side *side, void *arg)
{
	listen_everywhere(side, arg);
	caller(THEIRS_0);
	take_event(REJECTED, REJ_NO_SERVICE);
	in_other(listen_on_device_0);
	caller(THEIRS_1);
	take_event(REJECTED, REJ_CONSUMER);
	caller(THEIRS_0);
	in_other(reject_call);
	expect_str(take_event(REJECTED, REJ_CONSUMER).data, "no");
}

static void call_with_qp_number_5(struct side *side, void *arg)
{
	expect_ok(rdma_connect(routed_id(RDMA_PS_TCP, OURS_0),
			       &(struct rdma_conn_param){ .qp_num = 5 }));
}

/* As UCX and cmtime make them up. */
static void two_hosts_may_name_one_qp_number(struct side *side, void *arg)
{
	listen_everywhere(side, arg);
	in_other(call_with_qp_number_5);
	take_event(CONNECT_REQUEST, 0);
	call_with_qp_number_5(side, arg);
	take_event(CONNECT_REQUEST, 0);
	call_with_qp_number_5(side, arg);
	take_event(REJECTED, REJ_STALE);
}

static void offer_udp_service(struct side *side, void *arg)
{
	listener(RDMA_PS_UDP, "0.0.0.0", 0);
}

static struct event look_up_service(struct rdma_cm_id *id)
{
	add_qp(id);
	expect_ok(rdma_connect(id, NULL));
	in_other(accept_call);
	return take_event(ESTABLISHED, 0);
}

static void a_ud_service_of_another_host_is_found(struct side *side, void *arg)
{
	struct rdma_cm_id *id = routed_id(RDMA_PS_UDP, THEIRS_1);
	struct event found;

	in_other(offer_udp_service);
	found = look_up_service(id);
	expect_eq(found.cm.param.ud.ah_attr.is_global, !is_infiniband());
	greet_other(id, &found.cm.param.ud);
}

static struct rdma_ud_param join(struct rdma_cm_id *id, struct sockaddr *group)
{
	expect_ok(rdma_join_multicast(id, group, NULL));
	return take_event(MULTICAST_JOIN, 0).cm.param.ud;
}

static void join_group(struct side *side, void *arg)
{
	theirs = bound_id(RDMA_PS_UDP, THEIRS_0, 0);
	add_qp(theirs);
	join(theirs, address(GROUP, 0));
}

static void a_group_spans_hosts(struct side *side, void *arg)
{
	struct rdma_cm_id *id = bound_id(RDMA_PS_UDP, OURS_1, 0);
	struct rdma_ud_param group;

	in_other(join_group);
	add_qp(id);
	group = join(id, address(GROUP, 0));
	greet_other(id, &group);
}

static void routes_use_the_roce_v2_entry_of_their_address(struct side *side, void *arg)
{
	struct ibv_gid_entry entry;
	struct rdma_cm_id *id;
	struct ibv_ah_attr av;

	in_other(listen_everywhere);
	id = call_other(routed_id(RDMA_PS_TCP, THEIRS_0));
	av = attr_of(id).ah_attr;
	expect_ok(ibv_query_gid_ex(id->verbs, id->port_num, av.grh.sgid_index, &entry, 0));
	expect_eq(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
	expect_str(gid_string(&entry.gid), "::ffff:" OURS_0);
	expect_str(gid_string(&av.grh.dgid), "::ffff:" THEIRS_0);
}

static void leads_back_by_lid(struct side *side, void *arg)
{
	expect_eq(be16toh(theirs->route.path_rec->slid), lid_of(theirs));
	expect_eq(attr_of(theirs).ah_attr.dlid, 3);
	expect_eq(attr_of(theirs).ah_attr.is_global, false);
}

static void a_path_has_lids_and_no_grh(struct side *side, void *arg)
{
	struct rdma_cm_id *id = routed_id(RDMA_PS_TCP, THEIRS_1);
	const struct ibv_sa_path_rec *path = id->route.path_rec;
	union ibv_gid gid;

	expect_ok(ibv_query_gid(id->verbs, id->port_num, 0, &gid));
	expect_ok(memcmp(&path->sgid, &gid, sizeof(gid)));
	expect_eq(be16toh(path->slid), lid_of(id));
	expect_eq(be16toh(path->dlid), 5);
	expect_eq(be16toh(path->pkey), 0xffff);
	expect_eq(path->hop_limit, 0);
	expect_eq(path->mtu, IBV_MTU_4096);
	expect_eq(path->rate, IBV_RATE_200_GBPS); /* the profile is 4X HDR */
	expect_eq(path->packet_life_time, 18);

	in_other(listen_everywhere);
	call_other(id);
	expect_eq(attr_of(id).ah_attr.dlid, 5);
	expect_eq(attr_of(id).ah_attr.is_global, false);
	expect_eq(attr_of(id).timeout, 19);
	in_other(leads_back_by_lid);
}

static void has_service_level_3(struct side *side, void *arg)
{
	expect_eq(attr_of(theirs).ah_attr.sl, 3);
	expect_eq(attr_of(theirs).ah_attr.is_global, true);
}

static void a_program_can_give_its_own_path(struct side *side, void *arg)
{
	const struct ibv_sa_path_rec *known = routed_id(RDMA_PS_TCP, THEIRS_0)->route.path_rec;
	struct ibv_path_data data = {
		.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
		.path = { .dgid = known->dgid,
			  .sgid = known->sgid,
			  .dlid = known->dlid,
			  .slid = known->slid,
			  .flowlabel_hoplimit = htobe32(2),
			  .pkey = known->pkey,
			  .qosclass_sl = htobe16(3),
			  .mtu = IBV_MTU_1024,
			  .packetlifetime = 16 },
	};
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	expect_ok(rdma_resolve_addr(id, NULL, address(THEIRS_0, PORT), TIMEOUT_MS));
	take_event(ADDR_RESOLVED, 0);
	expect_ok(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof(data)));
	take_event(ROUTE_RESOLVED, 0);
	in_other(listen_everywhere);
	theirs = call_other(id);
	has_service_level_3(side, arg);
	in_other(has_service_level_3);
	greet_other(id, NULL);
}

static struct sockaddr *ib_address(const union ibv_gid *gid)
{
	static struct sockaddr_ib sib;

	sib = (struct sockaddr_ib){
		.sib_family = AF_IB,
		.sib_pkey = 0xffff,
		.sib_sid = htobe64(RDMA_IB_PS_IB | PORT),
		.sib_sid_mask = UINT64_MAX,
	};
	memcpy(&sib.sib_addr, gid, sizeof(*gid));
	return (struct sockaddr *)&sib;
}

static void listen_by_gid(struct side *side, void *arg)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_IB);

	expect_ok(rdma_bind_addr(id, ib_address(&(union ibv_gid){ 0 })));
	expect_ok(rdma_listen(id, 0));
}

static void af_ib_names_a_port_by_its_gid(struct side *side, void *arg)
{
	const union ibv_gid *gid = &routed_id(RDMA_PS_TCP, THEIRS_1)->route.addr.addr.ibaddr.dgid;
	struct rdma_cm_id *id = new_id(RDMA_PS_IB);
	union ibv_gid ipoib;

	inet_pton(AF_INET6, "::ffff:" OURS_0, &ipoib);
	expect_fails(rdma_bind_addr(id, ib_address(&ipoib)), ENODEV);
	in_other(listen_by_gid);
	route_to(id, ib_address(gid));
	expect_eq(device_of(id), 1);
	greet_other(call_other(id), NULL);
}

static void is_in_partition_2(struct side *side, void *arg)
{
	__be16 pkey;

	expect_ok(
		ibv_query_pkey(theirs->verbs, theirs->port_num, attr_of(theirs).pkey_index, &pkey));
	expect_eq(be16toh(pkey), 0x8002);
}

static void af_ib_can_name_a_partition(struct side *side, void *arg)
{
	struct sockaddr *to =
		ib_address(&routed_id(RDMA_PS_TCP, THEIRS_0)->route.addr.addr.ibaddr.dgid);
	struct sockaddr_ib sib = *(struct sockaddr_ib *)to;

	theirs = new_id(RDMA_PS_IB);
	sib.sib_pkey = htobe16(0x8007);
	expect_ok(rdma_resolve_addr(theirs, NULL, (struct sockaddr *)&sib, TIMEOUT_MS));
	take_event(ADDR_ERROR, -ENODEV);
	sib.sib_pkey = htobe16(0x8002);
	route_to(theirs, (struct sockaddr *)&sib);
	in_other(listen_by_gid);
	greet_other(call_other(theirs), NULL);
	is_in_partition_2(side, arg);
	in_other(is_in_partition_2);
}

static void offer_ipoib_service(struct side *side, void *arg)
{
	listener(RDMA_PS_IPOIB, THEIRS_0, 0);
}

static void the_ipoib_port_space_has_the_broadcast_groups_qkey(struct side *side, void *arg)
{
	struct rdma_cm_id *id = routed_id(RDMA_PS_IPOIB, THEIRS_0);

	in_other(offer_ipoib_service);
	expect_eq(look_up_service(id).cm.param.ud.qkey, 0xb1b);
	expect_eq(attr_of(id).qkey, 0xb1b);
}

static void expect_group(struct rdma_ud_param group, const char *mgid, uint16_t mlid)
{
	expect_str(gid_string(&group.ah_attr.grh.dgid), mgid);
	expect_eq(group.ah_attr.dlid, mlid);
	expect_eq(group.ah_attr.is_global, true);
}

static void groups_get_ipoibs_mgids_and_lids_of_their_own(struct side *side, void *arg)
{
	struct rdma_cm_id *id = bound_id(RDMA_PS_UDP, OURS_0, 0);
	struct rdma_cm_id *ipoib = bound_id(RDMA_PS_IPOIB, OURS_0, 0);
	struct rdma_ud_param chosen;

	in_other(join_group);
	expect_group(join(ipoib, address(GROUP, 0)), "ff12:401b:ffff::f01:203", 0xc001);
	expect_group(join(id, address(GROUP, 0)), "ff12:4001:ffff::f01:203", 0xc000);
	expect_ok(rdma_leave_multicast(ipoib, address(GROUP, 0)));
	expect_group(join(ipoib, address("ff05::1:3", 0)), "ff12:601b:ffff::1:3", 0xc001);

	chosen = join(id, address("0.0.0.0", 0));
	expect_eq(be64toh(chosen.ah_attr.grh.dgid.global.subnet_prefix), 0xff12a01bfe800000);
	expect_eq(join(ipoib, address(gid_string(&chosen.ah_attr.grh.dgid), 0)).ah_attr.dlid,
		  chosen.ah_attr.dlid);
	expect_ok(rdma_join_multicast(id, ib_address(&id->route.addr.addr.ibaddr.sgid), NULL));
	take_event(MULTICAST_ERROR, -EINVAL);
}

static void a_port_that_goes_down_loses_its_groups(struct side *side, void *arg)
{
	struct rdma_cm_id *id = bound_id(RDMA_PS_UDP, OURS_0, 0);

	in_other(join_group);
	join(id, address(GROUP, 0));
	join(bound_id(RDMA_PS_UDP, OURS_1, 0), address(GROUP, 0));
	fault("port", "down", "host", "1", "dev", name_of(id));
	expect_eq(take_event(MULTICAST_ERROR, -ENETRESET).cm.id, id);
	expect_no_event();
	in_other(hear_nothing);
	fault("clear");
}

static void lose_device_1(struct side *side, void *arg)
{
	expect_eq(take_event(DEVICE_REMOVAL, -ENODEV).cm.id, theirs);
	expect_no_event();
}

static void a_removal_reaches_only_the_ids_of_its_device(struct side *side, void *arg)
{
	struct rdma_cm_id *id;
	const char *name;

	in_other(listen_everywhere);
	call_other(routed_id(RDMA_PS_TCP, THEIRS_0));
	name = name_of(call_other(routed_id(RDMA_PS_TCP, THEIRS_1)));
	id = routed_id(RDMA_PS_TCP, THEIRS_0);
	fault("device", "remove", "host", "2", "dev", name);
	in_other(lose_device_1);
	greet_other(call_other(id), NULL);
	fault("clear");
}

static void a_partition_stops_lookups_and_requests_until_it_heals(struct side *side, void *arg)
{
	struct rdma_cm_id *id = routed_id(RDMA_PS_TCP, THEIRS_0), *late = new_id(RDMA_PS_TCP);

	in_other(listen_everywhere);
	fault("partition", "host", "1", "host", "2");
	add_qp(id);
	expect_ok(rdma_connect(id, NULL));
	expect_ok(rdma_resolve_addr(late, NULL, address(THEIRS_1, PORT), 5));
	take_event(ADDR_ERROR, -ETIMEDOUT);
	in_other(hear_nothing);
	fault("clear");
	in_other(accept_call);
	take_event(ESTABLISHED, 0);
	route_to(late, address(THEIRS_1, PORT));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest hosts[] = {
		cm_test(a_host_has_only_its_own_addresses),
		cm_test(both_hosts_listen_on_one_port_and_loopback_stays_home),
		cm_test(the_source_or_else_the_network_picks_the_device),
		cm_test(another_host_rejects_though_this_one_listens),
		cm_test(two_hosts_may_name_one_qp_number),
		cm_test(a_ud_service_of_another_host_is_found),
		cm_test(a_group_spans_hosts),
		cm_test(a_partition_stops_lookups_and_requests_until_it_heals),
		cm_test(a_removal_reaches_only_the_ids_of_its_device),
	};
	const struct CMUnitTest roce[] = {
		cm_test(routes_use_the_roce_v2_entry_of_their_address),
	};
	const struct CMUnitTest infiniband[] = {
		cm_test(a_path_has_lids_and_no_grh),
		cm_test(a_program_can_give_its_own_path),
		cm_test(af_ib_names_a_port_by_its_gid),
		cm_test(af_ib_can_name_a_partition),
		cm_test(the_ipoib_port_space_has_the_broadcast_groups_qkey),
		cm_test(groups_get_ipoibs_mgids_and_lids_of_their_own),
		cm_test(a_port_that_goes_down_loses_its_groups),
	};
	int failures;

	if (argc != 3)
		return EXIT_FAILURE;
	adapter = argv[1];
	umbra = argv[2];
	other_host = 2;
	failures = is_infiniband() ? cmocka_run_group_tests(infiniband, NULL, NULL) :
				     cmocka_run_group_tests(roce, NULL, NULL);
	return failures + cmocka_run_group_tests(hosts, NULL, NULL);
}
