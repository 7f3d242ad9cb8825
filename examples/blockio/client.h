/* SPDX-License-Identifier: MIT */
/* The client's side of a connection: keeps many I/Os in flight, each through a window of its own. */
#ifndef BLOCKIO_CLIENT_H
#define BLOCKIO_CLIENT_H

#include <frmr/mw.h>

#include "link.h"

struct io {
	/* The job's to set. */
	enum message_type type;
	uint32_t length;
	uint64_t offset;
	uint64_t start_ns;

	uint8_t *data;
	struct frmr_mw *window; /* NULL when none is on loan */
	uint32_t rkey;
	bool awaits_reply;
	bool awaits_send;
};

struct job {
	uint64_t count;
	/* Describes I/O number @index, and fills the buffer of a write. */
	int (*prepare)(void *arg, uint64_t index, struct io *io);
	/* Optional. Takes an I/O that has succeeded; they may end in any order. */
	int (*finish)(void *arg, const struct io *io);
	void *arg;
};

struct client {
	struct rdma_event_channel *channel;
	struct link link;
	struct frmr_mw_pool *windows;
	uint64_t disk_size;
	struct io ios[MAX_DEPTH]; /* by tag */
};

/* Call client_close() even if this fails. */
int client_connect(struct client *client, const struct options *options);
void client_close(struct client *client);

/* After a failure the client can only be closed. */
int client_run(struct client *client, const struct job *job);

#endif
