/* SPDX-License-Identifier: MIT */
/* A rail is one device's way to the peer. These functions end the program if they fail. */
#ifndef FAILOVER_RAIL_H
#define FAILOVER_RAIL_H

#include <infiniband/verbs.h>

/* Writes in flight. */
#define DEPTH 16

struct rail {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	uint64_t remote_addr; /* of the peer's buffer */
	uint32_t rkey;
};

/* Opens @device, and registers the buffer that all rails share. */
void rail_open(struct rail *rail, struct ibv_device *device, void *buf, size_t size);

/* Connects it to the peer's rail, whose address comes through the socket @sock. */
void rail_connect(struct rail *rail, int sock);

void rail_close(struct rail *rail);

/* Sends the @size bytes at @data through @sock, and replaces them with the peer's. */
void swap_with_peer(int sock, void *data, size_t size);

#endif
