// SPDX-License-Identifier: MIT
#include "system/cm/common.h"

#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

#include "support/process.h"

struct rdma_event_channel *channel;
struct peer *other;
unsigned int other_host;

static struct peer *first;

static void open_channel(struct side *side, void *arg)
{
	channel = expect_created(rdma_create_event_channel());
}

static void prepare_other(struct side *side, void *arg)
{
	if (other_host)
		enter_host(other_host);
	open_channel(side, arg);
}

static void prepare(struct side *side, void *arg)
{
	other = shared_alloc(sizeof(*other));
	peer_fork(other, NULL);
	in_other(prepare_other);
	open_channel(side, arg);
}

static void finish(struct side *side, void *arg)
{
	if (other->pid)
		peer_kill(other);
}

static void run(struct peer *peer, step_fn *step)
{
	peer_start(peer, step, NULL, 0);
	peer_finish(peer, NULL, 0);
}

void in_other(step_fn *step)
{
	run(other, step);
}

void run_in_process(void **state)
{
	first = shared_alloc(sizeof(*first));
	peer_fork(first, NULL);
	run(first, prepare);
	run(first, (step_fn *)*state);
	run(first, finish);
}

int reap(void **state)
{
	if (first->pid)
		peer_kill(first);
	return 0;
}

struct sockaddr *address(const char *ip, uint16_t port)
{
	const struct addrinfo hints = { .ai_flags = AI_NUMERICHOST };
	static struct sockaddr_storage ring[4];
	static unsigned int turn;
	struct sockaddr_storage *addr = &ring[turn++ % ARRAY_SIZE(ring)];
	struct addrinfo *found;
	char service[8];

	snprintf(service, sizeof(service), "%u", port);
	expect_ok(getaddrinfo(ip, service, &hints, &found));
	memcpy(addr, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	return (struct sockaddr *)addr;
}

const char *ip_of(const struct sockaddr *addr)
{
	static char text[NI_MAXHOST];

	expect_ok(getnameinfo(addr, sizeof(struct sockaddr_in6), text, sizeof(text), NULL, 0,
			      NI_NUMERICHOST));
	return text;
}

struct rdma_cm_id *new_id(enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	expect_ok(rdma_create_id(channel, &id, NULL, space));
	return id;
}

struct rdma_cm_id *bound_id(enum rdma_port_space space, const char *ip, uint16_t port)
{
	struct rdma_cm_id *id = new_id(space);

	expect_ok(rdma_bind_addr(id, address(ip, port)));
	return id;
}

struct rdma_cm_id *listener(enum rdma_port_space space, const char *ip, int backlog)
{
	struct rdma_cm_id *id = bound_id(space, ip, PORT);

	expect_ok(rdma_listen(id, backlog));
	return id;
}

void route_to(struct rdma_cm_id *id, struct sockaddr *dst)
{
	expect_ok(rdma_resolve_addr(id, NULL, dst, TIMEOUT_MS));
	take_event_at(HERE, id->channel, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	expect_ok(rdma_resolve_route(id, TIMEOUT_MS));
	take_event_at(HERE, id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
}

struct rdma_cm_id *routed_id(enum rdma_port_space space, const char *ip)
{
	struct rdma_cm_id *id = new_id(space);

	route_to(id, address(ip, PORT));
	return id;
}

struct rdma_conn_param *no_qp(void)
{
	static struct rdma_conn_param param;
	static uint8_t count;

	param = (struct rdma_conn_param){ .qp_num =
						  ((uint32_t)getpid() << 8 | ++count) & 0xffffff };
	return &param;
}

struct rdma_cm_id *caller(const char *ip)
{
	struct rdma_cm_id *id = routed_id(RDMA_PS_TCP, ip);

	expect_ok(rdma_connect(id, no_qp()));
	return id;
}

void add_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = {
		.cap = { 4, 4, 1, 1, 16 },
		.qp_type = id->qp_type,
		.sq_sig_all = true,
	};

	expect_ok(rdma_create_qp(id, NULL, &attr));
}

struct event take_event_at(const char *where, struct rdma_event_channel *from,
			   enum rdma_cm_event_type type, int status)
{
	struct rdma_cm_event *cm;
	struct event event = { 0 };

	if (!readable_within(from->fd, PATIENCE_MS))
		fail_at(where, "expected %s, got nothing", rdma_event_str(type));
	expect_eq_at(where, "rdma_get_cm_event", rdma_get_cm_event(from, &cm), 0);
	expect_str_at(where, "the event", rdma_event_str(cm->event), rdma_event_str(type));
	expect_eq_at(where, "its status", cm->status, status);
	event.cm = *cm;
	if (cm->param.conn.private_data_len)
		memcpy(event.data, cm->param.conn.private_data, cm->param.conn.private_data_len);
	expect_ok(rdma_ack_cm_event(cm));
	return event;
}

struct rdma_cm_id *join_up(struct rdma_cm_id *active)
{
	struct rdma_cm_id *passive;

	add_qp(active);
	expect_ok(rdma_connect(active, NULL));
	passive = take_event(CONNECT_REQUEST, 0).cm.id;
	add_qp(passive);
	expect_ok(rdma_accept(passive, NULL));
	expect_eq(take_event(ESTABLISHED, 0).cm.id, active);
	expect_eq(take_event(ESTABLISHED, 0).cm.id, passive);
	return passive;
}

void expect_completion(struct ibv_cq *cq, enum ibv_wc_status status)
{
	uint64_t since = now_us();
	struct ibv_wc wc;

	while (ibv_poll_cq(cq, 1, &wc) != 1)
		keep_waiting(since, "a completion");
	expect_str(ibv_wc_status_str(wc.status), ibv_wc_status_str(status));
}

void expect_traffic(struct rdma_cm_id *from, struct rdma_cm_id *to)
{
	char text[8] = "";
	struct ibv_mr *mr = expect_created(rdma_reg_msgs(to, text, sizeof(text)));

	expect_ok(rdma_post_recv(to, NULL, text, sizeof(text), mr));
	expect_ok(rdma_post_send(from, NULL, "hello", sizeof("hello"), NULL, IBV_SEND_INLINE));
	expect_completion(from->send_cq, IBV_WC_SUCCESS);
	expect_completion(to->recv_cq, IBV_WC_SUCCESS);
	expect_str(text, "hello");
	expect_ok(rdma_dereg_mr(mr));
}
