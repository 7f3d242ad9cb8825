// SPDX-License-Identifier: MIT
#include <errno.h>

#include "daemon/queues.h"

/* A CQ fires once for each arming, so a larger lag means that the count was scribbled on. */
#define MAX_EVENTS_OWED 4096

static void teardown(struct object *object)
{
	struct cq *cq = container_of(object, struct cq, object);

	if (cq->channel)
		events_put(cq->channel);
}

static int build(struct request *req, struct cq *cq, const struct cmd_create_cq *cmd)
{
	unsigned int order = cq_ring_order(cmd->entries);
	struct shm_cq *shm = cq->object.shm;

	if (cmd->channel_inode) {
		cq->channel = events_get(cmd->channel_inode);
		if (!cq->channel)
			return request_refuse(req, EINVAL, "its channel is not one of this device");
	}
	cq->object.blocks[0] = heap_alloc(cq_ring_bytes(order));
	if (!cq->object.blocks[0])
		return request_refuse(req, ENOMEM, "there is no memory for %u entries",
				      cmd->entries);

	cq_ring_init(heap_ptr(cq->object.blocks[0]), cmd->entries);
	shm->ring = heap_ref(cq->object.blocks[0]) | order;
	shm->ident = object_ident(&cq->object);
	return 0;
}

int cq_create(struct request *req)
{
	const struct cmd_create_cq *cmd = req->in;
	struct cmd_id *reply = req->out;
	struct cq *cq;
	int err;

	if (!cmd->entries || cmd->entries > UMBRA_MAX_CQE)
		return request_refuse(req, EINVAL, "cqe is %d, and must be 1 to %u",
				      (int)cmd->entries, UMBRA_MAX_CQE);
	cq = object_create(req, SHM_CQ, sizeof(*cq));
	if (!cq)
		return errno;
	cq->object.cookie = cmd->cookie;
	cq->object.teardown = teardown;
	reply->id = cq->object.id;

	err = build(req, cq, cmd);
	if (err)
		object_destroy(&cq->object);
	return err;
}

void cq_deliver_events(struct cq *cq)
{
	struct shm_cq *shm = cq->object.shm;
	uint32_t fired = cq_times_fired(shm->arm);
	uint32_t owed = min_u64((fired - cq->times_fired) / CQ_FIRED_ONE, MAX_EVENTS_OWED);

	cq->times_fired = fired;
	for (; owed && cq->channel; owed--, cq->comp_events++)
		events_write(cq->channel, &cq->object.cookie, sizeof(cq->object.cookie));
}

void cq_report_overflow(struct cq *cq)
{
	if (!cq->overflowed)
		object_raise(&cq->object, IBV_EVENT_CQ_ERR);
	cq->overflowed = true;
}
