// SPDX-License-Identifier: MIT
/* Whole connections through librdmacm, with a QP and CQs at each end. They run under `umbra run`. */
#include <rdma/rdma_cma.h>
#include <semaphore.h>

#include "probe.h"

#define WARM_UP 100
#define RESOLVE_MS 2000

static struct sockaddr_in address;
static sem_t served;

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

	require(!rdma_create_qp(id, NULL, &attr), "rdma_create_qp");
}

static void answer(void *channel, size_t count)
{
	while (count--) {
		struct rdma_cm_id *id = await(channel, RDMA_CM_EVENT_CONNECT_REQUEST);

		add_qp(id);
		require(!rdma_accept(id, NULL), "rdma_accept");
		await(channel, RDMA_CM_EVENT_ESTABLISHED);
		await(channel, RDMA_CM_EVENT_DISCONNECTED);
		rdma_disconnect(id);
		rdma_destroy_ep(id);
		sem_post(&served);
	}
}

static void call(void *channel, size_t count)
{
	while (count--) {
		struct rdma_cm_id *id;

		require(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), "rdma_create_id");
		require(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, RESOLVE_MS),
			"rdma_resolve_addr");
		await(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
		require(!rdma_resolve_route(id, RESOLVE_MS), "rdma_resolve_route");
		await(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
		add_qp(id);
		require(!rdma_connect(id, NULL), "rdma_connect");
		await(channel, RDMA_CM_EVENT_ESTABLISHED);
		require(!rdma_disconnect(id), "rdma_disconnect");
		await(channel, RDMA_CM_EVENT_DISCONNECTED);
		rdma_destroy_ep(id);
		sem_wait(&served);
	}
}

/* Returns the caller's channel. */
static struct rdma_event_channel *start_server(void)
{
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_id *listener;

	address.sin_family = AF_INET;
	address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	require(!rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) &&
			!rdma_bind_addr(listener, (struct sockaddr *)&address) &&
			!rdma_listen(listener, 1),
		"listen on 127.0.0.1");
	address.sin_port = rdma_get_src_port(listener);
	sem_init(&served, 0, 0);
	start_partner(answer, channel);

	channel = new_channel();
	call(channel, WARM_UP);
	return channel;
}

double probe_connect(size_t count)
{
	return time_run(call, start_server(), count) / (double)count;
}

double probe_connect_memory(size_t count)
{
	return growth(resident_kib, call, start_server(), count);
}

double probe_connect_descriptors(size_t count)
{
	return growth(descriptors, call, start_server(), count);
}
