// SPDX-License-Identifier: MIT
#include "device/srq.h"

bool srq_open(struct node *node, uint32_t id, struct srq_view *srq)
{
	srq->id = id;
	srq->shm = node_object(node, SHM_SRQ, id);
	if (unlikely(!srq->shm || !wq_open(node, &srq->shm->wq, sizeof(struct recv_wqe), &srq->wq)))
		return false;
	srq->ring =
		node_at(node, srq->shm->ring, ((uint64_t)srq->wq.mask + 1) * sizeof(*srq->ring));
	return srq->ring;
}

static bool take_returned(const struct srq_view *srq, uint64_t claim, uint32_t *index)
{
	uint32_t used = srq_entries_used(srq);

	for (*index = 0; *index < used; ++*index) {
		_Atomic uint64_t *word = &srq_entry(srq, *index)->claim;
		uint64_t returned = RECV_RETURNED;

		if (*word == returned && atomic_compare_exchange_strong(word, &returned, claim)) {
			named_point(srq_entry_retaken);
			srq->shm->returned--;
			return true;
		}
	}
	return false;
}

bool srq_take(const struct srq_view *srq, uint64_t claim, uint32_t *index)
{
	struct shm_srq *shm = srq->shm;

	if (unlikely(shm->returned) && take_returned(srq, claim, index))
		return true;

	/* Each round sees another sender's progress; only a damaged queue reaches the bound. */
	for (uint32_t rounds = 0; rounds < 1u << 20; rounds++) {
		uint32_t next = shm->next;
		uint64_t posted = RECV_POSTED | next;
		bool won;

		if (next == shm->posted) /* acquires the entries from umbra_srq_post() */
			break;
		*index = srq->ring[next & srq->wq.mask] & srq->wq.mask;
		won = atomic_compare_exchange_strong(&srq_entry(srq, *index)->claim, &posted,
						     claim);
		named_point(srq_entry_taken);
		/* The winner may be stopped here, so the loser moves the ring on too. */
		atomic_compare_exchange_strong(&shm->next, &next, next + 1);
		if (won)
			return true;
	}
	return false;
}

void srq_return(const struct srq_view *srq, uint32_t index, uint64_t claim)
{
	srq->shm->returned++;
	named_point(srq_returning);
	if (!atomic_compare_exchange_strong(&srq_entry(srq, index)->claim, &claim, RECV_RETURNED))
		srq->shm->returned--;
}

void srq_check_limit(struct node *node, const struct srq_view *srq)
{
	struct shm_srq *shm = srq->shm;
	uint32_t limit = shm->limit;
	uint32_t next;

	if (likely(!limit))
		return;
	next = shm->next;
	if (shm->posted - next + shm->returned < limit &&
	    atomic_compare_exchange_strong(&shm->limit, &limit, 0)) {
		named_point(srq_limit_disarmed);
		node->ops->notify(node, NOTICE_SRQ_LIMIT, srq->id, 0);
	}
}
