// SPDX-License-Identifier: MIT
#include "umbrad/cm/id.h"

#include <stdlib.h>

#include "umbrad/cm/cm.h"

#define DEFAULT_ACK_TIMEOUT 17

/* librdmacm's table of ids grows with their handles, and ends here. */
#define FEW_HANDLES (1u << 16)

static RB_HEAD(handle_tree, cm_id) ids = RB_INITIALIZER(&ids);
static uint32_t num_ids;

static int compare_handles(const struct cm_id *a, const struct cm_id *b)
{
	return umbra_compare(a->handle, b->handle);
}

RB_GENERATE_INTERNAL(handle_tree, cm_id, by_handle, compare_handles, __attribute__((unused)) static)

/* Handles go round in a range that is at least half empty. */
static void assign_handle(struct cm_id *id)
{
	static uint32_t next;
	uint32_t range = 2 * (num_ids + 1);

	if (num_ids < FEW_HANDLES)
		range = min_u64(range, FEW_HANDLES);
	do {
		id->handle = next < range ? next : 0;
		next = id->handle + 1;
	} while (RB_INSERT(handle_tree, &ids, id));
	num_ids++;
}

struct cm_id *id_create(unsigned int host, uint16_t port_space, uint8_t qp_type)
{
	struct cm_id *id = num_ids < CM_MAX_HANDLES ? calloc(1, sizeof(*id)) : NULL;

	if (!id) {
		errno = ENOMEM;
		return NULL;
	}
	id->host = host;
	id->port_space = port_space;
	id->qp_type = qp_type;
	id->path.ack_timeout = DEFAULT_ACK_TIMEOUT;
	TAILQ_INIT(&id->events);
	LIST_INIT(&id->memberships);
	assign_handle(id);
	return id;
}

static void leave_network(struct cm_id *id)
{
	if (id->conn)
		cm_conn_release(id->conn, CM_REJ_CONSUMER);
	id->conn = NULL;
	loop_timer_cancel(&id->query_timer);
	port_release(id);
}

void id_destroy(struct cm_id *id)
{
	mcg_leave_all(id);
	event_purge(id, NULL);
	leave_network(id);
	if (id->channel)
		TAILQ_REMOVE(&id->channel->ids, id, in_channel);
	RB_REMOVE(handle_tree, &ids, id);
	num_ids--;
	free(id);
}

struct cm_id *id_find(uint32_t handle)
{
	struct cm_id key = { .handle = handle };

	return RB_FIND(handle_tree, &ids, &key);
}

struct cm_id *id_find_from(uint32_t handle)
{
	struct cm_id key = { .handle = handle };

	return RB_NFIND(handle_tree, &ids, &key);
}

const char *id_state_name(const struct cm_id *id)
{
	static const char *const names[] = {
		[ID_IDLE] = "IDLE",
		[ID_BOUND] = "BOUND",
		[ID_ADDR_QUERY] = "ADDR_QUERY",
		[ID_ADDR_RESOLVED] = "ADDR_RESOLVED",
		[ID_ROUTE_RESOLVED] = "ROUTE_RESOLVED",
		[ID_LISTEN] = "LISTEN",
		[ID_REMOVED] = "REMOVED",
	};

	return id->conn ? cm_conn_state_name(id->conn->state) : names[id->state];
}

/* Takes one id at a time. The event's cursor is the next handle. */
static bool handle_port_event(struct port_event *event)
{
	bool removal = event->type == PORT_EVENT_DEVICE_REMOVED;
	struct cm_id *id = id_find_from(event->cursor);

	if (event->type == PORT_EVENT_POWER_LOST)
		return cm_conn_forget(event->port, &event->cursor);
	if (!id ||
	    (!removal && event->type != PORT_EVENT_ADDR_CHANGE && event->type != PORT_EVENT_DOWN))
		return false;
	event->cursor = id->handle + 1;
	if (!id->ifindex || id->path.sport->device != event->port->device)
		return true;
	if (removal) {
		event_purge(id, NULL);
		leave_network(id);
		id_revise(id);
		id->state = ID_REMOVED;
		id->ifindex = 0;
		event->num_ids += !!event_raise(id, CM_EVENT_DEVICE_REMOVAL, -ENODEV);
	} else if (event->type == PORT_EVENT_DOWN) {
		mcg_lose_all(id);
	} else if (id->ifindex == event->ifindex || event->ifindex == EVERY_INTERFACE) {
		event->num_ids += !!event_raise(id, CM_EVENT_ADDR_CHANGE, 0);
	}
	return true;
}

int cm_init(void)
{
	static struct port_event_handler handler = { .handle = handle_port_event };

	port_register_event_handler(&handler);
	cm_conn_init(&id_conn_user);
	cm_remote_init();
	return revisions_init() ?: channel_init();
}
