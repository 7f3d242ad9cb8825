/* SPDX-License-Identifier: MIT */
/* The daemon's side of protection domains, device memory and memory keys. */
#ifndef UMBRA_DAEMON_MEMORY_H
#define UMBRA_DAEMON_MEMORY_H

#include "daemon/object.h"

int pd_create(struct request *req);
int dm_create(struct request *req);

/* Succeeds if it makes any. A key's cookie is the index of its pool. */
int keys_create(struct request *req);
int keys_destroy(struct request *req);

/* What can be imported lasts as long as the open file: it passes to another context on it. */
void memory_bequeath(struct client *client, struct client *heir);

#endif
