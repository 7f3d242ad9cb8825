// SPDX-License-Identifier: MIT
/* libfrmr, and the allocator that it is measured against. */
#include <frmr/frmr.h>
#include <stdlib.h>
#include <string.h>

#include "probe.h"

struct lookups {
	struct frmr_pools *pools;
	uint64_t count;
	uint64_t random;
};

static int create_zeros(void *user, const struct frmr_key *key, uint64_t *handles, size_t count,
			size_t *made)
{
	memset(handles, 0, count * sizeof(*handles));
	*made = count;
	return 0;
}

static void destroy_nothing(void *user, const struct frmr_key *key, const uint64_t *handles,
			    size_t count)
{
}

static struct frmr_pools *make_set(void)
{
	const struct frmr_pools_attr attr = { .create = create_zeros, .destroy = destroy_nothing };
	struct frmr_pools *pools = frmr_pools_create(&attr);

	require(pools, "frmr_pools_create");
	return pools;
}

static struct frmr_pool *get(struct frmr_pools *pools, uint64_t number)
{
	const struct frmr_key key = { .vendor_key = number, .num_dma_blocks = 1 };
	struct frmr_pool *pool = frmr_pool_get(pools, &key);

	if (!pool)
		require(false, "frmr_pool_get");
	return pool;
}

static double time_on_threads(size_t threads, repeat_fn *repeat, void *arg)
{
	if (threads > 1)
		start_partner(repeat, arg);
	return time_each(repeat, arg);
}

static void malloc_and_free(void *unused, size_t count)
{
	while (count--) {
		void *memory = malloc(64);

		keep(memory);
		free(memory);
	}
}

double probe_malloc(size_t threads)
{
	return time_on_threads(threads, malloc_and_free, NULL);
}

static void pop_and_push(void *pool, size_t count)
{
	while (count--) {
		uint64_t handle;

		if (frmr_pool_pop(pool, &handle))
			abort();
		frmr_pool_push(pool, handle);
	}
}

double probe_frmr_pop(size_t threads)
{
	return time_on_threads(threads, pop_and_push, get(make_set(), 0));
}

/* Keys come in random order, so neither the branch predictor nor the cache learns one path. */
static void get_and_put(void *arg, size_t count)
{
	struct lookups *lookups = arg;

	while (count--) {
		lookups->random = lookups->random * UINT64_C(2862933555777941757) + 13;
		frmr_pool_put(get(lookups->pools, (lookups->random >> 32) * lookups->count >> 32));
	}
}

double probe_frmr_get(size_t pools)
{
	struct lookups lookups = { .pools = make_set(), .count = pools };

	for (size_t i = 0; i < pools; i++)
		pop_and_push(get(lookups.pools, i), 1);
	return time_each(get_and_put, &lookups);
}
