/* SPDX-License-Identifier: MIT */
/* One end of a connection, or of a lookup of a UD service: InfiniBand's state machine. */
#ifndef UMBRA_DAEMON_CM_CONNECTION_H
#define UMBRA_DAEMON_CM_CONNECTION_H

#include <bsd/sys/queue.h>
#include <sys/types.h>

#include "umbrad/cm/transport.h"
#include "umbrad/core/loop.h"

/* What other hosts can make the daemon keep, besides the connections that programs own. */
#define CM_MAX_PARKED 1024
#define CM_MAX_RELEASED 16384

enum cm_conn_state {
	CM_REQ_SENT, /* waits for a REP */
	CM_REQ_RCVD, /* waits for its owner to accept */
	CM_REP_SENT, /* waits for an RTU */
	CM_REP_RCVD, /* waits for its owner to confirm */
	CM_ESTABLISHED,
	CM_DREQ_SENT, /* waits for a DREP */
	CM_DREQ_RCVD, /* waits for its owner to disconnect too */
	CM_SIDR_SENT, /* waits for a SIDR_REP */
	CM_SIDR_RCVD, /* waits for its owner to accept */
	CM_PARKED, /* waits for a listener, with the request in @last */
	CM_TIMEWAIT, /* over, but messages may still be under way */
	CM_CLOSED,
};

struct cm_conn {
	RB_ENTRY(cm_conn) by_id;
	RB_ENTRY(cm_conn) by_peer; /* passive connections only */
	RB_ENTRY(cm_conn) by_qp; /* while it has the peer's QP */
	TAILQ_ENTRY(cm_conn) in_queue;
	struct cm_conn_queue *queue; /* of the parked or the released connections */
	void *owner; /* NULL once released */
	pid_t pid; /* of the process that has, or had, the owner */
	enum cm_conn_state state;
	bool passive;
	bool has_peer_qp; /* from the peer's REQ or REP until the connection ends */
	bool acknowledged; /* an MRA has answered @last */
	uint8_t retries; /* left for @last */
	uint8_t timeout, longest_timeout;
	uint32_t id, peer_id;
	uint64_t transaction; /* of the exchange that is under way */
	struct cm_path path;
	struct cm_offer ours, theirs;
	struct cm_msg last; /* sent again if it seems lost */
	struct loop_timer timer;
};

/* The layer above. It does not release a connection within these calls. */
struct cm_conn_user {
	/*
	 * Sets @conn's owner, rejects @conn, parks it, or does nothing and has the peer ask again.
	 */
	void (*requested)(struct cm_conn *conn, const struct cm_msg *msg);
	/* @msg has changed the state. */
	void (*received)(struct cm_conn *conn, const struct cm_msg *msg);
	/* The time in @state has run out. */
	void (*expired)(struct cm_conn *conn, enum cm_conn_state state);
	/* Optional: whether a message between two processes is lost. A PID is zero if unknown. */
	bool (*is_cut)(const struct cm_path *path, pid_t ours, pid_t theirs);
};

void cm_conn_init(const struct cm_conn_user *user);

/* Sends @msg, a REQ or a SIDR_REQ. Returns NULL and sets errno on failure. */
struct cm_conn *cm_conn_request(void *owner, pid_t pid, const struct cm_path *path,
				struct cm_msg *msg);

/*
 * Each returns EINVAL in a state that does not allow it. The caller fills in what it has to say in
 * @msg, whose kind follows from the state.
 */
int cm_conn_accept(struct cm_conn *conn, struct cm_msg *msg);
int cm_conn_reject(struct cm_conn *conn, struct cm_msg *msg);
int cm_conn_confirm(struct cm_conn *conn);
int cm_conn_disconnect(struct cm_conn *conn);

/*
 * For requested(): rejects the request at @deadline as one that nobody listens for. Until then
 * cm_conn_offer_parked() passes it to requested() again, and it keeps its first deadline.
 */
void cm_conn_park(struct cm_conn *conn, const struct cm_msg *msg, uint64_t deadline);
void cm_conn_offer_parked(uint64_t service_id);

/* Data has arrived, which is as good as an RTU. EISCONN if that has arrived too. */
int cm_conn_establish(struct cm_conn *conn);

/* Tells the peer, with @reason if this rejects it. @conn frees itself. */
void cm_conn_release(struct cm_conn *conn, uint16_t reason);

/*
 * Frees, without a word to their peers, the released and parked connections of @port. It looks at
 * one in each call, from *@cursor on, which starts at zero. Returns false when none is left.
 */
bool cm_conn_forget(const struct port *port, uint32_t *cursor);

/* Whether messages between process @pid and the other end of @conn are lost. */
bool cm_conn_is_cut(const struct cm_conn *conn, pid_t pid);

const char *cm_conn_state_name(enum cm_conn_state state);

#endif
