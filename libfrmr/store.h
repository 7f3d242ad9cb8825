/* SPDX-License-Identifier: MIT */
/* The handles of one pool. Locks nest in this order: the set's, a store's, its caches'. */
#ifndef FRMR_STORE_H
#define FRMR_STORE_H

#include <frmr/frmr.h>
#include <pthread.h>

#include "cache.h"
#include "stack.h"

struct frmr_store {
	/* Constant, and all that a warm pop or push reads here outside its cache. */
	struct frmr_key key;
	const struct frmr_pools_attr *attr;
	unsigned int cache_mask;

	alignas(FRMR_CACHE_BYTES) pthread_mutex_t lock; /* guards the rest */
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

/* Returns an empty store. @caches is a power of two; @attr outlives it. */
struct frmr_store *frmr_store_alloc(const struct frmr_pools_attr *attr, const struct frmr_key *key,
				    unsigned int caches);

/* Destroys the queued handles too. */
void frmr_store_free(struct frmr_store *store);

/* Takes one step of aging. The caller holds a reference, and no lock. */
void frmr_store_age(struct frmr_store *store);

/* Whether there is no handle and no floor. Nobody else can reach the store. */
bool frmr_store_unused(struct frmr_store *store);

#endif
