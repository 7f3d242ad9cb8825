/* SPDX-License-Identifier: MIT */
/* One pool, as the set sees it. Locks nest in this order: the set's, a pool's, its caches'. */
#ifndef FRMR_POOL_H
#define FRMR_POOL_H

#include <frmr/frmr.h>
#include <pthread.h>

#include "cache.h"
#include "stack.h"

struct frmr_pool {
	/* Constant, and all that a warm pop or push reads outside its cache. */
	struct frmr_key key;
	const struct frmr_pools_attr *attr;
	unsigned int cache_mask;

	/* Rises only under the set's lock, so it stays 0 while that is held for writing. */
	alignas(FRMR_CACHE_BYTES) atomic_size_t refs;

	pthread_mutex_t lock; /* guards the rest */
	struct frmr_stack active; /* queued since the last step of aging */
	struct frmr_stack inactive; /* queued before it */
	struct frmr_reserve reserve; /* has room for total + creating */
	size_t total; /* in use, in a cache or on a stack */
	size_t creating; /* asked of create callbacks that have yet to return */
	size_t max_in_use; /* never less than those in use plus those in caches */
	size_t pinned;
	uint64_t hits; /* beside those that the caches count */
	uint64_t misses;

	struct frmr_cache caches[];
};

/* Returns an empty pool with no reference. @caches is a power of two; @attr outlives the pool. */
struct frmr_pool *frmr_pool_alloc(const struct frmr_pools_attr *attr, const struct frmr_key *key,
				  unsigned int caches);

/* Destroys the queued handles too. */
void frmr_pool_free(struct frmr_pool *pool);

/* Takes one step of aging. The caller holds a reference, and no lock. */
void frmr_pool_age(struct frmr_pool *pool);

/* Whether the pool has no reference, handle or floor. The set is locked for writing. */
bool frmr_pool_unused(struct frmr_pool *pool);

#endif
