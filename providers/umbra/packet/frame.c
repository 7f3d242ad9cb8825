// SPDX-License-Identifier: MIT
#include "packet/frame.h"

#include <libdeflate.h>
#include <string.h>

#include "shm/grh.h"

#define ETHERTYPE_ROCE_V1 0x8915

/* The LRH's "link next header". */
#define LNH_BTH 2
#define LNH_GRH 3

/* x^16 + x^12 + x^3 + x + 1, with x^0 as the top bit. */
#define VCRC_POLYNOMIAL 0xd008

struct lrh {
	uint8_t vl_version;
	uint8_t sl_next_header;
	__be16 dlid;
	__be16 words; /* from here to the ICRC */
	__be16 slid;
};
static_assert(sizeof(struct lrh) == LRH_BYTES, "local route header");

size_t frame_headers_size(const struct frame *frame)
{
	switch (frame->framing) {
	case FRAMING_ROCE_V2:
		return ETH_HLEN + ip_header_size(frame->route.sgid) + UDP_BYTES;
	case FRAMING_ROCE_V1:
		return ETH_HLEN + GRH_BYTES;
	case FRAMING_IB_GLOBAL:
		return LRH_BYTES + GRH_BYTES;
	default:
		return LRH_BYTES;
	}
}

size_t frame_trailer_size(const struct frame *frame)
{
	return framing_has_lids(frame->framing) ? FRAME_VCRC_BYTES : 0;
}

static uint8_t *put_ethernet(const struct frame *frame, uint8_t *to)
{
	uint16_t type = gid_is_ipv4(frame->route.sgid) ? ETHERTYPE_IP : ETHERTYPE_IPV6;
	struct ether_header ether = {
		.ether_type = htons(frame->framing == FRAMING_ROCE_V1 ? ETHERTYPE_ROCE_V1 : type),
	};

	memcpy(ether.ether_dhost, frame->dmac, ETH_ALEN);
	memcpy(ether.ether_shost, frame->smac, ETH_ALEN);
	return mempcpy(to, &ether, sizeof(ether));
}

static uint8_t *put_lrh(const struct frame *frame, size_t size, uint8_t *to)
{
	const struct lrh lrh = {
		.vl_version = frame->vl << 4,
		.sl_next_header =
			frame->sl << 4 | (frame->framing == FRAMING_IB_LOCAL ? LNH_BTH : LNH_GRH),
		.dlid = htobe16(frame->dlid),
		.words = htobe16((frame_headers_size(frame) + size) / 4),
		.slid = htobe16(frame->slid),
	};

	return mempcpy(to, &lrh, sizeof(lrh));
}

static uint8_t *put_grh(const struct roce_route *route, size_t size, uint8_t *to)
{
	const struct ibv_grh grh = grh_of(&(struct ip_fields){
		.sgid = route->sgid,
		.dgid = route->dgid,
		.flow_label = route->flow_label,
		.payload = size,
		.traffic_class = route->traffic_class,
		.hop_limit = route->hop_limit,
	});

	return mempcpy(to, &grh, sizeof(grh));
}

void frame_build_headers(const struct frame *frame, size_t size, uint8_t *to)
{
	to = framing_has_lids(frame->framing) ? put_lrh(frame, size, to) : put_ethernet(frame, to);
	if (frame->framing == FRAMING_ROCE_V2)
		roce_build_ip(&frame->route, size, to);
	else if (frame->framing != FRAMING_IB_LOCAL)
		put_grh(&frame->route, size, to);
}

/* What a switch may change counts as ones. With a GRH, so does what a router may. */
static uint32_t icrc_of(const struct frame *frame, const uint8_t *packet, size_t size)
{
	uint8_t masked[LRH_BYTES + GRH_BYTES + ROCE_BTH_BYTES];
	struct frame invariant = *frame;
	uint8_t *at;

	invariant.vl = UINT8_MAX;
	invariant.route.flow_label = UINT32_MAX;
	invariant.route.traffic_class = UINT8_MAX;
	invariant.route.hop_limit = UINT8_MAX;
	if (frame->framing == FRAMING_IB_LOCAL) {
		at = put_lrh(&invariant, size, masked);
	} else {
		memset(masked, UINT8_MAX, LRH_BYTES);
		at = put_grh(&invariant.route, size, masked + LRH_BYTES);
	}
	memcpy(at, packet, ROCE_BTH_BYTES);
	at[BTH_VARIANT_BYTE] = UINT8_MAX;
	return libdeflate_crc32(libdeflate_crc32(0, masked, at + ROCE_BTH_BYTES - masked),
				packet + ROCE_BTH_BYTES, size - ROCE_BTH_BYTES - ROCE_ICRC_BYTES);
}

static uint16_t vcrc_of(const uint8_t *bytes, size_t size)
{
	static uint16_t table[256];
	uint16_t crc = UINT16_MAX;

	if (!table[1]) {
		for (unsigned int i = 0; i < ARRAY_SIZE(table); i++) {
			table[i] = i;
			for (unsigned int bit = 0; bit < 8; bit++)
				table[i] = table[i] >> 1 ^ (table[i] & 1 ? VCRC_POLYNOMIAL : 0);
		}
	}
	for (size_t i = 0; i < size; i++)
		crc = crc >> 8 ^ table[(uint8_t)(crc ^ bytes[i])];
	return ~crc;
}

void frame_seal(const struct frame *frame, uint8_t *bytes, size_t size)
{
	uint8_t *packet = bytes + frame_headers_size(frame), *end = packet + size;
	uint32_t icrc;
	uint16_t vcrc;

	if (frame->framing == FRAMING_ROCE_V2) {
		roce_seal(&frame->route, packet, size);
		return;
	}
	icrc = htole32(icrc_of(frame, packet, size));
	memcpy(end - sizeof(icrc), &icrc, sizeof(icrc));
	if (!frame_trailer_size(frame))
		return;
	vcrc = htole16(vcrc_of(bytes, end - bytes));
	memcpy(end, &vcrc, sizeof(vcrc));
}
