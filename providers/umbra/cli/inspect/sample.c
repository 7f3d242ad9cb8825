// SPDX-License-Identifier: MIT
#include "cli/inspect/sample.h"

#include <json.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "cli/common/cli.h"
#include "cli/inspect/fetch.h"

struct cq_sample {
	uint32_t cqn;
	uint32_t pending;
};

/* A sample that is being taken. */
struct sampling {
	struct sample *sample;
	struct cq_sample *cqs;
	size_t num_cqs;
};

uint64_t row_number(struct json_object *row, const char *name)
{
	return json_object_get_uint64(json_object_object_get(row, name));
}

static void copy_name(char *to, size_t size, struct json_object *row, const char *name)
{
	const char *text = json_object_get_string(json_object_object_get(row, name));

	snprintf(to, size, "%s", text ? text : "");
}

/* Makes room for one more element in an array of @count, by doubling it. */
static void *grow(void *array, size_t count, size_t size)
{
	return count & (count - 1) ? array :
				     cli_must(reallocarray(array, count ? 2 * count : 1, size));
}

/* For either kind of sample, as each starts with its number. */
static int compare_numbers(const void *a, const void *b)
{
	return umbra_compare(*(const uint32_t *)a, *(const uint32_t *)b);
}

static int compare_qps(const void *a, const void *b)
{
	const struct qp_sample *first = a, *second = b;
	int order = compare_numbers(a, b);

	return order ? order : umbra_compare(first->row, second->row);
}

static void *find(const void *array, size_t count, size_t size, uint32_t number)
{
	return count ? bsearch(&number, array, count, size, compare_numbers) : NULL;
}

const struct qp_sample *sample_find_qp(const struct sample *sample, uint32_t qpn)
{
	return find(sample->qps, sample->num_qps, sizeof(*sample->qps), qpn);
}

static uint32_t pending_in(const struct sampling *sampling, uint32_t cqn)
{
	const struct cq_sample *cq = find(sampling->cqs, sampling->num_cqs, sizeof(*cq), cqn);

	return cq ? cq->pending : 0;
}

static void add_cq(struct sampling *sampling, struct json_object *row)
{
	sampling->cqs = grow(sampling->cqs, sampling->num_cqs, sizeof(*sampling->cqs));
	sampling->cqs[sampling->num_cqs++] =
		(struct cq_sample){ row_number(row, "cqn"), row_number(row, "pending") };
}

static void add_qp(struct sampling *sampling, struct json_object *row)
{
	uint32_t send_cq = row_number(row, "send_cq"), recv_cq = row_number(row, "recv_cq");
	struct sample *sample = sampling->sample;
	struct qp_sample qp = {
		.qpn = row_number(row, "qpn"),
		.dest_qpn = row_number(row, "dest_qpn"),
		.pid = row_number(row, "pid"),
		.host = row_number(row, "host"),
		.sends = row_number(row, "sends"),
		.recvs = row_number(row, "recvs"),
		.received = row_number(row, "received"),
		.cqes = pending_in(sampling, send_cq) +
			(recv_cq != send_cq ? pending_in(sampling, recv_cq) : 0),
		.row = sample->num_qps,
		.messages = row_number(row, "messages"),
		.bytes = row_number(row, "bytes"),
		.errors = row_number(row, "errors"),
		.drops = row_number(row, "drops"),
	};

	copy_name(qp.device, sizeof(qp.device), row, "device");
	copy_name(qp.type, sizeof(qp.type), row, "type");
	copy_name(qp.state, sizeof(qp.state), row, "state");
	copy_name(qp.waiting, sizeof(qp.waiting), row, "waiting");
	sample->qps = grow(sample->qps, sample->num_qps, sizeof(qp));
	sample->qps[sample->num_qps++] = qp;
}

static void add_client(struct sampling *sampling, struct json_object *row)
{
	json_object_array_add(sampling->sample->clients, json_object_get(row));
}

static bool fetch(struct sampling *sampling, enum umbra_table table,
		  void (*add)(struct sampling *sampling, struct json_object *row))
{
	struct json_object *row;
	struct rows rows;

	if (!show_fetch(table, &rows))
		return false;
	for (size_t i = 0; (row = rows.get(rows.source, i)); i++) {
		add(sampling, row);
		json_object_put(row);
	}
	show_release(&rows);
	return true;
}

/* An XRC target has a row for each context that has it open, of which the last counts. */
static void sort_qps(struct sample *sample)
{
	struct qp_sample *qps = sample->qps;
	size_t count = 0;

	if (!qps)
		return;
	qsort(qps, sample->num_qps, sizeof(*qps), compare_qps);
	for (size_t i = 0; i < sample->num_qps; i++)
		if (i + 1 == sample->num_qps || qps[i].qpn != qps[i + 1].qpn)
			qps[count++] = qps[i];
	sample->num_qps = count;
}

bool sample_take(struct sample *sample)
{
	struct sampling sampling = { .sample = sample };
	bool ok;

	*sample = (struct sample){ .clients = cli_must(json_object_new_array()) };
	ok = fetch(&sampling, UMBRA_TABLE_CQ, add_cq);
	if (sampling.cqs)
		qsort(sampling.cqs, sampling.num_cqs, sizeof(*sampling.cqs), compare_numbers);
	sample->time = umbra_now();
	ok = ok && fetch(&sampling, UMBRA_TABLE_QP, add_qp) &&
	     fetch(&sampling, UMBRA_TABLE_CLIENTS, add_client);
	sort_qps(sample);
	free(sampling.cqs);
	return ok;
}

void sample_free(struct sample *sample)
{
	free(sample->qps);
	json_object_put(sample->clients);
	*sample = (struct sample){ 0 };
}
