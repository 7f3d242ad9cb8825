// SPDX-License-Identifier: MIT
/*
 * Requests that follow each other in a queue share a system call: writes, reads or sends, each kind
 * among itself and under one key of the peer's. A send's data may be placed twice, as its receive has
 * not completed by then. No write is repeated that has arrived whole.
 */
#include "engine/fast_wr.h"
#include "mem/copy.h"

/* Bounds how long the list keeps a revoker waiting. */
#define LIST_BYTES (1u << 20)

struct fast_list {
	struct step *step;
	struct copy_vector vector;
	enum cached_key key; /* the peer's */
	uint64_t responder;
	uint32_t count;
	uint32_t bytes;
	uint32_t signaled;
	struct fast_wr entries[COPY_VECTOR_MAX]; /* the slot that one has reserved can be NULL */
	struct iovec remote[COPY_VECTOR_IOVS];
};
static_assert(sizeof(struct fast_list) <= HAZARD_BOUNCE_BYTES, "it lies in the bounce buffer");

/* CACHED_KEYS for a request that goes in no list. */
static enum cached_key key_for(const struct fast_wr *fast)
{
	struct conn_cache *cache = fast->cache;
	uint32_t opcode = fast->opcode;

	if (!fastpath_knows_wqe(fast) || fast->num_sges != 1 || !fast->length ||
	    !has_cached_srq(fast))
		return CACHED_KEYS;
	if (opcode == IBV_WR_RDMA_WRITE)
		return KEY_WRITE;
	if (opcode == IBV_WR_RDMA_READ)
		return KEY_READ;
	if (!is_send(opcode) || cache->receives.id || fast->length <= cache->inline_max ||
	    cache->delivers_late)
		return CACHED_KEYS;
	return KEY_RECEIVE;
}

static bool has_room(const struct fast_list *list, const struct fast_wr *fast)
{
	return fast->length <= LIST_BYTES - list->bytes &&
	       (!is_signaled(fast) || (cq_is_current(&fast->cache->cq) &&
				       list->signaled < cq_ring_void_slots(&fast->cache->cq.ring)));
}

/* fastpath_step() has just left the memo with the first request's key. The step has had its fence. */
static bool add(struct fast_list *list, struct fast_wr *fast)
{
	const struct mkey_memo *memo = &fast->cache->keys[list->key];
	struct fast_recv recv = { .sge = remote_range(fast) };
	enum cached_key local = local_key_for(list->key);

	if (key_for(fast) != list->key || !has_room(list, fast))
		return false;
	if (list->key == KEY_RECEIVE &&
	    !find_receive(fast, &recv, responder_next(list->responder) + list->count, fast->length))
		return false;
	if (!mkey_memo_covers(memo, recv.sge) || fast->cache->is_direct[list->key] ||
	    !find_buffers(fast, local) || !keys_are_valid(fast, local, list->key))
		return false;

	copy_vector_add(list->step, &list->vector, first_buffer(fast, local),
			(uintptr_t)address_of(fast, list->key, recv.sge), fast->length,
			list->key == KEY_WRITE);
	list->entries[list->count++] = *fast;
	list->bytes += fast->length;
	list->signaled += is_signaled(fast);
	return true;
}

static void reserve(struct fast_wr *fast)
{
	if (!reserve_completion(fast))
		fast->reserved.slot = NULL;
}

/* Returns how many bytes have arrived. */
static uint64_t copy(struct fast_list *list)
{
	const struct mkey_memo *memo = &list->entries->cache->keys[list->key];
	struct hazard_slot *hazard = list->step->hazard;
	uint64_t done = 0;

	hazard_identify(list->step->view, hazard);
	hazard_mark(hazard, list->vector.client, 0, memo->state, 0);
	named_point(list_marked);
	if (states_are_unchanged(list->entries) && mkey_memo_is_valid(memo)) {
		/* A read shows nothing to the peer, and a send only once its receive completes. */
		for (uint32_t i = 0; i < list->count && list->key == KEY_WRITE; i++)
			reserve(&list->entries[i]);
		done = copy_vector_submit(list->step, &list->vector);
	}
	named_point(list_copied);
	hazard_unmark(hazard);
	return done;
}

static bool complete(struct fast_list *list, struct fast_wr *fast)
{
	bool sends = list->key == KEY_RECEIVE;
	struct conn_cache *cache = fast->cache;
	struct step *step = list->step;
	struct cq_claim claim;

	if (sends) {
		if (!claim_peer_slot(fast, &claim))
			return false;
		step_reserve(step);
		if (!publish_receive(fast, &claim, responder_next(list->responder), CQE_DELIVERED))
			return false;
	}
	list->responder =
		qp_advance_responder(cache->peer, list->responder, packets_of(fast), sends);
	if (list->key == KEY_READ)
		flow_count_read(fast->qp, (struct traffic){ fast->length, packets_of(fast) });
	return !requester_complete(step, fast->qp, cache->state, fast->length, packets_of(fast));
}

/* Completes the requests whose bytes are among the first @done, and returns how many that is. */
static uint32_t complete_all(struct fast_list *list, uint64_t done)
{
	struct step *step = list->step;
	uint32_t completed = 0;

	for (uint32_t i = 0; i < list->count; i++) {
		struct fast_wr *fast = &list->entries[i];

		step->reserved = fast->reserved;
		step->may_reserve = is_signaled(fast);
		step->send_cq = step->may_reserve ? &fast->cache->cq : NULL;
		if (completed == i && fast->length <= done && complete(list, fast)) {
			done -= fast->length;
			completed++;
		}
		step_unreserve(step, fast->qp);
	}
	return completed;
}

__attribute__((noinline)) bool fastpath_list(struct step *step, struct shm_qp *qp,
					     struct conn_cache *cache)
{
	struct fast_wr fast = { step->view, qp, cache, .hazard = step->hazard };
	uint32_t first = load_relaxed(&qp->sq.ci),
		 count = min_u64(qp->sq.pi - first, COPY_VECTOR_MAX);
	struct fast_list *list;

	if (count < 2 || !cache->opcodes || load_relaxed(&qp->sq.offset))
		return false;
	list = hazard_bounce_buffer(step->view, step->hazard);
	memset(list, 0, offsetof(struct fast_list, entries));
	list->step = step;
	list->vector.remote = list->remote;
	fast_wr_load(&fast, first);
	list->key = key_for(&fast);
	if (list->key == CACHED_KEYS)
		return false;
	name_ends(&fast);
	if (!connection_is_unchanged(&fast, &list->responder) ||
	    !copy_vector_start(step, &list->vector, cache->peer_client, list->key != KEY_READ))
		return false;

	while (add(list, &fast) && list->count < count)
		fast_wr_load(&fast, first + list->count);
	if (list->count < 2 || (list->signaled && requester_has_void_slot(qp, &cache->cq)))
		return false;
	return complete_all(list, copy(list));
}
