// SPDX-License-Identifier: MIT
#include "umbrad/objects/srq.h"

#include "umbrad/core/wrap.h"
#include "umbrad/objects/client.h"
#include "umbrad/objects/xrc.h"

static void teardown(struct object *object)
{
	object->device->num_srqs -= container_of(object, struct srq, object)->shared;
}

bool wq_create(struct object *object, struct shm_wq *wq, uint32_t size, uint32_t stride)
{
	if (!size)
		return true;
	wq->entries = heap_ref(object_alloc(object, (size_t)size * stride));
	wq->size = size;
	wq->stride = stride;
	return wq->entries;
}

static int build(struct request *req, struct srq *srq, const struct cmd_create_srq *cmd)
{
	/* Addresses cost nothing, so a shared one has room to be resized to any length. */
	uint32_t size = srq->shared ? UMBRA_MAX_WR : recv_wq_size(max_u64(cmd->entries, 1));
	struct object *object = &srq->object, *xrcd = NULL;
	const struct adapter *adapter = request_adapter(req);
	struct shm_srq *shm = srq->shm;
	struct heap_block *ring;

	if (object->device->num_srqs > adapter->max_srq)
		return request_refuse(req, ENOMEM, "the device has its limit of %u of them%s",
				      adapter->max_srq, adapter_blame(adapter).text);
	if (!object_use(req, object, SHM_PD, cmd->pd) || !object_use(req, object, SHM_CQ, cmd->cq))
		return EINVAL;
	if (cmd->xrcd_ref) {
		xrcd = xrcd_use(req, object, cmd->xrcd_ref);
		if (!xrcd)
			return EINVAL;
	}
	ring = object_alloc(object, size * sizeof(uint32_t));
	if (!ring || !wq_create(object, &shm->wq, size, srq_wqe_stride(cmd->sges)))
		return request_refuse(req, ENOMEM, "there is no memory for its entries");

	shm->pd = cmd->pd;
	shm->client = object->owner->id;
	shm->cq = cmd->cq;
	shm->xrcd = xrcd ? xrcd->id : 0;
	shm->ring = heap_ref(ring);
	shm->pi = WQ_FIRST_POS;
	shm->ci = WQ_FIRST_POS;
	shm->returned = (uint64_t)wrap_first_count() << 32;
	srq->times_reached = wrap_first_count();
	shm->limit = (uint32_t)srq->times_reached << 16;
	shm->announced = shm->limit;
	shm->ident = object_ident(object);
	return 0;
}

int srq_create(struct request *req)
{
	const struct cmd_create_srq *cmd = req->in;
	const struct adapter *adapter = request_adapter(req);
	/* One with no cookie is a UD QP's receive queue. */
	const uint32_t max_wr = cmd->cookie ? adapter->max_srq_wr : adapter->max_qp_wr;
	const uint32_t max_sge = cmd->cookie ? max_u64(adapter->max_srq_sge, 1) : adapter->max_sge;
	struct cmd_id *reply = req->out;
	struct srq *srq;
	int err;

	if (cmd->entries > max_wr || cmd->sges > max_sge)
		return request_refuse(
			req, EINVAL,
			"it asks for %u receives of %u SGEs, and the limits are %u and %u%s",
			cmd->entries, cmd->sges, max_wr, max_sge, adapter_blame(adapter).text);
	srq = object_create(req, SHM_SRQ, sizeof(*srq));
	if (!srq)
		return errno;
	srq->shm = object_entry(&srq->object);
	srq->shared = cmd->cookie;
	srq->object.cookie = cmd->cookie;
	srq->object.teardown = teardown;
	srq->object.device->num_srqs += srq->shared;
	reply->id = srq->object.id;

	err = build(req, srq, cmd);
	if (err)
		object_destroy(&srq->object);
	return err;
}

void srq_deliver_events(struct srq *srq)
{
	uint16_t reached = srq->shm->limit >> 16;

	for (; srq->times_reached != reached && srq->shared; srq->times_reached++)
		object_raise(&srq->object, IBV_EVENT_SRQ_LIMIT_REACHED);
}
