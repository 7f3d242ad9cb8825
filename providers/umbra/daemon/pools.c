// SPDX-License-Identifier: MIT
#include "daemon/pools.h"

#include <errno.h>
#include <stdio.h>

#include "daemon/client.h"
#include "daemon/row.h"
#include "device/key.h"

struct census {
	uint32_t queued;
	uint32_t in_use;
};

static void show_pool(struct json_object *rows, struct client *client, uint32_t pool,
		      const struct census *census)
{
	struct shm_pool_stats *stats = &shm_client(device_node->fabric, client->id)->pools[pool];
	struct json_object *row = json_object_new_object();
	uint64_t misses = stats->misses;
	char key[16];

	if (!row)
		return;
	snprintf(key, sizeof(key), "frmr:%u", pool_entries(pool));
	row_put_text(row, "key", pool == POOL_MR ? "mr" : pool == POOL_MW ? "mw" : key);
	row_put_number(row, "queued", census->queued);
	row_put_number(row, "in_use", census->in_use);
	row_put_number(row, "pinned", stats->pinned);
	row_put_number(row, "hits", max_u64(stats->pops, misses) - misses);
	row_put_number(row, "misses", misses);
	row_put_number(row, "aging", device_node->fabric->pools.aging_ms / 1000);
	row_finish(rows, row, client);
}

void pools_show(struct json_object *rows)
{
	struct client *client;

	TAILQ_FOREACH(client, &clients, link) {
		struct census census[NUM_POOLS] = { 0 };
		struct object *object;

		TAILQ_FOREACH(object, &client->objects[SHM_KEY], link) {
			struct shm_key *key = object->shm;

			if (key->role == KEY_POOLED)
				census[object->cookie].queued++;
			else
				census[object->cookie].in_use++;
		}
		for (uint32_t pool = 0; pool < NUM_POOLS; pool++)
			if (census[pool].queued || census[pool].in_use ||
			    shm_client(device_node->fabric, client->id)->pools[pool].pops)
				show_pool(rows, client, pool, &census[pool]);
	}
}

void pools_set_aging(uint64_t ms)
{
	device_node->fabric->pools.aging_ms = ms;
	device_node->fabric->pools.generation++;
}

int pools_pin(struct request *req, uint32_t kind, uint32_t entries, uint32_t count)
{
	if (kind > POOL_FRMR)
		return request_refuse(req, EINVAL, "there is no pool of kind %u", kind);
	if (kind == POOL_FRMR && (!entries || entries > UMBRA_MAX_FRMR_ENTRIES))
		return request_refuse(req, EINVAL, "a fast region has 1 to %u entries, not %u",
				      UMBRA_MAX_FRMR_ENTRIES, entries);
	if (count > POOL_MAX_PINNED)
		return request_refuse(req, EINVAL, "up to %u keys can be pinned, not %u",
				      POOL_MAX_PINNED, count);
	device_node->fabric->pools.pinned[pool_index(kind, entries)] = count;
	device_node->fabric->pools.generation++;
	return 0;
}
