// SPDX-License-Identifier: MIT
#include "cli/rates.h"

#include <json.h>

#include "cli/cli.h"
#include "cli/show.h"
#include "device/util.h"

/* Of a QP's row, those that add up to its process's. */
static const char *const summed[] = { "tx_msgs/s", "tx_bytes/s", "rx_msgs/s", "rx_bytes/s",
				      "sends",	   "errors",	 "drops" };

uint64_t row_number(struct json_object *row, const char *name)
{
	return json_object_get_uint64(json_object_object_get(row, name));
}

static void put_number(struct json_object *row, const char *name, uint64_t value)
{
	json_object_object_add(row, name, json_object_new_uint64(value));
}

static void copy_member(struct json_object *to, struct json_object *from, const char *name)
{
	json_object_object_add(to, name, json_object_get(json_object_object_get(from, name)));
}

/* The row of @table that @row's member @name stands for, or NULL. */
static struct json_object *look_up(struct json_object *table, struct json_object *row,
				   const char *name)
{
	const char *key = json_object_get_string(json_object_object_get(row, name));

	return key ? json_object_object_get(table, key) : NULL;
}

static struct json_object *fetch_by(enum umbra_table which, const char *name)
{
	struct json_object *table, *rows = show_fetch(which);

	if (!rows)
		return NULL;
	table = cli_must(json_object_new_object());
	for (size_t i = 0; i < json_object_array_length(rows); i++) {
		struct json_object *row = json_object_array_get_idx(rows, i);
		const char *key = json_object_get_string(json_object_object_get(row, name));

		if (key)
			json_object_object_add(table, key, json_object_get(row));
	}
	json_object_put(rows);
	return table;
}

bool sample_take(struct sample *sample)
{
	sample->time = umbra_now();
	sample->qps = fetch_by(UMBRA_TABLE_QP, "qpn");
	sample->cqs = sample->qps ? fetch_by(UMBRA_TABLE_CQ, "cqn") : NULL;
	sample->clients = sample->cqs ? fetch_by(UMBRA_TABLE_CLIENTS, "client") : NULL;
	if (!sample->clients)
		sample_free(sample);
	return sample->clients;
}

void sample_free(struct sample *sample)
{
	json_object_put(sample->qps);
	json_object_put(sample->cqs);
	json_object_put(sample->clients);
	*sample = (struct sample){ 0 };
}

/* A QP that is new, or has been reset, has counted from zero. */
static uint64_t rate(const struct sample *before, const struct sample *after,
		     struct json_object *qp, const char *name)
{
	uint64_t then = row_number(look_up(before->qps, qp, "qpn"), name);
	uint64_t now = row_number(qp, name);
	double seconds = (double)(after->time - before->time) / NSEC_PER_SEC;

	return (uint64_t)((double)(now >= then ? now - then : now) / seconds + 0.5);
}

/* What arrives is not counted, to spare the data path: it is what a local peer has sent. */
static void put_arrivals(struct json_object *row, const struct sample *before,
			 const struct sample *after, struct json_object *qp)
{
	struct json_object *peer = look_up(after->qps, qp, "dest_qpn");

	if (peer && row_number(peer, "dest_qpn") == row_number(qp, "qpn")) {
		put_number(row, "rx_msgs/s", rate(before, after, peer, "messages"));
		put_number(row, "rx_bytes/s", rate(before, after, peer, "bytes"));
	} else {
		put_number(row, "rx_msgs/s", rate(before, after, qp, "received"));
		json_object_object_add(row, "rx_bytes/s", NULL);
	}
}

static struct json_object *qp_row(const struct sample *before, const struct sample *after,
				  struct json_object *qp)
{
	struct json_object *send_cq = look_up(after->cqs, qp, "send_cq");
	struct json_object *recv_cq = look_up(after->cqs, qp, "recv_cq");
	struct json_object *row = cli_must(json_object_new_object());

	copy_member(row, qp, "pid");
	copy_member(row, qp, "qpn");
	copy_member(row, qp, "type");
	copy_member(row, qp, "state");
	put_number(row, "tx_msgs/s", rate(before, after, qp, "messages"));
	put_number(row, "tx_bytes/s", rate(before, after, qp, "bytes"));
	put_arrivals(row, before, after, qp);
	copy_member(row, qp, "sends");
	copy_member(row, qp, "recvs");
	put_number(row, "cqes",
		   row_number(send_cq, "pending") +
			   (recv_cq != send_cq ? row_number(recv_cq, "pending") : 0));
	copy_member(row, qp, "errors");
	copy_member(row, qp, "drops");
	copy_member(row, qp, "waiting");
	return row;
}

static int busiest_first(const void *a, const void *b)
{
	struct json_object *first = *(struct json_object *const *)a;
	struct json_object *second = *(struct json_object *const *)b;
	int order = umbra_compare(row_number(second, "tx_msgs/s") + row_number(second, "rx_msgs/s"),
				  row_number(first, "tx_msgs/s") + row_number(first, "rx_msgs/s"));

	if (!order)
		order = umbra_compare(row_number(first, "pid"), row_number(second, "pid"));
	return order ? order : umbra_compare(row_number(first, "qpn"), row_number(second, "qpn"));
}

struct json_object *rates_of_qps(const struct sample *before, const struct sample *after)
{
	struct json_object *rows = cli_must(json_object_new_array());
	struct json_object_iter qp;

	json_object_object_foreachC(after->qps, qp)
		json_object_array_add(rows, qp_row(before, after, qp.val));
	json_object_array_sort(rows, busiest_first);
	return rows;
}

static struct json_object *process_row(struct json_object *client)
{
	struct json_object *row = cli_must(json_object_new_object());

	copy_member(row, client, "pid");
	copy_member(row, client, "command");
	put_number(row, "qps", 0);
	for (size_t i = 0; i < ARRAY_SIZE(summed); i++)
		put_number(row, summed[i], 0);
	return row;
}

static void add_qp(struct json_object *process, struct json_object *qp)
{
	put_number(process, "qps", row_number(process, "qps") + 1);
	for (size_t i = 0; i < ARRAY_SIZE(summed); i++)
		put_number(process, summed[i],
			   row_number(process, summed[i]) + row_number(qp, summed[i]));
}

struct json_object *rates_of_processes(const struct sample *after, struct json_object *qps)
{
	struct json_object *by_pid = cli_must(json_object_new_object());
	struct json_object *rows = cli_must(json_object_new_array());
	struct json_object_iter client;

	json_object_object_foreachC(after->clients, client)
	{
		const char *pid = json_object_get_string(json_object_object_get(client.val, "pid"));
		struct json_object *row;

		if (!pid || json_object_object_get(by_pid, pid))
			continue;
		row = process_row(client.val);
		json_object_object_add(by_pid, pid, json_object_get(row));
		json_object_array_add(rows, row);
	}
	for (size_t i = 0; i < json_object_array_length(qps); i++) {
		struct json_object *qp = json_object_array_get_idx(qps, i);
		struct json_object *process = look_up(by_pid, qp, "pid");

		if (process)
			add_qp(process, qp);
	}
	json_object_put(by_pid);
	json_object_array_sort(rows, busiest_first);
	return rows;
}
