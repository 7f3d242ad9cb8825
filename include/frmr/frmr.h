/* SPDX-License-Identifier: MIT */
/*
 * Pools of handles that are costly to create and cheap to reuse, such as the keys of
 * fast-registration memory regions.
 *
 * A function that returns a pointer returns NULL and sets errno when it fails. One that returns int
 * returns 0 or a positive errno. Any thread may call any function at any time, except where its
 * contract says otherwise; none may be called from a signal handler. The library starts no thread
 * and has no global lock: a forked child leaves its parent's sets alone and makes its own.
 */
#ifndef FRMR_FRMR_H
#define FRMR_FRMR_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The largest batch, and the largest number of handles that a pool can be pinned to. */
#define FRMR_MAX_COUNT (UINT32_C(1) << 20)

#define FRMR_AGING_DEFAULT_MS UINT64_C(60000)
#define FRMR_AGING_NEVER UINT64_MAX

/* A set of pools that share their callbacks. */
struct frmr_pools;

/* The handles of one key. A pointer to it is a counted reference, which threads may share. */
struct frmr_pool;

/* What cannot change once a handle exists. Keys are ordered by these fields, first to last. */
struct frmr_key {
	uint32_t ats; /* address translation services */
	uint32_t access_flags;
	uint64_t vendor_key;
	uint64_t kernel_vendor_key; /* if not 0, the pool is private: see frmr_pools_pin() */
	uint64_t num_dma_blocks; /* the size; a larger handle may serve a smaller request */
};

/*
 * Callbacks run on the thread that called the library, with none of its locks held, and so possibly
 * on several threads at once. They may call the library, except from frmr_pools_destroy().
 */
struct frmr_pools_attr {
	/*
	 * Makes up to @count handles for @key, stores them from handles[0] on, and sets *made (0 on
	 * entry) to their number. Returns 0, or the errno that kept it from making them all. The
	 * pool keeps what was made in either case. Every 64-bit value is a valid handle.
	 */
	int (*create)(void *user, const struct frmr_key *key, uint64_t *handles, size_t count,
		      size_t *made);

	/* Destroys @count handles, at least one, that were made for @key. */
	void (*destroy)(void *user, const struct frmr_key *key, const uint64_t *handles,
			size_t count);

	/*
	 * Optional. Rewrites @key so that requests which can share handles are equal, for instance
	 * by rounding the size up. Returns 0, or an errno to refuse the key.
	 */
	int (*normalize)(void *user, struct frmr_key *key);

	void *user; /* the first argument of each callback */
	uint32_t batch; /* how many handles to ask for when a pop finds none; 0 means 1 */
};

struct frmr_stats {
	struct frmr_key key;
	uint64_t queued; /* handles that wait in the pool */
	uint64_t in_use; /* handles popped, and not yet pushed or dropped */
	uint64_t max_in_use;
	uint64_t pinned;
	uint64_t hits; /* pops that found a handle waiting */
	uint64_t misses; /* pops that did not */
};

/*
 * Makes an empty set, with an aging period of FRMR_AGING_DEFAULT_MS. @attr is copied.
 * EINVAL: create or destroy is missing, or batch is above FRMR_MAX_COUNT. ENOMEM.
 */
struct frmr_pools *frmr_pools_create(const struct frmr_pools_attr *attr);

/*
 * Destroys every queued handle and frees the set, which ends all references to its pools. Handles in
 * use stay the caller's to destroy. No other call on the set may be running. NULL is ignored.
 */
void frmr_pools_destroy(struct frmr_pools *pools);

/*
 * Returns a reference to the pool that serves @key, after normalisation. For a size R that is the
 * pool with the least size P such that P == R or R < P < 2R, its other fields being equal. If there
 * is none, an empty pool of size R is added; callers that race to add it get the same one.
 * ENOMEM, or the error from normalize.
 */
struct frmr_pool *frmr_pool_get(struct frmr_pools *pools, const struct frmr_key *key);

/* Gives up a reference. The pool and its handles stay until they age. NULL is ignored. */
void frmr_pool_put(struct frmr_pool *pool);

/* The key with which all of the pool's handles are made. It is valid as long as the reference. */
const struct frmr_key *frmr_pool_key(const struct frmr_pool *pool);

/*
 * Takes a queued handle, preferring the one that this thread pushed last. Only if the pool has none
 * does it call create, for one batch, and it succeeds if that yields a handle. The handle must come
 * back to the same pool exactly once, through frmr_pool_push() or frmr_pool_drop().
 * ENOMEM, or the error from create; *handle is then unchanged.
 */
int frmr_pool_pop(struct frmr_pool *pool, uint64_t *handle);

/* Queues a popped handle for reuse. It allocates nothing, calls no callback and cannot fail. */
void frmr_pool_push(struct frmr_pool *pool, uint64_t handle);

/*
 * Writes off one popped handle, which the caller destroys or abandons. If that takes a pinned pool
 * below its floor it calls create; should that fail, aging tries again.
 */
void frmr_pool_drop(struct frmr_pool *pool);

/*
 * Sets a floor of @count on the pool's handles, in use plus queued, and makes the shortfall in one
 * batch. 0 unpins. On failure the old floor stays, and what was made is queued.
 * EINVAL: @count is above FRMR_MAX_COUNT. ENOMEM, or the error from create.
 */
int frmr_pool_pin(struct frmr_pool *pool, uint64_t count);

/*
 * frmr_pool_pin() for a key that comes from outside, such as an administrator's. It pins the pool
 * of exactly the normalised key, and adds that pool if need be.
 * EPERM: the key has a kernel_vendor_key, before or after normalisation. Also the errors of
 * frmr_pool_get() and frmr_pool_pin().
 */
int frmr_pools_pin(struct frmr_pools *pools, const struct frmr_key *key, uint64_t count);

/*
 * Tells the set the time, in milliseconds on any clock that does not go back, and returns the time
 * at which the next step of aging is due. Until then a call costs two loads.
 *
 * A step is due one period after the last, or after time 0. It destroys the handles that have been
 * queued since before the last step, down to each pool's floor; refills pools that are below their
 * floor; and removes pools that have no handle, floor or reference. One call takes at most one step.
 */
uint64_t frmr_pools_age(struct frmr_pools *pools, uint64_t now_ms);

/* Sets the aging period. With 0 every frmr_pools_age() takes a step; with FRMR_AGING_NEVER none. */
void frmr_pools_set_aging(struct frmr_pools *pools, uint64_t period_ms);

/* Fills @stats with the pool's counts, all as of one instant. */
void frmr_pool_stats(struct frmr_pool *pool, struct frmr_stats *stats);

/*
 * Calls @visit with the statistics of each pool, in key order and with no lock held. Stops at the
 * first result that is not 0, and returns it. A pool that is added meanwhile may be left out.
 */
int frmr_pools_foreach(struct frmr_pools *pools,
		       int (*visit)(void *arg, const struct frmr_stats *stats), void *arg);

#ifdef __cplusplus
}
#endif

#endif
