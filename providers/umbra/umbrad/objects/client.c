// SPDX-License-Identifier: MIT
#include "umbrad/objects/client.h"

#include <stdlib.h>
#include <sys/epoll.h>

#include "engine/fault.h"
#include "mem/atomic.h"
#include "mem/hazard.h"
#include "mem/mem_fd.h"
#include "umbrad/core/task.h"
#include "umbrad/core/wrap.h"
#include "umbrad/objects/mkey.h"
#include "umbrad/objects/qp.h"

#define SECOND_LOOK_NS (NSEC_PER_SEC / 5)
#define IMPORTABLE_TABLES (WALK_TABLE(SHM_MKEY + 1) - 1)
#define GENERATIONS ((SHM_CLIENT_MASK + 1) / SHM_CLIENT_SLOTS)

/* The record that ibv_get_async_event() reads. */
struct async_record {
	uint64_t element;
	uint32_t event;
	uint32_t pad;
};

struct client_list clients = TAILQ_HEAD_INITIALIZER(clients);

struct client client_none;

/* Slot 0 is the daemon's. */
static struct {
	struct client *client;
	uint32_t uses;
} slots[SHM_CLIENT_SLOTS];

/* Returns whether @client has been told. One that has lost its device never gets it back. */
static bool tell_client(struct client *client, const struct port_event *event)
{
	_Atomic uint32_t *removed = &fault_client(client_fabric(client), client->id)->removed;

	switch (event->type) {
	case PORT_EVENT_GID_CHANGE:
		client_raise(client, event->port->num, IBV_EVENT_GID_CHANGE);
		return true;
	case PORT_EVENT_DOWN:
	case PORT_EVENT_UP:
		if (*removed)
			return false;
		client_raise(client, event->port->num,
			     event->type == PORT_EVENT_UP ? IBV_EVENT_PORT_ACTIVE :
							    IBV_EVENT_PORT_ERR);
		return true;
	case PORT_EVENT_DEVICE_REMOVED:
		if (atomic_exchange(removed, 1))
			return false;
		/* The preload library makes IBV_EVENT_DEVICE_FATAL of that. */
		events_end(client->async);
		return true;
	default:
		return false;
	}
}

static bool handle_port_event(struct port_event *event)
{
	struct client *client;

	TAILQ_FOREACH(client, &event->port->device->clients, on_device)
		event->num_contexts += tell_client(client, event);
	return false;
}

void client_init(struct fabric_view *view)
{
	static struct port_event_handler handler = { .handle = handle_port_event };

	for (unsigned int i = 0; i < SHM_TABLES; i++)
		TAILQ_INIT(&client_none.objects[i]);
	view->id = SHM_CLIENT_SLOTS;
	view->fabric->daemon = view->id;
	shm_client(view->fabric, view->id)->id = view->id;
	port_register_event_handler(&handler);
}

struct client *client_find(uint32_t id)
{
	struct client *client = slots[id % SHM_CLIENT_SLOTS].client;

	return client && client->id == id ? client : NULL;
}

/* The lowest free slot, which keeps the tables' touched pages few, in its next generation. */
static uint32_t next_id(void)
{
	for (uint32_t i = 1; i <= UMBRA_MAX_CLIENTS; i++)
		if (!slots[i].client)
			return wrap_generation(slots[i].uses + 1, GENERATIONS) * SHM_CLIENT_SLOTS +
			       i;
	return 0;
}

static void client_close(struct client *client);

static void process_exited(struct loop_watch *watch, uint32_t events)
{
	struct client *client = container_of(watch, struct client, process);

	client->canary = 0;
	if (client->conn)
		conn_close(client->conn);
	else
		client_close(client);
}

static int keep_fd(struct request *req, unsigned int index)
{
	int fd = index < req->num_in_fds ? req->in_fds[index] : -1;

	req->in_fds[index] = -1;
	return fd;
}

static void publish(struct client *client, const struct cmd_open *cmd)
{
	struct shm_client *shm = shm_client(client_fabric(client), client->id);

	memset(shm->pools, 0, sizeof(shm->pools));
	shm->command.state = CMD_SLOT_IDLE;
	shm->pid = cmd->pid;
	shm->pid_namespace = cmd->pid_namespace;
	shm->canary = cmd->canary;
	shm->serial = shm_next_serial(client_fabric(client));
	shm->id = client->id;
	slots[client->id % SHM_CLIENT_SLOTS].client = client;
	slots[client->id % SHM_CLIENT_SLOTS].uses++;
	client->arrival = walk_next_arrival();
	TAILQ_INSERT_TAIL(&clients, client, link);
	TAILQ_INSERT_TAIL(&client->device->clients, client, on_device);
}

int client_open(struct request *req)
{
	const struct cmd_open *cmd = req->in;
	struct cmd_id *reply = req->out;
	struct device *device = device_find(cmd->host, cmd->device);
	struct client *client;
	struct events *async;

	if (req->conn->data)
		return request_refuse(req, EINVAL, "the context is open already");
	if (req->num_in_fds <= OPEN_FD_TASKS)
		return request_refuse(req, EMFILE, "the daemon got too few descriptors");
	if (!device)
		return request_refuse(req, ENODEV, "the fabric has no device %u on host %u",
				      cmd->device, cmd->host + 1);
	if (device->removals)
		return request_refuse(req, ENODEV, "the device has been removed");
	reply->id = next_id();
	if (!reply->id)
		return request_refuse(req, ENOMEM, "the device has its limit of %u open contexts",
				      UMBRA_MAX_CLIENTS);
	async = events_get(cmd->async_inode);
	if (!async)
		return request_refuse(req, EINVAL, "its connection for events is unknown");
	client = calloc(1, sizeof(*client));
	if (!client) {
		events_put(async);
		return request_refuse(req, ENOMEM, "the daemon has no memory for a context");
	}

	client->device = device;
	client->conn = req->conn;
	client->id = reply->id;
	client->pid = cmd->pid;
	client->seen_pid = req->conn->pid;
	client->canary = cmd->canary;
	client->file = cmd->file;
	client->adopted = cmd->adopted;
	client->fault_scope = cmd->fault_scope;
	memcpy(client->name, cmd->name, sizeof(cmd->name));
	client->async = async;
	events_add_client(async, client->id);
	client->memory_fd = keep_fd(req, OPEN_FD_MEMORY);
	client->tasks_fd = keep_fd(req, OPEN_FD_TASKS);
	client->tasks_match = cmd->tasks_match;
	client->process = (struct loop_watch){ keep_fd(req, OPEN_FD_PROCESS), process_exited };
	if (client->process.fd >= 0 && loop_add(&client->process, EPOLLIN))
		loop_close(&client->process);
	for (unsigned int i = 0; i < SHM_TABLES; i++)
		TAILQ_INIT(&client->objects[i]);
	publish(client, cmd);
	device->ops->client_opened(client);

	req->conn->data = client;
	req->out_fds[req->num_out_fds++] = heap_segment_fd(0);
	return 0;
}

static void free_hazards(struct client *client)
{
	struct shm_fabric *fabric = client_fabric(client);
	uint32_t count = shm_num_hazards(fabric);

	for (uint32_t i = 0; i < count; i++) {
		struct hazard_slot *hazard = &fabric->hazards[i];

		if (hazard->owner != client->id)
			continue;
		if (hazard->seq & 1) {
			qp_repair(client->device->view, hazard);
			hazard->seq++;
		}
		hazard_unmark(hazard);
		hazard->owner = 0;
	}
}

static struct client *heir_of(struct client *client)
{
	struct client *heir;

	TAILQ_FOREACH(heir, &clients, link)
		if (!heir->closing && heir->file == client->file)
			break;
	return heir;
}

/* What can be imported lasts as long as the open file: it passes to another context on it. */
static void pass_on(struct walk *walk, struct object *object)
{
	struct client *client = object->owner, *heir = client_find(client->heir);

	if (!heir || heir->closing)
		heir = heir_of(client);
	if (!heir) {
		walk_end(walk);
		return;
	}
	client->heir = heir->id;
	if (object->table != SHM_MKEY || mkey_pass_to(to_mkey(object), heir))
		object_hand_over(object, heir);
}

/* A PD that another context has imported and built on goes with its last user instead. */
static void disown(struct object *object)
{
	if (object_is_importable(object) && object->users)
		object_hand_over(object, &client_none);
	else
		object_destroy(object);
}

static bool close_step(struct job *job)
{
	struct client *client = container_of(job, struct client, job);

	if (walk_step(&client->walk))
		return true;
	/* Later tables have the users of earlier ones. */
	for (unsigned int i = SHM_TABLES; i--;) {
		if (!TAILQ_EMPTY(&client->objects[i])) {
			disown(TAILQ_FIRST(&client->objects[i]));
			return true;
		}
	}
	return false;
}

static void close_done(struct job *job)
{
	struct client *client = container_of(job, struct client, job);

	walk_forget_client(client);
	shm_client(client_fabric(client), client->id)->id = 0;
	slots[client->id % SHM_CLIENT_SLOTS].client = NULL;
	TAILQ_REMOVE(&clients, client, link);
	TAILQ_REMOVE(&client->device->clients, client, on_device);
	client->device->ops->client_closed(client);
	hazard_cancel_copies(client_fabric(client), client->id);
	free_hazards(client);
	atomic_release_locks(client_fabric(client), client->id);
	mem_fd_close_dead(client->device->view);
	reclaim_poll();

	close(client->memory_fd);
	close(client->tasks_fd);
	events_put(client->async);
	deferred_reply_send(&client->close_reply, NULL, 0, -1);
	free(client);
}

/* Destroys all that it has, its QPs first, and then frees it. That may be at once. */
static void client_close(struct client *client)
{
	client->closing = true;
	if (client->conn)
		client->conn->data = NULL;
	client->conn = NULL;
	loop_close(&client->process);
	loop_timer_cancel(&client->second_look);
	job_cancel(&client->job);
	walk_end(&client->walk);

	if (!client->adopted && heir_of(client)) {
		client->walk = (struct walk){ .tables = IMPORTABLE_TABLES, .visit = pass_on };
		walk_begin(&client->walk, client);
	}
	client->job = (struct job){ .step = close_step, .done = close_done };
	job_start(&client->job);
}

int client_handle_close(struct request *req)
{
	struct client *client = req->conn->data;

	if (client) {
		request_defer(req, &client->close_reply);
		client_close(client);
	}
	return 0;
}

/* Only the address space that opened the context has its canary page, until it closes it. */
static bool has_its_mappings(const struct client *client)
{
	char byte;

	return client->canary && pread(client->memory_fd, &byte, 1, (off_t)client->canary) == 1;
}

/*
 * After exec(), a peer's copy can keep the old address space for a moment. And without a pidfd,
 * before Linux 5.3, only looking shows when the process has gone.
 */
static void look_again(struct loop_timer *timer)
{
	struct client *client = container_of(timer, struct client, second_look);

	if (!has_its_mappings(client))
		client_close(client);
	else if (client->process.fd < 0)
		loop_timer_set(timer, umbra_now() + SECOND_LOOK_NS);
}

static void fail_qp(struct walk *walk, struct object *object)
{
	qp_fail(to_qp(object), "its process has lost its connection to the daemon", true);
}

static bool hang_up_step(struct job *job)
{
	return walk_step(&container_of(job, struct client, job)->walk);
}

void client_hang_up(struct client *client)
{
	if (!has_its_mappings(client)) {
		client_close(client);
		return;
	}
	client->conn = NULL;
	fault_client(client_fabric(client), client->id)->removed = 1;
	client->walk = (struct walk){ .tables = WALK_TABLE(SHM_QP), .visit = fail_qp };
	walk_begin(&client->walk, client);
	client->job = (struct job){ .step = hang_up_step };
	job_start(&client->job);
	client->second_look.expired = look_again;
	loop_timer_set(&client->second_look, umbra_now() + SECOND_LOOK_NS);
}

void client_raise(struct client *client, uint64_t element, uint32_t event)
{
	struct async_record record = { .element = element, .event = event };

	events_write(client->async, &record, sizeof(record));
}

bool client_hazard_is_stopped(struct shm_fabric *fabric, uint32_t index)
{
	struct hazard_slot *hazard = &fabric->hazards[index % SHM_MAX_HAZARDS];
	struct client *client = client_find(hazard->owner);

	/* The daemon answers between its steps, so its own hazard slot is idle too. */
	if (!client)
		return true;
	if (!client->tasks_match)
		return tasks_are_stopped(client->tasks_fd);
	return task_is_stopped(client->tasks_fd, hazard->tid);
}

bool client_may_access(uint32_t id, uint64_t addr, uint32_t len, bool write)
{
	struct client *client = client_find(id);

	return client && addr + len >= addr &&
	       tasks_may_access(client->tasks_fd, addr, addr + len, write);
}
