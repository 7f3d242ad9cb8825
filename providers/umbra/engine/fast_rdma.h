/* SPDX-License-Identifier: MIT */
/* The fast path's writes and reads. */
#ifndef UMBRA_ENGINE_FAST_RDMA_H
#define UMBRA_ENGINE_FAST_RDMA_H

#include "engine/fast_wr.h"

/* A write's last word must not be made of two SGEs. */
static always_inline bool find_memory(struct fast_wr *fast, enum cached_key key,
				      struct wqe_sge range)
{
	uint32_t count = fast->num_sges;

	return likely(fast->length) && find_key(fast, key, range) &&
	       find_buffers(fast, local_key_for(key)) &&
	       (count == 1 || other_sge(fast, count - 1).length >= sizeof(uint64_t));
}

/* Begins a copy that the caller ends, and makes it. After a success the completion is reserved. */
static always_inline bool access_memory(struct fast_wr *fast, struct direct_copy *copy,
					enum cached_key key, struct wqe_sge range,
					uint64_t *responder)
{
	char *bytes = address_of(fast, key, range);

	if (key == KEY_WRITE)
		prefetch_watched_line(bytes);
	if (unlikely(!begin_copy(fast, copy, key) || !connection_is_unchanged(fast, responder) ||
		     !reserve_completion(fast)))
		return false;
	named_point(copying_directly);
	if (likely(move_all(fast, copy, key, bytes)))
		return true;
	cancel_completion(fast);
	return false;
}

/*
 * The mark is its only fence. A reset waits for the copy or cancels it, so the responder's word can
 * be a part of that.
 */
static always_inline bool execute_access(struct fast_wr *fast, enum cached_key key)
{
	struct wqe_sge range = remote_range(fast);
	uint64_t responder, next;
	struct direct_copy copy;
	bool executed;

	if (unlikely(!find_memory(fast, key, range)))
		return false;
	executed = access_memory(fast, &copy, key, range, &responder);
	if (likely(executed)) {
		named_point(request_executed);
		next = responder_after(responder, packets_of(fast), 0);
		if (unlikely(!rseq_store(&copy.gate, &fast->cache->peer->responder, next)))
			qp_advance_responder(fast->cache->peer, responder, packets_of(fast), 0);
		if (key == KEY_READ)
			flow_count_read(fast->qp,
					(struct traffic){ fast->length, packets_of(fast) });
	}
	direct_end(&copy);
	return executed;
}

static always_inline bool write_and_complete(struct fast_wr *fast, struct wqe_sge range,
					     const struct fast_recv *recv)
{
	struct direct_copy copy;
	struct cq_claim claim;
	uint64_t responder;
	bool written;

	if (fast->length) {
		written = access_memory(fast, &copy, KEY_WRITE, range, &responder);
		direct_end(&copy);
	} else {
		written = reserve_completion(fast);
	}
	if (unlikely(!written))
		return false;
	if (likely(claim_peer_slot(fast, &claim)))
		return complete_receive(fast, &claim, recv, CQE_DELIVERED);
	cancel_completion(fast);
	return false;
}

static always_inline bool execute_write_with_imm(struct fast_wr *fast)
{
	struct wqe_sge range = remote_range(fast);
	struct fast_recv recv;
	uint64_t responder;

	hazard_fence(fast->hazard); /* as for a send */
	if (!connection_is_unchanged(fast, &responder) ||
	    !find_receive(fast, &recv, responder_next(responder), 0) ||
	    (fast->length && !find_memory(fast, KEY_WRITE, range)) || !take_receive(fast, &recv))
		return false;
	if (unlikely(!write_and_complete(fast, range, &recv))) {
		return_receive(fast, &recv);
		return false;
	}
	named_point(request_executed);
	qp_advance_responder(fast->cache->peer, responder, packets_of(fast),
			     !fast->cache->receives.id);
	return true;
}

#endif
