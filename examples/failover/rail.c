// SPDX-License-Identifier: MIT
#include "rail.h"

#include <arpa/inet.h>
#include <endian.h>
#include <err.h>
#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#define PORT 1

/* A silent rail is given up after 4 tries of 67 ms. */
#define ACK_TIMEOUT 14
#define RETRIES 3

/* In network order. */
struct address {
	union ibv_gid gid;
	uint64_t addr;
	uint64_t size;
	uint32_t rkey;
	uint32_t qpn;
	uint32_t lid;
	uint32_t mtu;
};

static void *need(void *object, const char *verb)
{
	if (!object)
		err(1, "%s", verb);
	return object;
}

static void check(int error, const char *verb)
{
	if (error)
		errx(1, "%s: %s", verb, strerror(error > 0 ? error : errno));
}

void swap_with_peer(int sock, void *data, size_t size)
{
	if (send(sock, data, size, MSG_NOSIGNAL) != (ssize_t)size ||
	    recv(sock, data, size, MSG_WAITALL) != (ssize_t)size)
		errx(1, "the peer has gone");
}

void rail_open(struct rail *rail, struct ibv_device *device, void *buf, size_t size)
{
	const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
	struct ibv_qp_init_attr init = {
		.cap = { .max_send_wr = DEPTH, .max_send_sge = 1 },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
	};

	rail->context = need(ibv_open_device(device), "ibv_open_device");
	rail->pd = need(ibv_alloc_pd(rail->context), "ibv_alloc_pd");
	rail->mr = need(ibv_reg_mr(rail->pd, buf, size, access), "ibv_reg_mr");
	rail->cq = need(ibv_create_cq(rail->context, DEPTH, NULL, NULL, 0), "ibv_create_cq");
	init.send_cq = init.recv_cq = rail->cq;
	rail->qp = need(ibv_create_qp(rail->pd, &init), "ibv_create_qp");
}

/* The first IPv4 address. Where it has two entries, the second is for RoCEv2. */
static int find_gid(struct ibv_context *context, int table_len, union ibv_gid *gid)
{
	static const uint8_t ipv4_prefix[12] = { [10] = 0xff, 0xff };
	union ibv_gid next;

	for (int i = 0; i < table_len; i++) {
		if (ibv_query_gid(context, PORT, i, gid) ||
		    memcmp(gid->raw, ipv4_prefix, sizeof(ipv4_prefix)) != 0)
			continue;
		return i + (!ibv_query_gid(context, PORT, i + 1, &next) &&
			    !memcmp(next.raw, gid->raw, sizeof(next.raw)));
	}
	errx(1, "%s has no IPv4 address", ibv_get_device_name(context->device));
}

static void move(struct rail *rail, struct ibv_qp_attr *attr, enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	check(ibv_modify_qp(rail->qp, attr, IBV_QP_STATE | mask), "ibv_modify_qp");
}

void rail_connect(struct rail *rail, int sock)
{
	struct ibv_qp_attr attr = {
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.ah_attr = { .grh.hop_limit = 64, .port_num = PORT },
		.port_num = PORT,
		.timeout = ACK_TIMEOUT,
		.retry_cnt = RETRIES,
	};
	struct address address = {
		.addr = htobe64((uintptr_t)rail->mr->addr),
		.size = htobe64(rail->mr->length),
		.rkey = htonl(rail->mr->rkey),
		.qpn = htonl(rail->qp->qp_num),
	};
	struct ibv_port_attr port;

	check(ibv_query_port(rail->context, PORT, &port), "ibv_query_port");
	address.lid = htonl(port.lid);
	address.mtu = htonl(port.active_mtu);
	attr.ah_attr.is_global = port.link_layer == IBV_LINK_LAYER_ETHERNET;
	if (attr.ah_attr.is_global)
		attr.ah_attr.grh.sgid_index =
			find_gid(rail->context, port.gid_tbl_len, &address.gid);

	swap_with_peer(sock, &address, sizeof(address));
	if (be64toh(address.size) != rail->mr->length)
		errx(1, "the peer was given another size");
	rail->remote_addr = be64toh(address.addr);
	rail->rkey = ntohl(address.rkey);
	attr.dest_qp_num = ntohl(address.qpn);
	attr.ah_attr.dlid = ntohl(address.lid);
	attr.ah_attr.grh.dgid = address.gid;
	attr.path_mtu = ntohl(address.mtu) < port.active_mtu ? ntohl(address.mtu) : port.active_mtu;

	move(rail, &attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	move(rail, &attr, IBV_QPS_RTR,
	     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	move(rail, &attr, IBV_QPS_RTS,
	     IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		     IBV_QP_MAX_QP_RD_ATOMIC);
}

void rail_close(struct rail *rail)
{
	check(ibv_destroy_qp(rail->qp), "ibv_destroy_qp");
	check(ibv_destroy_cq(rail->cq), "ibv_destroy_cq");
	check(ibv_dereg_mr(rail->mr), "ibv_dereg_mr");
	check(ibv_dealloc_pd(rail->pd), "ibv_dealloc_pd");
	check(ibv_close_device(rail->context), "ibv_close_device");
}
