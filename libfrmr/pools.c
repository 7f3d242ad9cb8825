// SPDX-License-Identifier: MIT
/* The set: the tree's lock, references to pools, and the clock of aging. */
#include <errno.h>
#include <stdlib.h>

#include "store.h"
#include "tree.h"

struct frmr_pools {
	struct frmr_pools_attr attr;
	unsigned int caches; /* in each pool */
	_Atomic uint64_t period_ms;
	_Atomic uint64_t aged_ms; /* when the last step began */

	pthread_rwlock_t lock; /* guards the tree */
	struct frmr_tree tree;
};

/* Takes a reference under the set's lock, which orders it before any remove_unused(). */
static struct frmr_pool *hold(struct frmr_pool *pool)
{
	if (pool)
		atomic_fetch_add_explicit(&pool->refs, 1, memory_order_relaxed);
	return pool;
}

/* Releases this holder's changes to remove_unused(). */
void frmr_pool_put(struct frmr_pool *pool)
{
	if (pool)
		atomic_fetch_sub_explicit(&pool->refs, 1, memory_order_release);
}

const struct frmr_key *frmr_pool_key(const struct frmr_pool *pool)
{
	return &pool->key;
}

/* Returns a reference to the pool of exactly @key: a new one, unless another thread was faster. */
static struct frmr_pool *add(struct frmr_pools *pools, const struct frmr_key *key)
{
	struct frmr_store *store = frmr_store_alloc(&pools->attr, key, pools->caches);
	struct frmr_pool *pool;

	if (!store)
		return NULL;

	pthread_rwlock_wrlock(&pools->lock);
	pool = hold(frmr_tree_add(&pools->tree, key, store));
	pthread_rwlock_unlock(&pools->lock);

	if (!pool || pool->store != store)
		frmr_store_free(store);
	if (!pool)
		errno = ENOMEM;
	return pool;
}

static struct frmr_pool *find_or_add(struct frmr_pools *pools, const struct frmr_key *key,
				     enum frmr_match match)
{
	struct frmr_pool *pool;

	pthread_rwlock_rdlock(&pools->lock);
	pool = hold(frmr_tree_find(&pools->tree, key, match));
	pthread_rwlock_unlock(&pools->lock);

	return pool ? pool : add(pools, key);
}

/*
 * frmr_tree_next() for a walk that holds no lock between its steps. A reference to the current
 * pool keeps its place, and moves along with it.
 */
static struct frmr_pool *advance(struct frmr_pools *pools, struct frmr_pool *pool)
{
	struct frmr_pool *next;

	pthread_rwlock_rdlock(&pools->lock);
	next = hold(frmr_tree_next(&pools->tree, pool));
	pthread_rwlock_unlock(&pools->lock);

	frmr_pool_put(pool);
	return next;
}

static int normalize(const struct frmr_pools *pools, struct frmr_key *key)
{
	return pools->attr.normalize ? pools->attr.normalize(pools->attr.user, key) : 0;
}

struct frmr_pool *frmr_pool_get(struct frmr_pools *pools, const struct frmr_key *key)
{
	struct frmr_key normal = *key;
	int err = normalize(pools, &normal);

	if (err) {
		errno = err;
		return NULL;
	}
	return find_or_add(pools, &normal, FRMR_MATCH_FIT);
}

int frmr_pools_pin(struct frmr_pools *pools, const struct frmr_key *key, uint64_t count)
{
	struct frmr_key normal = *key;
	struct frmr_pool *pool;
	int err;

	if (count > FRMR_MAX_COUNT)
		return EINVAL;
	err = normalize(pools, &normal);
	if (err)
		return err;
	if (key->kernel_vendor_key || normal.kernel_vendor_key)
		return EPERM;

	pool = find_or_add(pools, &normal, FRMR_MATCH_EXACT);
	if (!pool)
		return ENOMEM;
	err = frmr_pool_pin(pool, count);
	frmr_pool_put(pool);
	return err;
}

int frmr_pools_foreach(struct frmr_pools *pools,
		       int (*visit)(void *arg, const struct frmr_stats *stats), void *arg)
{
	for (struct frmr_pool *pool = advance(pools, NULL); pool; pool = advance(pools, pool)) {
		struct frmr_stats stats;
		int result;

		frmr_pool_stats(pool, &stats);
		result = visit(arg, &stats);
		if (result) {
			frmr_pool_put(pool);
			return result;
		}
	}
	return 0;
}

static void remove_pool(struct frmr_pools *pools, struct frmr_pool *pool)
{
	frmr_store_free(pool->store);
	frmr_tree_remove(&pools->tree, pool);
}

/* An unused pool has no handle, so freeing it under the lock calls no callback. */
static void remove_unused(struct frmr_pools *pools)
{
	struct frmr_pool *next;

	pthread_rwlock_wrlock(&pools->lock);
	for (struct frmr_pool *pool = frmr_tree_next(&pools->tree, NULL); pool; pool = next) {
		next = frmr_tree_next(&pools->tree, pool);
		if (!atomic_load_explicit(&pool->refs, memory_order_acquire) &&
		    frmr_store_unused(pool->store))
			remove_pool(pools, pool);
	}
	pthread_rwlock_unlock(&pools->lock);
}

static uint64_t due_after(uint64_t time_ms, uint64_t period_ms)
{
	return period_ms < FRMR_AGING_NEVER - time_ms ? time_ms + period_ms : FRMR_AGING_NEVER;
}

uint64_t frmr_pools_age(struct frmr_pools *pools, uint64_t now_ms)
{
	uint64_t period_ms = atomic_load(&pools->period_ms);
	uint64_t aged_ms = atomic_load(&pools->aged_ms);
	uint64_t due_ms = due_after(aged_ms, period_ms);

	if (now_ms < due_ms || due_ms == FRMR_AGING_NEVER)
		return due_ms;
	/* Of the threads that find a step due, one takes it. */
	if (!atomic_compare_exchange_strong(&pools->aged_ms, &aged_ms, now_ms))
		return due_after(aged_ms, period_ms);

	for (struct frmr_pool *pool = advance(pools, NULL); pool; pool = advance(pools, pool))
		frmr_store_age(pool->store);
	remove_unused(pools);
	return due_after(now_ms, period_ms);
}

void frmr_pools_set_aging(struct frmr_pools *pools, uint64_t period_ms)
{
	atomic_store(&pools->period_ms, period_ms);
}

static void init_tree_lock(pthread_rwlock_t *lock)
{
	pthread_rwlockattr_t attr;

	pthread_rwlockattr_init(&attr);
#ifdef __GLIBC__
	/* By default a stream of lookups would keep a writer out for ever. */
	pthread_rwlockattr_setkind_np(&attr, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
#endif
	pthread_rwlock_init(lock, &attr);
	pthread_rwlockattr_destroy(&attr);
}

struct frmr_pools *frmr_pools_create(const struct frmr_pools_attr *attr)
{
	struct frmr_pools *pools;

	if (!attr || !attr->create || !attr->destroy || attr->batch > FRMR_MAX_COUNT) {
		errno = EINVAL;
		return NULL;
	}

	pools = malloc(sizeof(*pools));
	if (!pools)
		return NULL;

	pools->attr = *attr;
	if (!attr->batch)
		pools->attr.batch = 1;
	pools->caches = frmr_cache_count();
	atomic_init(&pools->period_ms, FRMR_AGING_DEFAULT_MS);
	atomic_init(&pools->aged_ms, 0);
	init_tree_lock(&pools->lock);
	pools->tree = (struct frmr_tree){ 0 };
	return pools;
}

void frmr_pools_destroy(struct frmr_pools *pools)
{
	struct frmr_pool *pool;

	if (!pools)
		return;

	while ((pool = frmr_tree_next(&pools->tree, NULL)))
		remove_pool(pools, pool);
	pthread_rwlock_destroy(&pools->lock);
	free(pools);
}
