/* SPDX-License-Identifier: MIT */
/* Ids, and the channels that queue their events. */
#ifndef UMBRA_DAEMON_CM_ID_H
#define UMBRA_DAEMON_CM_ID_H

#include "proto/cm.h"
#include "umbrad/cm/addr.h"
#include "umbrad/cm/connection.h"
#include "umbrad/objects/device.h"

/* For each of ids and MCG memberships, in the whole fabric. */
#define CM_MAX_HANDLES (1u << 20)

enum id_state {
	ID_IDLE,
	ID_BOUND, /* has a port */
	ID_ADDR_QUERY, /* waits for another host to answer ARP or neighbour discovery */
	ID_ADDR_RESOLVED,
	ID_ROUTE_RESOLVED,
	ID_LISTEN,
	ID_CONNECT, /* has a connection, which knows more */
	ID_DISCONNECT, /* has reported the end of its connection */
	ID_REMOVED, /* has lost the device */
};

struct cm_event {
	TAILQ_ENTRY(cm_event) in_channel;
	TAILQ_ENTRY(cm_event) in_id;
	struct cm_id *id; /* counts it as reported */
	/* Of a request; it lives and dies with the event until that is fetched. */
	struct cm_id *child;
	struct cm_mcg_member *member;
	struct rdma_ucm_event_resp resp;
};

struct cm_channel {
	RB_ENTRY(cm_channel) tree_link;
	uint64_t inode; /* of the program's end */
	int fd;
	pid_t pid;
	unsigned int host; /* of the process that has opened it */
	unsigned int tokens; /* bytes that wait at the program's end */
	TAILQ_HEAD(, cm_event) events;
	TAILQ_HEAD(, cm_id) ids;
	bool closed; /* its ids are being destroyed */
	LIST_ENTRY(cm_channel) in_closed;
};

struct cm_id {
	RB_ENTRY(cm_id) by_handle;
	RB_ENTRY(cm_id) by_port;
	TAILQ_ENTRY(cm_id) in_channel;
	struct cm_channel *channel; /* NULL until its request has been fetched */
	uint64_t uid; /* 0, which mutes its events, until it has accepted */
	uint32_t handle;
	uint32_t events_reported;
	uint32_t events_queued;
	TAILQ_HEAD(, cm_event) events; /* those of its channel's that are its own */
	enum id_state state;
	unsigned int host; /* whose addresses and port spaces it uses */
	uint16_t port_space;
	uint8_t qp_type;
	uint32_t service_id; /* of the port that it has, or 0 */
	uint32_t backlog[2]; /* the room that is left for this host, and for all others */
	int ifindex; /* 0 until it is bound to the device */
	union cm_addr src, dst;
	struct cm_path path; /* has the device's port, from then on */
	struct cm_conn *conn;
	struct loop_timer query_timer;
	uint64_t query_start, query_deadline;
	uint8_t tos; /* for the route, once that is resolved */
	uint8_t ack_timeout; /* for the id's own QP, and likewise for the route */
	bool reuse_addr, af_only, af_only_set, ack_timeout_set;
	LIST_HEAD(, cm_mcg_member) memberships;
};

/* channel.c */
int channel_init(void);

/* On success it owns @fd, the daemon's end. Returns a positive errno. */
int channel_open(int program_fd, int fd, pid_t pid, unsigned int host);
struct cm_channel *channel_find(uint64_t inode);

/*
 * Sees to the channels that have been closed, whether or not the loop has noticed. Their ports are
 * free at once; to destroy their ids may take some turns.
 */
void channel_reap(void);

/* The same, but no id of theirs is left on return, however long that takes. */
void channel_reap_fully(void);

/* Makes @program_fd unreadable if no event is left, unless that is not the channel's end. */
void channel_settle(struct cm_channel *channel, int program_fd);

/* Sets memory aside for the events of the next command. Returns false if there is too little. */
bool event_reserve(void);

/* Queues an event, to which the caller may add. NULL if @id is mute or memory is short. */
struct cm_event *event_raise(struct cm_id *id, enum cm_event_type type, int status);

/* Takes the oldest event, or NULL. The caller frees it. */
struct cm_event *event_fetch(struct cm_channel *channel);

/* Drops the events of @id, or only those of its MCG @member. */
void event_purge(struct cm_id *id, const struct cm_mcg_member *member);

/* Moves @id, with its events, into @channel. */
void channel_adopt(struct cm_channel *channel, struct cm_id *id);

/* id.c */
struct cm_id *id_create(unsigned int host, uint16_t port_space, uint8_t qp_type);
void id_destroy(struct cm_id *id);
struct cm_id *id_find(uint32_t handle);

/* The one with the lowest handle that is @handle or more, or NULL. */
struct cm_id *id_find_from(uint32_t handle);

static inline bool id_is_abandoned(const struct cm_id *id)
{
	return id->channel && id->channel->closed;
}

const char *id_state_name(const struct cm_id *id);

/* revision.c */
int revisions_init(void);
int revisions_file(void);
uint32_t id_revision(const struct cm_id *id);

/* Something other than a command has changed @id. */
void id_revise(const struct cm_id *id);

/* port_space.c: those that return an int return a positive errno. */
int port_claim(struct cm_id *id, bool may_bind_service);
void port_release(struct cm_id *id);

/* Fails if another id shares the port through RDMA_OPTION_ID_REUSEADDR. */
int port_make_exclusive(struct cm_id *id);

/* @dst is the IP address that was asked for, or NULL if the request names none. */
struct cm_id *port_find_listener(unsigned int host, uint64_t service_id, const union cm_addr *dst,
				 const struct in6_addr *gid);

/* Whether an id listens on the port, whatever its address. */
bool port_has_listener(unsigned int host, uint64_t service_id);

/* A program has stopped listening on @id's port, and may be about to listen there again. */
void port_note_pause(const struct cm_id *id);

/* Until when a request that has found no listener waits for one. */
uint64_t port_wait_deadline(unsigned int host, uint64_t service_id);

/* multicast.c */
void mcg_leave_all(struct cm_id *id);

/* The id's port has gone down. On InfiniBand that ends its memberships, and each says so. */
void mcg_lose_all(struct cm_id *id);

/* query.c: that of the id's UD QP. */
uint32_t id_qkey(const struct cm_id *id);

/* query.c: EADDRNOTAVAIL if the source GID has left the table. */
int path_to_ah_attr(const struct cm_path *path, struct ib_uverbs_ah_attr *attr);

/*
 * query.c: the ACK timeout that covers a packet's way there and back, and a device's delay between.
 * All three are exponents.
 */
uint8_t ack_timeout_for(uint8_t packet_life_time, uint8_t ack_delay);
uint8_t path_packet_life_time(const struct cm_path *path);

/* connect.c */
extern const struct cm_conn_user id_conn_user;

#endif
