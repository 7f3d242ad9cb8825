// SPDX-License-Identifier: MIT
/* Which attributes each change of a QP's state needs and allows, and their ranges. */
#include <errno.h>

#include "base/privilege.h"
#include "shm/names.h"
#include "verbs/context/adapter.h"
#include "verbs/context/mkeys.h"
#include "verbs/objects/hint.h"
#include "verbs/objects/objects.h"

#define PATH_OPTIONS (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)
#define PORT_ATTRS (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY)
#define LIVE_OPTIONS \
	(IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY | IBV_QP_MIN_RNR_TIMER | PATH_OPTIONS)
#define RESPONDER_ATTRS (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define REQUESTER_ATTRS (IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define CONNECTION_ATTRS (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RELIABLE_ATTRS (RESPONDER_ATTRS | REQUESTER_ATTRS | IBV_QP_TIMEOUT)
#define KNOWN_ATTRS ((IBV_QP_DEST_QPN << 1) - 1)

#define CONTROLLED_QKEY (1u << 31)
#define QP_RIGHTS                                                               \
	(IBV_ACCESS_REMOTE_READ | ACCESS_REMOTE_WRITING | ACCESS_FLUSH_GLOBAL | \
	 ACCESS_FLUSH_PERSISTENT)
#define TIMER_MASK 31
#define RETRY_MASK 7
/* IBV_RATE_1200_GBPS, which older headers lack. */
#define LAST_RATE 24

/* For all types together: see attrs_lacked(). RESET and ERR take none. */
static const struct transition {
	enum ibv_qp_state from, to;
	int required, optional;
} transitions[] = {
	{ IBV_QPS_RESET, IBV_QPS_INIT, PORT_ATTRS, 0 },
	{ IBV_QPS_INIT, IBV_QPS_INIT, 0, PORT_ATTRS },
	{ IBV_QPS_INIT, IBV_QPS_RTR, CONNECTION_ATTRS | RESPONDER_ATTRS,
	  IBV_QP_ALT_PATH | (PORT_ATTRS & ~IBV_QP_PORT) },
	{ IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | REQUESTER_ATTRS,
	  LIVE_OPTIONS },
	{ IBV_QPS_RTS, IBV_QPS_RTS, 0, LIVE_OPTIONS },
	{ IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY },
	{ IBV_QPS_SQD, IBV_QPS_SQD, 0, PORT_ATTRS | IBV_QP_AV | RELIABLE_ATTRS | PATH_OPTIONS },
	{ IBV_QPS_SQD, IBV_QPS_RTS, 0, LIVE_OPTIONS },
	{ IBV_QPS_SQE, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY },
};

int umbra_qp_heeded_attrs(struct umbra_qp *qp, int mask)
{
	switch (to_ibv_qp(qp)->qp_type) {
	case IBV_QPT_XRC_SEND:
		return mask & ~RESPONDER_ATTRS;
	case IBV_QPT_XRC_RECV:
		return mask & ~REQUESTER_ATTRS;
	default:
		return mask;
	}
}

static int attrs_lacked(struct umbra_qp *qp, enum ibv_qp_state from)
{
	/* Only reliable QPs change their port in SQD, and Linux takes a new AV for such a change. */
	int path = from == IBV_QPS_SQD ? IBV_QP_PORT | IBV_QP_AV : 0;

	switch (to_ibv_qp(qp)->qp_type) {
	case IBV_QPT_UD:
		return RELIABLE_ATTRS | CONNECTION_ATTRS | IBV_QP_ACCESS_FLAGS | PATH_OPTIONS |
		       path;
	case IBV_QPT_UC:
		return RELIABLE_ATTRS | IBV_QP_QKEY | path;
	default:
		return IBV_QP_QKEY | ~umbra_qp_heeded_attrs(qp, ~0);
	}
}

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
	missing = rule->required & ~attrs_lacked(qp, from) & ~mask;
	extra = mask & (attrs_lacked(qp, from) | ~(rule->required | rule->optional | IBV_QP_STATE));
	if (missing || extra)
		return umbra_refuse(EINVAL, "ibv_modify_qp: QP %#x, from %s to %s, %s %s", qp->qpn,
				    qp_state_name(from), qp_state_name(to),
				    missing ? "lacks" : "cannot take",
				    qp_attr_text(missing ? missing : extra).text);
	return 0;
}

struct range {
	int bit;
	const char *name;
	uint32_t value, least, most;
};

static int check_ranges(struct umbra_qp *qp, const struct range *ranges, size_t count, int mask)
{
	for (const struct range *range = ranges; range < ranges + count; range++)
		if (mask & range->bit &&
		    (range->value < range->least || range->value > range->most))
			return umbra_refuse(
				EINVAL,
				"ibv_modify_qp: QP %#x: %s (%s) is %u, and must be %u to %u%s",
				qp->qpn, range->name, qp_attr_text(range->bit).text, range->value,
				range->least, range->most,
				adapter_blame(umbra_adapter(to_ibv_qp(qp)->context)).text);
	return 0;
}

/* What the kernel checks of the command itself. */
static int check_command(struct umbra_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	const uint32_t ports = qp->ctx->view->device->num_ports;
	const struct range ranges[] = {
		{ IBV_QP_PORT, "port_num", attr->port_num, 1, ports },
		{ IBV_QP_AV, "ah_attr.port_num", attr->ah_attr.port_num, 1, ports },
		{ IBV_QP_ALT_PATH, "alt_port_num", attr->alt_port_num, 1, ports },
		{ IBV_QP_ALT_PATH, "alt_ah_attr.port_num", attr->alt_ah_attr.port_num, 1, ports },
		{ IBV_QP_CUR_STATE, "cur_qp_state", attr->cur_qp_state, 0, IBV_QPS_ERR },
		{ IBV_QP_STATE, "qp_state", attr->qp_state, 0, IBV_QPS_ERR },
	};
	int err = check_ranges(qp, ranges, ARRAY_SIZE(ranges), mask);

	if (!err && mask & IBV_QP_QKEY && attr->qkey & CONTROLLED_QKEY &&
	    !has_capability(CAP_NET_RAW))
		return umbra_refuse(
			EPERM,
			"ibv_modify_qp: QP %#x: qkey %#x has its highest bit set, and so "
			"needs CAP_NET_RAW",
			qp->qpn, attr->qkey);
	return err;
}

static int check_paths(struct umbra_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if (mask & IBV_QP_AV && (umbra_check_address(qp->ctx, "ibv_modify_qp", &attr->ah_attr) ||
				 (to_ibv_qp(qp)->qp_type != IBV_QPT_UD &&
				  umbra_resolve_address(qp->ctx, "ibv_modify_qp", &attr->ah_attr))))
		return errno;
	if (mask & IBV_QP_AV && mask & IBV_QP_DEST_QPN && attr->ah_attr.is_global)
		umbra_hint_peer(qp->ctx, attr);
	if (!(mask & IBV_QP_ALT_PATH))
		return 0;
	if (umbra_check_address(qp->ctx, "ibv_modify_qp, in the alternate path",
				&attr->alt_ah_attr))
		return errno;
	if (adapter_is_infiniband(&qp->ctx->view->fabric->settings.adapter))
		return 0;
	return umbra_refuse(EINVAL, "ibv_modify_qp: Linux has no alternate paths on RoCE");
}

/* What an adapter's driver checks. */
static int check_values(struct umbra_qp *qp, const struct ibv_qp_attr *attr, int mask,
			enum ibv_qp_state from)
{
	const struct adapter *adapter = umbra_adapter(to_ibv_qp(qp)->context);
	const uint32_t last_pkey = pkey_table_len(qp->ctx->view->fabric) - 1;
	const struct range ranges[] = {
		{ IBV_QP_PKEY_INDEX, "pkey_index", attr->pkey_index, 0, last_pkey },
		{ IBV_QP_ALT_PATH, "alt_pkey_index", attr->alt_pkey_index, 0, last_pkey },
		{ IBV_QP_PATH_MTU, "path_mtu", attr->path_mtu, IBV_MTU_256, adapter->max_mtu },
		{ IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", attr->max_rd_atomic, 0,
		  adapter->max_qp_init_rd_atom },
		{ IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", attr->max_dest_rd_atomic, 0,
		  adapter->max_qp_rd_atom },
		{ attr->ah_attr.static_rate == IBV_RATE_MAX ? 0 : IBV_QP_AV, "ah_attr.static_rate",
		  attr->ah_attr.static_rate, IBV_RATE_2_5_GBPS, LAST_RATE },
	};

	if (mask & IBV_QP_CUR_STATE && attr->cur_qp_state != from)
		return umbra_refuse(
			EINVAL, "ibv_modify_qp: QP %#x is in %s, but cur_qp_state is %s", qp->qpn,
			qp_state_name(from), qp_state_name(attr->cur_qp_state));
	return check_ranges(qp, ranges, ARRAY_SIZE(ranges), mask);
}

/* A count or a timer that loses bits rarely means what its author meant, so that is logged. */
static void truncate_field(struct umbra_qp *qp, bool is_set, const char *name, uint8_t *value,
			   uint8_t field_mask)
{
	if (is_set && *value & ~field_mask)
		umbra_log(
			UMBRA_LOG_WARN,
			"ibv_modify_qp: QP %#x: %s is %u, of which an adapter keeps only the low bits: %u",
			qp->qpn, name, *value, *value & field_mask);
	*value &= field_mask;
}

static uint8_t round_depth(uint8_t depth)
{
	return depth ? 1u << order_of(depth) : 0;
}

/* Leaves what the fields of an adapter's QP context can hold. */
static void fit_values(struct umbra_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	truncate_field(qp, mask & IBV_QP_TIMEOUT, "timeout", &attr->timeout, TIMER_MASK);
	truncate_field(qp, mask & IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", &attr->min_rnr_timer,
		       TIMER_MASK);
	truncate_field(qp, mask & IBV_QP_RETRY_CNT, "retry_cnt", &attr->retry_cnt, RETRY_MASK);
	truncate_field(qp, mask & IBV_QP_RNR_RETRY, "rnr_retry", &attr->rnr_retry, RETRY_MASK);
	attr->dest_qp_num &= SHM_ID_MASK;
	attr->qp_access_flags &= QP_RIGHTS;
	if (mask & IBV_QP_MAX_QP_RD_ATOMIC)
		attr->max_rd_atomic = round_depth(attr->max_rd_atomic);
	if (mask & IBV_QP_MAX_DEST_RD_ATOMIC)
		attr->max_dest_rd_atomic = round_depth(attr->max_dest_rd_atomic);
	if (mask & IBV_QP_PATH_MIG_STATE)
		attr->path_mig_state = min_u64((uint8_t)attr->path_mig_state, IBV_MIG_ARMED);
	truncate_field(qp, mask & IBV_QP_ALT_PATH, "alt_timeout", &attr->alt_timeout, TIMER_MASK);
	umbra_fit_address(qp->ctx, &attr->ah_attr);
	umbra_fit_address(qp->ctx, &attr->alt_ah_attr);
}

int umbra_qp_check_known_attrs(int mask)
{
	if (!(mask & ~KNOWN_ATTRS))
		return 0;
	return umbra_refuse(EOPNOTSUPP, "ibv_modify_qp: the device has no %s",
			    qp_attr_text(mask & ~KNOWN_ATTRS).text);
}

int umbra_qp_admit_attrs(struct umbra_qp *qp, struct ibv_qp_attr *attr, int mask,
			 enum ibv_qp_state from)
{
	/* The kernel's command has a byte for each of these. */
	attr->qp_state = mask & IBV_QP_STATE ? (uint8_t)attr->qp_state : from;
	attr->cur_qp_state = (uint8_t)attr->cur_qp_state;
	attr->path_mtu = (uint8_t)attr->path_mtu;

	if (check_command(qp, attr, mask) || check_paths(qp, attr, mask) ||
	    check_mask(qp, mask, from, attr->qp_state) || check_values(qp, attr, mask, from))
		return errno;
	fit_values(qp, attr, mask);
	return 0;
}
