// SPDX-License-Identifier: MIT
/* What librdmacm asks about an id: its addresses, its path, and the attributes for its QP. */
#include <infiniband/sa.h>
#include <stdlib.h>

#include "shm/wqe.h"
#include "umbrad/cm/command.h"
#include "umbrad/cm/locate.h"

/* In a path record, a value's two high bits say that it is exact. */
#define EXACTLY 2
#define SELECTOR_SHIFT 6

#define MAX_ACK_TIMEOUT 31

/* What OpenSM gives IPoIB's broadcast group. */
#define IPOIB_QKEY 0x0b1b

uint32_t id_qkey(const struct cm_id *id)
{
	return id->port_space == RDMA_PS_IPOIB ? IPOIB_QKEY : CM_QKEY;
}

int path_to_ah_attr(const struct cm_path *path, struct ib_uverbs_ah_attr *attr)
{
	struct netdev_address local;

	if (!netdev_find(&path->sgid, &local) || !IN6_ARE_ADDR_EQUAL(&local.gid, &path->sgid))
		return EADDRNOTAVAIL;
	attr->dlid = path->dlid;
	attr->sl = path->sl;
	attr->static_rate = path->rate;
	attr->port_num = path->sport->num;
	if (!path_is_global(path))
		return 0;
	memcpy(attr->grh.dgid, &path->dgid, sizeof(attr->grh.dgid));
	attr->grh.flow_label = path->flow_label;
	attr->grh.sgid_index = local.gid_index;
	attr->grh.hop_limit = path->hop_limit;
	attr->grh.traffic_class = path->traffic_class;
	attr->is_global = true;
	return 0;
}

static bool has_route(const struct cm_id *id)
{
	/* A request for a UD service brings none. */
	return id->state == ID_ROUTE_RESOLVED ||
	       (id->conn && !(id->conn->passive && id->qp_type == IBV_QPT_UD));
}

uint8_t path_packet_life_time(const struct cm_path *path)
{
	return path->ack_timeout ? path->ack_timeout - 1 : 0;
}

/* The longer of the two, and twice that if the shorter is at least half as long. */
uint8_t ack_timeout_for(uint8_t packet_life_time, uint8_t ack_delay)
{
	int round_trip = packet_life_time + 1;

	return min_u64(max_u64(round_trip, ack_delay) + (abs(round_trip - ack_delay) <= 1),
		       MAX_ACK_TIMEOUT);
}

int cm_query_route(struct command *cmd)
{
	struct rdma_ucm_query_route_resp *out = &cmd->out->route;
	struct ib_user_path_rec *record = &out->ib_route[0];
	const struct cm_id *id = cmd->id;

	out->src_addr = id->src.in6;
	out->dst_addr = id->dst.in6;
	if (!id->ifindex)
		return 0;
	out->node_guid = htobe64(id->path.sport->device->shm->node_guid);
	out->port_num = id->path.sport->num;
	out->num_paths = has_route(id);
	*record = (struct ib_user_path_rec){
		.dlid = htobe16(id->path.dlid),
		.slid = htobe16(id->path.slid),
		.flow_label = htobe32(id->path.flow_label),
		.reversible = true,
		.mtu = id->path.mtu,
		.pkey = htobe16(path_pkey(&id->path)),
		.hop_limit = id->path.hop_limit,
		.traffic_class = id->path.traffic_class,
		.numb_path = 1,
		.sl = id->path.sl,
		.mtu_selector = EXACTLY,
		.rate_selector = EXACTLY,
		.rate = id->path.rate,
		.packet_life_time_selector = EXACTLY,
		.packet_life_time = path_packet_life_time(&id->path),
	};
	memcpy(record->sgid, &id->path.sgid, sizeof(record->sgid));
	memcpy(record->dgid, &id->path.dgid, sizeof(record->dgid));
	return 0;
}

static void put_addresses(const struct cm_id *id, const union cm_addr *src,
			  const union cm_addr *dst, struct rdma_ucm_query_addr_resp *out)
{
	out->src_size = addr_size(src);
	out->dst_size = addr_size(dst);
	memcpy(&out->src_addr, src, out->src_size);
	memcpy(&out->dst_addr, dst, out->dst_size);
	if (!id->ifindex)
		return;
	out->node_guid = htobe64(id->path.sport->device->shm->node_guid);
	out->port_num = id->path.sport->num;
	out->pkey = htobe16(path_pkey(&id->path));
}

static void put_gids(const struct cm_id *id, struct rdma_ucm_query_addr_resp *out)
{
	union cm_addr src = addr_of_gid(path_pkey(&id->path), &id->path.sgid,
					addr_service_id(&id->src, id->port_space));
	union cm_addr dst = addr_of_gid(path_pkey(&id->path), &id->path.dgid,
					addr_service_id(&id->dst, id->port_space));

	put_addresses(id, &src, &dst, out);
}

static void put_path(const struct cm_id *id, struct ib_path_rec_data *out)
{
	const struct cm_path *path = &id->path;
	struct ibv_path_record record = {
		.service_id = htobe64(addr_service_id(&id->dst, id->port_space)),
		.dlid = htobe16(path->dlid),
		.slid = htobe16(path->slid),
		.flowlabel_hoplimit = htobe32(path->flow_label << 8 | path->hop_limit),
		.tclass = path->traffic_class,
		.reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1,
		.pkey = htobe16(path_pkey(&id->path)),
		.qosclass_sl = htobe16(path->sl),
		.mtu = EXACTLY << SELECTOR_SHIFT | path->mtu,
		.rate = EXACTLY << SELECTOR_SHIFT | path->rate, /* 0 is the port's own */
		.packetlifetime =
			EXACTLY << SELECTOR_SHIFT | (path_packet_life_time(path) & PATH_VALUE_MASK),
	};

	memcpy(&record.sgid, &path->sgid, sizeof(record.sgid));
	memcpy(&record.dgid, &path->dgid, sizeof(record.dgid));
	out->flags = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL;
	memcpy(out->path_rec, &record, sizeof(record));
}

int cm_query(struct command *cmd)
{
	const struct cm_id *id = cmd->id;

	switch (cmd->in->query.option) {
	case RDMA_USER_CM_QUERY_ADDR:
		put_addresses(id, &id->src, &id->dst, &cmd->out->addr);
		return 0;
	case RDMA_USER_CM_QUERY_GID:
		put_gids(id, &cmd->out->addr);
		return 0;
	case RDMA_USER_CM_QUERY_PATH:
		cmd->out->paths.count = has_route(id);
		if (has_route(id))
			put_path(id, &cmd->out->paths.path);
		return 0;
	case CM_QUERY_IB_SERVICE:
		return command_refuse(cmd, ENODATA, "no service has been resolved");
	default:
		return command_refuse(cmd, ENOSYS, "there is no query %u", cmd->in->query.option);
	}
}

/*
 * The REP has the last word on how many reads may be under way. A peer with deeper queues than ours
 * may name its own depth there, as perftest does, which no QP of this device could be given.
 * Linux passes that on, and so does an adapter profile.
 */
static uint8_t depth_within_reach(const struct cm_conn *conn, uint8_t theirs)
{
	const bool as_linux = device_adapter(conn->path.sport->device)->is_strict;

	return conn->passive || as_linux ? theirs : min_u64(theirs, UMBRA_MAX_RD_ATOMIC);
}

static uint8_t reads_to_serve(const struct cm_conn *conn)
{
	bool ours = conn->passive ? conn->state != CM_REQ_RCVD : conn->state == CM_REQ_SENT;

	return ours ? conn->ours.responder_resources :
		      depth_within_reach(conn, conn->theirs.initiator_depth);
}

static uint8_t reads_to_issue(const struct cm_conn *conn)
{
	bool ours = conn->passive && conn->state != CM_REQ_RCVD;

	return ours ? conn->ours.initiator_depth :
		      depth_within_reach(conn, conn->theirs.responder_resources);
}

static void attr_for_init(const struct cm_id *id, struct ib_uverbs_qp_attr *attr)
{
	attr->port_num = id->path.sport->num;
	attr->pkey_index = id->path.pkey_index;
	attr->qp_attr_mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	if (id->qp_type == IBV_QPT_UD) {
		attr->qp_attr_mask |= IBV_QP_QKEY;
		attr->qkey = id_qkey(id);
		return;
	}
	attr->qp_attr_mask |= IBV_QP_ACCESS_FLAGS;
	if (!id->conn)
		return;
	attr->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
	if (reads_to_serve(id->conn))
		attr->qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC |
					 ACCESS_FLUSH_GLOBAL | ACCESS_FLUSH_PERSISTENT;
}

static int attr_for_rtr(struct command *cmd, struct ib_uverbs_qp_attr *attr)
{
	const struct cm_id *id = cmd->id;
	int err = path_to_ah_attr(&id->conn->path, &attr->ah_attr);

	if (err)
		return command_refuse(cmd, err, "%s has lost its GID", addr_text(&id->src).text);
	attr->qp_attr_mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	attr->path_mtu = id->path.mtu;
	attr->dest_qp_num = id->conn->theirs.qpn;
	attr->rq_psn = id->conn->ours.psn;
	if (id->qp_type == IBV_QPT_RC || id->qp_type == IBV_QPT_XRC_RECV) {
		attr->qp_attr_mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		attr->max_dest_rd_atomic = reads_to_serve(id->conn);
	}
	return 0;
}

/* The REQ tells the passive end its timeout, and the REP tells the active end its peer's delay. */
static uint8_t ack_timeout_of(const struct cm_id *id)
{
	uint8_t life_time = path_packet_life_time(&id->path);

	if (id->ack_timeout_set)
		return id->ack_timeout;
	return id->conn->passive ? life_time + 1 :
				   ack_timeout_for(life_time, id->conn->theirs.ack_delay);
}

static void attr_for_rts(const struct cm_id *id, struct ib_uverbs_qp_attr *attr)
{
	const struct cm_conn *conn = id->conn;

	attr->qp_attr_mask |= IBV_QP_SQ_PSN;
	attr->sq_psn = conn->theirs.psn;
	if (id->qp_type == IBV_QPT_UC)
		return;
	attr->qp_attr_mask |= IBV_QP_TIMEOUT;
	attr->timeout = ack_timeout_of(id);
	if (id->qp_type == IBV_QPT_XRC_RECV)
		return;
	attr->qp_attr_mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	attr->retry_cnt = conn->passive ? conn->theirs.retry_count : conn->ours.retry_count;
	attr->rnr_retry = conn->theirs.rnr_retry_count;
	attr->max_rd_atomic = reads_to_issue(conn);
}

int cm_init_qp_attr(struct command *cmd)
{
	struct ib_uverbs_qp_attr *attr = &cmd->out->qp_attr;
	uint32_t state = cmd->in->init_qp_attr.qp_state;
	const struct cm_id *id = cmd->id;
	const struct cm_conn *conn = id->qp_type == IBV_QPT_UD ? NULL : id->conn;

	if (state > IBV_QPS_ERR || (conn && (state < IBV_QPS_INIT || state > IBV_QPS_RTS)))
		return command_refuse(cmd, EINVAL, "there are no attributes for QP state %u",
				      state);
	if (!id->ifindex || (id->state == ID_LISTEN && id->qp_type != IBV_QPT_UD) ||
	    (conn && conn->state > CM_ESTABLISHED) ||
	    (conn && conn->state == CM_REQ_SENT && state != IBV_QPS_INIT))
		return command_refuse_state(cmd);

	attr->qp_state = state;
	attr->qp_attr_mask = IBV_QP_STATE;
	if (!conn || state == IBV_QPS_INIT)
		attr_for_init(id, attr);
	else if (state == IBV_QPS_RTR)
		return attr_for_rtr(cmd, attr);
	else
		attr_for_rts(id, attr);
	return 0;
}
