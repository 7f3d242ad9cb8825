/* SPDX-License-Identifier: MIT */
/* What the requester does for a UD message: its header, and finding who gets it. */
#ifndef UMBRA_ENGINE_DATAGRAM_H
#define UMBRA_ENGINE_DATAGRAM_H

#include "engine/request.h"
#include "shm/grh.h"

/* In a request's Q_Key: send with the QP's own. */
#define OWN_QKEY 0x80000000u

/* The two GIDs that the WQE's address handle gives. */
static inline union ibv_gid datagram_dgid(const struct send_wqe *wqe)
{
	return (union ibv_gid){ .global = { wqe->dgid[0], wqe->dgid[1] } };
}

static inline union ibv_gid datagram_sgid(struct shm_fabric *fabric, const struct request_msg *msg)
{
	return port_gid(port_at(fabric, msg->from->port), msg->wqe.path.sgid_index);
}

static inline uint32_t datagram_qkey(const struct shm_qp *qp, uint32_t qkey)
{
	return qkey & OWN_QKEY ? qp->qkey : qkey;
}

/* Of the CQE of its receive. */
static inline uint8_t datagram_wc_flags(enum framing framing)
{
	return framing == FRAMING_IB_LOCAL ? CQE_NO_GRH : IBV_WC_GRH;
}

/* Writes what a receive has before the data. */
void datagram_build_header(uint8_t header[GRH_BYTES], const struct wqe_path *path,
			   union ibv_gid sgid, union ibv_gid dgid, uint32_t payload);

/* Puts the packet's IP header or GRH before the data, as a receive has it. */
void datagram_add_header(struct request_msg *msg, union ibv_gid sgid, union ibv_gid dgid);

/*
 * For the holder of the SQ lock: delivers @msg to its receivers, of which a multicast has several.
 * Yields STEP_REMOTE if it is for another host, and what outcome_is_loss() knows if it is lost.
 */
enum outcome datagram_send(struct step *step, struct request_msg *msg);

#endif
