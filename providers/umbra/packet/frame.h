/* SPDX-License-Identifier: MIT */
/* What surrounds a packet on a link: RoCE's Ethernet headers, or InfiniBand's LRH and VCRC. */
#ifndef UMBRA_PACKET_FRAME_H
#define UMBRA_PACKET_FRAME_H

#include <net/ethernet.h>

#include "packet/route.h"
#include "shm/framing.h"

#define FRAME_MAX_HEADERS (ETH_HLEN + ROCE_MAX_IP_HEADERS)
#define FRAME_VCRC_BYTES 2
#define FRAME_MAX_SIZE (FRAME_MAX_HEADERS + ROCE_MAX_PACKET + FRAME_VCRC_BYTES)

/* Only the fields of the headers that its framing has count. */
struct frame {
	enum framing framing;
	struct roce_route route; /* the IP and UDP headers, or the GRH */
	uint8_t smac[ETH_ALEN];
	uint8_t dmac[ETH_ALEN];
	uint16_t slid;
	uint16_t dlid;
	uint8_t sl;
	uint8_t vl;
	uint16_t pkey; /* for the BTH */
};

/* How many bytes come before the packet's BTH, and after its ICRC. */
size_t frame_headers_size(const struct frame *frame);
size_t frame_trailer_size(const struct frame *frame);

/* Writes those that come before a packet of @size. */
void frame_build_headers(const struct frame *frame, size_t size, uint8_t *to);

/* @bytes has such headers and then the packet. Fills in its ICRC, and adds the trailer. */
void frame_seal(const struct frame *frame, uint8_t *bytes, size_t size);

#endif
