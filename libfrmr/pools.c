// SPDX-License-Identifier: MIT
/* The set: a red-black tree of pools, ordered by key. */
#include <errno.h>
#include <stdlib.h>

#include "pool.h"

struct frmr_pools {
	struct frmr_pools_attr attr;
	unsigned int caches; /* in each pool */
	_Atomic uint64_t period_ms;
	_Atomic uint64_t aged_ms; /* when the last step began */

	pthread_rwlock_t lock; /* guards the tree */
	RB_HEAD(frmr_tree, frmr_pool) tree;
};

enum match {
	MATCH_EXACT,
	MATCH_FIT,
};

static inline int compare(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

/* Compares all but the size. */
static inline int compare_kinds(const struct frmr_key *a, const struct frmr_key *b)
{
	if (a->ats != b->ats)
		return compare(a->ats, b->ats);
	if (a->access_flags != b->access_flags)
		return compare(a->access_flags, b->access_flags);
	if (a->vendor_key != b->vendor_key)
		return compare(a->vendor_key, b->vendor_key);
	return compare(a->kernel_vendor_key, b->kernel_vendor_key);
}

static inline int compare_pools(const struct frmr_pool *a, const struct frmr_pool *b)
{
	int order = compare_kinds(&a->key, &b->key);

	return order ? order : compare(a->key.num_dma_blocks, b->key.num_dma_blocks);
}

/* RB_GENERATE_STATIC needs __unused, which libbsd does not define. */
RB_PROTOTYPE_INTERNAL(frmr_tree, frmr_pool, node, compare_pools, static __attribute__((unused)))
RB_GENERATE_INTERNAL(frmr_tree, frmr_pool, node, compare_pools, static)

/* Sizes of one kind are neighbours, so the first pool at or after @key is the tightest. */
static struct frmr_pool *find(struct frmr_pools *pools, const struct frmr_key *key,
			      enum match match)
{
	struct frmr_pool probe, *pool;
	uint64_t excess;

	probe.key = *key;
	pool = RB_NFIND(frmr_tree, &pools->tree, &probe);
	if (!pool || compare_kinds(&pool->key, key))
		return NULL;

	excess = pool->key.num_dma_blocks - key->num_dma_blocks;
	return !excess || (match == MATCH_FIT && excess < key->num_dma_blocks) ? pool : NULL;
}

/* The set's lock is held, and orders this before any frmr_pool_unused(). */
static struct frmr_pool *hold(struct frmr_pool *pool)
{
	if (pool)
		atomic_fetch_add_explicit(&pool->refs, 1, memory_order_relaxed);
	return pool;
}

/* Returns a reference to the pool of exactly @key: a new one, unless another thread was faster. */
static struct frmr_pool *add(struct frmr_pools *pools, const struct frmr_key *key)
{
	struct frmr_pool *fresh = frmr_pool_alloc(&pools->attr, key, pools->caches);
	struct frmr_pool *rival, *pool;

	if (!fresh)
		return NULL;

	pthread_rwlock_wrlock(&pools->lock);
	rival = RB_INSERT(frmr_tree, &pools->tree, fresh);
	pool = hold(rival ? rival : fresh);
	pthread_rwlock_unlock(&pools->lock);

	if (rival)
		frmr_pool_free(fresh);
	return pool;
}

static struct frmr_pool *find_or_add(struct frmr_pools *pools, const struct frmr_key *key,
				     enum match match)
{
	struct frmr_pool *pool;

	pthread_rwlock_rdlock(&pools->lock);
	pool = hold(find(pools, key, match));
	pthread_rwlock_unlock(&pools->lock);

	return pool ? pool : add(pools, key);
}

/*
 * Trades a reference to @pool for one to its successor; NULL comes before the first and after the
 * last. The reference keeps a walk's place in the tree while no lock is held.
 */
static struct frmr_pool *advance(struct frmr_pools *pools, struct frmr_pool *pool)
{
	struct frmr_pool *next;

	pthread_rwlock_rdlock(&pools->lock);
	next = hold(pool ? RB_NEXT(frmr_tree, &pools->tree, pool) :
			   RB_MIN(frmr_tree, &pools->tree));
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
	return find_or_add(pools, &normal, MATCH_FIT);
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

	pool = find_or_add(pools, &normal, MATCH_EXACT);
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

/* An unused pool has no handle, so freeing it under the lock calls no callback. */
static void remove_unused(struct frmr_pools *pools)
{
	struct frmr_pool *pool, *next;

	pthread_rwlock_wrlock(&pools->lock);
	RB_FOREACH_SAFE(pool, frmr_tree, &pools->tree, next) {
		if (frmr_pool_unused(pool)) {
			RB_REMOVE(frmr_tree, &pools->tree, pool);
			frmr_pool_free(pool);
		}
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
		frmr_pool_age(pool);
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
	RB_INIT(&pools->tree);
	return pools;
}

void frmr_pools_destroy(struct frmr_pools *pools)
{
	struct frmr_pool *pool, *next;

	if (!pools)
		return;

	RB_FOREACH_SAFE(pool, frmr_tree, &pools->tree, next) {
		RB_REMOVE(frmr_tree, &pools->tree, pool);
		frmr_pool_free(pool);
	}
	pthread_rwlock_destroy(&pools->lock);
	free(pools);
}
