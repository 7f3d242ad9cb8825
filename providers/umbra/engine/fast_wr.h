/* SPDX-License-Identifier: MIT */
/*
 * What the fast path does for a request, whether that goes alone or in a list. It finds all that it
 * needs in its cache, passes a fence, and only then looks whether the cache is still true.
 */
#ifndef UMBRA_ENGINE_FAST_WR_H
#define UMBRA_ENGINE_FAST_WR_H

#include "engine/fastpath.h"
#include "engine/requester.h"
#include "engine/responder.h"
#include "mem/direct.h"

/* The peer's next receive. */
struct fast_recv {
	uint32_t pos; /* in its ring */
	uint32_t index; /* the same, or in an SRQ the number of its entry */
	struct wqe_sge sge; /* the part that the message will take */
};

static always_inline bool is_inline(const struct fast_wr *fast)
{
	return fast->flags & IBV_SEND_INLINE;
}

static always_inline bool is_signaled(const struct fast_wr *fast)
{
	return fast->flags & IBV_SEND_SIGNALED;
}

static always_inline bool is_send(uint32_t opcode)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}

static always_inline bool is_xrc(const struct fast_wr *fast)
{
	return !fast->only_datagrams && fast->cache->type == IBV_QPT_XRC_SEND;
}

static always_inline uint32_t packets_of(const struct fast_wr *fast)
{
	return fast->only_datagrams ? 1 : packets_for(fast->length, fast->cache->mtu);
}

static always_inline struct wqe_sge remote_range(const struct fast_wr *fast)
{
	return (struct wqe_sge){
		fast->wr ? fast->wr->wr.rdma.remote_addr : fast->wqe->remote_addr,
		fast->length,
		fast->wr ? fast->wr->wr.rdma.rkey : fast->wqe->rkey,
	};
}

static always_inline enum cached_key local_key_for(enum cached_key key)
{
	return key == KEY_READ ? KEY_SINK_FIRST : KEY_LOCAL_FIRST;
}

/* Whether the memo of @key has the bytes of @sge. See keys_are_valid(). */
static always_inline bool find_key(struct fast_wr *fast, enum cached_key key, struct wqe_sge sge)
{
	const struct mkey_memo *memo = &fast->cache->keys[key];

	if (likely(mkey_memo_covers(memo, sge) &&
		   (key == KEY_STAGING || fast->cache->is_direct[key])))
		return true;
	hazard_fence(fast->hazard); /* the step may have had no fence yet */
	return conn_cache_find_key(fast->cache, fast->view, key, sge);
}

static always_inline void *address_of(struct fast_wr *fast, enum cached_key key, struct wqe_sge sge)
{
	return mkey_memo_address(&fast->cache->keys[key], sge.addr);
}

static always_inline struct wqe_sge other_sge(const struct fast_wr *fast, uint32_t i)
{
	return wqe_fetch_sge((const struct wqe_sge *)fast->sges + i);
}

/* @key is KEY_LOCAL_FIRST or KEY_SINK_FIRST. Later SGEs must share the second one's memo. */
static always_inline bool find_buffers(struct fast_wr *fast, enum cached_key key)
{
	if (is_inline(fast) || !fast->length)
		return key == KEY_LOCAL_FIRST;
	if (!find_key(fast, key, fast->first) ||
	    (fast->num_sges > 1 && !find_key(fast, key + 1, other_sge(fast, 1))))
		return false;
	for (uint32_t i = 2; i < fast->num_sges; i++)
		if (!mkey_memo_covers(&fast->cache->keys[key + 1], other_sge(fast, i)))
			return false;
	return true;
}

static always_inline char *first_buffer(struct fast_wr *fast, enum cached_key key)
{
	return is_inline(fast) ? (char *)(uintptr_t)fast->first.addr :
				 address_of(fast, key, fast->first);
}

/* Finds SGE @i again, since it may lie in shared memory. Fails if it has changed. */
static always_inline bool other_buffer(struct fast_wr *fast, enum cached_key key, uint32_t i,
				       uint32_t done, char **bytes, uint32_t *length)
{
	struct wqe_sge sge = other_sge(fast, i);

	*bytes = is_inline(fast) ? (char *)(uintptr_t)sge.addr : address_of(fast, key + 1, sge);
	*length = sge.length;
	return sge.length <= fast->length - done &&
	       (is_inline(fast) || mkey_memo_covers(&fast->cache->keys[key + 1], sge));
}

/* After the fence: whether the request's own keys, from @local on, and the peer's are still valid. */
static always_inline bool keys_are_valid(struct fast_wr *fast, enum cached_key local,
					 enum cached_key remote)
{
	struct conn_cache *cache = fast->cache;

	if (likely(cache->retirements == fast->view->retirements &&
		   mkey_memo_is_valid(&cache->keys[remote]) &&
		   (is_inline(fast) || !fast->length ||
		    (mkey_memo_is_valid(&cache->keys[local]) &&
		     (fast->num_sges == 1 || mkey_memo_is_valid(&cache->keys[local + 1]))))))
		return true;
	conn_cache_forget_keys(cache, fast->view);
	return false;
}

/* For the daemon, should we die, and for revokers. */
static always_inline void name_ends(struct fast_wr *fast)
{
	store_relaxed(&fast->hazard->qpn, fast->cache->qpn);
	store_relaxed(&fast->hazard->peer_qpn, fast->cache->peer_qpn);
	store_relaxed(&fast->hazard->peer_epoch, qp_epoch(fast->cache->peer_state));
	store_relaxed(&fast->hazard->srq, fast->cache->receives.id);
}

/* Only an XRC target can outlive its SRQ. */
static always_inline bool states_are_unchanged(const struct fast_wr *fast)
{
	const struct conn_cache *cache = fast->cache;

	return likely(fast->qp->state == cache->state) &&
	       likely(cache->peer->state == cache->peer_state) &&
	       (!is_xrc(fast) || likely(cache->receives.shm->ident == cache->srq_ident));
}

/* Reads the responder's word, and says whether both QPs are still as they are cached. */
static always_inline bool connection_is_unchanged(struct fast_wr *fast, uint64_t *responder)
{
	const struct conn_cache *cache = fast->cache;

	*responder = cache->peer->responder;
	return states_are_unchanged(fast) &&
	       likely(cache->peer->generation == cache->peer_generation) &&
	       likely(load_relaxed(&fast->view->fabric->slowpath_reasons) == cache->cuts) &&
	       (!is_signaled(fast) || cq_is_current(&cache->cq));
}

/* On XRC each request names its own. */
static always_inline bool has_cached_srq(const struct fast_wr *fast)
{
	return likely(!is_xrc(fast)) ||
	       likely((fast->wr ? fast->wr->qp_type.xrc.remote_srqn : fast->wqe->srqn) ==
		      fast->cache->receives.id);
}

/* The owner writes its index at every post: go to that line only when the known one runs out. */
static always_inline bool find_srq_entry(struct conn_cache *cache, struct fast_recv *recv)
{
	const struct srq_map *srq = &cache->receives;

	recv->pos = srq->shm->ci;
	if (unlikely(cache->srq_pi - recv->pos - 1 > srq->wq.mask))
		cache->srq_pi = srq->shm->pi; /* acquires, as in srq_take() */
	if (unlikely(cache->srq_pi == recv->pos || (uint32_t)srq->shm->returned))
		return false;
	recv->index = srq_index_at(srq, recv->pos);
	__builtin_prefetch(&srq->ring[(recv->pos + 3 * CQ_RING_LOOKAHEAD) & srq->wq.mask]);
	if (likely(cache->srq_pi - recv->pos > CQ_RING_LOOKAHEAD))
		__builtin_prefetch(srq_entry(srq, srq_index_at(srq, recv->pos + CQ_RING_LOOKAHEAD)),
				   1);
	return true;
}

static always_inline bool find_rq_entry(struct fast_wr *fast, struct fast_recv *recv, uint32_t pos)
{
	struct conn_cache *cache = fast->cache;

	recv->pos = recv->index = pos;
	if (unlikely(!qp_peer_has_receive(fast->qp, cache->peer, cache->peer_serial, pos)))
		return false;
	if (likely(load_relaxed(&fast->qp->sq.peer_rq_pi) - pos > CQ_RING_LOOKAHEAD))
		__builtin_prefetch(wq_at(&cache->receives.wq, pos + CQ_RING_LOOKAHEAD));
	return true;
}

/* Fails unless the receive's first SGE has room for @length bytes. */
static always_inline bool read_receive(const struct conn_cache *cache, uint32_t index,
				       uint32_t length, struct wqe_sge *sge)
{
	struct recv_wqe *wqe = wq_at(&cache->receives.wq, index);
	bool fits;

	*sge = wqe_fetch_sge(wqe + 1);
	fits = load_relaxed(&wqe->count) && sge->length >= length;
	sge->length = length;
	return fits;
}

/* Looks at the receive that is next, which in the peer's own ring is at @rq_pos. */
static always_inline bool find_receive(struct fast_wr *fast, struct fast_recv *recv,
				       uint32_t rq_pos, uint32_t length)
{
	struct conn_cache *cache = fast->cache;

	recv->sge = (struct wqe_sge){ 0 };
	return likely(cq_is_current(&cache->peer_cq)) &&
	       (cache->receives.id ? find_srq_entry(cache, recv) :
				     find_rq_entry(fast, recv, rq_pos)) &&
	       (!length || likely(read_receive(cache, recv->index, length, &recv->sge)));
}

/* For a receive that was taken, and has not completed after all. */
static always_inline void return_receive(struct fast_wr *fast, const struct fast_recv *recv)
{
	struct conn_cache *cache = fast->cache;

	if (cache->receives.id)
		receive_return(fast->view, &cache->receives, cache->peer, recv->index,
			       recv_taken_by(cache->peer_qpn, cache->qpn));
}

/* Wins the receive from an SRQ's other senders. While we were stopped, its position can have come round. */
static always_inline bool take_receive(struct fast_wr *fast, const struct fast_recv *recv)
{
	struct conn_cache *cache = fast->cache;
	const struct srq_map *srq = &cache->receives;
	struct wqe_sge now;

	if (!srq->id)
		return true;
	if (unlikely(!srq_claim(srq, recv->pos, recv->index,
				recv_taken_by(cache->peer_qpn, cache->qpn)))) {
		cache->srq_pi = recv->pos;
		return false;
	}
	srq_pass(srq, recv->pos);
	srq_check_limit(fast->view, srq);
	if (!recv->sge.length || likely(read_receive(cache, recv->index, recv->sge.length, &now) &&
					now.addr == recv->sge.addr && now.lkey == recv->sge.lkey))
		return true;
	return_receive(fast, recv);
	return false;
}

/* As step_reserve(), but a request whose CQ is full is left to the slow path. */
static always_inline bool reserve_completion(struct fast_wr *fast)
{
	return !is_signaled(fast) ||
	       likely(cq_reserve(fast->view, &fast->cache->cq, &fast->reserved));
}

static always_inline void cancel_completion(struct fast_wr *fast)
{
	if (is_signaled(fast))
		qp_void_completion(fast->qp, &fast->reserved);
}

/*
 * Fetches the line that the peer is spinning on, while the fences before our store run. Any sooner,
 * and a peer that shares our cache would have taken it back, which costs a second trip.
 */
static always_inline void prefetch_watched_line(const void *line)
{
	__builtin_prefetch(line, 1);
}

/* The claim is the fence between a revoker and the second look at the states: see publish(). */
static always_inline bool claim_peer_slot(struct fast_wr *fast, struct cq_claim *claim)
{
	struct cq_target *cq = &fast->cache->peer_cq;

	prefetch_watched_line(cq_ring_slot(&cq->ring, load_relaxed(&cq->ring.shm->tail)));
	if (unlikely(cq_claim(fast->view, cq, CQE_INLINE, claim)))
		return false;
	if (likely(states_are_unchanged(fast)))
		return true;
	cq_ring_cancel(claim);
	return false;
}

/* Fails if the reader has abandoned the slot. */
static always_inline bool publish_receive(struct fast_wr *fast, const struct cq_claim *claim,
					  uint32_t index, enum cqe_place place)
{
	struct conn_cache *cache = fast->cache;
	struct cqe *cqe = &claim->slot->body;
	uint32_t imm = 0;

	if (fast->opcode != IBV_WR_SEND)
		imm = fast->wr ? fast->wr->imm_data : fast->wqe->imm;
	receive_describe(cqe, opcode_info(fast->opcode), cache->peer_qpn, cache->source, index,
			 fast->length, imm, place);
	cqe->srq = cache->receives.id;
	if (fast->is_datagram) {
		cqe->wc_flags |= cache->datagram.wc_flags;
		cqe->byte_len += GRH_BYTES;
	}
	return cq_publish(fast->view, &cache->peer_cq, claim, fast->flags & IBV_SEND_SOLICITED);
}

/* Needs a reservation, which it gives up if it fails. */
static always_inline bool complete_receive(struct fast_wr *fast, const struct cq_claim *claim,
					   const struct fast_recv *recv, enum cqe_place place)
{
	if (likely(publish_receive(fast, claim, recv->index, place)))
		return true;
	cancel_completion(fast);
	return false;
}

static always_inline bool move(struct direct_copy *copy, enum cached_key key, char *remote,
			       char *local, uint32_t length, bool is_last)
{
	if (key == KEY_READ)
		return direct_move(copy, local, remote, length);
	if (key == KEY_WRITE && is_last)
		return direct_move_in_order(copy, remote, local, length);
	return direct_move(copy, remote, local, length);
}

/* Copies between the request's buffers and @remote, which lies under @key. */
static always_inline bool move_all(struct fast_wr *fast, struct direct_copy *copy,
				   enum cached_key key, char *remote)
{
	uint32_t done = fast->first.length, count = fast->num_sges, length;
	char *bytes = first_buffer(fast, local_key_for(key));

	if (unlikely(!move(copy, key, remote, bytes, done, count == 1)))
		return false;
	for (uint32_t i = 1; i < count; i++, done += length)
		if (unlikely(!other_buffer(fast, local_key_for(key), i, done, &bytes, &length) ||
			     !move(copy, key, remote + done, bytes, length, i == count - 1)))
			return false;
	return true;
}

/* As copy_enter_direct(), but that the caller looks at the states. */
static always_inline bool begin_copy(struct fast_wr *fast, struct direct_copy *copy,
				     enum cached_key key)
{
	struct conn_cache *cache = fast->cache;

	direct_begin(copy, fast->view, fast->hazard, cache->peer_client, 0, cache->keys[key].state,
		     0);
	return keys_are_valid(fast, local_key_for(key), key);
}

/*
 * Completes the request at @pos, which has been executed and has reserved its slot. Fails once the
 * QP is in error.
 */
static always_inline bool report_completion(struct fast_wr *fast, uint32_t pos)
{
	struct conn_cache *cache = fast->cache;

	return !is_signaled(fast) ||
	       likely(requester_publish(fast->view, fast->qp, cache->state, &cache->cq,
					&fast->reserved, pos)) ||
	       requester_report(fast->view, fast->qp, cache->state, &cache->cq, pos);
}

#endif
