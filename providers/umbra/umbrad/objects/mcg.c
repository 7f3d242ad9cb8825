// SPDX-License-Identifier: MIT
#include "umbrad/objects/mcg.h"

#include "umbrad/objects/client.h"

static _Atomic uint32_t *place_of(struct shm_mcg *mcg, uint32_t qpn)
{
	for (unsigned int i = 0; mcg && i < UMBRA_MAX_MCG_QPS; i++)
		if (mcg->qpns[i] == qpn)
			return &mcg->qpns[i];
	return NULL;
}

static bool detach(struct shm_mcg *mcg, struct qp *qp)
{
	_Atomic uint32_t *place = place_of(mcg, qp->object.id);
	bool empty = true;

	if (!place)
		return false;
	*place = 0;
	qp->object.users -= !!qp->object.users;
	for (unsigned int i = 0; i < UMBRA_MAX_MCG_QPS; i++)
		empty &= !mcg->qpns[i];
	if (empty)
		gid_store(&mcg->mgid, (union ibv_gid){ 0 });
	return true;
}

static uint32_t members_on(const struct device *device, const struct shm_mcg *mcg)
{
	uint32_t count = 0;

	for (unsigned int i = 0; mcg && i < UMBRA_MAX_MCG_QPS; i++) {
		const struct object *qp = mcg->qpns[i] ? object_find(SHM_QP, mcg->qpns[i]) : NULL;

		count += qp && qp->device == device;
	}
	return count;
}

/* Only a limit below the fabric's own needs a count. */
static bool device_has_room(const struct device *device, const struct shm_mcg *mcg)
{
	const struct adapter *adapter = device_adapter(device);
	uint32_t members = members_on(device, mcg), groups = 0;

	for (unsigned int i = 0;
	     !members && adapter->max_mcast_grp < UMBRA_MAX_MCG && i < UMBRA_MAX_MCG; i++)
		groups += !!members_on(device, &device->view->fabric->mcgs[i]);
	return members < adapter->max_mcast_qp_attach && groups < adapter->max_mcast_grp;
}

static int attach(struct request *req, struct shm_mcg *mcg, union ibv_gid mgid, struct qp *qp)
{
	const struct adapter *adapter = request_adapter(req);
	_Atomic uint32_t *place;

	if (place_of(mcg, qp->object.id))
		return 0;
	if (!device_has_room(qp->object.device, mcg))
		return request_refuse(req, ENOMEM, "the device holds %u groups of %u QPs%s",
				      adapter->max_mcast_grp, adapter->max_mcast_qp_attach,
				      adapter_blame(adapter).text);
	if (!mcg)
		mcg = mcg_find(req->conn->view->fabric, (union ibv_gid){ 0 });
	place = place_of(mcg, 0);
	if (!place)
		return request_refuse(req, ENOMEM, "the fabric holds %u groups of %u QPs",
				      UMBRA_MAX_MCG, UMBRA_MAX_MCG_QPS);
	gid_store(&mcg->mgid, mgid);
	*place = qp->object.id;
	qp->object.users++;
	return 0;
}

int mcg_change(struct request *req)
{
	const struct cmd_multicast *cmd = req->in;
	struct qp *qp = object_of(req, SHM_QP, cmd->qpn);
	struct shm_mcg *mcg;
	union ibv_gid mgid;

	if (!qp)
		return EINVAL;
	memcpy(mgid.raw, cmd->mgid, sizeof(mgid.raw));
	if (qp->shm->type != IBV_QPT_UD)
		return request_refuse(req, EINVAL, "QP %#x is not of type UD", qp->object.id);
	if (!gid_is_multicast(mgid))
		return request_refuse(req, EINVAL, "%s is not a multicast GID",
				      gid_text(mgid).text);

	mcg = mcg_find(req->conn->view->fabric, mgid);
	if (cmd->attach)
		return attach(req, mcg, mgid, qp);
	if (!detach(mcg, qp))
		return request_refuse(req, EINVAL, "QP %#x is not attached to %s", qp->object.id,
				      gid_text(mgid).text);
	return 0;
}

void mcg_detach_all(struct qp *qp)
{
	for (unsigned int i = 0; qp->object.users && i < UMBRA_MAX_MCG; i++)
		detach(&qp->object.device->view->fabric->mcgs[i], qp);
}
