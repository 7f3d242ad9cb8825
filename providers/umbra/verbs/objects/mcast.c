// SPDX-License-Identifier: MIT
/*
 * Attaching QPs to multicast groups. An adapter knows a group by its GID, and the daemon keeps those.
 * Yet Linux knows an attachment by its LID too, and detaches none by another.
 */
#include <errno.h>

#include "shm/gid.h"
#include "verbs/context/adapter.h"
#include "verbs/objects/objects.h"
#include "verbs/objects/verbs.h"

struct umbra_attachment {
	union ibv_gid gid;
	uint16_t lid;
};

/* With a NULL @lid, any will do. */
static struct umbra_attachment *find(struct umbra_qp *qp, union ibv_gid gid, const uint16_t *lid)
{
	for (uint32_t i = 0; i < qp->num_mcgs; i++)
		if (gid_equal(qp->mcgs[i].gid, gid) && (!lid || qp->mcgs[i].lid == *lid))
			return &qp->mcgs[i];
	return NULL;
}

static int tell_daemon(struct umbra_qp *qp, const char *verb, union ibv_gid gid, bool attach)
{
	struct cmd_multicast cmd = { .qpn = qp->qpn, .attach = attach };
	struct umbra_call call = { .op = CMD_MULTICAST, CALL_IN(cmd) };

	memcpy(cmd.mgid, gid.raw, sizeof(cmd.mgid));
	return umbra_command(qp->ctx, verb, &call);
}

static int attach(struct umbra_qp *qp, const char *verb, union ibv_gid gid, uint16_t lid)
{
	struct umbra_attachment *mcgs;
	int err;

	if (adapter_is_infiniband(&qp->ctx->view->fabric->settings.adapter) &&
	    !lid_is_multicast(lid))
		return umbra_refuse(EINVAL, "%s: LID %#x is not a multicast LID: %#x to %#x", verb,
				    lid, FIRST_MULTICAST_LID, PERMISSIVE_LID - 1);
	mcgs = reallocarray(qp->mcgs, qp->num_mcgs + 1, sizeof(*mcgs));
	if (!mcgs)
		return umbra_refuse(ENOMEM, "%s: out of memory", verb);
	qp->mcgs = mcgs;
	err = tell_daemon(qp, verb, gid, true);
	if (!err && !find(qp, gid, &lid))
		mcgs[qp->num_mcgs++] = (struct umbra_attachment){ gid, lid };
	return err;
}

static int detach(struct umbra_qp *qp, const char *verb, union ibv_gid gid, uint16_t lid)
{
	struct umbra_attachment *attachment = find(qp, gid, &lid);
	int err;

	if (!attachment)
		return umbra_refuse(EINVAL, "%s: QP %#x is not attached to %s with LID %#x", verb,
				    qp->qpn, gid_text(gid).text, lid);
	*attachment = qp->mcgs[--qp->num_mcgs];
	err = find(qp, gid, NULL) ? 0 : tell_daemon(qp, verb, gid, false);
	/* The MCGs go with the daemon, and the program must be able to tear down. */
	if (!err || umbra_is_cut_off(err))
		return 0;
	qp->mcgs[qp->num_mcgs++] = (struct umbra_attachment){ gid, lid };
	return err;
}

static int change(struct ibv_qp *ibqp, const char *verb, union ibv_gid gid, uint16_t lid,
		  int (*apply)(struct umbra_qp *, const char *, union ibv_gid, uint16_t))
{
	struct umbra_qp *qp = to_umbra_qp(ibqp);
	int err = umbra_check_handle(verb, "QP", ibqp->handle, qp->qpn);

	if (err)
		return err;
	if (umbra_is_inherited(qp->forks))
		return umbra_refuse_inherited(verb);
	pthread_mutex_lock(&qp->lock);
	err = apply(qp, verb, gid, lid);
	pthread_mutex_unlock(&qp->lock);
	return err;
}

int umbra_attach_mcast(struct ibv_qp *ibqp, const union ibv_gid *gid, uint16_t lid)
{
	if (umbra_require(ibqp->context, "ibv_attach_mcast", FEATURE_MULTICAST))
		return EOPNOTSUPP;
	return change(ibqp, "ibv_attach_mcast", *gid, lid, attach);
}

int umbra_detach_mcast(struct ibv_qp *ibqp, const union ibv_gid *gid, uint16_t lid)
{
	return change(ibqp, "ibv_detach_mcast", *gid, lid, detach);
}
