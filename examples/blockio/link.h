/* SPDX-License-Identifier: MIT */
/* One end of a connection: its QP, its CQ and its registered memory. One thread drives it. */
#ifndef BLOCKIO_LINK_H
#define BLOCKIO_LINK_H

#include <rdma/rdma_cma.h>

#include "blockio.h"
#include "protocol.h"

struct link {
	struct rdma_cm_id *id;
	uint32_t depth;
	uint32_t block_size;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_mr *mr; /* covers all three arrays, and allows no remote access */
	uint8_t *blocks; /* by tag */
	union message *outbox; /* by tag */
	union message *inbox; /* by the wr_id of a receive */
};

int open_event_channel(struct rdma_event_channel **channel);

/* The caller has set the first three fields and zeroed the rest. Posts all receives. */
int link_open(struct link *link, unsigned int access);

/* Also after link_open() has failed. The id stays the caller's. */
void link_close(struct link *link);

static inline uint8_t *link_block(const struct link *link, uint32_t tag)
{
	return link->blocks + (size_t)tag * link->block_size;
}

static inline struct ibv_sge link_sge(const struct link *link, const void *data, uint32_t length)
{
	return (struct ibv_sge){ .addr = (uintptr_t)data,
				 .length = length,
				 .lkey = link->mr->lkey };
}

int link_post(struct link *link, struct ibv_send_wr *wr);

/*
 * Sends outbox[tag], whose completion has the tag as its wr_id. If not NULL, @before is posted in
 * front of it, and the peer's key *invalidate ends with its arrival.
 */
int link_send(struct link *link, uint32_t tag, struct ibv_send_wr *before,
	      const uint32_t *invalidate);

/* Copies out the message that @wc reports, and posts its buffer again. */
int link_receive(struct link *link, const struct ibv_wc *wc, union message *message);

/*
 * Waits for a successful completion. Two results are not printed: EAGAIN, if @other_fd (which may be
 * -1) becomes readable first, and ECONNRESET, if the connection has been closed.
 */
int link_wait(struct link *link, int other_fd, struct ibv_wc *wc);

#endif
