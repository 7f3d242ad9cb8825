// SPDX-License-Identifier: MIT
#include "umbrad/cm/connection.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/profile.h"
#include "base/util.h"
#include "umbrad/cm/locate.h"

#define TIME_UNIT_NS UINT64_C(4096)
#define TIMEWAIT 17 /* half a second */
#define REMOTE_TIMEWAIT 19 /* two seconds, in which a peer may repeat itself */
#define SERVICE_TIMEOUT 24 /* what an MRA asks for, and the most that it gets: 69 s */
#define SLOW_RETRIES 14

#define IN(state) (1u << CM_##state)

/* Oldest first. */
struct cm_conn_queue {
	TAILQ_HEAD(, cm_conn) conns;
	unsigned int count;
};

static struct cm_conn_queue parked = { .conns = TAILQ_HEAD_INITIALIZER(parked.conns) };
static struct cm_conn_queue released = { .conns = TAILQ_HEAD_INITIALIZER(released.conns) };
static RB_HEAD(id_tree, cm_conn) conns = RB_INITIALIZER(&conns);
static RB_HEAD(peer_tree, cm_conn) passive_conns = RB_INITIALIZER(&passive_conns);
static RB_HEAD(qp_tree, cm_conn) peer_qps = RB_INITIALIZER(&peer_qps);
static const struct cm_conn_user *user;

static int compare_ids(const struct cm_conn *a, const struct cm_conn *b)
{
	return umbra_compare(a->id, b->id);
}

static int compare_peers(const struct cm_conn *a, const struct cm_conn *b)
{
	int order = umbra_compare(a->peer_id, b->peer_id);

	return order ? order : memcmp(&a->path.dgid, &b->path.dgid, sizeof(a->path.dgid));
}

/*
 * Each host keeps its own list of its peers' QPs. Linux knows a device on the wire by the GUID that
 * it claims, with which it could end a third one's connections.
 */
static int compare_qps(const struct cm_conn *a, const struct cm_conn *b)
{
	int order = umbra_compare(a->theirs.qpn, b->theirs.qpn);

	if (!order)
		order = umbra_compare(port_host(a->path.sport), port_host(b->path.sport));
	if (!order)
		order = umbra_compare((uintptr_t)a->path.dport, (uintptr_t)b->path.dport);
	if (order || a->path.dport)
		return order;
	return memcmp(&a->path.dgid, &b->path.dgid, sizeof(a->path.dgid));
}

RB_GENERATE_INTERNAL(qp_tree, cm_conn, by_qp, compare_qps, __attribute__((unused)) static)
RB_GENERATE_INTERNAL(id_tree, cm_conn, by_id, compare_ids, __attribute__((unused)) static)
RB_GENERATE_INTERNAL(peer_tree, cm_conn, by_peer, compare_peers, __attribute__((unused)) static)

const char *cm_conn_state_name(enum cm_conn_state state)
{
	static const char *const names[] = {
		[CM_REQ_SENT] = "REQ_SENT",	  [CM_REQ_RCVD] = "REQ_RCVD",
		[CM_REP_SENT] = "REP_SENT",	  [CM_REP_RCVD] = "REP_RCVD",
		[CM_ESTABLISHED] = "ESTABLISHED", [CM_DREQ_SENT] = "DREQ_SENT",
		[CM_DREQ_RCVD] = "DREQ_RCVD",	  [CM_SIDR_SENT] = "SIDR_SENT",
		[CM_SIDR_RCVD] = "SIDR_RCVD",	  [CM_TIMEWAIT] = "TIMEWAIT",
		[CM_CLOSED] = "CLOSED",		  [CM_PARKED] = "HELD",
	};

	return names[state];
}

void cm_conn_init(const struct cm_conn_user *new_user)
{
	user = new_user;
}

static bool is_in(const struct cm_conn *conn, unsigned int states)
{
	return states & 1u << conn->state;
}

static void start_timer(struct cm_conn *conn, uint8_t timeout)
{
	conn->timeout = timeout;
	loop_timer_set(&conn->timer, umbra_now() + (TIME_UNIT_NS << conn->timeout));
}

static void forget_peer_qp(struct cm_conn *conn)
{
	if (conn->has_peer_qp)
		RB_REMOVE(qp_tree, &peer_qps, conn);
	conn->has_peer_qp = false;
}

static void enter(struct cm_conn *conn, enum cm_conn_state state)
{
	conn->state = state;
	if (is_in(conn, IN(TIMEWAIT) | IN(CLOSED)))
		forget_peer_qp(conn);
	if (is_in(conn, IN(REQ_SENT) | IN(REP_SENT) | IN(DREQ_SENT) | IN(SIDR_SENT))) {
		conn->acknowledged = false;
		conn->retries = conn->path.transport->retries;
		conn->longest_timeout = conn->path.transport->longest_timeout;
		start_timer(conn, conn->path.transport->response_timeout);
	} else if (state == CM_TIMEWAIT) {
		conn->retries = 0;
		start_timer(conn, conn->path.transport->remote ? REMOTE_TIMEWAIT : TIMEWAIT);
	} else {
		loop_timer_cancel(&conn->timer);
	}
}

static bool is_cut(const struct cm_path *path, pid_t ours, uint32_t their_id)
{
	struct cm_conn key = { .id = their_id }, *theirs;

	if (!user->is_cut)
		return false;
	theirs = path->transport->remote ? NULL : RB_FIND(id_tree, &conns, &key);
	return user->is_cut(path, ours, theirs ? theirs->pid : 0);
}

bool cm_conn_is_cut(const struct cm_conn *conn, pid_t pid)
{
	return is_cut(&conn->path, pid, conn->peer_id);
}

static void transmit(const struct cm_conn *conn, struct cm_msg *msg)
{
	msg->transaction = conn->transaction;
	msg->sender_id = conn->id;
	msg->receiver_id = conn->peer_id;
	if (!cm_conn_is_cut(conn, conn->pid))
		conn->path.transport->send(&conn->path, msg);
}

static int advance(struct cm_conn *conn, enum cm_kind kind, struct cm_msg *msg,
		   enum cm_conn_state state)
{
	msg->kind = kind;
	transmit(conn, msg);
	conn->last = *msg;
	enter(conn, state);
	return 0;
}

static void move_to(struct cm_conn *conn, struct cm_conn_queue *queue)
{
	if (conn->queue) {
		TAILQ_REMOVE(&conn->queue->conns, conn, in_queue);
		conn->queue->count--;
	}
	conn->queue = queue;
	if (queue) {
		TAILQ_INSERT_TAIL(&queue->conns, conn, in_queue);
		queue->count++;
	}
}

static void cm_conn_free(struct cm_conn *conn)
{
	move_to(conn, NULL);
	forget_peer_qp(conn);
	loop_timer_cancel(&conn->timer);
	RB_REMOVE(id_tree, &conns, conn);
	if (conn->passive)
		RB_REMOVE(peer_tree, &passive_conns, conn);
	free(conn);
}

bool cm_conn_forget(const struct port *port, uint32_t *cursor)
{
	struct cm_conn key = { .id = *cursor }, *conn = RB_NFIND(id_tree, &conns, &key);

	if (!conn)
		return false;
	*cursor = conn->id + 1;
	if (!conn->owner && conn->path.sport == port)
		cm_conn_free(conn);
	return *cursor;
}

static void reject_unserved(struct cm_conn *conn)
{
	cm_conn_reject(conn, &(struct cm_msg){ .status = CM_REJ_INVALID_SERVICE_ID });
}

static void timer_expired(struct loop_timer *timer)
{
	struct cm_conn *conn = container_of(timer, struct cm_conn, timer);
	enum cm_conn_state state = conn->state;

	if (conn->retries) {
		conn->retries--;
		transmit(conn, &conn->last);
		start_timer(conn, conn->timeout + (conn->timeout < conn->longest_timeout));
		return;
	}
	if (!conn->owner) {
		if (state == CM_PARKED)
			reject_unserved(conn);
		cm_conn_free(conn);
		return;
	}
	if (cm_conn_reject(conn, &(struct cm_msg){ .status = CM_REJ_TIMEOUT }))
		enter(conn, state == CM_DREQ_SENT ? CM_TIMEWAIT : CM_CLOSED);
	user->expired(conn, state);
}

static struct cm_conn *cm_conn_create(const struct cm_path *path)
{
	struct cm_conn *conn = calloc(1, sizeof(*conn));
	uint32_t random[2];

	if (!conn)
		return NULL;
	do {
		if (getrandom(random, sizeof(random), 0) != sizeof(random)) {
			free(conn);
			return NULL;
		}
		conn->id = random[0];
	} while (!conn->id || RB_INSERT(id_tree, &conns, conn));
	conn->ours.psn = random[1] & PSN_MASK;
	conn->path = *path;
	conn->timer.expired = timer_expired;
	return conn;
}

static void make_offer(struct cm_conn *conn, struct cm_msg *msg)
{
	msg->offer.psn = conn->ours.psn;
	conn->ours = msg->offer;
	if (msg->qp_type != IBV_QPT_XRC_RECV)
		return;
	/* XRC goes one way, and its messages say nothing about the other. */
	if (conn->passive) {
		msg->offer.initiator_depth = 0;
		msg->offer.flow_control = false;
	} else {
		msg->offer.responder_resources = 0;
		msg->offer.retry_count = msg->offer.rnr_retry_count = 0;
	}
	msg->offer.srq = conn->passive;
}

/* A communication ID can come again; the ID of a transaction does not while the daemon lives. */
static void begin_transaction(struct cm_conn *conn)
{
	static uint64_t last;

	last = last ? last + 1 : (uint64_t)conn->id << 31;
	conn->transaction = last;
}

struct cm_conn *cm_conn_request(void *owner, pid_t pid, const struct cm_path *path,
				struct cm_msg *msg)
{
	struct cm_conn *conn = cm_conn_create(path);

	if (!conn)
		return NULL;
	conn->owner = owner;
	conn->pid = pid;
	make_offer(conn, msg);
	begin_transaction(conn);
	advance(conn, msg->kind, msg, msg->kind == CM_REQ ? CM_REQ_SENT : CM_SIDR_SENT);
	return conn;
}

int cm_conn_accept(struct cm_conn *conn, struct cm_msg *msg)
{
	if (!is_in(conn, IN(REQ_RCVD) | IN(SIDR_RCVD)))
		return EINVAL;
	make_offer(conn, msg);
	if (conn->state == CM_SIDR_RCVD)
		return advance(conn, CM_SIDR_REP, msg, CM_TIMEWAIT);
	return advance(conn, CM_REP, msg, CM_REP_SENT);
}

/* The message that waits for the owner's answer. */
static enum cm_kind unanswered(const struct cm_conn *conn)
{
	if (conn->state == CM_REQ_RCVD)
		return CM_REQ;
	return conn->state == CM_REP_RCVD ? CM_REP : CM_KINDS;
}

static enum cm_conn_state state_after(const struct cm_msg *request)
{
	return request->kind == CM_REQ ? CM_REQ_RCVD : CM_SIDR_RCVD;
}

int cm_conn_reject(struct cm_conn *conn, struct cm_msg *msg)
{
	if (conn->state == CM_PARKED)
		conn->state = state_after(&conn->last);
	if (conn->state == CM_SIDR_RCVD) {
		msg->status = msg->status == CM_REJ_INVALID_SERVICE_ID ? CM_SIDR_UNSUPPORTED :
									 CM_SIDR_REJECT;
		return advance(conn, CM_SIDR_REP, msg, CM_TIMEWAIT);
	}
	if (!is_in(conn, IN(REQ_SENT) | IN(REQ_RCVD) | IN(REP_SENT) | IN(REP_RCVD)))
		return EINVAL;
	msg->subject = unanswered(conn);
	return advance(conn, CM_REJ, msg, CM_TIMEWAIT);
}

int cm_conn_confirm(struct cm_conn *conn)
{
	if (conn->state != CM_REP_RCVD)
		return EINVAL;
	return advance(conn, CM_RTU, &(struct cm_msg){ 0 }, CM_ESTABLISHED);
}

int cm_conn_establish(struct cm_conn *conn)
{
	if (conn->state != CM_REP_SENT)
		return conn->state == CM_ESTABLISHED ? EISCONN : EINVAL;
	enter(conn, CM_ESTABLISHED);
	return 0;
}

int cm_conn_disconnect(struct cm_conn *conn)
{
	struct cm_msg msg = { .offer.qpn = conn->theirs.qpn };

	if (conn->state == CM_DREQ_RCVD)
		return advance(conn, CM_DREP, &msg, CM_TIMEWAIT);
	if (conn->state != CM_ESTABLISHED)
		return EINVAL;
	begin_transaction(conn);
	return advance(conn, CM_DREQ, &msg, CM_DREQ_SENT);
}

void cm_conn_release(struct cm_conn *conn, uint16_t reason)
{
	struct cm_msg rej = { .status = conn->state == CM_REQ_SENT ? CM_REJ_TIMEOUT : reason };

	conn->owner = NULL;
	forget_peer_qp(conn);
	/* The target of an XRC connection may outlive the id that has accepted for it. */
	if (cm_conn_reject(conn, &rej) &&
	    !(conn->last.kind == CM_REP && conn->last.qp_type == IBV_QPT_XRC_RECV))
		cm_conn_disconnect(conn);
	if (!is_in(conn, IN(DREQ_SENT) | IN(TIMEWAIT))) {
		cm_conn_free(conn);
		return;
	}
	if (released.count == CM_MAX_RELEASED)
		cm_conn_free(TAILQ_FIRST(&released.conns));
	move_to(conn, &released);
}

void cm_conn_park(struct cm_conn *conn, const struct cm_msg *msg, uint64_t deadline)
{
	if (!conn->queue) {
		if (conn->path.transport->remote && parked.count >= CM_MAX_PARKED) {
			reject_unserved(conn);
			return;
		}
		move_to(conn, &parked);
		conn->last = *msg;
		loop_timer_set(&conn->timer, deadline);
	}
	conn->state = CM_PARKED;
}

/* A request that no program has seen leaves nothing behind: asked again, it fares the same. */
static void offer(struct cm_conn *conn, const struct cm_msg *msg)
{
	conn->state = state_after(msg);
	user->requested(conn, msg);
	if (conn->owner) {
		move_to(conn, NULL);
		loop_timer_cancel(&conn->timer);
	} else if (conn->state != CM_PARKED) {
		cm_conn_free(conn);
	}
}

void cm_conn_offer_parked(uint64_t service_id)
{
	struct cm_conn *conn, *next;

	TAILQ_FOREACH_SAFE(conn, &parked.conns, in_queue, next)
		if (conn->last.service_id == service_id)
			offer(conn, &conn->last);
}

static bool is_request(const struct cm_msg *msg)
{
	return msg->kind == CM_REQ || msg->kind == CM_SIDR_REQ;
}

static struct cm_conn *find_conn(const struct cm_path *path, const struct cm_msg *msg)
{
	struct cm_conn key = { .id = msg->receiver_id, .peer_id = msg->sender_id, .path = *path };
	struct cm_conn *conn = NULL;

	if (key.id)
		conn = RB_FIND(id_tree, &conns, &key);
	else if (is_request(msg) || msg->kind == CM_REJ)
		conn = RB_FIND(peer_tree, &passive_conns, &key);
	if (!conn || conn->path.transport != path->transport ||
	    !IN6_ARE_ADDR_EQUAL(&conn->path.sgid, &path->sgid) ||
	    !IN6_ARE_ADDR_EQUAL(&conn->path.dgid, &path->dgid))
		return NULL;
	if (msg->kind == CM_DREQ && msg->offer.qpn != conn->ours.qpn)
		return NULL;
	/*
	 * Until the peer's ID is known, a late answer to an earlier connection with ours would fit
	 * too.
	 */
	if (is_in(conn, IN(REQ_SENT) | IN(SIDR_SENT)) && msg->transaction != conn->transaction)
		return NULL;
	return !conn->peer_id || conn->peer_id == msg->sender_id ? conn : NULL;
}

/*
 * Takes the offer of a REQ or a REP, unless another connection has that QP. Then
 * the peer has lost track of that one, so it is ended, and @msg is rejected.
 */
static bool take_peer_qp(struct cm_conn *conn, const struct cm_msg *msg)
{
	const struct cm_msg rej = {
		.kind = CM_REJ,
		.transaction = msg->transaction,
		.sender_id = msg->receiver_id,
		.receiver_id = msg->sender_id,
		.status = CM_REJ_STALE_CONNECTION,
		.subject = msg->kind,
	};
	struct cm_conn *stale;

	conn->theirs = msg->offer;
	stale = RB_INSERT(qp_tree, &peer_qps, conn);
	conn->has_peer_qp = !stale;
	if (!stale)
		return true;
	conn->path.transport->send(&conn->path, &rej);
	if (stale->state == CM_ESTABLISHED)
		cm_conn_disconnect(stale);
	return false;
}

static void receive_request(const struct cm_path *path, const struct cm_msg *msg)
{
	struct cm_conn *conn = cm_conn_create(path);

	if (!conn)
		return;
	conn->peer_id = msg->sender_id;
	conn->passive = !RB_INSERT(peer_tree, &passive_conns, conn);
	conn->transaction = msg->transaction;
	conn->theirs = msg->offer;
	if (conn->passive && (msg->kind == CM_SIDR_REQ || take_peer_qp(conn, msg)))
		offer(conn, msg);
	else
		cm_conn_free(conn);
}

/* A peer that waits for an answer gets one, even if this end has forgotten it. */
static void receive_stray(const struct cm_path *path, const struct cm_msg *msg)
{
	struct cm_msg answer = {
		.kind = CM_DREP,
		.transaction = msg->transaction,
		.sender_id = msg->receiver_id,
		.receiver_id = msg->sender_id,
	};

	if (msg->kind == CM_REP) {
		answer.kind = CM_REJ;
		answer.status = CM_REJ_INVALID_COMM_ID;
		answer.subject = CM_REP;
	}
	if (msg->kind == CM_REP || msg->kind == CM_DREQ)
		path->transport->send(path, &answer);
}

/* The repetitions only slow down: the answer that an MRA promises may be lost too. */
static void receive_mra(struct cm_conn *conn, const struct cm_msg *msg)
{
	if (!is_in(conn, IN(REQ_SENT) | IN(REP_SENT)) || msg->subject != conn->last.kind ||
	    conn->acknowledged)
		return;
	conn->acknowledged = true;
	conn->longest_timeout =
		max_u64(conn->timeout, min_u64(msg->service_timeout, SERVICE_TIMEOUT));
	conn->retries = SLOW_RETRIES + conn->longest_timeout - conn->timeout;
}

static bool answers(enum cm_kind answer, enum cm_kind question)
{
	static const unsigned int answers_to[CM_KINDS] = {
		[CM_REQ] = 1u << CM_REP | 1u << CM_REJ,
		[CM_REP] = 1u << CM_RTU | 1u << CM_REJ,
		[CM_SIDR_REQ] = 1u << CM_SIDR_REP,
	};

	return answers_to[question] & 1u << answer;
}

/* A message that changes nothing has come twice or late: the peer may lack this end's answer. */
static void receive_again(struct cm_conn *conn, const struct cm_path *path,
			  const struct cm_msg *msg)
{
	struct cm_msg mra = {
		.kind = CM_MRA,
		.subject = msg->kind,
		.service_timeout = SERVICE_TIMEOUT,
	};
	struct cm_msg stale = { .kind = CM_REJ,
				.status = CM_REJ_STALE_CONNECTION,
				.subject = CM_REQ };
	bool is_over = is_in(conn, IN(TIMEWAIT) | IN(CLOSED));
	/* The peer has rejected our REP, but goes on asking for one. */
	bool is_void = is_over && msg->kind == CM_REQ && conn->last.kind == CM_REP;

	if (msg->kind == unanswered(conn))
		transmit(conn, &mra);
	else if (is_void && conn->state == CM_CLOSED)
		transmit(conn, &stale);
	else if (!is_void && answers(conn->last.kind, msg->kind))
		transmit(conn, &conn->last);
	else if (is_over)
		receive_stray(path, msg);
}

void cm_receive(const struct cm_path *path, const struct cm_msg *msg)
{
	static const struct {
		unsigned int from;
		enum cm_conn_state to;
	} moves[CM_KINDS] = {
		[CM_REP] = { IN(REQ_SENT), CM_REP_RCVD },
		[CM_RTU] = { IN(REP_SENT), CM_ESTABLISHED },
		[CM_REJ] = { IN(REQ_SENT) | IN(REQ_RCVD) | IN(REP_SENT) | IN(REP_RCVD) |
				     IN(ESTABLISHED) | IN(DREQ_SENT),
			     CM_TIMEWAIT },
		[CM_DREQ] = { IN(REP_SENT) | IN(ESTABLISHED) | IN(DREQ_SENT), CM_DREQ_RCVD },
		[CM_DREP] = { IN(DREQ_SENT) | IN(DREQ_RCVD), CM_TIMEWAIT },
		[CM_SIDR_REP] = { IN(SIDR_SENT), CM_CLOSED },
	};
	struct cm_conn *conn = find_conn(path, msg);
	bool crossed;

	if (is_cut(path, conn ? conn->pid : 0, msg->sender_id))
		return;
	if (!conn) {
		if (is_request(msg))
			receive_request(path, msg);
		else
			receive_stray(path, msg);
		return;
	}
	if (conn->state == CM_PARKED) {
		if (msg->kind == CM_REJ)
			cm_conn_free(conn);
		return;
	}
	if (msg->kind == CM_MRA) {
		receive_mra(conn, msg);
		return;
	}
	if (!is_in(conn, moves[msg->kind].from)) {
		receive_again(conn, path, msg);
		return;
	}

	crossed = msg->kind == CM_DREQ && conn->state == CM_DREQ_SENT;
	if (msg->kind == CM_REP) {
		if (!take_peer_qp(conn, msg))
			return;
		conn->peer_id = msg->sender_id;
	}
	conn->transaction = msg->transaction;
	enter(conn, moves[msg->kind].to);
	if (crossed)
		cm_conn_disconnect(conn);
	if (conn->owner)
		user->received(conn, msg);
}
