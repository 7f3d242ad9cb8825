/* SPDX-License-Identifier: MIT */
/* What the fast path and the poller remember of a key. */
#ifndef UMBRA_MEM_MEMO_H
#define UMBRA_MEM_MEMO_H

#include "shm/mkey.h"
#include "shm/wqe.h"

/*
 * The last key that served for one purpose, and the run of its bytes (see span_first_run()) that
 * was used. The PD and the rights are the same each time. Starts zeroed.
 */
struct mkey_memo {
	struct shm_mkey *entry;
	uint64_t state;
	uint64_t revision;
	uint64_t iova;
	uint64_t length;
	uint64_t addr; /* a pointer in this process if it is direct, else an address in the owner */
	uint32_t key; /* as it was used, which for an rkey may not be that in state */
};

/* A memo with what its holder must know besides. The fast path notes these for all of its keys. */
struct lone_memo {
	struct mkey_memo key;
	uint64_t retirements; /* the view's, while the mapping of a file holds */
	bool direct;
};

enum memo_purpose {
	MEMO_ACCESS, /* the bytes are to be copied */
	MEMO_STAGING, /* data for them is to wait in a CQE. The memo is not direct */
	MEMO_DELIVERY, /* of such data, which goes on until the key has drained */
};

static always_inline bool mkey_memo_is_valid(const struct mkey_memo *memo)
{
	const struct shm_mkey *entry = memo->entry;

	return likely(entry->state == memo->state) && likely(entry->revision == memo->revision);
}

/* Whether @sge lies in the run, should the memo still be valid. */
static always_inline bool mkey_memo_covers(const struct mkey_memo *memo, struct wqe_sge sge)
{
	uint64_t offset = sge.addr - memo->iova;

	return likely(memo->key == sge.lkey) && likely(offset < memo->length) &&
	       likely(sge.length <= memo->length - offset);
}

/* How many bytes of @key from @iova on the memo is good for. */
static inline uint64_t lone_memo_room(struct fabric_view *view, const struct lone_memo *lone,
				      uint32_t key, uint64_t iova)
{
	const struct mkey_memo *memo = &lone->key;
	uint64_t offset = iova - memo->iova;

	return memo->key == key && offset < memo->length && mkey_memo_is_valid(memo) &&
			       lone->retirements == view->retirements ?
		       memo->length - offset :
		       0;
}

static inline void *mkey_memo_address(const struct mkey_memo *memo, uint64_t iova)
{
	return (void *)(uintptr_t)(memo->addr + (iova - memo->iova));
}

/*
 * Fills @memo with the run in which @use begins. Fails unless the key permits @use, and is of a
 * plain range of @client's.
 */
bool mkey_memorize(struct fabric_view *view, struct lone_memo *memo, const struct mkey_use *use,
		   uint32_t client, enum memo_purpose purpose);

#endif
