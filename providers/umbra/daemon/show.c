// SPDX-License-Identifier: MIT
/* The rows of `umbra show`. They are read from running queues, so each is a glimpse. */
#include <json.h>

#include "daemon/client.h"
#include "daemon/device.h"
#include "daemon/queues.h"
#include "daemon/row.h"
#include "daemon/xrc.h"
#include "device/key.h"
#include "device/names.h"
#include "device/srq.h"

/* @describe returns false for an object that gets no row. */
static void show_objects(struct json_object *rows, enum shm_table table,
			 bool (*describe)(struct json_object *row, struct object *object))
{
	struct client *client;
	struct object *object;

	TAILQ_FOREACH(client, &clients, link) {
		TAILQ_FOREACH(object, &client->objects[table], link) {
			struct json_object *row = json_object_new_object();

			if (row && describe(row, object))
				row_finish(rows, row, client);
			else
				json_object_put(row);
		}
	}
}

static bool describe_qp(struct json_object *row, struct object *object)
{
	static const char *const waits[] = {
		[SQ_RUNNING] = "no",
		[SQ_WAIT_RECEIVE] = "receive",
		[SQ_WAIT_ANSWER] = "answer",
		[SQ_WAIT_RESOURCE] = "resource",
	};
	struct shm_qp *qp = object->shm;
	struct shm_srq *srq = node_object(device_node, SHM_SRQ, qp->srq);
	uint32_t next_recv = srq ? srq->next : responder_next(qp->responder);
	bool own_receives = !srq || qp->owns_srq;
	uint32_t done = qp->sq.done;

	row_put_number(row, "qpn", object->id);
	row_put_text(row, "type", qp_type_name(qp->type));
	row_put_text(row, "state", qp_state_name(qp_state(qp->state)));
	row_put_number(row, "dest_qpn", qp->dest_qpn);
	row_put_number(row, "pd", qp->pd);
	row_put_number(row, "send_cq", qp->send_cq);
	row_put_number(row, "recv_cq", qp->recv_cq);
	row_put_number(row, "sends", qp->sq.posted - done);
	row_put_number(row, "recvs", (srq ? srq->posted : qp->rq_posted) - next_recv);
	row_put_text(row, "waiting", waits[qp->sq.wait % ARRAY_SIZE(waits)]);
	row_put_number(row, "messages", qp->sq.messages);
	row_put_number(row, "bytes", qp->sq.bytes);
	row_put_number(row, "received", own_receives ? next_recv - WQ_FIRST_POS : 0);
	row_put_number(row, "errors", qp->send_failure.count + qp->recv_failure.count);
	row_put_number(row, "drops", qp->sq.drops);
	return true;
}

static bool describe_held_qp(struct json_object *row, struct object *hold)
{
	return xrc_held(hold)->table == SHM_QP && describe_qp(row, xrc_held(hold));
}

static bool describe_cq(struct json_object *row, struct object *object)
{
	static const char *const arms[CQ_ARM_MASK + 1] = { "no", "solicited", "any", "any" };
	struct cq *cq = container_of(object, struct cq, object);
	struct shm_cq_ring *ring = heap_ptr(object->blocks[0]);
	struct shm_cq *shm = object->shm;
	uint32_t head = ring->head;
	int32_t pending = (int32_t)(ring->tail - head);

	row_put_number(row, "cqn", object->id);
	row_put_number(row, "cqe", ring->limit);
	row_put_number(row, "pending", pending > 0 ? pending : 0);
	row_put_number(row, "users", object->users);
	row_put_text(row, "armed", arms[shm->arm & CQ_ARM_MASK]);
	row_put_number(row, "events", cq->comp_events);
	row_put_text(row, "state", cq->overflowed ? "overflowed" : "ok");
	return true;
}

static bool key_is_valid(struct object *object)
{
	struct shm_key *key = object->shm;

	return key->state & KEY_VALID;
}

static bool describe_mr(struct json_object *row, struct object *object)
{
	static const char *const roles[] = {
		[KEY_POOLED] = "none",	[KEY_REGION] = "mr",	    [KEY_WINDOW_1] = "mw1",
		[KEY_WINDOW_2] = "mw2", [KEY_FAST_REGION] = "frmr",
	};
	struct key_view view;
	uint64_t state;

	if (!key_read(device_node, object->id << 8, &view, &state) || !(state & KEY_VALID))
		return false;
	row_put_number(row, "key", key_of(state));
	row_put_text(row, "type", roles[view.role % ARRAY_SIZE(roles)]);
	row_put_number(row, "pd", view.pd);
	row_put_hex(row, "iova", view.iova);
	row_put_number(row, "length", view.length);
	row_put_text(row, "path",
		     view.file || view.kind == KEY_DEVICE ? "direct" :
		     view.kind == KEY_LIST		  ? "pieces" :
							    "syscall");
	row_put_text(row, "access", access_text(view.access).text);
	return true;
}

void device_show_qps(struct json_object *rows)
{
	show_objects(rows, SHM_QP, describe_qp);
	show_objects(rows, SHM_HOLD, describe_held_qp);
}

void device_show_cqs(struct json_object *rows)
{
	show_objects(rows, SHM_CQ, describe_cq);
}

void device_show_mrs(struct json_object *rows)
{
	show_objects(rows, SHM_KEY, describe_mr);
}

static uint32_t count_objects(struct client *client, enum shm_table table)
{
	struct object *object;
	uint32_t count = 0;

	TAILQ_FOREACH(object, &client->objects[table], link)
		count += table != SHM_KEY || key_is_valid(object);
	return count;
}

void device_show_clients(struct json_object *rows)
{
	struct client *client;

	TAILQ_FOREACH(client, &clients, link) {
		struct json_object *row = json_object_new_object();

		if (!row)
			continue;
		row_put_number(row, "client", client->id);
		row_put_number(row, "pds", count_objects(client, SHM_PD));
		row_put_number(row, "mrs", count_objects(client, SHM_KEY));
		row_put_number(row, "cqs", count_objects(client, SHM_CQ));
		row_put_number(row, "qps", count_objects(client, SHM_QP));
		row_finish(rows, row, client);
	}
}
