// SPDX-License-Identifier: MIT
#include "umbrad/port/counters.h"

#include <stdlib.h>

#include "umbrad/objects/qp.h"
#include "umbrad/port/counter_files.h"

/* A sum over the QPs that is under way. */
struct tally {
	/* For each port: what it had at the beginning, and the QPs that have been visited. */
	struct port_counters sums[UMBRA_MAX_PORTS];
	struct walk walk;
	LIST_ENTRY(tally) link;
};

static LIST_HEAD(, tally) tallies;

static void add_traffic(struct port_counters *sum, uint64_t bytes, uint64_t packets)
{
	sum->values[COUNTER_XMIT_DATA] += bytes;
	sum->values[COUNTER_RCV_DATA] += bytes;
	sum->values[COUNTER_XMIT_PACKETS] += packets;
	sum->values[COUNTER_RCV_PACKETS] += packets;
}

static void add_qp(struct port_counters *sum, struct shm_qp *qp)
{
	uint64_t starved = qp->sq.starved;

	sum->messages += qp->sq.messages;
	sum->bytes += qp->sq.bytes;
	add_traffic(sum, qp->sq.bytes, qp->sq.messages + qp->sq.extra_packets);
	sum->values[COUNTER_OUT_OF_BUFFER] += starved;
	sum->values[COUNTER_XMIT_DISCARDS] += qp->sq.drops - starved;
	sum->values[COUNTER_REQ_ERRORS] += qp->send_failure.count;
	sum->values[COUNTER_RESP_ERRORS] += qp->recv_failure.count;
}

void counters_retire_qp(struct qp *qp)
{
	struct port *port = qp_port(qp);
	struct tally *tally;

	add_qp(&port->counters, qp->shm);
	LIST_FOREACH(tally, &tallies, link)
		if (walk_awaits(&tally->walk, &qp->object))
			add_qp(&tally->sums[port->index], qp->shm);
}

void counters_discount(uint32_t qpn, uint64_t bytes, uint32_t packets)
{
	struct qp *qp = qp_find(qpn);
	struct tally *tally;

	if (!qp)
		return;
	add_traffic(&qp_port(qp)->counters, -bytes, -(uint64_t)packets);
	LIST_FOREACH(tally, &tallies, link)
		if (walk_awaits(&tally->walk, &qp->object))
			add_traffic(&tally->sums[qp_port(qp)->index], -bytes, -(uint64_t)packets);
}

static void tally_qp(struct walk *walk, struct object *object)
{
	struct qp *qp = to_qp(object);

	add_qp(&container_of(walk, struct tally, walk)->sums[qp_port(qp)->index], qp->shm);
}

static void tally_begin(struct tally *tally)
{
	struct port *port;

	TAILQ_FOREACH(port, &all_ports, link)
		tally->sums[port->index] = port->counters;
	tally->walk = (struct walk){ .tables = WALK_TABLE(SHM_QP), .visit = tally_qp };
	walk_begin(&tally->walk, NULL);
	LIST_INSERT_HEAD(&tallies, tally, link);
}

static void tally_end(struct tally *tally)
{
	walk_end(&tally->walk);
	LIST_REMOVE(tally, link);
}

static void tally_end_in_files(struct tally *tally)
{
	struct port *port;

	tally_end(tally);
	TAILQ_FOREACH(port, &all_ports, link)
		counter_files_write(port, tally->sums[port->index].values);
}

void counters_flush(void)
{
	struct tally tally;

	tally_begin(&tally);
	while (walk_step(&tally.walk))
		continue;
	tally_end_in_files(&tally);
}

struct update {
	struct job job;
	struct tally tally;
	struct deferred_reply reply;
};

static bool update_step(struct job *job)
{
	return walk_step(&container_of(job, struct update, job)->tally.walk);
}

static void update_done(struct job *job)
{
	struct update *update = container_of(job, struct update, job);

	tally_end_in_files(&update->tally);
	deferred_reply_send(&update->reply, NULL, 0, -1);
	free(update);
}

int counters_update_files(struct request *req)
{
	struct update *update = malloc(sizeof(*update));

	if (!update)
		return request_refuse(req, ENOMEM, "the daemon has no memory to add up counters");
	update->job = (struct job){ .step = update_step, .done = update_done };
	tally_begin(&update->tally);
	request_defer(req, &update->reply);
	job_start(&update->job);
	return 0;
}

static void readers_served(struct job *job);

/* For readers who wait in open(). One that comes while it is under way shares its result. */
static struct update for_readers = { .job = { .step = update_step, .done = readers_served } };

static void readers_served(struct job *job)
{
	tally_end_in_files(&for_readers.tally);
}

static void serve_readers(void)
{
	if (for_readers.job.queued)
		return;
	tally_begin(&for_readers.tally);
	job_start(&for_readers.job);
}

static void agents_served(struct job *job);

/* For management agents. One that comes while it is under way waits for the next. */
static struct update for_agents = { .job = { .step = update_step, .done = agents_served } };
static TAILQ_HEAD(, counter_reader) waiting = TAILQ_HEAD_INITIALIZER(waiting),
				    being_served = TAILQ_HEAD_INITIALIZER(being_served);

static void serve_agents(void)
{
	if (TAILQ_EMPTY(&waiting) || !TAILQ_EMPTY(&being_served))
		return;
	TAILQ_CONCAT(&being_served, &waiting, link);
	tally_begin(&for_agents.tally);
	job_start(&for_agents.job);
}

static void agents_served(struct job *job)
{
	struct counter_reader *reader;

	tally_end(&for_agents.tally);
	while ((reader = TAILQ_FIRST(&being_served))) {
		const uint64_t *sums = for_agents.tally.sums[reader->port->index].values;
		uint64_t values[PORT_COUNTERS];

		for (unsigned int i = 0; i < PORT_COUNTERS; i++)
			values[i] = counter_file_value(reader->port, i, sums[i]);
		TAILQ_REMOVE(&being_served, reader, link);
		reader->done(reader, values);
	}
	serve_agents();
}

void counters_read(struct counter_reader *reader)
{
	TAILQ_INSERT_TAIL(&waiting, reader, link);
	serve_agents();
}

int counters_init(void)
{
	return counter_files_init(serve_readers);
}

struct port_listing {
	struct listing listing;
	struct tally tally;
};

static struct tally *tally_of(struct listing *listing)
{
	return &container_of(listing, struct port_listing, listing)->tally;
}

static void begin_port(struct listing *listing)
{
	tally_begin(tally_of(listing));
}

static bool step_port(struct listing *listing)
{
	struct tally *tally = tally_of(listing);
	struct port *port;

	if (walk_step(&tally->walk))
		return true;
	TAILQ_FOREACH(port, &all_ports, link) {
		struct json_object *row = json_object_new_object();

		if (!row)
			break;
		row_put_number(row, "port", port->num);
		row_put_number(row, "messages", tally->sums[port->index].messages);
		row_put_number(row, "bytes", tally->sums[port->index].bytes);
		row_append(listing->rows, row);
	}
	return false;
}

static void end_port(struct listing *listing)
{
	tally_end(tally_of(listing));
}

const struct listing_table port_table = {
	.size = sizeof(struct port_listing),
	.begin = begin_port,
	.step = step_port,
	.end = end_port,
};
