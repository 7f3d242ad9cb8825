/* SPDX-License-Identifier: MIT */
/* The fast path's sends. */
#ifndef UMBRA_ENGINE_FAST_SEND_H
#define UMBRA_ENGINE_FAST_SEND_H

#include "engine/fast_wr.h"

/* Gathers the data of a send that fits its CQE. */
static always_inline bool gather(struct fast_wr *fast, uint8_t *to)
{
	uint32_t done = fast->first.length, length;
	char *bytes;

	copy_small(to, first_buffer(fast, KEY_LOCAL_FIRST), done);
	for (uint32_t i = 1; i < fast->num_sges; i++, done += length) {
		if (unlikely(!other_buffer(fast, KEY_LOCAL_FIRST, i, done, &bytes, &length)))
			return false;
		copy_small(to + done, bytes, length);
	}
	return true;
}

/* The header depends on the length. */
static always_inline void update_header(struct fast_wr *fast)
{
	struct cached_datagram *datagram = &fast->cache->datagram;
	uint32_t bytes = fast->length + (fast->opcode == IBV_WR_SEND ? 0 : sizeof(__be32));

	if (unlikely(bytes != datagram->bytes))
		conn_cache_build_header(datagram, bytes);
}

static always_inline bool send_in_cqe(struct fast_wr *fast, const struct fast_recv *recv)
{
	struct cq_claim claim;

	if (unlikely(!claim_peer_slot(fast, &claim)))
		return false;
	if (likely(keys_are_valid(fast, KEY_LOCAL_FIRST, KEY_STAGING) &&
		   reserve_completion(fast))) {
		uint8_t *data = claim.slot->body.data;

		if (fast->is_datagram)
			data = mempcpy(data, &fast->cache->datagram.short_header,
				       sizeof(struct short_grh));
		if (likely(gather(fast, data)))
			return complete_receive(fast, &claim, recv,
						fast->is_datagram ? CQE_INLINE_DATAGRAM :
								    CQE_INLINE);
		cancel_completion(fast);
	}
	cq_ring_cancel(&claim);
	return false;
}

static always_inline bool place_directly(struct fast_wr *fast, const struct fast_recv *recv)
{
	uint32_t header_bytes = fast->is_datagram ? GRH_BYTES : 0;
	char *bytes = address_of(fast, KEY_RECEIVE, recv->sge);
	const char *header = (const char *)fast->cache->datagram.header;
	bool has_grh = header_bytes && fast->cache->datagram.wc_flags == IBV_WC_GRH;
	struct direct_copy copy;
	bool copied;

	copied = begin_copy(fast, &copy, KEY_RECEIVE) && states_are_unchanged(fast);
	if (likely(copied)) {
		named_point(copying_directly);
		copied =
			(!has_grh || direct_move(&copy, bytes, header, header_bytes)) &&
			(!fast->length || move_all(fast, &copy, KEY_RECEIVE, bytes + header_bytes));
	}
	direct_end(&copy);
	return copied;
}

/* The receiver has read a later receive's buffer since we last wrote to it. */
static always_inline void prefetch_buffer(struct fast_wr *fast, const struct fast_recv *recv)
{
	const struct conn_cache *cache = fast->cache;
	uint32_t pi = cache->receives.id ? cache->srq_pi : load_relaxed(&fast->qp->sq.peer_rq_pi);
	uint32_t pos = recv->pos + CQ_RING_LOOKAHEAD / 2;
	struct recv_wqe *wqe;

	if (unlikely(pi - recv->pos <= CQ_RING_LOOKAHEAD / 2))
		return;
	wqe = wq_at(&cache->receives.wq,
		    cache->receives.id ? srq_index_at(&cache->receives, pos) : pos);
	__builtin_prefetch(address_of(fast, KEY_RECEIVE, wqe_fetch_sge(wqe + 1)), 1);
}

static always_inline bool send_directly(struct fast_wr *fast, const struct fast_recv *recv)
{
	struct cq_claim claim;

	if (recv->sge.length) {
		prefetch_buffer(fast, recv);
		if (unlikely(!place_directly(fast, recv)))
			return false;
	}
	if (unlikely(!claim_peer_slot(fast, &claim)))
		return false;
	if (fast->is_datagram)
		memcpy(claim.slot->body.data, &fast->cache->datagram.short_header.slid,
		       sizeof(uint16_t));
	if (likely(reserve_completion(fast)))
		return complete_receive(fast, &claim, recv, CQE_DELIVERED);
	cq_ring_cancel(&claim);
	return false;
}

static always_inline bool execute_send(struct fast_wr *fast)
{
	struct conn_cache *cache = fast->cache;
	bool is_datagram = fast->is_datagram;
	bool in_cqe = fast->length - 1 < cache->inline_max;
	uint32_t length = fast->length + (is_datagram ? GRH_BYTES : 0);
	struct fast_recv recv;
	uint64_t responder;

	if (is_datagram)
		update_header(fast);
	hazard_fence(fast->hazard); /* the peer's rings are written before any mark is up */
	if (unlikely(!connection_is_unchanged(fast, &responder) ||
		     !find_receive(fast, &recv, responder_next(responder), length) ||
		     !(in_cqe ? find_key(fast, KEY_STAGING, recv.sge) :
				!cache->delivers_late &&
					(!length || find_key(fast, KEY_RECEIVE, recv.sge))) ||
		     !find_buffers(fast, KEY_LOCAL_FIRST) || !take_receive(fast, &recv)))
		return false;
	named_point(receive_found);
	if (unlikely(!(in_cqe ? send_in_cqe(fast, &recv) : send_directly(fast, &recv)))) {
		return_receive(fast, &recv);
		return false;
	}
	named_point(request_executed);
	if (!is_datagram)
		qp_advance_responder(cache->peer, responder, packets_of(fast), !cache->receives.id);
	return true;
}

#endif
