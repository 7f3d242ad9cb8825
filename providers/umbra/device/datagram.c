// SPDX-License-Identifier: MIT
#include "device/datagram.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <string.h>

#include "device/fault.h"
#include "device/gid.h"

#define OWN_QKEY 0x80000000u
/* UDP, BTH, DETH and ICRC. */
#define TRANSPORT_BYTES (8 + 12 + 8 + 4)

/* mlx5 reports the kind of header in the completion's sl, and UCX has come to read it there. */
#define SL_IPV6 1
#define SL_IPV4 2

static uint16_t ip_checksum(const struct iphdr *ip)
{
	uint16_t words[sizeof(*ip) / 2];
	uint32_t sum = 0;

	memcpy(words, ip, sizeof(words));
	for (unsigned int i = 0; i < ARRAY_SIZE(words); i++)
		sum += words[i];
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

/* A receive starts with the packet's IP header: IPv4's takes the last 20 of the 40 bytes. */
static void build_header(struct request_msg *msg, union ibv_gid sgid, union ibv_gid dgid)
{
	const struct wqe_path *path = &msg->wqe.path;
	uint32_t payload =
		TRANSPORT_BYTES + align_up(msg->length, 4) + (msg->op->recv_flags ? 4 : 0);
	struct ip6_hdr ip6 = {
		.ip6_flow = htonl(6u << 28 | (uint32_t)path->traffic_class << 20 |
				  (path->flow_label & 0xfffff)),
		.ip6_plen = htons(payload),
		.ip6_nxt = IPPROTO_UDP,
		.ip6_hlim = path->hop_limit,
	};
	struct iphdr ip = {
		.version = 4,
		.ihl = sizeof(ip) / 4,
		.tos = path->traffic_class,
		.tot_len = htons(sizeof(ip) + payload),
		.frag_off = htons(IP_DF),
		.ttl = path->hop_limit,
		.protocol = IPPROTO_UDP,
	};

	if (gid_is_ipv4(sgid)) {
		memcpy(&ip.saddr, &sgid.raw[12], sizeof(ip.saddr));
		memcpy(&ip.daddr, &dgid.raw[12], sizeof(ip.daddr));
		ip.check = ip_checksum(&ip);
		memset(msg->header, 0, sizeof(msg->header) - sizeof(ip));
		memcpy(msg->header + sizeof(msg->header) - sizeof(ip), &ip, sizeof(ip));
		msg->sl = SL_IPV4;
	} else {
		memcpy(&ip6.ip6_src, sgid.raw, sizeof(sgid.raw));
		memcpy(&ip6.ip6_dst, dgid.raw, sizeof(dgid.raw));
		memcpy(msg->header, &ip6, sizeof(ip6));
		msg->sl = SL_IPV6;
	}

	memmove(&msg->local.spans[1], &msg->local.spans[0], msg->local.count * sizeof(struct span));
	msg->local.spans[0] = span_of_buffer(msg->header, sizeof(msg->header));
	msg->local.count++;
	msg->local.len += sizeof(msg->header);
	msg->length = msg->local.len;
	msg->offset = 0;
	msg->part = msg->length;
}

/* The send queue's offset counts the group's places that have been served. */
static bool next_member(struct step *step, struct request_msg *msg, union ibv_gid mgid,
			uint32_t *place)
{
	struct shm_group *group = gid_find_group(step->node->fabric, mgid);

	for (*place = msg->from->sq.offset; group && *place < UMBRA_MAX_GROUP_QPS; ++*place) {
		msg->to_qpn = group->qpns[*place];
		if (msg->to_qpn)
			return true;
	}
	return false;
}

enum outcome datagram_send(struct step *step, struct request_msg *msg, bool *finished)
{
	struct shm_fabric *fabric = step->node->fabric;
	union ibv_gid dgid = { .global = { msg->wqe.dgid[0], msg->wqe.dgid[1] } };
	bool multicast = gid_is_multicast(dgid);
	enum outcome outcome;
	uint32_t place = 0;

	*finished = true;
	if (unlikely(msg->length > UMBRA_MTU))
		return step_fail(step, IBV_WC_LOC_LEN_ERR,
				 "a datagram holds up to the MTU, %u bytes", UMBRA_MTU);
	if (msg->wqe.qkey & OWN_QKEY)
		msg->wqe.qkey = msg->from->qkey;
	msg->to_qpn = msg->wqe.remote_qpn & SHM_ID_MASK;

	if (multicast && msg->to_qpn != MULTICAST_QPN)
		return step_wait(step, STEP_NO_ANSWER, "a multicast must go to QP %#x",
				 MULTICAST_QPN);
	if (multicast && !next_member(step, msg, dgid, &place))
		return STEP_OK;
	if (!multicast && unlikely(!gid_is_local(fabric, dgid)))
		return step_wait(step, STEP_NO_ANSWER, "no port has GID %s", gid_text(dgid).text);

	build_header(msg, gid_load(&fabric->gids[msg->wqe.path.sgid_index % UMBRA_GID_TABLE_LEN]),
		     dgid);
	outcome = request_deliver(step, msg);
	if (multicast && (outcome == STEP_OK || outcome_is_loss(outcome))) {
		store_relaxed(&msg->from->sq.offset, place + 1);
		*finished = false;
	}
	return outcome;
}
