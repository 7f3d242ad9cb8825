/* SPDX-License-Identifier: MIT */
/* What the tests of the connection manager share. Every call goes through stock librdmacm. */
#ifndef UMBRA_TESTS_CM_COMMON_H
#define UMBRA_TESTS_CM_COMMON_H

#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

#include "support/peer.h"

#define HOME "127.0.0.1"
#define PORT 7471
#define TIMEOUT_MS 2000

/* Reasons for a rejection. */
#define REJ_NO_SERVICE 8
#define REJ_STALE 10
#define REJ_CONSUMER 28

/* For calls that return -1 and set errno. */
#define expect_fails(call, err) \
	expect_str_at(HERE, #call, (call) == -1 ? strerror(errno) : "no failure", strerror(err))

/*
 * librdmacm opens the device once, and a forked child cannot use it. So each test is a step in a
 * new process, which starts with a channel and a second process that has its own.
 */
#define cm_test(step)                                                              \
	{                                                                          \
		.name = #step, .test_func = run_in_process, .teardown_func = reap, \
		.initial_state = (void *)(step)                                    \
	}
void run_in_process(void **state);
int reap(void **state);

extern struct rdma_event_channel *channel;
extern struct peer *other;

/* If main() sets this, the second process is on the host with that number. */
extern unsigned int other_host;

/* Runs a step in the second process. */
void in_other(step_fn *step);

/* The result lives until the fourth call from now. */
struct sockaddr *address(const char *ip, uint16_t port);
const char *ip_of(const struct sockaddr *addr);

struct rdma_cm_id *new_id(enum rdma_port_space space);
struct rdma_cm_id *bound_id(enum rdma_port_space space, const char *ip, uint16_t port);
struct rdma_cm_id *listener(enum rdma_port_space space, const char *ip, int backlog);

/* Resolves the address and the route. */
void route_to(struct rdma_cm_id *id, struct sockaddr *dst);
struct rdma_cm_id *routed_id(enum rdma_port_space space, const char *ip);

/* A connection request without a QP. */
struct rdma_cm_id *caller(const char *ip);

/* Parameters with a QP number that no connection has. They live until the next call. */
struct rdma_conn_param *no_qp(void);

void add_qp(struct rdma_cm_id *id);

/* An event that has been acknowledged. */
struct event {
	struct rdma_cm_event cm;
	char data[256];
};

struct event take_event_at(const char *where, struct rdma_event_channel *from,
			   enum rdma_cm_event_type type, int status);
#define take_event(type, status) take_event_at(HERE, channel, RDMA_CM_EVENT_##type, status)
#define expect_no_event() expect_eq(readable_within(channel->fd, 0), false)

/* Connects two ids of this process, with QPs, and returns the passive one. */
struct rdma_cm_id *join_up(struct rdma_cm_id *active);

/* Sends a message between the QPs of two ids. */
void expect_traffic(struct rdma_cm_id *from, struct rdma_cm_id *to);
void expect_completion(struct ibv_cq *cq, enum ibv_wc_status status);

#endif
