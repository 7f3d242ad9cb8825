/* SPDX-License-Identifier: MIT */
#ifndef UMBRA_VERBS_DATAPATH_CQ_H
#define UMBRA_VERBS_DATAPATH_CQ_H

#include "mem/memo.h"
#include "shm/cq.h"
#include "shm/cq_reader.h"
#include "shm/grh.h"
#include "shm/mkey.h"
#include "shm/wqe.h"
#include "verbs/context/context.h"
#include "verbs/datapath/pace.h"

struct umbra_pd;
struct umbra_qp;
struct umbra_srq;
struct umbra_wq;

struct umbra_wc {
	struct ibv_wc wc;
	uint64_t time;
	uint32_t srq; /* in a backlog: that it came from, or zero */
	bool purged; /* it only keeps the others in their places */
	uint64_t previous; /* the number of its QP's entry before it */
};

/* Completions that have left the ring before they were polled. */
struct backlog {
	struct umbra_wc *entries;
	uint32_t first;
	uint32_t end;
	uint32_t size;
};

struct umbra_cq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
	struct umbra_pd *parent; /* its parent domain, or NULL */
	struct umbra_context *ctx;
	unsigned int forks;
	_Atomic uint32_t empty_polls;
	bool has_lids; /* it is on InfiniBand */
	struct cq_target target;
	LIST_ENTRY(umbra_cq) link;
	struct umbra_events async_events;
	struct umbra_comp_events comp;
	_Atomic uint64_t met_poller_at; /* on its processor: see idle.h */
	_Atomic uint32_t vain_yields; /* lately, after which no other had polled there */
	_Atomic uint32_t seen_wake_seq;

	struct biased_lock lock; /* for all below, and for the poller's side of its work queues */
	struct backlog backlog;
	uint64_t last_in_backlog; /* its entries are numbered from 1, and no number repeats */
	struct umbra_wc *draining; /* the backlog's entry that is being made, or NULL */
	struct cq_reader reader;
	struct pace pace;
	uint32_t srq_memo_pd;
	struct lone_memo srq_memo; /* for delivering to the SRQs of that PD */
	void *_Atomic *recent_srq; /* the place in the context's table that had the last SRQ */
	struct umbra_qp *recent; /* had the last completion, and has not been purged since */
	LIST_HEAD(, umbra_wq) queues; /* that complete here */
	TAILQ_HEAD(, umbra_wq) flushing; /* in error, with requests left to report */
};

static inline struct umbra_cq *to_umbra_cq(struct ibv_cq *cq)
{
	return container_of(cq, struct umbra_cq, ibv);
}

/* A CQ from ibv_create_cq_ex(). */
struct umbra_cq_ex {
	struct umbra_cq cq;
	struct biased_lock current_lock; /* from ibv_start_poll() to ibv_end_poll() */
	struct umbra_wc current;
};

static inline struct umbra_cq_ex *to_umbra_cq_ex(struct ibv_cq *cq)
{
	return container_of(cq, struct umbra_cq_ex, cq.ibv);
}

/* Fills in the operations of ibv_start_poll() and its readers. */
void umbra_cq_extend(struct umbra_cq *cq);

/* As ibv_poll_cq(). @time, unless NULL, gets the timestamp of the last completion. */
int umbra_cq_poll(struct umbra_cq *cq, int num_entries, struct ibv_wc *wc, uint64_t *time);

/* For a key that has been revoked: takes the data that waits in the context's rings to it. */
void umbra_deliver_staged_for(struct umbra_context *ctx, const struct shm_mkey *entry);

/* Copies all data that waits in the ring to its buffers, and leaves the CQEs in place. */
void umbra_cq_deliver_staged(struct umbra_cq *cq);

/* The most that a CQE's data can stand for. */
#define CQE_UNPACKED_MAX (GRH_BYTES + CQE_INLINE_MAX)

/* Whether a CQE can hold a message of @length bytes in that @place. */
static inline bool cqe_can_hold(enum cqe_place place, uint32_t length)
{
	return place == CQE_INLINE ?
		       length <= CQE_INLINE_MAX :
		       length - GRH_BYTES <= CQE_INLINE_MAX - sizeof(struct short_grh);
}

/* Writes out such a message. A datagram without @has_header leaves its room as it is. */
static always_inline void cqe_unpack(const struct cqe *cqe, enum cqe_place place, bool has_header,
				     uint32_t length, uint8_t *to)
{
	struct short_grh header;

	if (place == CQE_INLINE) {
		copy_small(to, cqe->data, length);
		return;
	}
	length -= GRH_BYTES;
	memcpy(&header, cqe->data, sizeof(header));
	if (has_header)
		grh_restore(to, header, datagram_payload(cqe->wc_flags & IBV_WC_WITH_IMM, length));
	copy_small(to + GRH_BYTES, cqe->data + sizeof(header), length);
}

/* The rest need the CQ's lock. */

/* A posted receive, as delivery needs it. */
struct posted_recv {
	struct recv_wqe *wqe;
	uint32_t max_sge;
	uint32_t pd;
	struct lone_memo *memo;
	struct umbra_wq *wq; /* it is in one of these two */
	struct umbra_srq *srq;
};

/* Finds the receive that @cqe completes. Returns false if there is none. */
bool umbra_cq_find_receive(struct umbra_cq *cq, const struct cqe *cqe, struct posted_recv *receive);

/* Takes the data that is inline in @cqe to its buffers. Returns false if they are not valid. */
bool umbra_cq_deliver(struct umbra_cq *cq, const struct posted_recv *receive,
		      const struct cqe *cqe);

/* Takes the entry that is on offer, if its data can be delivered in time. */
void umbra_cq_take_offer(struct umbra_cq *cq);

/* Takes the next completion that is not in the backlog, if there is one. @time may be NULL. */
bool umbra_cq_next(struct umbra_cq *cq, struct ibv_wc *wc, uint64_t *time);

/* Moves all that the CQ has now to the backlog. Returns 0, or ENOMEM with some left. */
int umbra_cq_drain(struct umbra_cq *cq);

/* Forgets every entry of a QP, or of an SRQ if that is not zero. */
void umbra_cq_purge(struct umbra_cq *cq, uint32_t qpn, uint32_t srq);

/* After a purge: gives back the slots that it has emptied behind entries that stay. */
void umbra_cq_compact(struct umbra_cq *cq);

#endif
