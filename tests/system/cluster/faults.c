// SPDX-License-Identifier: MIT
/* Faults and counters between hosts. faults.sh has made three, with two devices each. */
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/table.h"
#include "support/work.h"
#include "system/fault/common.h"

#define CM_PORT 7471
/* The connection manager repeats a message after 268 ms. */
#define CM_REPEAT_US 300000

static void fault(const char *rule)
{
	pid_t pid = fork();
	int status;

	if (!pid) {
		execlp("sh", "sh", "-c", "exec \"$UMBRA_TEST_COMMAND\" fault $0 >/dev/null", rule,
		       NULL);
		_exit(127);
	}
	describe("umbra fault %s", rule);
	expect_eq(waitpid(pid, &status, 0), pid);
	expect_ok(status);
}

static int clear_and_teardown(void **state)
{
	fault("clear");
	return harness_teardown(state);
}

#define FAULT_TEST(name) cmocka_unit_test_setup_teardown(name, harness_setup, clear_and_teardown)

/* A shareable buffer gives it the fast path. */
static struct side *side_at(unsigned int host, unsigned int device, enum ibv_qp_type type,
			    bool shareable)
{
	struct side_config config = default_config;
	struct side *side;

	config.host = host;
	config.device = device;
	config.qp_type = type;
	config.shareable = shareable;
	side = side_spawn(&config);
	side_shorten_timeout(side);
	return side;
}

static struct side *join(struct side *a, struct side *b)
{
	sides_introduce(a, b);
	sides_connect(a, b);
	return a;
}

/* Returns the end on host @from, whose writes are on the fast path by then. */
static struct side *link_up(unsigned int from, unsigned int to, unsigned int device)
{
	struct side *side = join(side_at(from, device, IBV_QPT_RC, true),
				 side_at(to, device, IBV_QPT_RC, true));

	for (int i = 0; i < 3; i++)
		carry(side, IBV_WR_RDMA_WRITE, 64);
	return side;
}

static void expect_open(struct side *side)
{
	transfer(side, .opcode = IBV_WR_RDMA_WRITE, .length = 64);
}

static void expect_cut(struct side *side)
{
	post_send(side, .opcode = IBV_WR_RDMA_WRITE, .length = 64);
	expect_sent(side, .status = IBV_WC_RETRY_EXC_ERR);
}

static void a_port_that_is_down_stops_only_its_own_traffic(void **state)
{
	struct side *to_it = link_up(1, 2, 1), *from_it = link_up(2, 3, 1);
	struct side *other_rail = link_up(1, 2, 0), *other_hosts = link_up(1, 3, 1);

	fault("port down host 2 dev umbra1");
	expect_async_event(from_it, IBV_EVENT_PORT_ERR);
	expect_no_async_event(to_it);
	expect_no_async_event(other_rail->remote);
	expect_open(other_rail);
	expect_open(other_hosts);
	expect_cut(to_it);
	expect_cut(from_it);

	fault("port up host 2 dev umbra1");
	expect_async_event(from_it, IBV_EVENT_PORT_ACTIVE);
	sides_reconnect(to_it, to_it->remote);
	expect_open(to_it);
}

static void a_partition_parts_only_its_hosts(void **state)
{
	struct side *across = link_up(2, 1, 0), *to_third = link_up(2, 3, 0);
	struct side *within = link_up(2, 2, 1), *others = link_up(3, 1, 1);

	fault("partition host 1 host 2");
	expect_open(to_third);
	expect_open(others);
	expect_cut(across);
	expect_no_async_event(across->remote);

	fault("partition host 2");
	expect_open(within);
	expect_open(others);
	expect_cut(to_third->remote);
}

static void remove_by_library(struct side *side, void *arg)
{
	const uint64_t mask = UMBRADV_FAULT_WITH_HOSTS | UMBRADV_FAULT_WITH_DEVICE;

	expect_eq(umbradv_add_fault(
			  side->context,
			  FAULT(PORT_DOWN, .comp_mask = mask, .hosts = { 4 }, .device = "umbra1"),
			  NULL),
		  ENODEV);
	/* Without their bits, the fields are not there. */
	expect_ok(umbradv_remove_fault(side->context,
				       inject(side->context, DROP, .hosts = { 4 }, .rate_bps = 1)));
	inject(side->context, DEVICE_REMOVAL, .comp_mask = mask, .hosts = { 2 },
	       .device = "umbra1");
}

static void one_device_of_one_host_is_removed(void **state)
{
	struct side *to_it = link_up(1, 2, 1), *other_rail = link_up(1, 2, 0);

	side_call(other_rail, remove_by_library, NULL, 0);
	expect_async_event(to_it->remote, IBV_EVENT_DEVICE_FATAL);
	expect_open(other_rail);
	expect_cut(to_it);
}

static void a_delay_holds_only_what_takes_its_link(void **state)
{
	struct side *back = link_up(2, 1, 0), *elsewhere = link_up(1, 3, 0);
	uint64_t start;

	fault("delay 3600s host 1 peer 2");
	post_send(back, .opcode = IBV_WR_RDMA_WRITE, .length = 64);
	expect_open(elsewhere);
	expect_no_wc(back);
	fault("clear");
	expect_sent(back, .opcode = IBV_WC_RDMA_WRITE);

	fault("delay 30ms host 3");
	start = now_us();
	carry(elsewhere, IBV_WR_RDMA_WRITE, 64);
	expect_ge(now_us() - start, 30000);
}

static void a_link_shares_its_bandwidth_each_way(void **state)
{
	struct side *writer = link_up(1, 2, 0), *reader = link_up(2, 3, 0);
	struct side *outward = link_up(2, 1, 0), *other_rail = link_up(1, 2, 1);
	uint64_t start;

	/* Both bring bytes to host 2: 100,000 in all, at one a microsecond. */
	fault("bandwidth 8Mbit host 2 dev umbra0");
	start = now_us();
	for (int i = 0; i < 5; i++) {
		post_send(writer, .opcode = IBV_WR_RDMA_WRITE, .length = 10000);
		post_send(reader, .opcode = IBV_WR_RDMA_READ, .length = 10000);
	}
	for (int i = 0; i < 5; i++) {
		expect_sent(writer, .opcode = IBV_WC_RDMA_WRITE);
		expect_sent(reader, .opcode = IBV_WC_RDMA_READ, .byte_len = 10000);
	}
	expect_ge(now_us() - start, 100000);

	/* This write takes a quarter of an hour, and a byte the other way 8 ms. */
	fault("bandwidth 1kbit host 2 dev umbra0");
	post_send(writer, .opcode = IBV_WR_RDMA_WRITE, .length = 120000);
	carry(outward, IBV_WR_RDMA_WRITE, 1);
	carry(other_rail, IBV_WR_RDMA_WRITE, 120000);
	expect_no_wc(writer);
	fault("clear");
	expect_sent(writer, .opcode = IBV_WC_RDMA_WRITE);
}

struct bytes {
	int64_t sent[4], received[4]; /* by host, on its first device */
};

static struct bytes bytes_since(struct bytes before)
{
	struct json_object *rows = daemon_table(UMBRA_TABLE_PORT);

	for (size_t host = 1; host <= 3; host++) {
		struct json_object *row = json_object_array_get_idx(rows, 2 * (host - 1));

		before.sent[host] = json_object_get_int64(json_object_object_get(row, "tx_bytes")) -
				    before.sent[host];
		before.received[host] =
			json_object_get_int64(json_object_object_get(row, "rx_bytes")) -
			before.received[host];
	}
	json_object_put(rows);
	return before;
}

static void expect_counted(struct bytes before, struct bytes expected)
{
	struct bytes counted = bytes_since(before);

	for (int host = 1; host <= 3; host++) {
		describe("host %d", host);
		expect_eq(counted.sent[host], expected.sent[host]);
		expect_eq(counted.received[host], expected.received[host]);
	}
}

static void bytes_count_where_they_leave_and_where_they_arrive(void **state)
{
	const struct bytes expected = { .sent = { [1] = 4000, 8000, 400 },
					.received = { [1] = 400, 0, 12000 } };

	for (int fast = 0; fast < 2; fast++) {
		struct bytes before = bytes_since((struct bytes){ 0 });
		struct side *first = side_at(1, 0, IBV_QPT_RC, fast);
		struct side *second = side_at(2, 0, IBV_QPT_RC, fast);
		struct side *third = side_at(3, 0, IBV_QPT_RC, fast);

		/* One QP has two peers in turn. */
		join(third, first);
		for (int i = 0; i < 4; i++) {
			carry(third, IBV_WR_RDMA_READ, 1000);
			carry(third, IBV_WR_SEND, 100);
		}
		sides_introduce(third, second);
		sides_reconnect(third, second);
		for (int i = 0; i < 4; i++)
			carry(third, IBV_WR_RDMA_READ, 2000);
		expect_counted(before, expected);
		close_sides();
		expect_counted(before, expected);
	}
}

static const union ibv_gid group = { .raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } };

static void attach(struct side *side, void *arg)
{
	expect_ok((*(bool *)arg ? ibv_attach_mcast : ibv_detach_mcast)(side->qp, &group, 0));
}

static void make_ah(struct side *side, void *arg)
{
	struct ibv_ah_attr attr = side->attr.ah_attr;

	attr.grh.dgid = *(union ibv_gid *)arg;
	expect_ok(ibv_destroy_ah(side->ah));
	side->ah = expect_created(ibv_create_ah(side->pd, &attr));
}

static void send_datagrams(struct side *side, union ibv_gid gid, uint32_t qpn, int count)
{
	struct request request;

	side_call(side, make_ah, &gid, sizeof(gid));
	for (int i = 0; i < count; i++) {
		request_init(&request, side,
			     &(struct work){ .opcode = IBV_WR_SEND, .length = 100 });
		request.wr.wr.ud.remote_qpn = qpn;
		expect_ok(request_post(side, &request));
		expect_sent(side, .opcode = IBV_WC_SEND);
	}
}

static void datagrams_count_once_on_each_port_that_they_reach(void **state)
{
	struct bytes before = bytes_since((struct bytes){ 0 });
	struct side *sender = side_at(1, 0, IBV_QPT_UD, true);
	struct side *members[] = { side_at(2, 0, IBV_QPT_UD, true), side_at(3, 0, IBV_QPT_UD, true),
				   side_at(3, 0, IBV_QPT_UD, true) };

	join(sender, members[0]);
	join(members[1], members[2]);
	for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
		side_call(members[i], attach, &(bool){ true }, sizeof(bool));
		for (int j = 0; j < 16; j++)
			post_recv(members[i], .length = 200);
	}
	send_datagrams(sender, members[0]->gid, members[0]->qp_num, 4);
	send_datagrams(sender, members[1]->gid, members[1]->qp_num, 1);
	send_datagrams(sender, members[0]->gid, members[0]->qp_num, 2);
	send_datagrams(sender, members[1]->gid, members[1]->qp_num, 4);
	send_datagrams(sender, group, 0xffffff, 1);
	expect_counted(before, (struct bytes){ .sent[1] = 1200, .received = { [2] = 700, 600 } });

	fault("port down host 3");
	send_datagrams(sender, members[1]->gid, members[1]->qp_num, 2);
	send_datagrams(sender, group, 0xffffff, 1);
	expect_counted(before, (struct bytes){ .sent[1] = 1500, .received = { [2] = 800, 600 } });
	for (size_t i = 0; i < ARRAY_SIZE(members); i++)
		side_call(members[i], attach, &(bool){ false }, sizeof(bool));
}

/* Of the side's process. */
static struct rdma_event_channel *channel;
static struct rdma_cm_id *id;

static struct rdma_cm_id *take_event(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *about;

	expect_true(readable_within(channel->fd, PATIENCE_MS));
	expect_ok(rdma_get_cm_event(channel, &event));
	expect_str(rdma_event_str(event->event), rdma_event_str(type));
	about = event->id;
	expect_ok(rdma_ack_cm_event(event));
	return about;
}

static struct sockaddr_in open_id(const struct side *server)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(CM_PORT) };

	channel = expect_created(rdma_create_event_channel());
	expect_ok(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	memcpy(&address.sin_addr, &server->gid.raw[12], sizeof(address.sin_addr));
	return address;
}

static void listen_step(struct side *side, void *arg)
{
	struct sockaddr_in address = open_id(side);

	expect_ok(rdma_bind_addr(id, (struct sockaddr *)&address));
	expect_ok(rdma_listen(id, 1));
}

/* @arg is the server. */
static void connect_step(struct side *side, void *arg)
{
	struct sockaddr_in address = open_id(arg);

	expect_ok(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, PATIENCE_MS));
	take_event(RDMA_CM_EVENT_ADDR_RESOLVED);
	expect_ok(rdma_resolve_route(id, PATIENCE_MS));
	take_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
	expect_ok(rdma_connect(id, &(struct rdma_conn_param){ .qp_num = side->qp_num }));
}

static void accept_step(struct side *side, void *arg)
{
	expect_ok(rdma_accept(take_event(RDMA_CM_EVENT_CONNECT_REQUEST),
			      &(struct rdma_conn_param){ .qp_num = side->qp_num }));
}

static void establish_step(struct side *side, void *arg)
{
	take_event(RDMA_CM_EVENT_CONNECT_RESPONSE);
	expect_ok(rdma_establish(id));
}

static void event_step(struct side *side, void *arg)
{
	take_event(*(enum rdma_cm_event_type *)arg);
}

#define expect_cm_event(side, type)                                                     \
	side_call(side, event_step, &(enum rdma_cm_event_type){ RDMA_CM_EVENT_##type }, \
		  sizeof(enum rdma_cm_event_type))

static void silence_step(struct side *side, void *arg)
{
	await_daemon_timer(side->context, CM_REPEAT_US);
	expect_eq(readable_within(channel->fd, 0), false);
}

/* Returns the client, which is on host 1. */
static struct side *connect_to_host(unsigned int host)
{
	struct side *client = link_up(1, host, 0), *server = client->remote;

	side_call(server, listen_step, NULL, 0);
	side_call(client, connect_step, &(struct side){ .gid = server->gid }, sizeof(struct side));
	side_call(server, accept_step, NULL, 0);
	side_call(client, establish_step, NULL, 0);
	expect_cm_event(server, ESTABLISHED);
	return client;
}

static void a_host_without_power_says_nothing_even_afterwards(void **state)
{
	struct side *of_dead = connect_to_host(2), *of_unplugged = connect_to_host(3);

	fault("power off host 2");
	fault("port down host 3");
	peer_kill(of_dead->remote->peer);
	peer_kill(of_unplugged->remote->peer);
	expect_cut(of_dead);
	fault("power on host 2");
	fault("port up host 3");

	/* A host that had only lost its link is still trying to say goodbye. */
	expect_cm_event(of_unplugged, DISCONNECTED);
	side_call(of_dead, silence_step, NULL, 0);
	expect_open(link_up(1, 2, 0));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		FAULT_TEST(a_port_that_is_down_stops_only_its_own_traffic),
		FAULT_TEST(a_partition_parts_only_its_hosts),
		FAULT_TEST(one_device_of_one_host_is_removed),
		FAULT_TEST(a_delay_holds_only_what_takes_its_link),
		FAULT_TEST(a_link_shares_its_bandwidth_each_way),
		FAULT_TEST(bytes_count_where_they_leave_and_where_they_arrive),
		FAULT_TEST(datagrams_count_once_on_each_port_that_they_reach),
		FAULT_TEST(a_host_without_power_says_nothing_even_afterwards),
	};

	return RUN_TESTS(tests, argv);
}
