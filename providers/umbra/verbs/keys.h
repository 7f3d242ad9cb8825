/* SPDX-License-Identifier: MIT */
/* A context's memory keys. libfrmr pools them, since making one is a call to the daemon. */
#ifndef UMBRA_VERBS_KEYS_H
#define UMBRA_VERBS_KEYS_H

#include "device/key.h"
#include "verbs/context.h"

/* A key that is not valid yet, and differs from all that its entry has had. */
struct umbra_key {
	struct shm_key *entry;
	uint32_t key;
};

int umbra_keys_init(struct umbra_context *ctx);
void umbra_keys_cleanup(struct umbra_context *ctx);

int umbra_key_get(struct umbra_context *ctx, struct umbra_key *key);

/* Returns once nothing touches memory through the key any more. */
void umbra_key_revoke(struct umbra_context *ctx, struct shm_key *entry);

/* Gives back a key that is not valid. */
void umbra_key_put(struct umbra_context *ctx, const struct umbra_key *key);

#endif
