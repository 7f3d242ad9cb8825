// SPDX-License-Identifier: MIT
/* The state machine, over a transport that loses and repeats messages. */
#include "umbrad/cm/connection.h"
#include "support/check.h"
#include "umbrad/objects/device.h"

#define RETRIES 3

static struct {
	struct cm_msg sent[16];
	unsigned int count;
	unsigned int requests, changes;
	struct cm_conn *passive;
	int expired_in;
	uint64_t park_until; /* 0 while there is a listener */
} seen;

static void record(const struct cm_path *path, const struct cm_msg *msg)
{
	expect_true(seen.count < ARRAY_SIZE(seen.sent));
	seen.sent[seen.count++] = *msg;
}

static const struct cm_transport transport = { .retries = RETRIES, .send = record };
static struct host host;
static struct device device = { .host = &host };
static struct port port = { .device = &device };
static const struct cm_path path = { .transport = &transport, .sport = &port, .dport = &port };

static void count(const struct cm_path *way, const struct cm_msg *msg)
{
	seen.sent[0] = *msg;
	seen.count++;
}

static const struct cm_transport remote = { .remote = true, .send = count };
static const struct cm_path far = { .transport = &remote,
				    .sport = &port,
				    .dgid.s6_addr = { 0xfd } };

static void requested(struct cm_conn *conn, const struct cm_msg *msg)
{
	if (seen.park_until) {
		cm_conn_park(conn, msg, seen.park_until);
		return;
	}
	conn->owner = &seen;
	seen.passive = conn;
	seen.requests++;
}

static void received(struct cm_conn *conn, const struct cm_msg *msg)
{
	seen.changes++;
}

static void expired(struct cm_conn *conn, enum cm_conn_state state)
{
	seen.expired_in = state;
	loop_stop();
}

static struct cm_msg last_sent(enum cm_kind kind)
{
	expect_eq(seen.sent[seen.count - 1].kind, kind);
	return seen.sent[seen.count - 1];
}

static void deliver(struct cm_msg msg)
{
	cm_receive(&path, &msg);
}

/* With a QP that is in no other connection. */
static struct cm_msg *offer(enum cm_kind kind)
{
	static struct cm_msg msg;

	msg = (struct cm_msg){ .kind = kind, .offer.qpn = msg.offer.qpn + 1 };
	return &msg;
}

static struct cm_conn *request(enum cm_kind kind)
{
	memset(&seen, 0, sizeof(seen));
	return expect_created(cm_conn_request(&seen, 0, &path, offer(kind)));
}

static struct cm_conn *establish(void)
{
	struct cm_conn *active = request(CM_REQ);

	deliver(last_sent(CM_REQ));
	expect_ok(cm_conn_accept(seen.passive, offer(CM_REP)));
	deliver(last_sent(CM_REP));
	expect_ok(cm_conn_confirm(active));
	deliver(last_sent(CM_RTU));
	return active;
}

static void expect_timeout(enum cm_conn_state state, enum cm_kind repeated)
{
	seen.count = 0;
	expect_ok(loop_run());
	expect_str(cm_conn_state_name(seen.expired_in), cm_conn_state_name(state));
	expect_ge(seen.count, RETRIES);
	for (unsigned int i = 0; i < seen.count; i++)
		expect_eq(seen.sent[i].kind, i < RETRIES ? repeated : CM_REJ);
}

static void unanswered_messages_are_repeated_and_time_out(void **state)
{
	struct cm_conn *conn = request(CM_REQ);

	expect_timeout(CM_REQ_SENT, CM_REQ);
	expect_eq(last_sent(CM_REJ).status, CM_REJ_TIMEOUT);
	cm_conn_release(conn, 0);

	conn = request(CM_SIDR_REQ);
	expect_timeout(CM_SIDR_SENT, CM_SIDR_REQ);
	cm_conn_release(conn, 0);

	conn = establish();
	expect_ok(cm_conn_disconnect(conn));
	expect_timeout(CM_DREQ_SENT, CM_DREQ);
	cm_conn_release(conn, 0);
}

static void repeated_messages_get_the_same_answer_and_no_new_event(void **state)
{
	struct cm_conn *active = request(CM_REQ);
	struct cm_msg req = last_sent(CM_REQ), rep;

	deliver(req);
	deliver(req);
	deliver(last_sent(CM_MRA));
	expect_eq(active->longest_timeout, last_sent(CM_MRA).service_timeout);
	expect_ok(cm_conn_accept(seen.passive, offer(CM_REP)));
	seen.count = 0;
	deliver(req);
	rep = last_sent(CM_REP);
	deliver(rep);
	deliver(rep);
	expect_eq(last_sent(CM_MRA).subject, CM_REP);
	expect_ok(cm_conn_confirm(active));
	seen.count = 0;
	deliver(rep);
	deliver(last_sent(CM_RTU));
	deliver(last_sent(CM_RTU));
	expect_eq(seen.requests, 1);
	expect_eq(seen.changes, 2);
	expect_eq(active->theirs.psn, seen.passive->ours.psn);
}

static void crossing_disconnects_both_end(void **state)
{
	struct cm_conn *active = establish();
	struct cm_msg first, second;

	expect_ok(cm_conn_disconnect(active));
	first = last_sent(CM_DREQ);
	expect_ok(cm_conn_disconnect(seen.passive));
	second = last_sent(CM_DREQ);
	deliver(first);
	deliver(second);
	expect_eq(active->state, CM_TIMEWAIT);
	expect_eq(seen.passive->state, CM_TIMEWAIT);

	seen.count = 0;
	deliver(first);
	expect_eq(last_sent(CM_DREP).transaction, first.transaction);
}

static void caller_that_gives_up_is_known_by_its_own_id(void **state)
{
	struct cm_conn *active = request(CM_REQ);

	deliver(last_sent(CM_REQ));
	cm_conn_release(active, CM_REJ_CONSUMER);
	expect_eq(last_sent(CM_REJ).receiver_id, 0);
	deliver(last_sent(CM_REJ));
	expect_eq(cm_conn_accept(seen.passive, &(struct cm_msg){ 0 }), EINVAL);
}

static void a_late_answer_to_an_earlier_connection_with_the_same_id_changes_nothing(void **state)
{
	static const enum cm_kind answers[] = { CM_REP, CM_REJ };
	uint64_t earlier = establish()->transaction;
	struct cm_conn *conn = request(CM_REQ);
	struct cm_msg msg = { .transaction = earlier, .sender_id = 7, .receiver_id = conn->id };

	for (size_t i = 0; i < ARRAY_SIZE(answers); i++) {
		msg.kind = answers[i];
		deliver(msg);
		expect_eq(conn->state, CM_REQ_SENT);
	}
	msg.transaction = conn->transaction;
	deliver(msg);
	expect_eq(conn->state, CM_TIMEWAIT);
}

static void messages_from_another_host_change_nothing(void **state)
{
	struct cm_conn *active = establish();
	struct cm_msg msg = { .kind = CM_REP,
			      .sender_id = active->peer_id,
			      .receiver_id = active->id };
	struct cm_path stranger = { .transport = &transport,
				    .sport = &port,
				    .dgid = IN6ADDR_LOOPBACK_INIT };

	cm_receive(&stranger, &msg);
	expect_eq(last_sent(CM_REJ).status, CM_REJ_INVALID_COMM_ID);
	msg.kind = CM_DREQ;
	cm_receive(&stranger, &msg);
	expect_eq(active->state, CM_ESTABLISHED);
}

static void disconnect_must_name_the_qp(void **state)
{
	struct cm_conn *active = establish();
	struct cm_msg dreq;

	expect_ok(cm_conn_disconnect(active));
	dreq = last_sent(CM_DREQ);
	dreq.offer.qpn++;
	deliver(dreq);
	expect_eq(seen.passive->state, CM_ESTABLISHED);
}

static void call_from_afar(enum cm_kind kind, uint32_t id, uint64_t service_id)
{
	cm_receive(&far, &(struct cm_msg){ .kind = kind,
					   .sender_id = id,
					   .service_id = service_id,
					   .offer.qpn = id });
}

static void listen_on(uint64_t service_id)
{
	seen.park_until = 0;
	cm_conn_offer_parked(service_id);
}

static void parked_request_reaches_its_listener_once_unless_withdrawn(void **state)
{
	memset(&seen, 0, sizeof(seen));
	seen.park_until = UINT64_MAX;
	call_from_afar(CM_REQ, 1, 7);
	call_from_afar(CM_REQ, 1, 7);
	call_from_afar(CM_REQ, 2, 7);
	call_from_afar(CM_REJ, 2, 0);
	cm_conn_offer_parked(7);
	listen_on(8);
	expect_eq(seen.requests, 0);
	listen_on(7);
	listen_on(7);
	expect_eq(seen.requests, 1);
	expect_eq(seen.count, 0);
	expect_eq(seen.passive->peer_id, 1);
	expect_ok(cm_conn_accept(seen.passive, offer(CM_REP)));
	call_from_afar(CM_REJ, 1, 0);
	cm_conn_release(seen.passive, 0);
}

static void a_qp_is_stale_only_among_those_of_its_own_host(void **state)
{
	struct cm_msg req = { .kind = CM_REQ, .sender_id = 0x777777, .offer.qpn = 0x777777 };
	struct cm_path other = far;

	memset(&seen, 0, sizeof(seen));
	other.dgid.s6_addr[15]++;
	deliver(req);
	cm_receive(&far, &req);
	cm_receive(&other, &req);
	expect_eq(seen.requests, 3);
	req.sender_id++;
	cm_receive(&other, &req);
	expect_eq(seen.requests, 3);
	expect_eq(last_sent(CM_REJ).status, CM_REJ_STALE_CONNECTION);
}

static void flood_is_parked_only_up_to_a_limit(void **state)
{
	memset(&seen, 0, sizeof(seen));
	seen.park_until = UINT64_MAX;
	for (uint32_t i = 0; i < CM_MAX_PARKED + 5; i++)
		call_from_afar(CM_REQ, 0x10000 + i, 7);
	expect_eq(seen.count, 5);
	expect_eq(seen.sent[0].status, CM_REJ_INVALID_SERVICE_ID);
	deliver((struct cm_msg){ .kind = CM_REQ, .sender_id = 1, .service_id = 7 });
	listen_on(7);
	expect_eq(seen.requests, CM_MAX_PARKED + 1);
}

static void only_the_latest_rejections_are_remembered(void **state)
{
	memset(&seen, 0, sizeof(seen));
	for (uint32_t i = 0; i <= CM_MAX_RELEASED; i++) {
		call_from_afar(CM_REQ, 0x20000 + i, 7);
		cm_conn_release(seen.passive, CM_REJ_CONSUMER);
	}
	seen.requests = 0;
	call_from_afar(CM_REQ, 0x20001, 7);
	expect_eq(seen.requests, 0);
	call_from_afar(CM_REQ, 0x20000, 7);
	expect_eq(seen.requests, 1);
}

int main(void)
{
	static const struct cm_conn_user user = { requested, received, expired, NULL };
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(unanswered_messages_are_repeated_and_time_out),
		cmocka_unit_test(repeated_messages_get_the_same_answer_and_no_new_event),
		cmocka_unit_test(crossing_disconnects_both_end),
		cmocka_unit_test(caller_that_gives_up_is_known_by_its_own_id),
		cmocka_unit_test(
			a_late_answer_to_an_earlier_connection_with_the_same_id_changes_nothing),
		cmocka_unit_test(messages_from_another_host_change_nothing),
		cmocka_unit_test(disconnect_must_name_the_qp),
		cmocka_unit_test(parked_request_reaches_its_listener_once_unless_withdrawn),
		cmocka_unit_test(a_qp_is_stale_only_among_those_of_its_own_host),
		cmocka_unit_test(flood_is_parked_only_up_to_a_limit),
		cmocka_unit_test(only_the_latest_rejections_are_remembered),
	};

	cm_conn_init(&user);
	return loop_init() || cmocka_run_group_tests(tests, NULL, NULL);
}
