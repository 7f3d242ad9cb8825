// SPDX-License-Identifier: MIT
#include "cli/inspect/rates.h"

#include <json.h>
#include <stdlib.h>

#include "base/util.h"
#include "cli/common/cli.h"

/* Of a QP's row, those that add up to its process's. */
static const char *const summed[] = { "tx_msgs/s", "tx_bytes/s", "rx_msgs/s", "rx_bytes/s",
				      "sends",	   "errors",	 "drops" };

/* For each second. */
struct qp_rates {
	const struct qp_sample *qp;
	uint64_t tx_msgs, tx_bytes, rx_msgs, rx_bytes;
	bool has_rx_bytes;
};

static void put_number(struct json_object *row, const char *name, uint64_t value)
{
	json_object_object_add(row, name, json_object_new_uint64(value));
}

static void put_text(struct json_object *row, const char *name, const char *value)
{
	json_object_object_add(row, name, json_object_new_string(value));
}

static void copy_member(struct json_object *to, struct json_object *from, const char *name)
{
	json_object_object_add(to, name, json_object_get(json_object_object_get(from, name)));
}

/* A QP that is new, or has been reset, has counted from zero. */
static uint64_t rate(uint64_t then, uint64_t now, double seconds)
{
	return (uint64_t)((double)(now >= then ? now - then : now) / seconds + 0.5);
}

static const struct qp_sample *earlier(const struct sample *before, const struct qp_sample *qp)
{
	static const struct qp_sample unused;
	const struct qp_sample *then = sample_find_qp(before, qp->qpn);

	return then ? then : &unused;
}

static struct qp_rates measure_qp(const struct sample *before, const struct sample *after,
				  const struct qp_sample *qp, double seconds)
{
	const struct qp_sample *peer = sample_find_qp(after, qp->dest_qpn);
	const struct qp_sample *then = earlier(before, qp);
	struct qp_rates rates = {
		.qp = qp,
		.tx_msgs = rate(then->messages, qp->messages, seconds),
		.tx_bytes = rate(then->bytes, qp->bytes, seconds),
		.rx_msgs = rate(then->received, qp->received, seconds),
	};

	/* What arrives is not counted, to spare the data path: it is what a local peer has sent. */
	if (peer && peer->dest_qpn == qp->qpn) {
		then = earlier(before, peer);
		rates.rx_msgs = rate(then->messages, peer->messages, seconds);
		rates.rx_bytes = rate(then->bytes, peer->bytes, seconds);
		rates.has_rx_bytes = true;
	}
	return rates;
}

static struct json_object *qp_row(const struct qp_rates *rates)
{
	struct json_object *row = cli_must(json_object_new_object());
	const struct qp_sample *qp = rates->qp;

	put_number(row, "pid", qp->pid);
	put_number(row, "host", qp->host);
	put_text(row, "device", qp->device);
	put_number(row, "qpn", qp->qpn);
	put_text(row, "type", qp->type);
	put_text(row, "state", qp->state);
	put_number(row, "tx_msgs/s", rates->tx_msgs);
	put_number(row, "tx_bytes/s", rates->tx_bytes);
	put_number(row, "rx_msgs/s", rates->rx_msgs);
	json_object_object_add(row, "rx_bytes/s",
			       rates->has_rx_bytes ? json_object_new_uint64(rates->rx_bytes) :
						     NULL);
	put_number(row, "sends", qp->sends);
	put_number(row, "recvs", qp->recvs);
	put_number(row, "cqes", qp->cqes);
	put_number(row, "errors", qp->errors);
	put_number(row, "drops", qp->drops);
	put_text(row, "waiting", qp->waiting);
	return row;
}

static struct json_object *get_qp_row(void *source, size_t index)
{
	const struct rates *rates = source;

	return index < rates->num_qps ? qp_row(&rates->qps[index]) : NULL;
}

struct rows rates_of_qps(struct rates *rates)
{
	return (struct rows){ get_qp_row, .source = rates };
}

static int busiest_qp_first(const void *a, const void *b)
{
	const struct qp_rates *first = a, *second = b;
	int order =
		umbra_compare(second->tx_msgs + second->rx_msgs, first->tx_msgs + first->rx_msgs);

	if (!order)
		order = umbra_compare(first->qp->pid, second->qp->pid);
	return order ? order : umbra_compare(first->qp->qpn, second->qp->qpn);
}

static int busiest_process_first(const void *a, const void *b)
{
	struct json_object *first = *(struct json_object *const *)a;
	struct json_object *second = *(struct json_object *const *)b;
	int order = umbra_compare(row_number(second, "tx_msgs/s") + row_number(second, "rx_msgs/s"),
				  row_number(first, "tx_msgs/s") + row_number(first, "rx_msgs/s"));

	return order ? order : umbra_compare(row_number(first, "pid"), row_number(second, "pid"));
}

static struct json_object *process_row(struct json_object *client)
{
	struct json_object *row = cli_must(json_object_new_object());

	copy_member(row, client, "pid");
	copy_member(row, client, "host");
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

static const char *pid_text(struct json_object *row)
{
	return json_object_get_string(json_object_object_get(row, "pid"));
}

static struct json_object *sum_by_process(const struct rates *rates, struct json_object *clients)
{
	struct json_object *by_pid = cli_must(json_object_new_object());
	struct json_object *rows = cli_must(json_object_new_array());

	for (size_t i = 0; i < json_object_array_length(clients); i++) {
		struct json_object *client = json_object_array_get_idx(clients, i);
		const char *pid = pid_text(client);
		struct json_object *row;

		if (!pid || json_object_object_get(by_pid, pid))
			continue;
		row = process_row(client);
		json_object_object_add(by_pid, pid, json_object_get(row));
		json_object_array_add(rows, row);
	}
	for (size_t i = 0; i < rates->num_qps; i++) {
		struct json_object *qp = qp_row(&rates->qps[i]);
		struct json_object *process = json_object_object_get(by_pid, pid_text(qp));

		if (process)
			add_qp(process, qp);
		json_object_put(qp);
	}
	json_object_put(by_pid);
	json_object_array_sort(rows, busiest_process_first);
	return rows;
}

void rates_compute(struct rates *rates, const struct sample *before, const struct sample *after)
{
	*rates = (struct rates){
		.seconds = (double)(after->time - before->time) / NSEC_PER_SEC,
		.qps = cli_must(calloc(max_u64(after->num_qps, 1), sizeof(*rates->qps))),
		.num_qps = after->num_qps,
	};
	for (size_t i = 0; i < rates->num_qps; i++)
		rates->qps[i] = measure_qp(before, after, &after->qps[i], rates->seconds);
	qsort(rates->qps, rates->num_qps, sizeof(*rates->qps), busiest_qp_first);
	rates->processes = sum_by_process(rates, after->clients);
}

void rates_free(struct rates *rates)
{
	json_object_put(rates->processes);
	free(rates->qps);
}
