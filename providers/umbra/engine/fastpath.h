/* SPDX-License-Identifier: MIT */
/*
 * A fast path through the engine, for a request to the peer that the last ones have reached: a send
 * that fits its CQE, and any send, write or read on the direct path. It has no checks of its own,
 * but goes by what the engine has passed (conn_cache.h). Whatever it cannot do, it leaves untouched.
 *
 * A poster that finds its SQ at rest (sq_is_at_rest()) uses it before the request is in the queue.
 * The holder of the SQ lock uses it for WQEs that have had to wait.
 */
#ifndef UMBRA_ENGINE_FASTPATH_H
#define UMBRA_ENGINE_FASTPATH_H

#include "engine/conn_cache.h"
#include "engine/datagram.h"

/* The request in hand. */
struct fast_wr {
	struct fabric_view *view;
	struct shm_qp *qp;
	struct conn_cache *cache;
	bool is_datagram;
	bool only_datagrams; /* a constant of the caller's, so the compiler can leave out the rest */
	uint32_t opcode;
	uint32_t flags;
	uint32_t num_sges;
	const void *sges; /* those of an inline request have no keys */
	struct wqe_sge first; /* a private copy */
	uint64_t length;

	/* The operands are in one of these, and are fetched when they are needed. */
	const struct ibv_send_wr *wr;
	const volatile struct send_wqe *wqe;

	/* The fast path's own. */
	struct hazard_slot *hazard;
	struct cq_claim reserved; /* for its completion, if it is signaled */
};

/* Whether the engine has passed @opcode on @qp, with the attributes that it has now. */
static inline bool fastpath_knows(const struct shm_qp *qp, const struct conn_cache *cache,
				  uint32_t opcode)
{
	return likely(opcode < NUM_OPCODES) && likely(cache->opcodes & 1u << opcode) &&
	       likely(load_relaxed(&qp->generation) == cache->generation);
}

/* Gives the request @count SGEs, which are struct wqe_sge or struct ibv_sge, and sets its length. */
static always_inline void fast_wr_set_sges(struct fast_wr *fast, const void *sges, uint32_t count)
{
	fast->num_sges = count;
	fast->sges = sges;
	fast->first = count ? wqe_fetch_sge(sges) : (struct wqe_sge){ 0 };
	fast->length = fast->first.length;
	for (uint32_t i = 1; i < count; i++)
		fast->length += wqe_fetch_sge((const struct wqe_sge *)sges + i).length;
}

/* Takes the request from the SQ's ring. Something must be cached. */
static always_inline void fast_wr_load(struct fast_wr *fast, uint32_t pos)
{
	const struct wq_map *sq = &fast->cache->sq;
	const struct send_wqe *wqe = wq_at(sq, pos);
	uint32_t count;

	fast->is_datagram = fast->cache->type == IBV_QPT_UD;
	fast->only_datagrams = false;
	fast->wr = NULL;
	fast->wqe = wqe;
	fast->opcode = fast->wqe->opcode;
	fast->flags = fast->wqe->flags;
	count = fast->wqe->count;
	if (!(fast->flags & IBV_SEND_INLINE)) {
		fast_wr_set_sges(fast, wqe + 1, wq_clamp_sges(sq, sizeof(*wqe), count));
		return;
	}
	fast->length = min_u64(count, sq->stride - sizeof(*wqe));
	fast->first = (struct wqe_sge){ .addr = (uintptr_t)(wqe + 1), .length = fast->length };
	fast->num_sges = 1;
	fast->sges = NULL;
}

/* Whether a UD request is for the cached QP, by the cached way. */
static always_inline bool fastpath_knows_address(const struct fast_wr *fast, uint32_t qpn,
						 uint32_t qkey, const struct wqe_path *path,
						 const void *dgid)
{
	const struct cached_datagram *datagram = &fast->cache->datagram;

	return likely((qpn & SHM_ID_MASK) == fast->cache->peer_qpn) &&
	       likely(datagram_qkey(fast->qp, qkey) == datagram->qkey) &&
	       likely(!memcmp(dgid, &datagram->dgid, sizeof(datagram->dgid))) &&
	       likely(!memcmp(path, &datagram->path, sizeof(*path))) &&
	       likely(datagram->port->revision == datagram->port_revision) &&
	       likely(fast->length <= fast->cache->mtu);
}

/* The same for a request from the ring, of any type. */
static always_inline bool fastpath_knows_wqe(const struct fast_wr *fast)
{
	const struct send_wqe *wqe = (const struct send_wqe *)fast->wqe;

	return likely(fastpath_knows(fast->qp, fast->cache, fast->opcode)) &&
	       (!fast->is_datagram ||
		fastpath_knows_address(fast, wqe->remote_qpn, wqe->qkey, &wqe->path, wqe->dgid));
}

/* For the holder of the SQ lock, in @step: executes and completes the first WQE, or returns false. */
bool fastpath_step(struct step *step, struct shm_qp *qp, struct conn_cache *cache);

/*
 * The same for the first few WQEs, if they are alike and need a system call: they then share one.
 * Returns whether any has completed.
 */
bool fastpath_list(struct step *step, struct shm_qp *qp, struct conn_cache *cache);

#endif
