// SPDX-License-Identifier: MIT
#include "umbrad/inject/faults.h"

#include <bsd/sys/queue.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/random.h>

#include "engine/fault.h"
#include "umbrad/inject/outage.h"
#include "umbrad/objects/client.h"
#include "umbrad/objects/qp.h"

/* A command of `umbra run` that has faults, and the programs that it starts. */
struct scope {
	struct loop_watch process;
	uint32_t id;
	uint32_t outer;
	LIST_ENTRY(scope) link;
};

struct fault {
	uint32_t id; /* zero once it has ended */
	bool active; /* or else it waits for its time */
	struct fault_spec spec;
	struct client *owner; /* or NULL */
	struct port *port; /* that it takes down, or whose device it removes */
	struct loop_timer timer; /* starts it, and then ends it */
	/* Takes it to each id and QP that it concerns. That may outlast it, and keeps its slot. */
	struct {
		struct job job;
		struct port_event event; /* if it has a port */
		struct walk walk;
		char why[48];
	} strike;
	struct fault_id result;
	struct deferred_reply reply;
	TAILQ_ENTRY(fault) link;
};

static struct fault slots[MAX_FAULTS];
static TAILQ_HEAD(, fault) faults = TAILQ_HEAD_INITIALIZER(faults);
static LIST_HEAD(, scope) scopes;

/* For each type, a bit for each slot that is active. */
static uint64_t active[FAULT_TYPES];

static uint64_t bit_of(const struct fault *fault)
{
	return UINT64_C(1) << (fault - slots);
}

static struct shm_fault *shm_of(const struct fault *fault)
{
	return &fault->port->device->view->fabric->faults.rules[fault - slots];
}

static struct scope *find_scope(uint32_t id)
{
	struct scope *scope;

	LIST_FOREACH(scope, &scopes, link)
		if (scope->id == id)
			break;
	return scope;
}

static bool is_in_scope(const struct client *client, uint32_t id)
{
	struct scope *scope = find_scope(client->fault_scope);

	while (scope && scope->id != id)
		scope = find_scope(scope->outer);
	return scope;
}

/* @client may be NULL for a process that has no context. */
static bool is_subject(const struct fault_spec *spec, pid_t pid, const struct client *client)
{
	if ((spec->pid && (pid_t)spec->pid != pid) ||
	    (spec->peer_pid && (pid_t)spec->peer_pid == pid))
		return false;
	if (spec->name[0] &&
	    (!client || strncmp(spec->name, client->name, sizeof(spec->name)) != 0))
		return false;
	/* A PID or a QP that was known before the command started lies outside it. */
	return !spec->scope || spec->pid || spec->qpn ||
	       (client && is_in_scope(client, spec->scope));
}

static void publish_client(struct client *client)
{
	struct shm_fault_client *shm = fault_client(client_fabric(client), client->id);
	uint64_t subject_of = 0, peer_of = 0;
	struct fault *fault;

	TAILQ_FOREACH(fault, &faults, link) {
		if (is_subject(&fault->spec, client_pid(client), client))
			subject_of |= bit_of(fault);
		if (fault->spec.peer_pid && (pid_t)fault->spec.peer_pid == client_pid(client))
			peer_of |= bit_of(fault);
	}
	shm->subject_of = subject_of;
	shm->peer_of = peer_of;
}

static void set_active(struct fault *fault, bool on)
{
	struct shm_fabric *fabric = fault->port->device->view->fabric;
	uint32_t type = fault->spec.type;
	uint64_t any = 0;

	fault->active = on;
	active[type] = on ? active[type] | bit_of(fault) : active[type] & ~bit_of(fault);
	fabric->faults.active[type] = active[type];
	for (unsigned int i = 0; i < FAULT_TYPES; i++)
		any |= active[i];
	if (any)
		fabric->slowpath_reasons |= SLOWPATH_FAULTS;
	else
		fabric->slowpath_reasons &= ~SLOWPATH_FAULTS;

	if (type == FAULT_PORT_DOWN) {
		fault_port(fabric, fault->port->shm)->silenced_by ^= bit_of(fault);
		outage_set_port(fault->port, on);
	} else if (type == FAULT_DEVICE_REMOVAL)
		outage_set_device(fault->port->device, on);
}

static void end(struct fault *fault)
{
	loop_timer_cancel(&fault->timer);
	/* It must not hit an id that is bound after the device's return. */
	if (fault->active && fault->spec.type == FAULT_DEVICE_REMOVAL)
		port_dispatch_event(&fault->strike.event);
	if (fault->active)
		set_active(fault, false);
	shm_of(fault)->id = 0;
	fault->id = 0;
	TAILQ_REMOVE(&faults, fault, link);
}

/* Not its owner, since an XRC target has none. NULL if that context, or @qp, is gone. */
static struct client *maker_of(const struct qp *qp)
{
	return qp ? client_find(qp->shm->client) : NULL;
}

/* To whoever has added it, if they are waiting. */
static void send_result(struct fault *fault)
{
	if (fault->result.id || fault->result.count)
		deferred_reply_send(&fault->reply, &fault->result, sizeof(fault->result), -1);
	else
		deferred_reply_refuse(&fault->reply, ENOENT, "%s",
				      fault->spec.type == FAULT_QP_ERROR ?
					      "no QP matches that is between INIT and SQE" :
					      "no id of the connection manager is bound there");
}

static void strike_object(struct walk *walk, struct object *object)
{
	struct fault *fault = container_of(walk, struct fault, strike.walk);
	struct client *client;

	if (fault->spec.type == FAULT_DEVICE_REMOVAL) {
		if (object->device == fault->port->device)
			outage_remove(object);
		return;
	}
	if (fault->spec.qpn && fault->spec.qpn != object->id)
		return;
	client = maker_of(to_qp(object));
	if (is_subject(&fault->spec, client ? client_pid(client) : 0, client))
		fault->result.count += qp_fail(to_qp(object), fault->strike.why, true);
}

static bool strike_step(struct job *job)
{
	struct fault *fault = container_of(job, struct fault, strike.job);

	/* Before the flushes, so that a program which meets one can learn the cause. */
	return (fault->strike.event.port && port_event_step(&fault->strike.event)) ||
	       walk_step(&fault->strike.walk);
}

static void strike_done(struct job *job)
{
	struct fault *fault = container_of(job, struct fault, strike.job);

	if (fault->spec.type == FAULT_ADDR_CHANGE)
		fault->result.count = fault->strike.event.num_ids;
	send_result(fault);
}

static void strike(struct fault *fault, uint32_t tables)
{
	fault->strike.job = (struct job){ .step = strike_step, .done = strike_done };
	fault->strike.walk = (struct walk){ .tables = tables, .visit = strike_object };
	if (tables)
		walk_begin(&fault->strike.walk, NULL);
	job_start(&fault->strike.job);
}

static void start(struct fault *fault)
{
	umbra_log(UMBRA_LOG_INFO, "fault %u: %s", fault->id, fault_text(&fault->spec).text);
	snprintf(fault->strike.why, sizeof(fault->strike.why), "fault %u was injected", fault->id);
	if (fault_is_event(fault->spec.type)) {
		end(fault);
	} else {
		set_active(fault, true);
		if (fault->spec.duration_us)
			loop_timer_set(&fault->timer, umbra_now() + fault->spec.duration_us * 1000);
	}
	fault->result.id = fault->id;

	switch (fault->spec.type) {
	case FAULT_QP_ERROR:
		strike(fault, WALK_TABLE(SHM_QP));
		break;
	case FAULT_DEVICE_REMOVAL:
		fault->strike.event =
			(struct port_event){ PORT_EVENT_DEVICE_REMOVED, .port = fault->port };
		strike(fault, WALK_TABLE(SHM_QP) | WALK_TABLE(SHM_CQ));
		/* The contexts' handler is the first, so it has run. */
		shm_of(fault)->hits = fault->strike.event.num_contexts;
		break;
	case FAULT_ADDR_CHANGE:
		fault->strike.event = (struct port_event){ PORT_EVENT_ADDR_CHANGE, fault->port,
							   .ifindex = (int)fault->spec.ifindex };
		strike(fault, 0);
		break;
	default:
		send_result(fault);
	}
}

static void time_is_up(struct loop_timer *timer)
{
	struct fault *fault = container_of(timer, struct fault, timer);

	if (fault->active)
		end(fault);
	else
		start(fault);
}

/* Slots go round, so that a process which is late to count a match counts for no new rule. */
static struct fault *free_slot(void)
{
	static unsigned int next;

	for (unsigned int i = 0; i < MAX_FAULTS; i++) {
		struct fault *fault = &slots[next++ % MAX_FAULTS];

		if (!fault->id && !fault->strike.job.queued)
			return fault;
	}
	return NULL;
}

static void publish(struct fault *fault)
{
	struct shm_fault *shm = shm_of(fault);
	struct client *client;

	shm->spec = fault->spec;
	shm->matched = 0;
	shm->hits = 0;
	shm->id = fault->id;
	TAILQ_FOREACH(client, &clients, link)
		publish_client(client);
}

int faults_add(struct request *req)
{
	const struct fault_spec *spec = req->in;
	struct client *client = req->conn->data; /* NULL for the tool */
	struct fault_id *reply = req->out;
	static uint32_t last_id;
	struct fault_text why;
	struct fault *fault;

	if (!fault_check(spec, &why))
		return request_refuse(req, EINVAL, "%.255s", why.text);
	if (spec->scope && !find_scope(spec->scope))
		return request_refuse(req, ESRCH, "the command has ended");
	fault = free_slot();
	if (!fault)
		return request_refuse(req, ENOSPC, "the fabric has its limit of %u faults",
				      MAX_FAULTS);

	last_id = last_id % UINT32_MAX + 1;
	*fault = (struct fault){
		.id = last_id,
		.spec = *spec,
		.owner = client,
		.port = (client ? client->device : device_default())->ports,
		.timer.expired = time_is_up,
	};
	TAILQ_INSERT_TAIL(&faults, fault, link);
	publish(fault);

	if (spec->after_us) {
		loop_timer_set(&fault->timer, umbra_now() + spec->after_us * 1000);
		reply->id = fault->id;
	} else {
		request_defer(req, &fault->reply);
		start(fault);
	}
	return 0;
}

int faults_remove(struct request *req)
{
	const struct fault_choice *choice = req->in;
	struct fault *fault, *next;

	TAILQ_FOREACH_SAFE(fault, &faults, link, next) {
		if (fault->id == choice->id) {
			end(fault);
			return 0;
		}
		if (!choice->id &&
		    (!choice->type || (fault->spec.type == choice->type && fault->active)))
			end(fault);
	}
	return choice->id ? request_refuse(req, ENOENT, "there is no fault %u", choice->id) : 0;
}

int faults_list(struct request *req)
{
	struct fault_list *list = req->out;
	struct fault *fault;

	TAILQ_FOREACH(fault, &faults, link)
		list->entries[list->count++] = (struct fault_list_entry){
			.id = fault->id,
			.type = fault->spec.type,
			.active = fault->active,
			.matched = shm_of(fault)->matched,
			.hits = shm_of(fault)->hits,
		};
	return 0;
}

void faults_show(struct json_object *rows)
{
	struct fault *fault;

	TAILQ_FOREACH(fault, &faults, link) {
		struct json_object *row = json_object_new_object();

		if (!row)
			return;
		row_put_number(row, "id", fault->id);
		row_put_text(row, "state", fault->active ? "active" : "waiting");
		row_put_text(row, "owner",
			     fault->owner      ? "context" :
			     fault->spec.scope ? "run" :
						 "fabric");
		row_put_number(row, "matched", shm_of(fault)->matched);
		row_put_number(row, "hits", shm_of(fault)->hits);
		row_put_text(row, "rule", fault_text(&fault->spec).text);
		row_append(rows, row);
	}
}

static void scope_ended(struct loop_watch *watch, uint32_t events)
{
	struct scope *scope = container_of(watch, struct scope, process);
	struct fault *fault, *next;

	TAILQ_FOREACH_SAFE(fault, &faults, link, next)
		if (fault->spec.scope == scope->id)
			end(fault);
	LIST_REMOVE(scope, link);
	loop_close(watch);
	free(scope);
}

int faults_open_scope(struct request *req)
{
	const struct fault_id *outer = req->in;
	struct fault_id *reply = req->out;
	struct scope *scope = malloc(sizeof(*scope));
	static uint32_t last_id;
	int err;

	if (!scope)
		return request_refuse(req, ENOMEM, "the daemon has no memory for faults");
	/* A program may still carry the number that an earlier daemon gave it. */
	if (!last_id && getrandom(&last_id, sizeof(last_id), 0) < 0)
		last_id = getpid();
	last_id = last_id % UINT32_MAX + 1;
	*scope = (struct scope){
		.process = { req->in_fds[0], scope_ended },
		.id = last_id,
		.outer = find_scope(outer->id) ? outer->id : 0,
	};
	err = loop_add(&scope->process, EPOLLIN);
	if (err) {
		free(scope);
		return request_refuse(req, err, "cannot follow the process: %s", strerror(err));
	}
	req->in_fds[0] = -1;
	LIST_INSERT_HEAD(&scopes, scope, link);
	reply->id = scope->id;
	return 0;
}

void faults_client_opened(struct client *client)
{
	fault_client(client_fabric(client), client->id)->removed = 0;
	publish_client(client);
}

void faults_client_closed(struct client *client)
{
	struct fault *fault, *next;

	TAILQ_FOREACH_SAFE(fault, &faults, link, next)
		if (fault->owner == client)
			end(fault);
}

static struct client *client_of_process(pid_t pid)
{
	struct client *client;

	TAILQ_FOREACH(client, &clients, link)
		if (client_pid(client) == pid)
			break;
	return client;
}

static bool parts(const struct fault_spec *spec, struct fault_end subject, struct fault_end peer)
{
	if (spec->peer_pid ?
		    (pid_t)spec->peer_pid != peer.pid || !subject.pid :
		    !peer.gid || memcmp(spec->peer_gid, peer.gid, sizeof(spec->peer_gid)) != 0)
		return false;
	return is_subject(spec, subject.pid, client_of_process(subject.pid));
}

static struct shm_port *port_of_end(struct shm_fabric *fabric, struct fault_end end)
{
	union ibv_gid gid;

	if (end.port || !end.gid)
		return end.port ? end.port->shm : NULL;
	memcpy(gid.raw, end.gid, sizeof(gid.raw));
	return port_with_gid(fabric, gid);
}

/* Sets @cause to the fault that has cut the way, or to NULL. */
static bool is_cut(struct fault_end a, struct fault_end b, struct fault **cause)
{
	struct shm_fabric *fabric = device_default()->view->fabric;
	struct shm_port *dead;
	uint64_t rules;

	*cause = NULL;
	if (!fabric->slowpath_reasons)
		return false;
	dead = way_dead_end(fabric, port_of_end(fabric, a), port_of_end(fabric, b));
	if (dead) {
		rules = fault_port(fabric, dead)->silenced_by;
		*cause = rules ? &slots[__builtin_ctzll(rules)] : NULL;
		return true;
	}
	for (rules = active[FAULT_PARTITION]; rules && !*cause; rules &= rules - 1) {
		struct fault *fault = &slots[__builtin_ctzll(rules)];

		if (parts(&fault->spec, a, b) || parts(&fault->spec, b, a))
			*cause = fault;
	}
	return *cause;
}

bool faults_cut(struct fault_end a, struct fault_end b)
{
	struct fault *fault;
	bool cut = is_cut(a, b, &fault);

	if (fault && fault->id) {
		shm_of(fault)->matched++;
		shm_of(fault)->hits++;
	}
	return cut;
}

/* The rules that take in every process. */
static uint64_t general_rules(void)
{
	struct fault *fault;
	uint64_t rules = 0;

	TAILQ_FOREACH(fault, &faults, link)
		if (!fault->spec.pid && !fault->spec.name[0] && !fault->spec.scope)
			rules |= bit_of(fault);
	return rules;
}

static struct fault_end end_of(const struct port *port, const struct client *client)
{
	return (struct fault_end){ .pid = client ? client_pid(client) : 0, .port = port };
}

uint32_t faults_blame(uint32_t qpn, const union ibv_gid *remote)
{
	struct qp *qp = qp_find(qpn);
	struct fault *fault;

	is_cut(end_of(qp ? qp_port(qp) : NULL, maker_of(qp)),
	       (struct fault_end){ .gid = remote->raw }, &fault);
	return fault ? fault->id : 0;
}

bool faults_lose_packet(const struct port *port, uint32_t qpn, const union ibv_gid *remote)
{
	struct shm_fabric *fabric = port->device->view->fabric;
	struct fault_spec spec;
	struct client *client;

	if (TAILQ_EMPTY(&faults))
		return port_is_cut_off(fabric, port->shm);
	client = maker_of(qp_find(qpn));
	return port->device->removals ||
	       faults_cut(end_of(port, client), (struct fault_end){ .gid = remote->raw }) ||
	       fault_draw(fabric, FAULT_DROP_PACKETS,
			  client ? fault_client(fabric, client->id)->subject_of : general_rules(),
			  qpn, &spec);
}
