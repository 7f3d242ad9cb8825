/* SPDX-License-Identifier: MIT */
/* The reader's side of the completion ring. One thread at a time uses a reader. */
#ifndef UMBRA_SHM_CQ_READER_H
#define UMBRA_SHM_CQ_READER_H

#include "base/util.h"
#include "shm/cq_ring.h"

#define CQ_READER_MAX_ABANDONED 32

struct cq_reader {
	struct cq_ring ring;
	struct shm_fabric *fabric;
	uint32_t head;
	uint32_t gaps; /* the ring's count, as of when no gap was left */
	bool scan_claims; /* it made gaps itself, and goes by the claim words */
	bool lost_track; /* of an abandoned slot, so staging stays off */
	uint32_t num_abandoned;
	uint32_t abandoned[CQ_READER_MAX_ABANDONED]; /* positions */
};

void cq_reader_init(struct cq_reader *reader, const struct cq_ring *ring,
		    struct shm_fabric *fabric);

struct shm_cqe *cq_reader_peek_slow(struct cq_reader *reader);

/* The next entry, or NULL. It stays next until cq_reader_pop(). */
static inline struct shm_cqe *cq_reader_peek(struct cq_reader *reader)
{
	struct shm_cqe *slot = cq_ring_slot(&reader->ring, reader->head);

	if (likely(!reader->scan_claims)) {
		/* Acquires from cq_ring_publish(), or the body read next could be the last lap's. */
		uint32_t stamp = slot->stamp;

		if (stamp == reader->head)
			return slot;
		if (likely(stamp != cqe_reserved_stamp(reader->head) &&
			   reader->ring.shm->gaps == reader->gaps))
			return NULL;
	}
	return cq_reader_peek_slow(reader);
}

/*
 * Gives the popped slots and their buffers back. A release, or a producer could overwrite one that
 * is still being read.
 */
static inline void cq_reader_commit(struct cq_reader *reader)
{
	if (load_relaxed(&reader->ring.shm->head) != reader->head)
		store_release(&reader->ring.shm->head, reader->head);
}

/* Passes the entry that was peeked, which is of @kind. */
static inline void cq_reader_pop(struct cq_reader *reader, enum cqe_kind kind)
{
	reader->head++;
	if (unlikely(kind == CQE_FLUSH)) {
		/* Or a producer would take the marker for a completion. */
		cq_reader_commit(reader);
		reader->ring.shm->markers--;
	}
}

/* The position after the last claimed slot. */
uint32_t cq_reader_end(const struct cq_reader *reader);

/*
 * Calls @visit for every entry that has not been popped, and removes those for which it returns
 * false. No slot that was claimed before the call is published after it.
 */
void cq_reader_sweep(struct cq_reader *reader,
		     bool (*visit)(struct shm_cqe *slot, uint32_t pos, void *arg), void *arg);

/* Returns how many markers wait, and corrects the ring's count for those that never came. */
uint32_t cq_reader_recount_markers(struct cq_reader *reader);

#endif
