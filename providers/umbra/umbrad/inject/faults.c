// SPDX-License-Identifier: MIT
#include "umbrad/inject/faults.h"

#include <bsd/sys/queue.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/random.h>

#include "engine/fault.h"
#include "umbrad/inject/place.h"
#include "umbrad/inject/strike.h"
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
	struct loop_timer timer; /* starts it, and then ends it */
	struct strike strike; /* keeps the slot while it is busy */
	char why[48];
	struct fault_id result;
	struct deferred_reply reply;
	TAILQ_ENTRY(fault) link;
};

/* A caller who has ended faults, and waits until their ports are back. */
struct clearer {
	struct deferred_reply reply;
	LIST_ENTRY(clearer) link;
};

static struct fault slots[MAX_FAULTS];
static TAILQ_HEAD(, fault) faults = TAILQ_HEAD_INITIALIZER(faults);
static LIST_HEAD(, scope) scopes;
static LIST_HEAD(, clearer) clearers;

/* For each type, a bit for each slot that is active. */
static uint64_t active[FAULT_TYPES];

static struct shm_fabric *the_fabric(void)
{
	return device_default()->view->fabric;
}

static uint64_t bit_of(const struct fault *fault)
{
	return UINT64_C(1) << (fault - slots);
}

static struct shm_fault *shm_of(const struct fault *fault)
{
	return &the_fabric()->faults.rules[fault - slots];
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
		/* A registration goes no way, by which the engine could tell. */
		if (fault->spec.type == FAULT_FAIL_REG &&
		    !place_has(&fault->spec.place, client->device->ports))
			continue;
		if (is_subject(&fault->spec, client_pid(client), client))
			subject_of |= bit_of(fault);
		if (fault->spec.peer_pid && (pid_t)fault->spec.peer_pid == client_pid(client))
			peer_of |= bit_of(fault);
	}
	shm->subject_of = subject_of;
	shm->peer_of = peer_of;
}

/* What was booked at another rate holds up nothing more. */
static void free_links(const struct fault_place *place)
{
	unsigned int cursor = 0;
	struct port *port;

	while ((port = place_next(place, &cursor))) {
		struct shm_fault_port *shm = fault_port(the_fabric(), port->shm);

		shm->busy_until[0] = shm->busy_until[1] = 0;
	}
}

static void set_active(struct fault *fault, bool on)
{
	struct shm_fabric *fabric = the_fabric();
	uint32_t type = fault->spec.type;
	uint64_t any = 0;

	if (type == FAULT_BANDWIDTH)
		free_links(&fault->spec.place);
	fault->active = on;
	active[type] = on ? active[type] | bit_of(fault) : active[type] & ~bit_of(fault);
	fabric->faults.active[type] = active[type];
	/* An outage leaves the other ports their fast path. */
	for (unsigned int i = 0; i < FAULT_TYPES; i++)
		any |= fault_is_outage(i) ? 0 : active[i];
	if (any)
		fabric->slowpath_reasons |= SLOWPATH_FAULTS;
	else
		fabric->slowpath_reasons &= ~SLOWPATH_FAULTS;
}

static void end(struct fault *fault)
{
	bool was_active = fault->active;

	loop_timer_cancel(&fault->timer);
	if (was_active)
		set_active(fault, false);
	shm_of(fault)->id = 0;
	fault->id = 0;
	TAILQ_REMOVE(&faults, fault, link);
	if (was_active && fault_is_outage(fault->spec.type))
		strike_end(&fault->strike);
}

static bool ports_are_returning(void)
{
	for (struct fault *fault = slots; fault < slots + MAX_FAULTS; fault++)
		if (fault->strike.is_over && strike_is_busy(&fault->strike))
			return true;
	return false;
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

static void fail_qp(struct strike *strike, struct qp *qp)
{
	struct fault *fault = container_of(strike, struct fault, strike);
	struct client *client = maker_of(qp);

	if ((!fault->spec.qpn || fault->spec.qpn == qp->object.id) &&
	    is_subject(&fault->spec, client ? client_pid(client) : 0, client))
		fault->result.count += qp_fail(qp, fault->why, true);
}

static void strike_done(struct strike *strike)
{
	struct fault *fault = container_of(strike, struct fault, strike);
	struct clearer *clearer;

	if (fault->spec.type == FAULT_ADDR_CHANGE)
		fault->result.count = strike->num_ids;
	if (fault_removes_devices(fault->spec.type))
		shm_of(fault)->hits = strike->num_contexts;
	send_result(fault);

	while ((clearer = LIST_FIRST(&clearers)) && !ports_are_returning()) {
		LIST_REMOVE(clearer, link);
		deferred_reply_send(&clearer->reply, NULL, 0, -1);
		free(clearer);
	}
}

static void start(struct fault *fault)
{
	uint32_t type = fault->spec.type;

	umbra_log(UMBRA_LOG_INFO, "fault %u: %s", fault->id, fault_text(&fault->spec).text);
	snprintf(fault->why, sizeof(fault->why), "fault %u was injected", fault->id);
	if (fault_is_event(type)) {
		end(fault);
	} else {
		set_active(fault, true);
		if (fault->spec.duration_us)
			loop_timer_set(&fault->timer, umbra_now() + fault->spec.duration_us * 1000);
	}
	fault->result.id = fault->id;

	if (fault_is_event(type) || fault_is_outage(type))
		strike_begin(&fault->strike);
	else
		send_result(fault);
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

		if (!fault->id && !strike_is_busy(&fault->strike))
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
	place_publish(the_fabric(), &fault->spec, bit_of(fault));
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
	int err;

	if (!fault_check(spec, &why))
		return request_refuse(req, EINVAL, "%.255s", why.text);
	err = place_check(req, &spec->place, spec->peer_hosts);
	if (err)
		return err;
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
		.timer.expired = time_is_up,
		.strike = { &fault->spec, bit_of(fault), fail_qp, .done = strike_done },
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

static bool is_chosen(const struct fault *fault, const struct fault_choice *choice)
{
	if (choice->id)
		return fault->id == choice->id;
	return !choice->type || (fault->spec.type == choice->type && fault->active &&
				 place_overlap(&fault->spec.place, &choice->place));
}

/* A rule ends as a whole, and must not take with it more than was asked for. */
static int check_choice(struct request *req, const struct fault_choice *choice)
{
	bool found = false;
	struct fault *fault;

	TAILQ_FOREACH(fault, &faults, link) {
		const struct fault_place *place = &fault->spec.place;

		if (!is_chosen(fault, choice))
			continue;
		found = true;
		if (place_overlap(place, &choice->place) < place_size(place))
			return request_refuse(req, EBUSY,
					      "fault %u, '%.100s', holds other ports too; end it "
					      "with: umbra fault clear %u",
					      fault->id, fault_text(&fault->spec).text, fault->id);
	}
	if (choice->id && !found)
		return request_refuse(req, ENOENT, "there is no fault %u", choice->id);
	return 0;
}

int faults_remove(struct request *req)
{
	const struct fault_choice *choice = req->in;
	struct fault *fault, *next;
	struct clearer *clearer;
	int err = place_check(req, &choice->place, (struct host_range){ 0 });

	if (!err)
		err = check_choice(req, choice);
	if (err)
		return err;
	TAILQ_FOREACH_SAFE(fault, &faults, link, next)
		if (is_chosen(fault, choice))
			end(fault);

	/* Without memory the ports come back all the same, just after the reply. */
	clearer = ports_are_returning() ? malloc(sizeof(*clearer)) : NULL;
	if (clearer) {
		request_defer(req, &clearer->reply);
		LIST_INSERT_HEAD(&clearers, clearer, link);
	}
	return 0;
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

static bool is_peer(const struct fault_spec *spec, struct fault_end end)
{
	if (spec->peer_pid)
		return (pid_t)spec->peer_pid == end.pid;
	return !fault_has_peer(spec) ||
	       (end.gid && !memcmp(spec->peer_gid, end.gid, sizeof(spec->peer_gid)));
}

static bool parts(const struct fault_spec *spec, struct fault_end subject, struct fault_end peer)
{
	if (!is_peer(spec, peer) || (spec->peer_pid && !subject.pid))
		return false;
	return is_subject(spec, subject.pid, client_of_process(subject.pid));
}

/* Sets @cause to the fault that has cut the way, or to NULL. */
static bool is_cut(struct fault_end a, struct fault_end b, struct fault **cause)
{
	struct shm_fabric *fabric = the_fabric();
	struct shm_port *one = a.port ? a.port->shm : NULL, *other = b.port ? b.port->shm : NULL;
	struct shm_port *dead;
	uint64_t rules;

	*cause = NULL;
	if (!fabric->slowpath_reasons)
		return false;
	dead = way_dead_end(fabric, one, other);
	if (dead) {
		rules = fault_port(fabric, dead)->silenced_by;
		*cause = rules ? &slots[__builtin_ctzll(rules)] : NULL;
		return true;
	}
	rules = active[FAULT_PARTITION] & way_rules(fabric, one, other);
	for (; rules && !*cause; rules &= rules - 1) {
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

	if (fault && fault->id && !fault_removes_devices(fault->spec.type)) {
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
	uint64_t rules;

	if (TAILQ_EMPTY(&faults))
		return port_is_cut_off(fabric, port->shm);
	client = maker_of(qp_find(qpn));
	if (faults_cut(end_of(port, client), (struct fault_end){ .gid = remote->raw }))
		return true;
	rules = client ? fault_client(fabric, client->id)->subject_of : general_rules();
	return fault_draw(fabric, FAULT_DROP_PACKETS, rules & way_rules(fabric, port->shm, NULL),
			  qpn, &spec);
}
