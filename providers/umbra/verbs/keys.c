// SPDX-License-Identifier: MIT
#include "verbs/keys.h"

#include <errno.h>
#include <frmr/frmr.h>

#include "device/lane.h"
#include "verbs/cq.h"

/* A pooled handle is the next key of its entry. */
#define KEY_BATCH 16

static int create_keys(void *user, const struct frmr_key *kind, uint64_t *handles, size_t count,
		       size_t *made)
{
	while (*made < count) {
		struct cmd_id cmd = { .id = min_u64(count - *made, CMD_MAX_KEYS) };
		struct cmd_keys reply;
		struct umbra_call call = {
			.op = CMD_CREATE_KEYS,
			.in = &cmd,
			.in_len = sizeof(cmd),
			.out = &reply,
			.out_len = sizeof(reply),
		};
		int err = umbra_command(user, NULL, &call);

		if (err)
			return err;
		if (!reply.count || reply.count > cmd.id)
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
		struct cmd_keys cmd = { .count = min_u64(count, CMD_MAX_KEYS) };
		struct umbra_call call = {
			.op = CMD_DESTROY_KEYS,
			.in = &cmd,
			.in_len = sizeof(cmd),
		};

		for (uint32_t i = 0; i < cmd.count; i++)
			cmd.ids[i] = key_id(*handles++);
		count -= cmd.count;
		umbra_command(user, NULL, &call);
	}
}

int umbra_keys_init(struct umbra_context *ctx)
{
	struct frmr_pools_attr attr = {
		.create = create_keys,
		.destroy = destroy_keys,
		.user = ctx,
		.batch = KEY_BATCH,
	};
	struct frmr_key kind = { 0 };

	ctx->pools = frmr_pools_create(&attr);
	if (!ctx->pools)
		return errno;
	ctx->key_pool = frmr_pool_get(ctx->pools, &kind);
	if (!ctx->key_pool) {
		frmr_pools_destroy(ctx->pools);
		return ENOMEM;
	}
	return 0;
}

void umbra_keys_cleanup(struct umbra_context *ctx)
{
	frmr_pools_destroy(ctx->pools);
}

int umbra_key_get(struct umbra_context *ctx, struct umbra_key *key)
{
	uint64_t handle;
	int err = frmr_pool_pop(ctx->key_pool, &handle);

	if (err)
		return err;
	key->key = handle;
	key->entry = node_object(ctx->node, SHM_KEY, key_id(key->key));
	if (!key->entry) {
		frmr_pool_push(ctx->key_pool, handle);
		return ENOMEM;
	}
	return 0;
}

void umbra_key_revoke(struct umbra_context *ctx, struct shm_key *entry)
{
	uint32_t flags = key_revoke(entry);

	if (flags & KEY_USED)
		lane_quiesce(ctx->node, entry->client);
	if (flags & KEY_STAGED) {
		umbra_deliver_all_staged(ctx);
		key_drained(entry);
	}
}

void umbra_key_put(struct umbra_context *ctx, const struct umbra_key *key)
{
	uint64_t handle = key->key;

	/* An entry is retired before its tag repeats. */
	if ((handle & KEY_LAST_TAG) != KEY_LAST_TAG) {
		frmr_pool_push(ctx->key_pool, handle + 1);
	} else {
		destroy_keys(ctx, NULL, &handle, 1);
		frmr_pool_drop(ctx->key_pool);
	}
}
