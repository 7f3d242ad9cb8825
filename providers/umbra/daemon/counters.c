// SPDX-License-Identifier: MIT
#include "daemon/counters.h"

#include "daemon/client.h"
#include "daemon/row.h"
#include "device/qp.h"

struct counters {
	uint64_t messages;
	uint64_t bytes;
};

static struct counters retired;

static void add_qp(struct counters *sum, struct shm_qp *qp)
{
	sum->messages += qp->sq.messages;
	sum->bytes += qp->sq.bytes;
}

void counters_retire_qp(struct shm_qp *qp)
{
	add_qp(&retired, qp);
}

void counters_show(struct json_object *rows)
{
	struct json_object *row = json_object_new_object();
	struct counters sum = retired;
	struct client *client;
	struct object *object;

	if (!row)
		return;
	TAILQ_FOREACH(client, &clients, link) {
		TAILQ_FOREACH(object, &client->objects[SHM_QP], link)
			add_qp(&sum, object->shm);
	}
	row_put_number(row, "port", UMBRA_PORT);
	row_put_number(row, "messages", sum.messages);
	row_put_number(row, "bytes", sum.bytes);
	row_append(rows, row);
}
