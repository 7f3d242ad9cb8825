/* SPDX-License-Identifier: MIT */
/* Open contexts: who they are, what they own, and cleaning up after them. */
#ifndef UMBRA_DAEMON_OBJECTS_CLIENT_H
#define UMBRA_DAEMON_OBJECTS_CLIENT_H

#include "umbrad/core/events.h"
#include "umbrad/core/job.h"
#include "umbrad/objects/walk.h"

struct client {
	struct device *device; /* that it has open */
	struct conn *conn; /* NULL once it has hung up, or is closing */
	uint32_t id;
	uint32_t pid; /* in its own namespace */
	pid_t seen_pid; /* in the daemon's, or 0 */
	uint64_t canary; /* see struct shm_client */
	uint64_t file; /* shared with the contexts that were imported from it */
	char name[17];
	uint32_t fault_scope;
	int memory_fd;
	int tasks_fd;
	bool tasks_match;
	bool adopted;
	struct loop_watch process; /* a forked child can keep the socket open past its death */
	struct loop_timer second_look;
	struct events *async;
	struct object_list objects[SHM_TABLES];
	uint64_t arrival; /* in the list of clients: see walk.h */
	TAILQ_ENTRY(client) link;
	TAILQ_ENTRY(client) on_device;

	/* For a hang-up and for closing, each of which concerns all of its objects. */
	struct job job;
	struct walk walk;
	bool closing;
	uint32_t heir; /* the id of the context that gets what can be imported, or 0 */
	struct deferred_reply close_reply;
};

TAILQ_HEAD(client_list, client);
extern struct client_list clients;

/* Owns the objects that contexts share. It is on no list. */
extern struct client client_none;

/* Enters the daemon itself in the table of clients, and subscribes contexts to port events. */
void client_init(struct fabric_view *view);

/* NULL once it has closed. */
struct client *client_find(uint32_t id);

static inline struct shm_fabric *client_fabric(const struct client *client)
{
	return client->device->view->fabric;
}

/* As the daemon sees it, if it can. */
static inline pid_t client_pid(const struct client *client)
{
	return client->seen_pid ? client->seen_pid : (pid_t)client->pid;
}

int client_open(struct request *req);

/* Replies once all that the context had is out of everyone's reach. */
int client_handle_close(struct request *req);

/*
 * Its connection has ended. A process that lives on can still write to its rings, so those are not
 * given to others until it exits: to it, the device has been removed.
 */
void client_hang_up(struct client *client);

/* Writes an async event. @element is the cookie of its object, or a port's number. */
void client_raise(struct client *client, uint64_t element, uint32_t event);

/* Whether the thread that uses a hazard slot cannot run: it is stopped, or gone. */
bool client_hazard_is_stopped(struct shm_fabric *fabric, uint32_t hazard);

/* Whether client @id has the range mapped readable, and writable if @write. */
bool client_may_access(uint32_t id, uint64_t addr, uint32_t len, bool write);

static inline const struct adapter *request_adapter(const struct request *req)
{
	return &req->conn->view->fabric->settings.adapter;
}

#endif
