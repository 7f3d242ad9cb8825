// SPDX-License-Identifier: MIT
#include "cli/libexec/transfer.h"

#include <errno.h>
#include <sched.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "base/profile.h"
#include "base/util.h"

#define PATIENCE_SEC 10

struct card {
	uint64_t addr;
	uint32_t rkey;
	uint32_t qp_num;
};

struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct card peer;
};

/* Both processes send the same bytes. */
static struct {
	uint8_t out[TRANSFER_BYTES];
	uint8_t in[TRANSFER_BYTES];
} memory;

static bool succeeded(int err)
{
	errno = err;
	return !err;
}

static bool open_end(struct end *end, struct ibv_device *device)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1 },
		.sq_sig_all = 1,
	};

	end->context = ibv_open_device(device);
	if (end->context)
		end->pd = ibv_alloc_pd(end->context);
	if (end->pd)
		end->mr = ibv_reg_mr(end->pd, &memory, sizeof(memory),
				     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	if (end->mr)
		end->cq = ibv_create_cq(end->context, 2, NULL, NULL, 0);
	attr.send_cq = end->cq;
	attr.recv_cq = end->cq;
	if (end->cq)
		end->qp = ibv_create_qp(end->pd, &attr);
	return end->qp;
}

static void close_end(struct end *end)
{
	if (end->qp)
		ibv_destroy_qp(end->qp);
	if (end->cq)
		ibv_destroy_cq(end->cq);
	if (end->mr)
		ibv_dereg_mr(end->mr);
	if (end->pd)
		ibv_dealloc_pd(end->pd);
	if (end->context)
		ibv_close_device(end->context);
}

/* Also a point at which the two processes wait for each other. */
static bool swap_cards(struct end *end, int fd)
{
	const struct card own = { (uintptr_t)memory.in, end->mr->rkey, end->qp->qp_num };

	errno = EPIPE;
	return send(fd, &own, sizeof(own), MSG_NOSIGNAL) == sizeof(own) &&
	       recv(fd, &end->peer, sizeof(own), MSG_WAITALL) == sizeof(own);
}

static bool connect_end(struct end *end)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp_attr attr = {
		.port_num = UMBRA_PORT,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.ah_attr = { .is_global = 1, .grh.hop_limit = 1, .port_num = UMBRA_PORT },
		.dest_qp_num = end->peer.qp_num,
		.timeout = 14,
		.retry_cnt = 7,
	};
	struct ibv_recv_wr wr = { 0 }, *bad;
	struct ibv_port_attr port;

	if (!succeeded(ibv_query_port(end->context, UMBRA_PORT, &port)) ||
	    ibv_query_gid(end->context, UMBRA_PORT, 0, &attr.ah_attr.grh.dgid))
		return false;
	attr.path_mtu = port.active_mtu;
	attr.ah_attr.dlid = port.lid;
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		if (!succeeded(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | masks[attr.qp_state])))
			return false;
	return succeeded(ibv_post_recv(end->qp, &wr, &bad));
}

static int await_completion(struct end *end)
{
	uint64_t deadline = umbra_now() + PATIENCE_SEC * NSEC_PER_SEC;
	struct ibv_wc wc;
	int found;

	while (!(found = ibv_poll_cq(end->cq, 1, &wc))) {
		if (umbra_now() > deadline)
			return ETIMEDOUT;
		sched_yield();
	}
	return found < 0 || wc.status != IBV_WC_SUCCESS ? EIO : 0;
}

static bool write_to_peer(struct end *end)
{
	struct ibv_sge sge = { (uintptr_t)memory.out, TRANSFER_BYTES, end->mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
		.sg_list = &sge,
		.num_sge = 1,
		.wr.rdma = { .remote_addr = end->peer.addr, .rkey = end->peer.rkey },
	};

	/* One completion is this write's, and the other the peer's. */
	return succeeded(ibv_post_send(end->qp, &wr, &bad)) && succeeded(await_completion(end)) &&
	       succeeded(await_completion(end));
}

static const char *run_steps(struct end *end, struct ibv_device *device, int fd)
{
	if (!open_end(end, device))
		return "creating a queue pair";
	if (!swap_cards(end, fd) || !connect_end(end) || !swap_cards(end, fd))
		return "connecting";
	if (!write_to_peer(end))
		return "writing";
	if (!succeeded(memcmp(memory.in, memory.out, TRANSFER_BYTES) ? EILSEQ : 0))
		return "comparing the bytes";
	return swap_cards(end, fd) ? NULL : "the other process";
}

const char *transfer(struct ibv_device *device, int fd)
{
	struct end end = { 0 };
	const char *failed;
	int err;

	for (size_t i = 0; i < TRANSFER_BYTES; i++)
		memory.out[i] = i % 251 + 1;
	failed = run_steps(&end, device, fd);
	err = errno;
	close_end(&end);
	errno = err;
	return failed;
}
