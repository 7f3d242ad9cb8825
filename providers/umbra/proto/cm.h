/* SPDX-License-Identifier: MIT */
/*
 * The connection manager's part of the control protocol. An event channel is one end of a socket
 * pair, which is readable while the daemon has events for it. A request names it by that end's
 * inode, and also carries that end if the daemon may have to make it unreadable.
 */
#ifndef UMBRA_PROTO_CM_H
#define UMBRA_PROTO_CM_H

#include <assert.h>
#include <netinet/in.h> /* before the kernel's, which then leave its types alone */
#include <rdma/rdma_user_cm.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define CM_NAME "rdma_cm"
#define CM_MAJOR 10
#define CM_MINOR 58

enum cm_op {
	CM_OP_OPEN = 1, /* also carries the daemon's end */
	CM_OP_COMMAND, /* see cm_takes_events() */
	CM_OP_REVISIONS, /* the reply carries the file of struct cm_revisions */
};

struct cm_open {
	uint32_t host;
};

/* librdmacm's numbers. Its header cannot be included beside the kernel's. */
enum cm_event_type {
	CM_EVENT_ADDR_RESOLVED,
	CM_EVENT_ADDR_ERROR,
	CM_EVENT_ROUTE_RESOLVED,
	CM_EVENT_ROUTE_ERROR,
	CM_EVENT_CONNECT_REQUEST,
	CM_EVENT_CONNECT_RESPONSE,
	CM_EVENT_CONNECT_ERROR,
	CM_EVENT_UNREACHABLE,
	CM_EVENT_REJECTED,
	CM_EVENT_ESTABLISHED,
	CM_EVENT_DISCONNECTED,
	CM_EVENT_DEVICE_REMOVAL,
	CM_EVENT_MULTICAST_JOIN,
	CM_EVENT_MULTICAST_ERROR,
	CM_EVENT_ADDR_CHANGE,
	CM_EVENT_TIMEWAIT_EXIT,
	CM_EVENT_ADDRINFO_RESOLVED,
	CM_EVENT_ADDRINFO_ERROR,
	CM_EVENT_USER,
	CM_EVENT_INTERNAL, /* librdmacm's own, such as the end of a name's lookup */
};

/* What Linux 6.18 has added, under names that do not clash with its header. */
enum {
	CM_CMD_RESOLVE_IB_SERVICE = RDMA_USER_CM_CMD_JOIN_MCAST + 1,
	CM_CMD_WRITE_EVENT,
};

enum {
	CM_QUERY_IB_SERVICE = RDMA_USER_CM_QUERY_GID + 1,
};

struct cm_resolve_ib_service {
	uint32_t id;
	uint32_t reserved;
	uint64_t service_id;
	char service_name[64];
	uint32_t flags;
};

struct cm_write_event {
	uint32_t id;
	uint32_t reserved;
	uint32_t event;
	uint32_t status;
	uint64_t arg;
};

/* A command as it was written to the node. What the program left out is zero. */
struct cm_request {
	struct rdma_ucm_cmd_hdr hdr;
	union {
		struct rdma_ucm_create_id create_id;
		struct rdma_ucm_destroy_id destroy_id; /* also for leaving a group */
		struct rdma_ucm_bind_ip bind_ip;
		struct rdma_ucm_bind bind;
		struct rdma_ucm_resolve_ip resolve_ip;
		struct rdma_ucm_resolve_addr resolve_addr;
		struct rdma_ucm_resolve_route resolve_route;
		struct rdma_ucm_query query;
		struct rdma_ucm_connect connect;
		struct rdma_ucm_listen listen;
		struct rdma_ucm_accept accept;
		struct rdma_ucm_reject reject;
		struct rdma_ucm_disconnect disconnect;
		struct rdma_ucm_init_qp_attr init_qp_attr;
		struct rdma_ucm_get_event get_event;
		struct rdma_ucm_set_option set_option;
		struct rdma_ucm_notify notify;
		struct rdma_ucm_join_ip_mcast join_ip_mcast;
		struct rdma_ucm_join_mcast join_mcast;
		struct rdma_ucm_migrate_id migrate_id;
		struct cm_resolve_ib_service resolve_ib_service;
		struct cm_write_event write_event;
		uint8_t body[320];
	};
	/* What set_option.optval points to. */
	union {
		uint8_t byte;
		int32_t number;
		struct ib_path_rec_data paths[6];
	} option;
	uint64_t may_bind_service; /* the caller has CAP_NET_BIND_SERVICE; said only after EACCES */
	uint64_t channel;
	uint64_t old_channel; /* that the id leaves in a migration */
};
static_assert(sizeof(struct cm_request) == 784, "connection manager's request");

/* Such a command carries the channel that loses them, which in a migration is the old one. */
static inline bool cm_takes_events(uint32_t cmd)
{
	return cmd == RDMA_USER_CM_CMD_GET_EVENT || cmd == RDMA_USER_CM_CMD_DESTROY_ID ||
	       cmd == RDMA_USER_CM_CMD_LEAVE_MCAST || cmd == RDMA_USER_CM_CMD_MIGRATE_ID;
}

union cm_response {
	struct rdma_ucm_create_id_resp created;
	struct rdma_ucm_destroy_id_resp reported; /* also for a migration */
	struct rdma_ucm_query_route_resp route;
	struct rdma_ucm_query_addr_resp addr;
	struct {
		uint32_t count;
		uint32_t pad;
		struct ib_path_rec_data path;
	} paths;
	struct ib_uverbs_qp_attr qp_attr;
	struct rdma_ucm_event_resp event;
	uint8_t bytes[384];
};

/* What a process must know of an id to see it out if the daemon dies. */
struct cm_id_note {
	uint64_t uid; /* 0 if there is nothing to note */
	uint32_t handle;
	uint32_t events_reported;
};

/* To QUERY or to INIT_QP_ATTR, which has the same layout and a QP state for its option. */
struct cm_answer {
	uint16_t cmd;
	uint16_t option;
	uint32_t len; /* 0 if the command would fail */
	union cm_response response;
};

/*
 * Nearly half the commands of a connection only ask about its id, so a reply answers those ahead.
 * A command that changes them brings new ones. When the peer changes them, it moves the revision.
 */
struct cm_ahead {
	uint32_t present;
	uint32_t handle;
	uint64_t revision;
	struct cm_answer answers[6];
};

/* In shared memory. Ids that share a word only cost each other a question. */
struct cm_revisions {
	_Atomic uint32_t words[1024];
};

static inline _Atomic uint32_t *cm_revision_of(struct cm_revisions *revisions, uint32_t handle)
{
	return &revisions->words[handle % (sizeof(revisions->words) / sizeof(*revisions->words))];
}

struct cm_reply {
	uint32_t error; /* the command's errno */
	uint32_t len; /* of the response */
	uint64_t address; /* where the program wants the response */
	struct cm_id_note id;
	union cm_response response; /* after an error, the reason as text */
	struct cm_ahead ahead;
};
static_assert(sizeof(struct cm_reply) == 2784, "connection manager's reply");

#endif
