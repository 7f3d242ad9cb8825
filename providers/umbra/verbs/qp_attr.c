// SPDX-License-Identifier: MIT
/* Which attributes each change of a QP's state needs and allows, and their ranges. */
#include <errno.h>

#include "device/names.h"
#include "verbs/address.h"
#include "verbs/qp.h"

#define QP_ACCESS                                                                    \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND)

#define PATH_OPTIONS (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)

/* For RC; the other types have only some of these attributes. RESET and ERR take none. */
static const struct transition {
	enum ibv_qp_state from, to;
	int required, optional;
} transitions[] = {
	{ IBV_QPS_RESET, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, 0 },
	{ IBV_QPS_INIT, IBV_QPS_INIT, 0, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS },
	{ IBV_QPS_INIT, IBV_QPS_RTR,
	  IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	  IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX },
	{ IBV_QPS_RTR, IBV_QPS_RTS,
	  IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		  IBV_QP_MAX_QP_RD_ATOMIC,
	  IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER | PATH_OPTIONS },
	{ IBV_QPS_RTS, IBV_QPS_RTS, 0,
	  IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER | PATH_OPTIONS },
};

static const struct transition *find_transition(enum ibv_qp_state from, enum ibv_qp_state to)
{
	static const struct transition bare;

	if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET))
		return &bare;
	for (unsigned int i = 0; i < ARRAY_SIZE(transitions); i++)
		if (transitions[i].from == from && transitions[i].to == to)
			return &transitions[i];
	return NULL;
}

static int check_mask(struct umbra_qp *qp, int mask, enum ibv_qp_state from, enum ibv_qp_state to)
{
	const struct transition *rule = find_transition(from, to);
	int missing, extra;

	if (!rule)
		return umbra_refuse(EINVAL, "ibv_modify_qp: QP %#x cannot go from %s to %s",
				    qp->qpn, qp_state_name(from), qp_state_name(to));
	missing = rule->required & ~mask;
	extra = mask & ~(rule->required | rule->optional | IBV_QP_STATE);
	if (missing || extra)
		return umbra_refuse(EINVAL, "ibv_modify_qp: QP %#x, from %s to %s, %s %s", qp->qpn,
				    qp_state_name(from), qp_state_name(to),
				    missing ? "lacks" : "cannot take",
				    qp_attr_text(missing ? missing : extra).text);
	if (mask & IBV_QP_ALT_PATH)
		return umbra_refuse(EOPNOTSUPP, "ibv_modify_qp: the device has no alternate paths");
	return 0;
}

static int check_ranges(struct umbra_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	const struct {
		int bit;
		const char *name;
		uint32_t value, least, most;
	} ranges[] = {
		{ IBV_QP_PORT, "port_num", attr->port_num, UMBRA_PORT, UMBRA_PORT },
		{ IBV_QP_PKEY_INDEX, "pkey_index", attr->pkey_index, 0, 0 },
		{ IBV_QP_PATH_MTU, "path_mtu", attr->path_mtu, IBV_MTU_256, IBV_MTU_4096 },
		{ IBV_QP_DEST_QPN, "dest_qp_num", attr->dest_qp_num, 0, SHM_ID_MASK },
		{ IBV_QP_TIMEOUT, "timeout", attr->timeout, 0, 31 },
		{ IBV_QP_RETRY_CNT, "retry_cnt", attr->retry_cnt, 0, 7 },
		{ IBV_QP_RNR_RETRY, "rnr_retry", attr->rnr_retry, 0, 7 },
		{ IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", attr->min_rnr_timer, 0, 31 },
		{ IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", attr->max_rd_atomic, 0,
		  UMBRA_MAX_RD_ATOMIC },
		{ IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", attr->max_dest_rd_atomic, 0,
		  UMBRA_MAX_RD_ATOMIC },
		{ IBV_QP_PATH_MIG_STATE, "path_mig_state", attr->path_mig_state, IBV_MIG_MIGRATED,
		  IBV_MIG_ARMED },
	};

	for (unsigned int i = 0; i < ARRAY_SIZE(ranges); i++)
		if (mask & ranges[i].bit &&
		    (ranges[i].value < ranges[i].least || ranges[i].value > ranges[i].most))
			return umbra_refuse(
				EINVAL,
				"ibv_modify_qp: QP %#x: %s (%s) is %u, and must be %u to %u",
				qp->qpn, ranges[i].name, qp_attr_text(ranges[i].bit).text,
				ranges[i].value, ranges[i].least, ranges[i].most);
	return 0;
}

int umbra_qp_check_attrs(struct umbra_qp *qp, const struct ibv_qp_attr *attr, int mask,
			 enum ibv_qp_state from, enum ibv_qp_state to)
{
	int err = check_mask(qp, mask, from, to);

	if (!err)
		err = check_ranges(qp, attr, mask);
	if (err)
		return err;
	if (mask & IBV_QP_CUR_STATE && attr->cur_qp_state != from)
		return umbra_refuse(
			EINVAL, "ibv_modify_qp: QP %#x is in %s, but cur_qp_state is %s", qp->qpn,
			qp_state_name(from), qp_state_name(attr->cur_qp_state));
	if (mask & IBV_QP_ACCESS_FLAGS && attr->qp_access_flags & ~QP_ACCESS)
		return umbra_refuse(EINVAL, "ibv_modify_qp: QP %#x: qp_access_flags cannot have %s",
				    qp->qpn, access_text(attr->qp_access_flags & ~QP_ACCESS).text);
	if (mask & IBV_QP_AV)
		return umbra_check_address(qp->ctx, "ibv_modify_qp", &attr->ah_attr);
	return 0;
}
