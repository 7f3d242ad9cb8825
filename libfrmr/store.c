// SPDX-License-Identifier: MIT
/* The handles of one pool. Static functions run under the store's lock unless they take it. */
#include "store.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "tree.h"

/* How many handles move between a cache and the active stack at a time. */
#define TRANSFER (FRMR_CACHE_HANDLES / 2)

/* Keeps a slow path's registers and stack frame out of the fast path that calls it. */
#define NOINLINE __attribute__((noinline))

static size_t stacked(const struct frmr_store *store)
{
	return store->active.depth + store->inactive.depth;
}

/* The handles in use or in a cache. */
static size_t lent(const struct frmr_store *store)
{
	return store->total - stacked(store);
}

static void trim_reserve(struct frmr_store *store)
{
	frmr_reserve_trim(&store->reserve, store->total + store->creating);
}

/* Returns this thread's cache, locked, or NULL if it is busy. Needs no other lock. */
static inline struct frmr_cache *try_own_cache(struct frmr_store *store)
{
	struct frmr_cache *cache = &store->caches[frmr_cache_choice & store->cache_mask];

	if (frmr_cache_trylock(cache))
		return cache;
	frmr_cache_choice++;
	return NULL;
}

/* Moves the @count oldest handles of a locked cache to the active stack. */
static void spill(struct frmr_store *store, struct frmr_cache *cache, uint32_t count)
{
	frmr_stack_push(&store->active, &store->reserve, cache->handles, count);
	cache->count -= count;
	memmove(cache->handles, cache->handles + count, cache->count * sizeof(cache->handles[0]));
}

/* Empties all caches at one instant, at which lent() is exactly the number in use. */
static void gather(struct frmr_store *store)
{
	for (unsigned int i = 0; i <= store->cache_mask; i++)
		frmr_cache_lock(&store->caches[i]);

	for (unsigned int i = 0; i <= store->cache_mask; i++) {
		struct frmr_cache *cache = &store->caches[i];

		spill(store, cache, cache->count);
		store->hits += cache->hits;
		cache->hits = 0;
		frmr_cache_unlock(cache);
	}
}

/*
 * Stocks this thread's cache for its next pops. It leaves half for other threads, leaves inactive
 * handles to age, and lends no more than max_in_use, so that a warm pop never sets a record.
 */
static void stock_own_cache(struct frmr_store *store)
{
	size_t count = MIN(store->active.depth / 2, store->max_in_use - lent(store));
	struct frmr_cache *cache = count ? try_own_cache(store) : NULL;

	if (!cache)
		return;
	if (!cache->count) {
		cache->count = MIN(count, TRANSFER);
		frmr_stack_pop(&store->active, &store->reserve, cache->handles, cache->count);
	}
	frmr_cache_unlock(cache);
}

/* Takes a queued handle from wherever there is one. */
static bool take(struct frmr_store *store, uint64_t *handle)
{
	if (!store->active.depth || lent(store) == store->max_in_use)
		gather(store);
	if (!stacked(store))
		return false;

	frmr_stack_pop(store->active.depth ? &store->active : &store->inactive, &store->reserve,
		       handle, 1);
	store->max_in_use = MAX(store->max_in_use, lent(store));
	stock_own_cache(store);
	return true;
}

/* Calls create with the lock dropped, and queues what it made. The reserve has room for @count. */
static int create_reserved(struct frmr_store *store, size_t count)
{
	uint64_t *handles = malloc(count * sizeof(*handles));
	size_t made = 0;
	int err;

	if (!handles)
		return ENOMEM;

	store->creating += count;
	pthread_mutex_unlock(&store->lock);
	err = store->attr->create(store->attr->user, &store->key, handles, count, &made);
	pthread_mutex_lock(&store->lock);
	store->creating -= count;

	frmr_stack_push(&store->active, &store->reserve, handles, made);
	store->total += made;
	free(handles);

	if (made == count)
		return 0;
	return err ? err : ENOMEM;
}

/* All memory is allocated before any handle exists, so no failure can lose one. */
static int create(struct frmr_store *store, size_t count)
{
	int err = frmr_reserve_grow(&store->reserve, store->total + store->creating + count);

	if (!err)
		err = create_reserved(store, count);
	trim_reserve(store);
	return err;
}

static int fill(struct frmr_store *store, size_t level)
{
	return store->total < level ? create(store, level - store->total) : 0;
}

/* Handles that are being made count, or a create that calls the library could recurse for ever. */
static void restore_floor(struct frmr_store *store)
{
	if (store->pinned > store->creating)
		fill(store, store->pinned - store->creating);
}

/* Destroys inactive handles, down to the floor. Drops the lock around each batch. */
static void destroy_inactive(struct frmr_store *store)
{
	struct frmr_stack *stack = &store->inactive;
	uint64_t handles[FRMR_PAGE_HANDLES];

	while (stack->depth && store->total > store->pinned) {
		size_t count = MIN(stack->depth, store->total - store->pinned);

		count = MIN(count, FRMR_PAGE_HANDLES);
		frmr_stack_pop(stack, &store->reserve, handles, count);
		store->total -= count;
		trim_reserve(store);

		pthread_mutex_unlock(&store->lock);
		store->attr->destroy(store->attr->user, &store->key, handles, count);
		pthread_mutex_lock(&store->lock);
	}
}

/* Makes every queued handle inactive. Those that the floor spared stay at the bottom. */
static void deactivate(struct frmr_store *store)
{
	uint64_t handle;

	gather(store);
	while (store->active.depth) {
		frmr_stack_pop(&store->active, &store->reserve, &handle, 1);
		frmr_stack_push(&store->inactive, &store->reserve, &handle, 1);
	}
}

static NOINLINE int pop_slow(struct frmr_store *store, uint64_t *handle)
{
	int err = 0;

	pthread_mutex_lock(&store->lock);
	if (take(store, handle)) {
		store->hits++;
	} else {
		store->misses++;
		err = create(store, store->attr->batch);
		if (take(store, handle))
			err = 0;
	}
	pthread_mutex_unlock(&store->lock);
	return err;
}

int frmr_pool_pop(struct frmr_pool *pool, uint64_t *handle)
{
	struct frmr_store *store = pool->store;
	struct frmr_cache *cache = try_own_cache(store);

	if (!cache)
		return pop_slow(store, handle);
	if (!cache->count) {
		frmr_cache_unlock(cache);
		return pop_slow(store, handle);
	}
	*handle = cache->handles[--cache->count];
	cache->hits++;
	frmr_cache_unlock(cache);
	return 0;
}

static NOINLINE void push_slow(struct frmr_store *store, uint64_t handle)
{
	struct frmr_cache *cache;

	pthread_mutex_lock(&store->lock);
	cache = try_own_cache(store);
	if (cache) {
		spill(store, cache, MIN(cache->count, TRANSFER));
		cache->handles[cache->count++] = handle;
		frmr_cache_unlock(cache);
	} else {
		frmr_stack_push(&store->active, &store->reserve, &handle, 1);
	}
	pthread_mutex_unlock(&store->lock);
}

void frmr_pool_push(struct frmr_pool *pool, uint64_t handle)
{
	struct frmr_store *store = pool->store;
	struct frmr_cache *cache = try_own_cache(store);

	if (!cache) {
		push_slow(store, handle);
	} else if (cache->count == FRMR_CACHE_HANDLES) {
		frmr_cache_unlock(cache);
		push_slow(store, handle);
	} else {
		cache->handles[cache->count++] = handle;
		frmr_cache_unlock(cache);
	}
}

void frmr_pool_drop(struct frmr_pool *pool)
{
	struct frmr_store *store = pool->store;

	pthread_mutex_lock(&store->lock);
	store->total--;
	trim_reserve(store);
	restore_floor(store);
	pthread_mutex_unlock(&store->lock);
}

int frmr_pool_pin(struct frmr_pool *pool, uint64_t count)
{
	struct frmr_store *store = pool->store;
	int err;

	if (count > FRMR_MAX_COUNT)
		return EINVAL;

	pthread_mutex_lock(&store->lock);
	err = fill(store, count);
	if (!err) {
		store->pinned = count;
		/* Handles may have gone while create ran, under the old floor. */
		restore_floor(store);
	}
	pthread_mutex_unlock(&store->lock);
	return err;
}

void frmr_store_age(struct frmr_store *store)
{
	pthread_mutex_lock(&store->lock);
	destroy_inactive(store);
	deactivate(store);
	restore_floor(store);
	pthread_mutex_unlock(&store->lock);
}

void frmr_pool_stats(struct frmr_pool *pool, struct frmr_stats *stats)
{
	struct frmr_store *store = pool->store;

	pthread_mutex_lock(&store->lock);
	gather(store);
	*stats = (struct frmr_stats){
		.key = store->key,
		.queued = stacked(store),
		.in_use = lent(store),
		.max_in_use = store->max_in_use,
		.pinned = store->pinned,
		.hits = store->hits,
		.misses = store->misses,
	};
	pthread_mutex_unlock(&store->lock);
}

bool frmr_store_unused(struct frmr_store *store)
{
	return !store->total && !store->pinned;
}

struct frmr_store *frmr_store_alloc(const struct frmr_pools_attr *attr, const struct frmr_key *key,
				    unsigned int caches)
{
	size_t size = sizeof(struct frmr_store) + caches * sizeof(struct frmr_cache);
	struct frmr_store *store = aligned_alloc(alignof(struct frmr_store), size);

	if (!store)
		return NULL;

	memset(store, 0, size);
	store->key = *key;
	store->attr = attr;
	store->cache_mask = caches - 1;
	pthread_mutex_init(&store->lock, NULL);
	return store;
}

void frmr_store_free(struct frmr_store *store)
{
	pthread_mutex_lock(&store->lock);
	store->pinned = 0;
	deactivate(store);
	destroy_inactive(store);
	frmr_reserve_trim(&store->reserve, 0);
	pthread_mutex_unlock(&store->lock);

	pthread_mutex_destroy(&store->lock);
	free(store);
}
