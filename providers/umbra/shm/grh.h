/* SPDX-License-Identifier: MIT */
/* The 40 bytes before a datagram's data. Over IPv4 few of them vary, so both can travel in a CQE. */
#ifndef UMBRA_SHM_GRH_H
#define UMBRA_SHM_GRH_H

#include "shm/ip.h"

#define GRH_BYTES ((uint32_t)sizeof(struct ibv_grh))

#define UDP_BYTES 8

struct short_grh {
	union {
		struct {
			uint8_t tos;
			uint8_t ttl;
		};
		uint16_t slid; /* on InfiniBand, where it leads the data of each datagram's CQE */
	};
	uint16_t check;
	uint32_t saddr;
	uint32_t daddr;
};

/* The bytes after a datagram's IP header: UDP, BTH, DETH, any immediate, the padded data and the ICRC. */
static inline uint32_t datagram_payload(bool has_imm, uint32_t length)
{
	return UDP_BYTES + 12 + 8 + (has_imm ? 4 : 0) + align_up(length, 4) + 4;
}

/* IPv4's header takes the last 20 of the 40 bytes. */
static inline void grh_build(uint8_t grh[GRH_BYTES], const struct ip_fields *fields)
{
	memset(grh, 0, GRH_BYTES);
	ip_build(fields, grh + GRH_BYTES - ip_header_size(fields->sgid));
}

/* Without UDP, a GRH announces a BTH. */
#define GRH_NEXT_HEADER 0x1b

/* The GRH of InfiniBand and RoCEv1, which is laid out as IPv6's header is. */
static inline struct ibv_grh grh_of(const struct ip_fields *fields)
{
	return (struct ibv_grh){
		.version_tclass_flow = htobe32(6u << 28 | (uint32_t)fields->traffic_class << 20 |
					       (fields->flow_label & FLOW_LABEL_MASK)),
		.paylen = htobe16(fields->payload),
		.next_hdr = GRH_NEXT_HEADER,
		.hop_limit = fields->hop_limit,
		.sgid = fields->sgid,
		.dgid = fields->dgid,
	};
}

static inline struct short_grh grh_shorten(const uint8_t grh[GRH_BYTES])
{
	struct iphdr ip;

	memcpy(&ip, grh + GRH_BYTES - sizeof(ip), sizeof(ip));
	return (struct short_grh){ .tos = ip.tos,
				   .ttl = ip.ttl,
				   .check = ip.check,
				   .saddr = ip.saddr,
				   .daddr = ip.daddr };
}

/* Undoes that for a header that announces @payload bytes. */
static always_inline void grh_restore(uint8_t grh[GRH_BYTES], struct short_grh from,
				      uint32_t payload)
{
	struct iphdr ip = ipv4_header(from.tos, from.ttl, payload);

	ip.check = from.check;
	ip.saddr = from.saddr;
	ip.daddr = from.daddr;
	memset(grh, 0, GRH_BYTES - sizeof(ip));
	memcpy(grh + GRH_BYTES - sizeof(ip), &ip, sizeof(ip));
}

#endif
