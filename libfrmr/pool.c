// SPDX-License-Identifier: MIT
/* The handles of one key. Static functions run under the pool's lock unless they take it. */
#include "pool.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* How many handles move between a cache and the active stack at a time. */
#define TRANSFER (FRMR_CACHE_HANDLES / 2)

/* Keeps a slow path's registers and stack frame out of the fast path that calls it. */
#define NOINLINE __attribute__((noinline))

static size_t stacked(const struct frmr_pool *pool)
{
	return pool->active.depth + pool->inactive.depth;
}

/* The handles in use or in a cache. */
static size_t lent(const struct frmr_pool *pool)
{
	return pool->total - stacked(pool);
}

static void trim_reserve(struct frmr_pool *pool)
{
	frmr_reserve_trim(&pool->reserve, pool->total + pool->creating);
}

/* Returns this thread's cache, locked, or NULL if it is busy. Needs no other lock. */
static inline struct frmr_cache *try_own_cache(struct frmr_pool *pool)
{
	struct frmr_cache *cache = &pool->caches[frmr_cache_choice & pool->cache_mask];

	if (frmr_cache_trylock(cache))
		return cache;
	frmr_cache_choice++;
	return NULL;
}

/* Moves the @count oldest handles of a locked cache to the active stack. */
static void spill(struct frmr_pool *pool, struct frmr_cache *cache, uint32_t count)
{
	frmr_stack_push(&pool->active, &pool->reserve, cache->handles, count);
	cache->count -= count;
	memmove(cache->handles, cache->handles + count, cache->count * sizeof(cache->handles[0]));
}

/* Empties all caches at one instant, at which lent() is exactly the number in use. */
static void gather(struct frmr_pool *pool)
{
	for (unsigned int i = 0; i <= pool->cache_mask; i++)
		frmr_cache_lock(&pool->caches[i]);

	for (unsigned int i = 0; i <= pool->cache_mask; i++) {
		struct frmr_cache *cache = &pool->caches[i];

		spill(pool, cache, cache->count);
		pool->hits += cache->hits;
		cache->hits = 0;
		frmr_cache_unlock(cache);
	}
}

/*
 * Stocks this thread's cache for its next pops. It leaves half for other threads, leaves inactive
 * handles to age, and lends no more than max_in_use, so that a warm pop never sets a record.
 */
static void stock_own_cache(struct frmr_pool *pool)
{
	size_t count = MIN(pool->active.depth / 2, pool->max_in_use - lent(pool));
	struct frmr_cache *cache = count ? try_own_cache(pool) : NULL;

	if (!cache)
		return;
	if (!cache->count) {
		cache->count = MIN(count, TRANSFER);
		frmr_stack_pop(&pool->active, &pool->reserve, cache->handles, cache->count);
	}
	frmr_cache_unlock(cache);
}

/* Takes a queued handle from wherever there is one. */
static bool take(struct frmr_pool *pool, uint64_t *handle)
{
	if (!pool->active.depth || lent(pool) == pool->max_in_use)
		gather(pool);
	if (!stacked(pool))
		return false;

	frmr_stack_pop(pool->active.depth ? &pool->active : &pool->inactive, &pool->reserve, handle,
		       1);
	pool->max_in_use = MAX(pool->max_in_use, lent(pool));
	stock_own_cache(pool);
	return true;
}

/* Calls create with the lock dropped, and queues what it made. The reserve has room for @count. */
static int create_reserved(struct frmr_pool *pool, size_t count)
{
	uint64_t *handles = malloc(count * sizeof(*handles));
	size_t made = 0;
	int err;

	if (!handles)
		return ENOMEM;

	pool->creating += count;
	pthread_mutex_unlock(&pool->lock);
	err = pool->attr->create(pool->attr->user, &pool->key, handles, count, &made);
	pthread_mutex_lock(&pool->lock);
	pool->creating -= count;

	frmr_stack_push(&pool->active, &pool->reserve, handles, made);
	pool->total += made;
	free(handles);

	if (made == count)
		return 0;
	return err ? err : ENOMEM;
}

/* All memory is allocated before any handle exists, so no failure can lose one. */
static int create(struct frmr_pool *pool, size_t count)
{
	int err = frmr_reserve_grow(&pool->reserve, pool->total + pool->creating + count);

	if (!err)
		err = create_reserved(pool, count);
	trim_reserve(pool);
	return err;
}

static int fill(struct frmr_pool *pool, size_t level)
{
	return pool->total < level ? create(pool, level - pool->total) : 0;
}

/* Destroys inactive handles, down to the floor. Drops the lock around each batch. */
static void destroy_inactive(struct frmr_pool *pool)
{
	struct frmr_stack *stack = &pool->inactive;
	uint64_t handles[FRMR_PAGE_HANDLES];

	while (stack->depth && pool->total > pool->pinned) {
		size_t count = MIN(stack->depth, pool->total - pool->pinned);

		count = MIN(count, FRMR_PAGE_HANDLES);
		frmr_stack_pop(stack, &pool->reserve, handles, count);
		pool->total -= count;
		trim_reserve(pool);

		pthread_mutex_unlock(&pool->lock);
		pool->attr->destroy(pool->attr->user, &pool->key, handles, count);
		pthread_mutex_lock(&pool->lock);
	}
}

/* Makes every queued handle inactive. Those that the floor spared stay at the bottom. */
static void deactivate(struct frmr_pool *pool)
{
	uint64_t handle;

	gather(pool);
	while (pool->active.depth) {
		frmr_stack_pop(&pool->active, &pool->reserve, &handle, 1);
		frmr_stack_push(&pool->inactive, &pool->reserve, &handle, 1);
	}
}

static NOINLINE int pop_slow(struct frmr_pool *pool, uint64_t *handle)
{
	int err = 0;

	pthread_mutex_lock(&pool->lock);
	if (take(pool, handle)) {
		pool->hits++;
	} else {
		pool->misses++;
		err = create(pool, pool->attr->batch);
		if (take(pool, handle))
			err = 0;
	}
	pthread_mutex_unlock(&pool->lock);
	return err;
}

int frmr_pool_pop(struct frmr_pool *pool, uint64_t *handle)
{
	struct frmr_cache *cache = try_own_cache(pool);

	if (!cache)
		return pop_slow(pool, handle);
	if (!cache->count) {
		frmr_cache_unlock(cache);
		return pop_slow(pool, handle);
	}
	*handle = cache->handles[--cache->count];
	cache->hits++;
	frmr_cache_unlock(cache);
	return 0;
}

static NOINLINE void push_slow(struct frmr_pool *pool, uint64_t handle)
{
	struct frmr_cache *cache;

	pthread_mutex_lock(&pool->lock);
	cache = try_own_cache(pool);
	if (cache) {
		spill(pool, cache, MIN(cache->count, TRANSFER));
		cache->handles[cache->count++] = handle;
		frmr_cache_unlock(cache);
	} else {
		frmr_stack_push(&pool->active, &pool->reserve, &handle, 1);
	}
	pthread_mutex_unlock(&pool->lock);
}

void frmr_pool_push(struct frmr_pool *pool, uint64_t handle)
{
	struct frmr_cache *cache = try_own_cache(pool);

	if (!cache) {
		push_slow(pool, handle);
	} else if (cache->count == FRMR_CACHE_HANDLES) {
		frmr_cache_unlock(cache);
		push_slow(pool, handle);
	} else {
		cache->handles[cache->count++] = handle;
		frmr_cache_unlock(cache);
	}
}

void frmr_pool_drop(struct frmr_pool *pool)
{
	pthread_mutex_lock(&pool->lock);
	pool->total--;
	trim_reserve(pool);
	fill(pool, pool->pinned);
	pthread_mutex_unlock(&pool->lock);
}

int frmr_pool_pin(struct frmr_pool *pool, uint64_t count)
{
	int err;

	if (count > FRMR_MAX_COUNT)
		return EINVAL;

	pthread_mutex_lock(&pool->lock);
	err = fill(pool, count);
	if (!err) {
		pool->pinned = count;
		/* Handles may have gone while create ran, under the old floor. */
		fill(pool, pool->pinned);
	}
	pthread_mutex_unlock(&pool->lock);
	return err;
}

void frmr_pool_age(struct frmr_pool *pool)
{
	pthread_mutex_lock(&pool->lock);
	destroy_inactive(pool);
	deactivate(pool);
	fill(pool, pool->pinned);
	pthread_mutex_unlock(&pool->lock);
}

void frmr_pool_stats(struct frmr_pool *pool, struct frmr_stats *stats)
{
	pthread_mutex_lock(&pool->lock);
	gather(pool);
	*stats = (struct frmr_stats){
		.key = pool->key,
		.queued = stacked(pool),
		.in_use = lent(pool),
		.max_in_use = pool->max_in_use,
		.pinned = pool->pinned,
		.hits = pool->hits,
		.misses = pool->misses,
	};
	pthread_mutex_unlock(&pool->lock);
}

const struct frmr_key *frmr_pool_key(const struct frmr_pool *pool)
{
	return &pool->key;
}

/* Releases this holder's changes to frmr_pool_unused(). */
void frmr_pool_put(struct frmr_pool *pool)
{
	if (pool)
		atomic_fetch_sub_explicit(&pool->refs, 1, memory_order_release);
}

bool frmr_pool_unused(struct frmr_pool *pool)
{
	return !atomic_load_explicit(&pool->refs, memory_order_acquire) && !pool->total &&
	       !pool->pinned;
}

struct frmr_pool *frmr_pool_alloc(const struct frmr_pools_attr *attr, const struct frmr_key *key,
				  unsigned int caches)
{
	size_t size = sizeof(struct frmr_pool) + caches * sizeof(struct frmr_cache);
	struct frmr_pool *pool = aligned_alloc(alignof(struct frmr_pool), size);

	if (!pool)
		return NULL;

	memset(pool, 0, size);
	pool->key = *key;
	pool->attr = attr;
	pool->cache_mask = caches - 1;
	pthread_mutex_init(&pool->lock, NULL);
	return pool;
}

void frmr_pool_free(struct frmr_pool *pool)
{
	pthread_mutex_lock(&pool->lock);
	pool->pinned = 0;
	deactivate(pool);
	destroy_inactive(pool);
	frmr_reserve_trim(&pool->reserve, 0);
	pthread_mutex_unlock(&pool->lock);

	pthread_mutex_destroy(&pool->lock);
	free(pool);
}
