// SPDX-License-Identifier: MIT
/* Whole connections through librdmacm, with a QP and CQs at each end. They run under `umbra run`. */
#include <rdma/rdma_cma.h>
#include <semaphore.h>
#include <sys/mman.h>

#include "probe.h"

#define WARM_UP 100
#define RESOLVE_MS 2000

static struct {
	struct sockaddr_in address;
	sem_t ready; /* posted once the server listens, and as each connection has gone */
} * server;

/* Otherwise librdmacm gives each QP two CQs, and each CQ a completion channel. */
static bool one_cq;

static struct rdma_event_channel *new_channel(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();

	require(channel, "rdma_create_event_channel");
	return channel;
}

/* Returns the id that the event is for. */
static struct rdma_cm_id *await(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	require(!rdma_get_cm_event(channel, &event), "rdma_get_cm_event");
	require(event->event == type, rdma_event_str(event->event));
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static void add_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC, .cap = { 16, 16, 1, 1, 0 } };

	if (one_cq) {
		attr.send_cq = attr.recv_cq = ibv_create_cq(id->verbs, 32, NULL, NULL, 0);
		require(attr.send_cq, "ibv_create_cq");
	}
	require(!rdma_create_qp(id, NULL, &attr), "rdma_create_qp");
}

static void destroy(struct rdma_cm_id *id)
{
	struct ibv_cq *cq = id->qp->send_cq;

	rdma_destroy_ep(id);
	require(!one_cq || !ibv_destroy_cq(cq), "ibv_destroy_cq");
}

static void answer(void *unused, size_t count)
{
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_id *listener;

	require(!rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) &&
			!rdma_bind_addr(listener, (struct sockaddr *)&server->address) &&
			!rdma_listen(listener, 1),
		"listen on 127.0.0.1");
	server->address.sin_port = rdma_get_src_port(listener);
	sem_post(&server->ready);

	while (count--) {
		struct rdma_cm_id *id = await(channel, RDMA_CM_EVENT_CONNECT_REQUEST);

		add_qp(id);
		require(!rdma_accept(id, NULL), "rdma_accept");
		await(channel, RDMA_CM_EVENT_ESTABLISHED);
		await(channel, RDMA_CM_EVENT_DISCONNECTED);
		rdma_disconnect(id);
		destroy(id);
		sem_post(&server->ready);
	}
}

static void call(void *channel, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct rdma_cm_id *id;

		require(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), "rdma_create_id");
		require(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&server->address,
					   RESOLVE_MS),
			"rdma_resolve_addr");
		await(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
		require(!rdma_resolve_route(id, RESOLVE_MS), "rdma_resolve_route");
		await(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
		add_qp(id);
		require(!rdma_connect(id, NULL), "rdma_connect");
		await(channel, RDMA_CM_EVENT_ESTABLISHED);
		require(!rdma_disconnect(id), "rdma_disconnect");
		await(channel, RDMA_CM_EVENT_DISCONNECTED);
		destroy(id);
	}
	while (count--)
		sem_wait(&server->ready);
}

/* Returns the caller's channel. */
static struct rdma_event_channel *start_server(void)
{
	struct rdma_event_channel *channel;

	server = mmap(NULL, sizeof(*server), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	require(server != MAP_FAILED, "mmap");
	server->address.sin_family = AF_INET;
	server->address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	sem_init(&server->ready, 1, 0);
	fork_partner(answer, NULL);
	sem_wait(&server->ready);

	channel = new_channel();
	call(channel, WARM_UP);
	return channel;
}

double probe_connect_channels(size_t count)
{
	return time_run(call, start_server(), count) / (double)count;
}

double probe_connect(size_t count)
{
	one_cq = true;
	return probe_connect_channels(count);
}

double probe_connect_memory(size_t count)
{
	return growth(resident_kib, call, start_server(), count);
}

double probe_connect_descriptors(size_t count)
{
	return growth(descriptors, call, start_server(), count);
}
