// SPDX-License-Identifier: MIT
/* Changes to a CQ's entries, other than by polling: purging, draining and resizing. */
#include <errno.h>

#include "verbs/context/adapter.h"
#include "verbs/datapath/flush.h"
#include "verbs/datapath/verbs.h"

/* Every ring has more spare slots than this. */
#define VOID_SLOTS_BORNE 4

struct purge {
	struct umbra_cq *cq;
	uint32_t qpn;
	uint32_t srq;
};

static bool is_kept(struct shm_cqe *slot, uint32_t pos, void *arg)
{
	const struct purge *purge = arg;
	struct cqe cqe = slot->body;
	struct umbra_srq *srq;

	if (purge->srq ? cqe.srq != purge->srq : cqe.qpn != purge->qpn)
		return true;
	srq = cqe.srq ? umbra_find_srq(purge->cq->ctx, cqe.srq) : NULL;
	if (srq && cqe.kind == CQE_FLUSH)
		umbra_srq_return_orphans(srq, &cqe);
	else if (srq && umbra_srq_is_posted(srq, cqe.pos))
		umbra_srq_retire(srq, cqe.pos);
	return false;
}

/* Where the chain of a QP's entries in the backlog starts. NULL if the CQ is not that QP's. */
static uint64_t *chain_of(struct umbra_cq *cq, uint32_t qpn)
{
	struct umbra_qp *qp = umbra_find_qp(cq->ctx, qpn);

	if (qp && qp->sq.cq == cq)
		return &qp->sq.last_in_backlog;
	return qp && qp->rq.cq == cq ? &qp->rq.last_in_backlog : NULL;
}

/* NULL once it has been polled. */
static struct umbra_wc *find_entry(struct umbra_cq *cq, uint64_t number)
{
	struct backlog *backlog = &cq->backlog;
	uint64_t age = cq->last_in_backlog - number;

	return age < backlog->end - backlog->first ? &backlog->entries[backlog->end - 1 - age] :
						     NULL;
}

/* Takes in the entry that has been filled at the backlog's end. */
static void append(struct umbra_cq *cq)
{
	struct umbra_wc *entry = &cq->backlog.entries[cq->backlog.end++];
	uint64_t *chain = chain_of(cq, entry->wc.qp_num);

	cq->last_in_backlog++;
	entry->purged = false;
	entry->previous = chain ? *chain : 0;
	if (chain)
		*chain = cq->last_in_backlog;
}

void umbra_cq_purge(struct umbra_cq *cq, uint32_t qpn, uint32_t srq)
{
	uint64_t *chain = srq ? NULL : chain_of(cq, qpn);
	struct backlog *backlog = &cq->backlog;
	struct umbra_wc *entry;

	cq->recent = NULL;
	cq_reader_sweep(&cq->reader, is_kept, &(struct purge){ cq, qpn, srq });
	for (; chain && (entry = find_entry(cq, *chain)); *chain = entry->previous)
		entry->purged = true;
	for (uint32_t i = backlog->first; srq && i < backlog->end; i++)
		backlog->entries[i].purged |= backlog->entries[i].srq == srq;
}

static uint32_t count_backlog(const struct backlog *backlog)
{
	uint32_t count = 0;

	for (uint32_t i = backlog->first; i < backlog->end; i++)
		count += !backlog->entries[i].purged;
	return count;
}

/* Entries that move get new numbers, and the purged ones are left behind. */
static bool reserve(struct umbra_cq *cq, uint32_t more)
{
	struct backlog old = cq->backlog;
	struct umbra_wc *entries;
	uint32_t size;

	if (old.size - old.end >= more)
		return true;
	size = 2 * (count_backlog(&old) + more);
	entries = malloc(size * sizeof(*entries));
	if (!entries)
		return false;
	cq->backlog = (struct backlog){ .entries = entries, .size = size };
	for (uint32_t i = old.first; i < old.end; i++) {
		if (old.entries[i].purged)
			continue;
		entries[cq->backlog.end] = old.entries[i];
		append(cq);
	}
	free(old.entries);
	return true;
}

static bool count_completion(struct shm_cqe *slot, uint32_t pos, void *count)
{
	*(uint32_t *)count += slot->body.kind != CQE_FLUSH;
	return true;
}

/* Also settles the slots that are claimed. */
static uint32_t count_ring(struct umbra_cq *cq)
{
	uint32_t count = 0;

	cq_reader_sweep(&cq->reader, count_completion, &count);
	return count;
}

int umbra_cq_drain(struct umbra_cq *cq)
{
	struct backlog *backlog = &cq->backlog;
	uint32_t end = cq_reader_end(&cq->reader);
	int err = 0;

	count_ring(cq);
	while ((int32_t)(cq->reader.head - end) < 0 || umbra_flush_pending(cq)) {
		struct umbra_wc *next;

		if (!reserve(cq, 1)) {
			err = ENOMEM;
			break;
		}
		next = cq->draining = &backlog->entries[backlog->end];
		next->srq = 0;
		if (!umbra_cq_next(cq, &next->wc, &next->time))
			break;
		append(cq);
	}
	cq->draining = NULL;
	cq_reader_commit(&cq->reader);
	return err;
}

void umbra_cq_compact(struct umbra_cq *cq)
{
	uint32_t used = count_ring(cq) + cq->reader.ring.shm->markers;

	if (cq_reader_end(&cq->reader) - cq->reader.head > used + VOID_SLOTS_BORNE)
		umbra_cq_drain(cq);
}

static int ask_for_ring(struct umbra_cq *cq, uint32_t entries, uint64_t *ring)
{
	struct cmd_resize_cq cmd = { .id = cq->target.id, .entries = entries };
	struct umbra_call call = { .op = CMD_RESIZE_CQ, CALL_IN(cmd), CALL_OUT(*ring) };

	return umbra_command(cq->ctx, entries ? "ibv_resize_cq" : NULL, &call);
}

/* Producers move to the new ring at once, and what the old one has becomes the backlog. */
static int resize(struct umbra_cq *cq, uint32_t entries)
{
	uint32_t pending = count_backlog(&cq->backlog) + count_ring(cq);
	struct cq_target fresh;
	struct umbra_wq *wq;
	uint64_t ring;
	int err;

	if (pending > entries)
		return umbra_refuse(EINVAL,
				    "ibv_resize_cq: CQ %#x holds %u completions, more than %u",
				    cq->target.id, pending, entries);
	/* Once the ring has changed there is no way back, so the room is taken first. */
	if (!reserve(cq, cq->ibv.cqe))
		return umbra_refuse(ENOMEM, "ibv_resize_cq: out of memory");

	err = ask_for_ring(cq, entries, &ring);
	if (err)
		return err;
	if (!cq_open_ring(cq->ctx->view, ring, &fresh)) {
		ask_for_ring(cq, 0, &ring);
		return umbra_refuse(ENOMEM, "ibv_resize_cq: cannot map a ring of %u entries",
				    entries);
	}

	/* Positions start afresh in the new ring. */
	cq->target.shm->arm &= UINT32_MAX;
	cq->target.shm->ring = ring;
	umbra_cq_drain(cq);

	cq->target.ref = fresh.ref;
	cq->target.ring = fresh.ring;
	cq_reader_init(&cq->reader, &fresh.ring, cq->ctx->view->fabric);
	TAILQ_FOREACH(wq, &cq->flushing, flush_link)
		wq->flush_from = cq_reader_end(&cq->reader);
	cq->ibv.cqe = (int)fresh.ring.shm->limit;
	ask_for_ring(cq, 0, &ring);
	return 0;
}

int umbra_resize_cq(struct ibv_cq *ibcq, int cqe)
{
	const struct adapter *adapter = umbra_adapter(ibcq->context);
	struct umbra_cq *cq = to_umbra_cq(ibcq);
	int err = umbra_check_handle("ibv_resize_cq", "CQ", ibcq->handle, cq->target.id);

	if (err)
		return err;
	if (umbra_is_inherited(cq->forks))
		return umbra_refuse_inherited("ibv_resize_cq");
	if (cqe < 1 || cqe > (int)adapter->max_cqe)
		return umbra_refuse(EINVAL, "ibv_resize_cq: cqe is %d, and must be 1 to %u%s", cqe,
				    adapter->max_cqe, adapter_blame(adapter).text);
	biased_lock_visit(&cq->lock);
	err = resize(cq, cqe);
	biased_unlock(&cq->lock);
	return err;
}
