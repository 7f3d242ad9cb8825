// SPDX-License-Identifier: MIT
#include "link.h"

#include <endian.h>
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

/* A tag has at most a message and one other request in the send queue. */
#define SENDS_PER_TAG 2

/* How long to poll before sleeping. A busy peer answers sooner than a sleeper wakes. */
#define SPIN_NS 200000

int open_event_channel(struct rdma_event_channel **channel)
{
	*channel = rdma_create_event_channel();
	return *channel ? 0 : report(errno, "found no RDMA device; without one, use `umbra run`");
}

static int post_receive(struct link *link, uint64_t index)
{
	struct ibv_sge sge = link_sge(link, &link->inbox[index], sizeof(union message));
	struct ibv_recv_wr wr = { .wr_id = index, .sg_list = &sge, .num_sge = 1 }, *bad;
	int err = ibv_post_recv(link->id->qp, &wr, &bad);

	return err ? report(err, "cannot post a receive") : 0;
}

static int create_queues(struct link *link)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = SENDS_PER_TAG * link->depth,
			 .max_recv_wr = link->depth,
			 .max_send_sge = 1,
			 .max_recv_sge = 1 },
	};

	link->channel = ibv_create_comp_channel(link->id->verbs);
	if (!link->channel)
		return report(errno, "cannot create a completion channel");
	link->cq = ibv_create_cq(link->id->verbs, attr.cap.max_send_wr + attr.cap.max_recv_wr, NULL,
				 link->channel, 0);
	if (!link->cq)
		return report(errno, "cannot create a CQ");
	attr.send_cq = link->cq;
	attr.recv_cq = link->cq;
	return rdma_create_qp(link->id, NULL, &attr) ? report(errno, "cannot create a QP") : 0;
}

static int register_memory(struct link *link, unsigned int access)
{
	size_t page = sysconf(_SC_PAGESIZE);
	size_t blocks = ((size_t)link->depth * link->block_size + page - 1) / page * page;
	size_t size = blocks + 2 * sizeof(union message) * link->depth;
	int err = posix_memalign((void **)&link->blocks, page, size);

	if (err)
		return report(err, "cannot allocate %zu bytes", size);
	link->outbox = (union message *)(link->blocks + blocks);
	link->inbox = link->outbox + link->depth;
	link->mr = ibv_reg_mr(link->id->pd, link->blocks, size, IBV_ACCESS_LOCAL_WRITE | access);
	return link->mr ? 0 : report(errno, "cannot register %zu bytes (see ulimit -l)", size);
}

int link_open(struct link *link, unsigned int access)
{
	int err = create_queues(link);

	if (!err)
		err = register_memory(link, access);
	for (uint32_t i = 0; !err && i < link->depth; i++)
		err = post_receive(link, i);
	return err;
}

void link_close(struct link *link)
{
	if (link->id && link->id->qp)
		rdma_destroy_qp(link->id);
	if (link->mr)
		ibv_dereg_mr(link->mr);
	if (link->cq)
		ibv_destroy_cq(link->cq);
	if (link->channel)
		ibv_destroy_comp_channel(link->channel);
	free(link->blocks);
}

int link_post(struct link *link, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;
	int err = ibv_post_send(link->id->qp, wr, &bad);

	return err ? report(err, "cannot post a work request") : 0;
}

int link_send(struct link *link, uint32_t tag, struct ibv_send_wr *before,
	      const uint32_t *invalidate)
{
	union message *message = &link->outbox[tag];
	struct ibv_sge sge = link_sge(link, message, be32toh(message->header.size));
	struct ibv_send_wr wr = {
		.wr_id = tag,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = invalidate ? IBV_WR_SEND_WITH_INV : IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED,
		.invalidate_rkey = invalidate ? *invalidate : 0,
	};
	struct ibv_send_wr first;

	if (!before)
		return link_post(link, &wr);
	first = *before;
	first.next = &wr;
	return link_post(link, &first);
}

int link_receive(struct link *link, const struct ibv_wc *wc, union message *message)
{
	*message = link->inbox[wc->wr_id];
	return post_receive(link, wc->wr_id);
}

static int await_event(struct link *link, int other_fd)
{
	struct pollfd fds[] = { { .fd = link->channel->fd, .events = POLLIN },
				{ .fd = other_fd, .events = POLLIN } };
	struct ibv_cq *cq;
	void *context;

	while (poll(fds, 2, -1) < 0)
		if (errno != EINTR)
			return report(errno, "cannot wait for a completion");
	if (!fds[0].revents)
		return EAGAIN;
	if (ibv_get_cq_event(link->channel, &cq, &context))
		return report(errno, "cannot read a completion event");
	ibv_ack_cq_events(cq, 1);
	return 0;
}

static int spin(struct link *link, struct ibv_wc *wc)
{
	int found = ibv_poll_cq(link->cq, 1, wc);

	if (found)
		return found;
	for (uint64_t end = now_ns() + SPIN_NS; !found && now_ns() < end;) {
		/* The peer may be waiting for this very CPU. */
		sched_yield();
		found = ibv_poll_cq(link->cq, 1, wc);
	}
	return found;
}

int link_wait(struct link *link, int other_fd, struct ibv_wc *wc)
{
	int found, err;

	while (!(found = spin(link, wc))) {
		err = ibv_req_notify_cq(link->cq, 0);
		if (err)
			return report(err, "cannot arm the CQ");
		/* What completed before the CQ was armed raises no event. */
		found = ibv_poll_cq(link->cq, 1, wc);
		if (found)
			break;
		err = await_event(link, other_fd);
		if (err)
			return err;
	}
	if (found < 0)
		return report(EIO, "cannot poll the CQ");
	if (wc->status == IBV_WC_WR_FLUSH_ERR)
		return ECONNRESET;
	if (wc->status != IBV_WC_SUCCESS)
		return report(ECONNABORTED, "%s", ibv_wc_status_str(wc->status));
	return 0;
}
