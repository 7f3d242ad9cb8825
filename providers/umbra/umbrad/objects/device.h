/* SPDX-License-Identifier: MIT */
/* Hosts, their devices and ports, and the notifier through which all hear of a port's events. */
#ifndef UMBRA_DAEMON_OBJECTS_DEVICE_H
#define UMBRA_DAEMON_OBJECTS_DEVICE_H

#include <net/if.h>
#include <netinet/in.h>
#include <sys/queue.h>

#include "proto/counters.h"
#include "shm/view.h"

struct client;
struct qp;

/* An empty entry is all zeroes. */
struct gid_entry {
	struct in6_addr gid;
	char netdev[IF_NAMESIZE];
	uint32_t is_v2; /* of RoCE */
};

struct gid_table {
	struct gid_entry entry[UMBRA_GID_TABLE_LEN];
};

struct port_counters {
	uint64_t messages;
	uint64_t bytes;
	uint64_t values[PORT_COUNTERS];
};

/* What a file in the sysfs tree says, or a path from that tree's root. */
struct sysfs_text {
	char text[160];
};

struct port {
	struct device *device;
	struct shm_port *shm; /* has its P_Key and MTU, and a copy of the GIDs */
	unsigned int index; /* in the fabric */
	unsigned int num; /* on its device, from 1 */
	struct in_addr address; /* see host_address() */
	unsigned int outages; /* faults that keep it down */
	struct gid_table gids;
	struct port_counters counters; /* all that no live QP has: see port/counters.h */
	struct {
		struct sysfs_text dir;
		bool has_gids; /* the last writing of the table succeeded */
		/* What each counter's file had when this daemon started, and what it has. */
		uint64_t bases[PORT_COUNTERS], shown[PORT_COUNTERS];
		/* Of the counters that can change. A lease lasts while its file is open; -1 has none. */
		int leases[COUNTER_FIRST_UNUSED];
	} sysfs;
	TAILQ_ENTRY(port) link;
};

/* What carries a QP's traffic to other hosts. It keeps its own state in qp.transport_state. */
struct transport_ops {
	void (*doorbell)(struct qp *qp); /* the QP has new requests, or a new state */
	void (*destroy)(struct qp *qp); /* for every QP, even one that has never rung */
};

/* What the layers above do for a device's contexts and QPs. None is optional. */
struct device_ops {
	void (*client_opened)(struct client *client);
	void (*client_closed)(struct client *client);
	void (*qp_destroyed)(struct qp *qp); /* its entry can still be read */
	bool (*must_pause)(void); /* whether the daemon should run no send queue for the moment */
	const struct transport_ops *transport;
};

struct device {
	struct fabric_view *view; /* the daemon's own */
	const struct device_ops *ops;
	struct host *host;
	unsigned int index; /* in the fabric */
	unsigned int num; /* on its host, from 0, as in the names of it and its nodes */
	char name[32];
	struct shm_device *shm; /* has its GUID */
	unsigned int num_ports;
	struct port ports[1];
	unsigned int removals; /* faults that keep it removed */
	uint32_t num_objects[SHM_TABLES];
	TAILQ_HEAD(, client) clients; /* that have it open */
	uint64_t dm_bytes; /* in use */
	uint32_t num_srqs; /* not counting the queues of UD QPs */
	struct {
		struct sysfs_text parent, dir, uverbs_dir;
		struct timespec mtime; /* of dir, by which libibverbs knows the device */
	} sysfs;
	TAILQ_ENTRY(device) link;
};

struct host {
	unsigned int index; /* in the fabric; users count from 1 */
	unsigned int num_devices;
	struct device *devices;
	bool has_tree; /* a program has run on it, and so its sysfs tree is kept */
	unsigned int tree_steps_left; /* while that is written or restored: see port/host_tree.c */
};

/* Those of the whole fabric, host by host. */
extern TAILQ_HEAD(device_list, device) all_devices;
extern TAILQ_HEAD(port_list, port) all_ports;

/*
 * Makes the hosts that the settings in @view's shared memory call for, and enters their devices and
 * ports there, for the daemon's life. The first has @node_guid. Returns a positive errno.
 */
int hosts_init(struct fabric_view *view, const struct device_ops *ops, uint64_t node_guid);

/* These return NULL if the fabric has no such thing. */
struct host *host_find(unsigned int index);
struct device *device_find(unsigned int host, unsigned int num);
struct port *port_of_index(unsigned int index);

/* As port_count(), but not from shared memory. */
unsigned int num_ports_in_fabric(void);

static inline const struct adapter *device_adapter(const struct device *device)
{
	return &device->view->fabric->settings.adapter;
}

/* For a request that names no device, or an address that no port has. */
static inline struct device *device_default(void)
{
	return TAILQ_FIRST(&all_devices);
}

enum port_event_type {
	PORT_EVENT_GID_CHANGE,
	PORT_EVENT_NETDEV_CHANGE, /* anything about the interfaces; only on the first host */
	PORT_EVENT_ADDR_CHANGE, /* an interface has a new hardware address */
	PORT_EVENT_DOWN,
	PORT_EVENT_UP,
	PORT_EVENT_DEVICE_REMOVED, /* these two concern all ports of the port's device */
	PORT_EVENT_DEVICE_BACK,
	PORT_EVENT_POWER_LOST, /* follows the removal: nothing of the port's is ever sent again */
};

#define EVERY_INTERFACE 0

/* Whoever raises one sets the first three members, and zeroes the rest. */
struct port_event {
	enum port_event_type type;
	struct port *port;
	int ifindex; /* of an ADDR_CHANGE, or EVERY_INTERFACE */

	unsigned int num_contexts, num_ids; /* that the handlers have told */
	uint32_t cursor; /* for the present handler, which finds it zero at first */
	struct port_event_handler *last; /* that has finished */
};

struct port_event_handler {
	/* Does a bounded amount of work, and returns true to be called again. */
	bool (*handle)(struct port_event *event);
	TAILQ_ENTRY(port_event_handler) link;
};

/* Handlers get the events of all ports, each after those that were registered before it. */
void port_register_event_handler(struct port_event_handler *handler);

/* Makes one call of a handler, for use in a job. Returns false if all had finished. */
bool port_event_step(struct port_event *event);

/* Takes all the steps that are left, and returns @event. */
struct port_event *port_dispatch_event(struct port_event *event);

#endif
