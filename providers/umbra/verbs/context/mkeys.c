// SPDX-License-Identifier: MIT
#include "verbs/context/mkeys.h"

#include <frmr/frmr.h>

#include "shm/qp.h"
#include "verbs/context/fault.h"

#define MKEY_BATCH 16

/* A pooled handle is the next key of its entry. */
struct umbra_mkeys {
	struct frmr_pools *set;
	struct frmr_pool *pools[NUM_POOLS];
	bool unpooled;
	_Atomic uint32_t batches;
	_Atomic uint32_t generation; /* of the settings that are in force */
	_Atomic uint64_t due_ms;
};

static struct shm_pool_stats *stats_of(struct umbra_context *ctx, uint32_t pool)
{
	return &shm_client(ctx->view->fabric, ctx->view->id)->pools[pool];
}

static int create_keys(void *user, const struct frmr_key *kind, uint64_t *handles, size_t count,
		       size_t *made)
{
	struct umbra_context *ctx = user;

	ctx->client.mkeys->batches++;
	while (*made < count) {
		struct cmd_create_mkeys cmd = {
			.count = min_u64(count - *made, CMD_MAX_MKEYS),
			.pool = pool_index(kind->vendor_key, kind->num_dma_blocks),
		};
		struct cmd_mkeys reply;
		struct umbra_call call = { .op = CMD_CREATE_MKEYS, CALL_IN(cmd), CALL_OUT(reply) };
		int err = umbra_command(ctx, NULL, &call);

		if (err)
			return err;
		if (!reply.count || reply.count > cmd.count)
			return EPROTO;
		for (uint32_t i = 0; i < reply.count; i++)
			handles[(*made)++] = reply.ids[i] << 8;
	}
	return 0;
}

static void destroy_keys(void *user, const struct frmr_key *kind, const uint64_t *handles,
			 size_t count)
{
	while (count) {
		struct cmd_mkeys cmd = { .count = min_u64(count, CMD_MAX_MKEYS) };
		struct umbra_call call = { .op = CMD_DESTROY_MKEYS, CALL_IN(cmd) };

		for (uint32_t i = 0; i < cmd.count; i++)
			cmd.ids[i] = mkey_id(*handles++);
		count -= cmd.count;
		umbra_command(user, NULL, &call);
	}
}

static void publish_stats(struct umbra_context *ctx, uint32_t pool)
{
	struct frmr_stats stats;

	frmr_pool_stats(ctx->client.mkeys->pools[pool], &stats);
	stats_of(ctx, pool)->misses = stats.misses;
	stats_of(ctx, pool)->pinned = stats.pinned;
}

static void apply_settings(struct umbra_context *ctx)
{
	struct shm_pool_settings *settings = &ctx->view->fabric->pools;

	frmr_pools_set_aging(ctx->client.mkeys->set, settings->aging_ms);
	ctx->client.mkeys->due_ms = 0;
	for (uint32_t pool = 0; pool < NUM_POOLS && !ctx->client.mkeys->unpooled; pool++) {
		uint32_t count = min_u64(settings->pinned[pool], POOL_MAX_PINNED);
		int err;

		if (count == stats_of(ctx, pool)->pinned)
			continue;
		err = frmr_pool_pin(ctx->client.mkeys->pools[pool], count);
		if (err)
			umbra_refuse(err, "cannot pin %u keys", count);
		publish_stats(ctx, pool);
	}
}

void umbra_mkeys_tend(struct umbra_context *ctx)
{
	uint32_t generation = ctx->view->fabric->pools.generation;
	struct umbra_mkeys *keys = ctx->client.mkeys;
	uint64_t now_ms, due_ms;
	struct timespec now;

	if (unlikely(keys->generation != generation) &&
	    atomic_exchange(&keys->generation, generation) != generation)
		apply_settings(ctx);

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	now_ms = (uint64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
	due_ms = keys->due_ms;
	if (likely(now_ms < due_ms))
		return;
	/* After a long silence, this also takes the step that fell due in it. */
	if (due_ms)
		frmr_pools_age(keys->set, due_ms);
	keys->due_ms = frmr_pools_age(keys->set, now_ms);
}

int umbra_mkeys_init(struct umbra_context *ctx)
{
	const char *setting = secure_getenv("UMBRA_POOLS");
	struct frmr_pools_attr attr = { .create = create_keys,
					.destroy = destroy_keys,
					.user = ctx };
	struct umbra_mkeys *keys = calloc(1, sizeof(*keys));

	if (!keys)
		return ENOMEM;
	ctx->client.mkeys = keys;
	keys->unpooled = setting && !strcmp(setting, "off");
	attr.batch = keys->unpooled ? 1 : MKEY_BATCH;
	keys->set = frmr_pools_create(&attr);

	for (uint32_t pool = 0; pool < NUM_POOLS; pool++) {
		struct frmr_key kind = { .vendor_key = min_u64(pool, POOL_FRMR),
					 .num_dma_blocks = pool_entries(pool) };

		keys->pools[pool] = keys->set ? frmr_pool_get(keys->set, &kind) : NULL;
		if (!keys->pools[pool]) {
			umbra_mkeys_cleanup(ctx);
			return ENOMEM;
		}
	}
	umbra_mkeys_tend(ctx);
	return 0;
}

void umbra_mkeys_cleanup(struct umbra_context *ctx)
{
	frmr_pools_destroy(ctx->client.mkeys->set);
	free(ctx->client.mkeys);
}

static int pop(struct umbra_context *ctx, struct umbra_mkey *key)
{
	struct frmr_pool *pool = ctx->client.mkeys->pools[key->pool];
	uint32_t batches = ctx->client.mkeys->batches;
	uint64_t handle;
	int err = frmr_pool_pop(pool, &handle);

	stats_of(ctx, key->pool)->pops++;
	if (unlikely(ctx->client.mkeys->batches != batches))
		publish_stats(ctx, key->pool);
	if (err)
		return err;
	key->key = handle;
	key->entry = view_object(ctx->view, SHM_MKEY, mkey_id(key->key));
	if (!key->entry) {
		frmr_pool_push(pool, handle);
		return ENOMEM;
	}
	key->born = key->entry->born;
	return 0;
}

int umbra_mkey_get(struct umbra_context *ctx, const char *verb, uint32_t pool,
		   _Atomic uint32_t *count, uint32_t limit, struct umbra_mkey *key)
{
	int err = umbra_check_registration(ctx, verb);

	if (err)
		return err;
	umbra_mkeys_tend(ctx);
	key->forks = umbra_forks;
	key->pool = pool;
	key->queued_on = 0;
	err = (*count)++ < limit ? pop(ctx, key) : ENOMEM;
	if (likely(!err))
		return 0;
	--*count;
	if (*count < limit)
		return umbra_refuse(err, "%s: cannot make a key: %s", verb, strerror(err));
	return umbra_refuse(err, "%s: no key is to be had; the limit is %u%s", verb, limit,
			    adapter_blame(&ctx->view->fabric->settings.adapter).text);
}

/* Such a request would take the entry's next owner for its own. */
static bool may_be_queued(struct umbra_context *ctx, const struct umbra_mkey *key)
{
	struct shm_qp *qp;

	if (!key->queued_on || key->queued_on == UINT32_MAX)
		return key->queued_on;
	qp = view_object(ctx->view, SHM_QP, key->queued_on);
	return qp && qp->sq.ci != qp->sq.pi;
}

void umbra_mkey_put(struct umbra_context *ctx, _Atomic uint32_t *count,
		    const struct umbra_mkey *key)
{
	struct frmr_pool *pool = ctx->client.mkeys->pools[key->pool];
	uint32_t tag = max_u64(key->entry->top_tag, key->key & MKEY_LAST_TAG);
	uint64_t handle = (key->key & ~MKEY_LAST_TAG) | tag;

	for (unsigned int i = 0; i < MKEY_CQS; i++)
		store_relaxed(&key->entry->cqs[i], 0);
	/* An entry is retired before its tag repeats. */
	if (tag != MKEY_LAST_TAG && !ctx->client.mkeys->unpooled && !may_be_queued(ctx, key)) {
		frmr_pool_push(pool, handle + 1);
	} else {
		destroy_keys(ctx, NULL, &handle, 1);
		frmr_pool_drop(pool);
	}
	--*count;
	umbra_mkeys_tend(ctx);
}
