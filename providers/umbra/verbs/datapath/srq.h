/* SPDX-License-Identifier: MIT */
/* The owner's side of a pool of receives: see shm/srq.h. */
#ifndef UMBRA_VERBS_DATAPATH_SRQ_H
#define UMBRA_VERBS_DATAPATH_SRQ_H

#include "shm/srq.h"
#include "verbs/context/pd.h"
#include "verbs/datapath/cq.h"
#include "verbs/datapath/shadow.h"

#define SRQ_RETIRE_BATCH 16

/* All that the poller needs of an entry as a rule: the sender has just taken its shared line. */
struct srq_shadow {
	union {
		uint64_t wr_id;
		uint64_t next_free; /* the next free entry's index + 1 */
	};
	struct wqe_sge first; /* its length is zero if there is none */
	uint32_t length;
	atomic_bool posted; /* publishes the rest */
};

struct umbra_srq {
	struct ibv_srq ibv;
	struct umbra_context *ctx;
	unsigned int forks;
	struct umbra_pd *pd;
	struct umbra_cq *cq; /* for XRC */
	struct srq_map map;
	uint32_t max_sge;
	_Atomic uint32_t users;
	struct umbra_events events;
	struct srq_shadow *shadow; /* by entry */

	struct biased_lock lock; /* among posters */
	uint32_t max_wr;
	uint32_t posted;
	uint32_t used;
	uint32_t first_free; /* + 1 */

	/*
	 * Entries that have been polled wait here, still claimed, while their cache lines come back.
	 * Then they are freed together.
	 */
	struct biased_lock retire_lock; /* among pollers; taken last */
	uint32_t num_retired;
	uint32_t retired[SRQ_RETIRE_BATCH];

	_Atomic uint32_t completed; /* how many have been retired in all */
	_Atomic uint32_t freed; /* the top of the stack that the poster takes over, + 1 */
	bool must_recall; /* a flush is to begin with the entries that senders have taken */
	bool shared; /* or else it is a UD QP's own, and that QP keeps the PD */
};

static inline struct umbra_srq *to_umbra_srq(struct ibv_srq *srq)
{
	return container_of(srq, struct umbra_srq, ibv);
}

/* The result lives while the caller holds the lock of a CQ that has its entries. */
static inline struct umbra_srq *umbra_find_srq(struct umbra_context *ctx, uint32_t id)
{
	struct umbra_srq *srq = id_table_find(&ctx->client.srqs, ctx->view, id);

	return srq && srq->map.id == id ? srq : NULL;
}

/* The same for the holder of @cq's lock, which can then use cq->srq_memo. */
static always_inline struct umbra_srq *umbra_cq_find_srq(struct umbra_cq *cq, uint32_t id)
{
	struct umbra_srq *srq = likely(cq->recent_srq) ? load_acquire(cq->recent_srq) : NULL;

	if (unlikely(!srq || srq->map.id != id)) {
		srq = umbra_find_srq(cq->ctx, id);
		if (!srq)
			return NULL;
		cq->recent_srq = id_table_place(&cq->ctx->client.srqs, cq->ctx->view, id);
	}
	if (unlikely(srq->pd->id != cq->srq_memo_pd)) {
		cq->srq_memo_pd = srq->pd->id;
		cq->srq_memo.key.length = 0;
	}
	return srq;
}

/* Advances @wr past the requests that it posts. */
int umbra_srq_post(struct umbra_srq *srq, const char *verb, struct ibv_recv_wr **wr);

/* Whatever a CQE says, an entry is retired only once for each time that it was posted. */
static inline bool umbra_srq_is_posted(struct umbra_srq *srq, uint32_t index)
{
	return index <= srq->map.wq.mask && load_acquire(&srq->shadow[index].posted);
}

/* Needs the retire_lock. */
void umbra_srq_free_retired(struct umbra_srq *srq) __attribute__((noinline));

/* Gives back a posted entry that a sender has taken, and returns its shadow. */
static always_inline struct shadow_entry umbra_srq_retire(struct umbra_srq *srq, uint32_t index)
{
	struct srq_shadow *shadow = &srq->shadow[index];
	struct shadow_entry entry = { shadow->wr_id, shadow->length, .signaled = true };

	store_relaxed(&shadow->posted, false);
	__builtin_prefetch(srq_entry(&srq->map, index), 1);
	biased_lock(&srq->retire_lock);
	if (unlikely(srq->num_retired == SRQ_RETIRE_BATCH))
		umbra_srq_free_retired(srq);
	srq->retired[srq->num_retired++] = index;
	store_release(&srq->completed, load_relaxed(&srq->completed) + 1);
	biased_unlock(&srq->retire_lock);
	return entry;
}

/* Ends the claims on retired entries, or a search for a sender's entries would find those too. */
void umbra_srq_settle(struct umbra_srq *srq);

/* Returns the entries that the dead sender of @marker has taken, and has not completed. */
void umbra_srq_return_orphans(struct umbra_srq *srq, const struct cqe *marker);

/* How many entries have been posted and not retired. */
uint32_t umbra_srq_outstanding(struct umbra_srq *srq);

/* Takes the oldest entry and frees it, as a flush does. */
bool umbra_srq_withdraw(struct umbra_srq *srq, struct shadow_entry *entry);

/* Frees every entry. No completion of them may be left, and no sender may still succeed. */
void umbra_srq_clear(struct umbra_srq *srq);

#endif
