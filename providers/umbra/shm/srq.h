/* SPDX-License-Identifier: MIT */
/*
 * A pool of receives that many senders draw on: a shared receive queue, or a UD QP's own queue.
 *
 * The owner posts the numbers of entries to a ring. A sender takes the first by swapping its QP's
 * name into the entry's claim word, and returns it if the message is not delivered after all.
 * Entries complete in any order, so a sender that is stopped keeps one entry and nothing more.
 */
#ifndef UMBRA_SHM_SRQ_H
#define UMBRA_SHM_SRQ_H

#include "shm/wqe.h"

struct shm_srq {
	_Atomic uint64_t ident;
	_Atomic uint32_t pd;
	_Atomic uint32_t client;
	_Atomic uint32_t cq; /* these two for XRC */
	_Atomic uint32_t xrcd;
	struct shm_wq wq;
	_Atomic uint64_t ring; /* ref to as many entry numbers as wq has entries */
	_Atomic uint32_t limit; /* times reached << 16 | the armed limit, or zero */
	_Atomic uint32_t announced; /* the count in limit that the daemon has been told of */
	uint32_t pad0[2];
	/* The owner's line. */
	_Atomic uint32_t pi;
	_Atomic uint32_t used; /* no entry at or above this has ever been posted */
	uint32_t pad1[14];
	/* The senders' line. */
	_Atomic uint32_t ci; /* at or just before the first position that is not taken */
	uint32_t pad2;
	_Atomic uint64_t returned; /* returns << 32 | how many to look for, which may be too many */
	uint32_t pad3[28];
};
static_assert(sizeof(struct shm_srq) == 256, "shared receive queue");

#define SRQ_LIMIT_MASK 0xffffu

/* Claim words. */
#define RECV_FREE UINT64_C(0)
#define RECV_POSTED (UINT64_C(1) << 62) /* | its position in the ring */
#define RECV_TAKEN (UINT64_C(2) << 62) /* | receiving QP << 24 | sending QP */
#define RECV_ORPHANED (RECV_TAKEN | UINT64_C(1) << 61) /* | a serial: its sender has died */
#define RECV_RETURNED (UINT64_C(3) << 62)
#define RECV_STATE_MASK RECV_RETURNED

/* An entry has its cache lines to itself, as its neighbours are posted while it is being taken. */
static inline uint32_t srq_wqe_stride(uint32_t sges)
{
	return align_up(recv_wqe_stride(sges), SHM_LINE);
}

/* A process's checked view. */
struct srq_map {
	uint32_t id;
	struct shm_srq *shm;
	struct wq_map wq;
	_Atomic uint32_t *ring;
};

static inline uint64_t recv_taken_by(uint32_t to_qpn, uint32_t from_qpn)
{
	return RECV_TAKEN | (uint64_t)(to_qpn & SHM_ID_MASK) << 24 | (from_qpn & SHM_ID_MASK);
}

static inline struct recv_wqe *srq_entry(const struct srq_map *srq, uint32_t index)
{
	return wq_at(&srq->wq, index);
}

static inline uint32_t srq_entries_used(const struct srq_map *srq)
{
	return min_u64(srq->shm->used, (uint64_t)srq->wq.mask + 1);
}

static inline bool srq_has_entries(struct shm_srq *shm)
{
	return shm->pi != shm->ci || (uint32_t)shm->returned;
}

/* Has senders look for a returned entry. If there is none, the first to look corrects the count. */
static inline void srq_count_return(struct shm_srq *shm)
{
	shm->returned += (UINT64_C(1) << 32) + 1;
}

/* Returns false if it is gone, or out of this process's reach. */
bool srq_open(struct fabric_view *view, uint32_t id, struct srq_map *srq);

/* The number of the entry that was posted at position @pos. */
static inline uint32_t srq_index_at(const struct srq_map *srq, uint32_t pos)
{
	return load_relaxed(&srq->ring[pos & srq->wq.mask]) & srq->wq.mask;
}

/* Takes entry @index under @claim, if it still waits at position @pos. A full fence. */
static inline bool srq_claim(const struct srq_map *srq, uint32_t pos, uint32_t index,
			     uint64_t claim)
{
	bool won;

	named_point(srq_entry_chosen);
	won = atomic_compare_exchange_strong(&srq_entry(srq, index)->claim,
					     &(uint64_t){ RECV_POSTED | pos }, claim);
	named_point(srq_entry_taken);
	return won;
}

/* Moves the ring past position @pos, whose entry has been taken. */
static inline void srq_pass(const struct srq_map *srq, uint32_t pos)
{
	atomic_compare_exchange_strong(&srq->shm->ci, &pos, pos + 1);
}

/* Takes the oldest entry under @claim. Returns false if there is none. */
bool srq_take(const struct srq_map *srq, uint64_t claim, uint32_t *index);

/* Lets another sender take entry @index. Does nothing unless it is still taken under @claim. */
void srq_return(const struct srq_map *srq, uint32_t index, uint64_t claim);

/* The same for every entry that is taken under @claim. */
void srq_return_all(const struct srq_map *srq, uint64_t claim);

void srq_check_armed_limit(struct fabric_view *view, const struct srq_map *srq)
	__attribute__((noinline));

/* Raises the limit event if it is due. It follows every try to take an entry. */
static inline void srq_check_limit(struct fabric_view *view, const struct srq_map *srq)
{
	if (unlikely(srq->shm->limit != load_relaxed(&srq->shm->announced)))
		srq_check_armed_limit(view, srq);
}

#endif
