// SPDX-License-Identifier: MIT
/* What a sender owes to others when it is stopped or killed at one particular point. */
#include <fcntl.h>
#include <infiniband/umbradv.h>

#include "system/chaos/fabric.h"
#include "system/chaos/victim.h"

static const struct work message = { .opcode = IBV_WR_SEND, .length = 8 };
static const struct work trespass = { .opcode = IBV_WR_RDMA_WRITE,
				      .length = 8,
				      .remote_offset = -MARGIN };

static struct pair connect_with(bool srq)
{
	struct side_config config = default_config;

	config.channel = true;
	config.srq = srq;
	return pair_connect(&config);
}

static void kill_and_await(struct side *victim, unsigned int clients_left)
{
	peer_kill(victim->peer);
	daemon_await_clients(clients_left);
}

static void expect_cq_event(struct side *side)
{
	struct ibv_cq *cq;
	void *context;

	expect_true(readable_within(side->channel->fd, PATIENCE_MS));
	expect_ok(ibv_get_cq_event(side->channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
}

static void arm_step(struct side *side, void *arg)
{
	expect_ok(ibv_req_notify_cq(side->send_cq, false));
}

static void the_event_for_a_last_message_outlives_its_sender(void **state)
{
	struct pair pair = connect_with(false);

	transfer(pair.peer, .opcode = IBV_WR_RDMA_WRITE, .length = 8);
	transfer(pair.peer, .opcode = IBV_WR_SEND, .length = 8);
	post_recv(pair.local, .length = 8);
	expect_ok(ibv_req_notify_cq(pair.local->recv_cq, false));

	/* The daemon learns of the death with several notices still unread. */
	stop_fabric_daemon();
	for (int i = 0; i < 4; i++) {
		side_call(pair.peer, arm_step, NULL, 0);
		carry(pair.peer, IBV_WR_RDMA_WRITE, 8);
	}
	post_send(pair.peer, .opcode = IBV_WR_SEND, .length = 8);
	peer_kill(pair.peer->peer);
	continue_fabric_daemon();
	expect_cq_event(pair.local);
}

static void a_sender_that_dies_before_its_event_still_wakes_the_receiver(void **state)
{
	static const char *const points[] = { "slot_stamped", "entry_published", "cq_disarmed" };

	for (size_t i = 0; i < ARRAY_SIZE(points); i++) {
		struct pair pair = connect_with(false);

		post_recv(pair.local, .length = 8);
		expect_ok(ibv_req_notify_cq(pair.local->recv_cq, false));
		stop_at(pair.peer, points[i], &message);
		peer_kill(pair.peer->peer);
		expect_cq_event(pair.local);
		expect_received(pair.local, .opcode = IBV_WC_RECV, .byte_len = 8);
		close_sides();
	}
}

static void a_marker_that_never_came_gives_no_events(void **state)
{
	struct pair pair = connect_with(false);

	post_recv(pair.local, .length = 8);
	stop_at(pair.peer, "marker_counted", &trespass);
	kill_and_await(pair.peer, 1);
	expect_received(pair.local, .status = IBV_WC_WR_FLUSH_ERR);
	expect_ok(ibv_req_notify_cq(pair.local->recv_cq, false));
	sides_settle();
	expect_eq(readable_within(pair.local->channel->fd, 0), false);
}

static void nothing_completes_after_a_qps_last_receive(void **state)
{
	struct pair pair = connect_with(true);
	struct side branch, *other = side_branch_off(&branch, pair.local);

	post_recv(pair.local, .wr_id = 5, .length = 8);
	stop_at(pair.peer, "receive_checked", &message);
	post_send(pair.local, .opcode = IBV_WR_RDMA_WRITE, .length = 8, .offset = -MARGIN);
	expect_sent(pair.local, .status = IBV_WC_LOC_PROT_ERR);
	expect_async_event(pair.local, IBV_EVENT_QP_LAST_WQE_REACHED);
	expect_no_wc(pair.local);
	resume(pair.peer);
	side_destroy_qp(pair.local);

	post_send(other, .opcode = IBV_WR_SEND, .length = 8);
	expect_received(&branch, .wr_id = 5, .opcode = IBV_WC_RECV, .byte_len = 8);
	side_destroy_qp(&branch);
}

static void a_long_message_does_not_go_on_into_a_reset_qp(void **state)
{
	const struct work send = { .opcode = IBV_WR_SEND, .length = 2 << 20 };
	struct side_config config = default_config;

	config.size = send.length;
	for (int reliable = 0; reliable < 2; reliable++) {
		struct pair pair;

		config.qp_type = reliable ? IBV_QPT_RC : IBV_QPT_UC;
		pair = pair_open(&config);
		pair.peer->attr.timeout = 8;
		sides_connect(pair.local, pair.peer);
		post_recv(pair.local, .length = send.length);
		stop_at(pair.peer, "part_moved", &send);
		side_move(pair.local, IBV_QPS_RESET);
		side_raise(pair.local, IBV_QPS_RTS);
		post_recv(pair.local, .length = send.length);
		resume(pair.peer);
		expect_sent(pair.peer, .status = reliable ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS);
		expect_no_wc(pair.local);
		close_sides();
	}
}

static void a_move_to_error_flushes_what_a_stopped_sender_has_not(void **state)
{
	struct pair pair = connect_with(false);

	post_recv(pair.local, .length = 8);
	stop_at(pair.peer, "qp_in_error", &trespass);
	side_move(pair.local, IBV_QPS_ERR);
	expect_received(pair.local, .status = IBV_WC_WR_FLUSH_ERR);
	resume(pair.peer);
	expect_no_wc(pair.local);
}

static void the_last_wqe_is_reported_once_whoever_gets_to_it(void **state)
{
	struct pair pair = connect_with(true);

	stop_at(pair.peer, "qp_in_error", &trespass);
	side_move(pair.local, IBV_QPS_ERR);
	expect_async_event(pair.local, IBV_EVENT_QP_LAST_WQE_REACHED);
	resume(pair.peer);
	expect_async_event(pair.local, IBV_EVENT_QP_ACCESS_ERR);
	expect_no_async_event(pair.local);

	sides_reconnect(pair.local, pair.peer);
	stop_at(pair.peer, "qp_in_error", &trespass);
	peer_kill(pair.peer->peer);
	expect_async_event(pair.local, IBV_EVENT_QP_LAST_WQE_REACHED);
}

static void an_srq_gets_back_the_receive_of_a_dead_sender(void **state)
{
	for (int destroyed = 0; destroyed < 2; destroyed++) {
		struct pair pair = connect_with(true);
		struct side branch, *victim = side_branch_off(&branch, pair.local);

		post_recv(pair.local, .wr_id = 7, .length = 8);
		stop_at(victim, "srq_entry_taken", &message);
		if (destroyed)
			side_destroy_qp(&branch);
		peer_kill(victim->peer);
		post_send(pair.peer, .opcode = IBV_WR_SEND, .length = 8);
		expect_received(pair.local, .wr_id = 7, .opcode = IBV_WC_RECV, .byte_len = 8);
		if (!destroyed)
			side_destroy_qp(&branch);
		close_sides();
	}
}

static void a_sender_that_is_overtaken_at_an_srq_takes_the_next_receive(void **state)
{
	struct pair pair = connect_with(true);
	struct side branch, *victim = side_branch_off(&branch, pair.local);

	for (unsigned int i = 0; i < 3; i++)
		post_recv(pair.local, .wr_id = i, .length = 8);
	/* After one message it has the fast path, which reads a receive before it claims it. */
	post_send(victim, .opcode = IBV_WR_SEND, .length = 8);
	expect_received(&branch, .wr_id = 0, .opcode = IBV_WC_RECV, .byte_len = 8);

	stop_at(victim, "srq_entry_chosen", &message);
	post_send(pair.peer, .opcode = IBV_WR_SEND, .length = 8);
	expect_received(pair.local, .wr_id = 1, .opcode = IBV_WC_RECV, .byte_len = 8);
	resume(victim);
	expect_received(&branch, .wr_id = 2, .opcode = IBV_WC_RECV, .byte_len = 8);
	side_destroy_qp(&branch);
}

static void a_ud_qp_flushes_the_receive_that_a_stopped_sender_has_claimed(void **state)
{
	for (unsigned int count = 1; count <= 2; count++) {
		struct pair pair = pair_connect_as(IBV_QPT_UD);

		for (unsigned int i = 0; i < count; i++)
			post_recv(pair.local, .wr_id = i, .length = GRH_SIZE + 8);
		stop_at(pair.peer, "receive_found", &message);
		side_move(pair.local, IBV_QPS_ERR);
		for (unsigned int i = 0; i < count; i++)
			expect_received(pair.local, .wr_id = i, .status = IBV_WC_WR_FLUSH_ERR);
		resume(pair.peer);
		expect_no_wc(pair.local);
		expect_untouched(pair.local);
		close_sides();
	}
}

static void arm_limit(struct side *side)
{
	expect_ok(
		ibv_modify_srq(side->srq, &(struct ibv_srq_attr){ .srq_limit = 1 }, IBV_SRQ_LIMIT));
}

static void a_sender_cannot_keep_the_limit_event_from_others(void **state)
{
	static const struct {
		const char *point;
		bool killed;
	} cases[] = {
		{ "srq_entry_taken", false },
		{ "srq_limit_disarmed", false },
		{ "srq_limit_disarmed", true },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct pair pair = connect_with(true);
		struct side branch, *victim = side_branch_off(&branch, pair.local);

		post_recv(pair.local, .length = 8);
		arm_limit(pair.local);
		stop_at(victim, cases[i].point, &message);
		if (cases[i].killed)
			peer_kill(victim->peer);
		else
			post_send(pair.peer, .opcode = IBV_WR_SEND, .length = 8);
		expect_async_event(pair.local, IBV_EVENT_SRQ_LIMIT_REACHED);
		if (!cases[i].killed)
			resume(victim);
		expect_no_async_event(pair.local);
		side_destroy_qp(&branch);
		close_sides();
	}
}

static void a_death_amid_returning_a_receive_leaves_the_srq_counting_right(void **state)
{
	struct side_config unreliable = default_config;
	struct pair pair = connect_with(true);
	struct side branch = *pair.local, *victim;

	/* It takes the receive before the key is refused, and on UC that costs no receive. */
	unreliable.qp_type = branch.config.qp_type = IBV_QPT_UC;
	victim = side_spawn(&unreliable);
	side_create_qp(&branch);
	sides_reconnect(&branch, victim);
	post_recv(pair.local, .wr_id = 7, .length = 8);
	stop_at(victim, "srq_returning",
		&(struct work){ .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
				.length = 8,
				.remote_offset = -MARGIN });
	kill_and_await(victim, 2);
	side_destroy_qp(&branch);
	post_send(pair.peer, .opcode = IBV_WR_SEND, .length = 8);
	expect_received(pair.local, .wr_id = 7, .opcode = IBV_WC_RECV, .byte_len = 8);

	post_recv(pair.local, .length = 8);
	arm_limit(pair.local);
	post_send(pair.peer, .opcode = IBV_WR_SEND, .length = 8);
	expect_async_event(pair.local, IBV_EVENT_SRQ_LIMIT_REACHED);
}

static void fill_and_destroy_a_qp(struct side *side)
{
	struct side branch = *side;

	branch.config.cap.max_recv_wr = 4096;
	side_create_qp(&branch);
	side_move(&branch, IBV_QPS_INIT);
	for (int i = 0; i < 4096; i++)
		post_recv(&branch, .length = 8);
	side_destroy_qp(&branch);
}

static void a_stopped_sender_does_not_keep_the_rings_of_others_in_memory(void **state)
{
	struct pair pair = connect_with(false);
	uint64_t since = now_us();
	unsigned long before;

	post_recv(pair.local, .length = 8);
	stop_at(pair.peer, "receive_found", &message);
	do {
		keep_waiting(since, "the memory of destroyed QPs to be given back");
		before = daemon_holdings().shared_kib;
		fill_and_destroy_a_qp(pair.local);
	} while (daemon_holdings().shared_kib > before + 32);
	resume(pair.peer);
	expect_received(pair.local, .opcode = IBV_WC_RECV, .byte_len = 8);
}

static void revoke_other_things_step(struct side *side, void *arg)
{
	struct side branch = *side;

	branch.peer = NULL;
	branch.mr = NULL;
	side_register(&branch, (struct registration){ .access = ACCESS_ALL });
	side_create_qp(&branch);
	sides_introduce(&branch, &branch);
	side_raise(&branch, IBV_QPS_RTS);
	carry(&branch, IBV_WR_RDMA_WRITE, 8);
	post_recv(&branch, .length = 8);
	side_move(&branch, IBV_QPS_ERR);
	expect_received(&branch, .status = IBV_WC_WR_FLUSH_ERR);
	side_destroy_qp(&branch);
	side_deregister(&branch);

	branch.config.qp_type = IBV_QPT_XRC_RECV;
	branch.xrcd = expect_created(side_try_xrcd(&branch, NULL, O_CREAT));
	side_create_qp(&branch);
	side_destroy_qp(&branch);
	expect_ok(ibv_close_xrcd(branch.xrcd));
}

static struct umbradv_mr *fast_region;

static void free_fast_mr_step(struct side *side, void *arg)
{
	expect_ok(umbradv_dealloc_mr(fast_region));
}

static void map_fast_mr_step(struct side *side, void *arg)
{
	struct ibv_sge sges[] = { { side->iova, 16, side->lkey },
				  { side->iova + 16, 128, side->lkey } };
	struct umbradv_reg_wr wr = { .mr = expect_created(umbradv_alloc_mr(side->pd, 2)),
				     .sg_list = sges,
				     .num_sge = 2,
				     .access = ACCESS_ALL,
				     .iova = side->iova };

	expect_ok(umbradv_post_reg_mr(side->qp, &wr));
	fast_region = wr.mr;
	side->rkey = *(uint32_t *)arg = wr.mr->rkey;
}

static void a_stopped_copy_into_a_shared_mapping_blocks_no_other_revocation(void **state)
{
	struct side_config config = default_config;

	config.shareable = true;
	for (int fast = 0; fast < 2; fast++) {
		struct pair pair = { side_spawn(&config), side_spawn(&config) };

		sides_reconnect(pair.local, pair.peer);
		if (fast)
			side_call(pair.local, map_fast_mr_step, &pair.local->rkey,
				  sizeof(pair.local->rkey));
		fill(pair.peer, 0, 8, 1);
		stop_at(pair.peer, "copying_directly",
			&(struct work){
				.opcode = IBV_WR_RDMA_WRITE, .remote_offset = 64, .length = 8 });
		side_call(pair.local, revoke_other_things_step, NULL, 0);
		resume(pair.peer);
		expect_sent(pair.peer, .opcode = IBV_WC_RDMA_WRITE);
		expect_bytes(pair.local, 64, 8, 1);
		if (fast)
			side_call(pair.local, free_fast_mr_step, NULL, 0);
		close_sides();
	}
}

static void revoke_often_step(struct side *side, void *arg)
{
	for (int i = 0; i < 100; i++)
		side_move(side, IBV_QPS_RESET);
}

/* Nobody can say that the copier is stopped, so it gets a second to finish: once. */
static void without_a_daemon_a_stopped_copy_is_cancelled_too(void **state)
{
	struct pair pair = { side_spawn(NULL), side_spawn(NULL) };

	sides_reconnect(pair.local, pair.peer);
	fill(pair.peer, 0, 8, 1);
	stop_at(pair.peer, "copying_by_descriptor",
		&(struct work){ .opcode = IBV_WR_RDMA_WRITE, .length = 8 });
	kill_fabric_daemon();
	side_call(pair.local, revoke_often_step, NULL, 0);
	resume(pair.peer);
	expect_untouched(pair.local);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(the_event_for_a_last_message_outlives_its_sender),
		TEST(a_sender_that_dies_before_its_event_still_wakes_the_receiver),
		TEST(a_marker_that_never_came_gives_no_events),
		TEST(nothing_completes_after_a_qps_last_receive),
		TEST(a_long_message_does_not_go_on_into_a_reset_qp),
		TEST(a_move_to_error_flushes_what_a_stopped_sender_has_not),
		TEST(the_last_wqe_is_reported_once_whoever_gets_to_it),
		TEST(an_srq_gets_back_the_receive_of_a_dead_sender),
		TEST(a_sender_that_is_overtaken_at_an_srq_takes_the_next_receive),
		TEST(a_ud_qp_flushes_the_receive_that_a_stopped_sender_has_claimed),
		TEST(a_sender_cannot_keep_the_limit_event_from_others),
		TEST(a_death_amid_returning_a_receive_leaves_the_srq_counting_right),
		TEST(a_stopped_sender_does_not_keep_the_rings_of_others_in_memory),
		TEST(a_stopped_copy_into_a_shared_mapping_blocks_no_other_revocation),
		TEST(without_a_daemon_a_stopped_copy_is_cancelled_too),
	};

	return RUN_TESTS(tests, argv);
}
