/* SPDX-License-Identifier: MIT */
/* RoCEv2 packets: InfiniBand's transport headers, as the payload of a UDP datagram. */
#ifndef UMBRA_PACKET_PACKET_H
#define UMBRA_PACKET_PACKET_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/profile.h"

#define ROCE_UDP_PORT 4791

/* Where management datagrams go. */
#define GSI_QPN 1
#define GSI_QKEY 0x80010000u

/* The port is a full member of the default partition, so a limited one may talk to it too. */
static inline bool pkey_is_default(uint16_t pkey)
{
	return (pkey | 0x8000) == UMBRA_PKEY;
}

#define LRH_BYTES 8
#define ROCE_BTH_BYTES 12
#define BTH_VARIANT_BYTE 4 /* which the ICRC leaves out */
#define ROCE_ICRC_BYTES 4
#define ROCE_MAX_HEADERS 44 /* of an XRC atomic */
#define ROCE_MAX_PACKET (ROCE_MAX_HEADERS + UMBRA_MTU + ROCE_ICRC_BYTES)

/* An opcode is a service in its top three bits, and an operation in the rest. */
enum roce_service {
	ROCE_RC = 0x00,
	ROCE_UC = 0x20,
	ROCE_UD = 0x60,
	ROCE_XRC = 0xa0,
};

#define ROCE_SERVICE_MASK 0xe0

/* The whole opcode of a congestion notification, which is the same for every service. */
#define ROCE_CNP 0x81

enum roce_operation {
	ROCE_SEND_FIRST,
	ROCE_SEND_MIDDLE,
	ROCE_SEND_LAST,
	ROCE_SEND_LAST_IMM,
	ROCE_SEND_ONLY,
	ROCE_SEND_ONLY_IMM,
	ROCE_WRITE_FIRST,
	ROCE_WRITE_MIDDLE,
	ROCE_WRITE_LAST,
	ROCE_WRITE_LAST_IMM,
	ROCE_WRITE_ONLY,
	ROCE_WRITE_ONLY_IMM,
	ROCE_READ_REQUEST,
	ROCE_READ_RESPONSE_FIRST,
	ROCE_READ_RESPONSE_MIDDLE,
	ROCE_READ_RESPONSE_LAST,
	ROCE_READ_RESPONSE_ONLY,
	ROCE_ACKNOWLEDGE,
	ROCE_ATOMIC_ACKNOWLEDGE,
	ROCE_COMPARE_SWAP,
	ROCE_FETCH_ADD,
	ROCE_SEND_LAST_INV = 0x16,
	ROCE_SEND_ONLY_INV,
	ROCE_FLUSH = 0x1c,
	ROCE_ATOMIC_WRITE,
	ROCE_OPERATIONS = 0x20,
};

/* What a packet with some opcode contains, and is. */
enum roce_traits {
	/* The headers after the BTH, in their order. */
	ROCE_DETH = 1 << 0,
	ROCE_XRCETH = 1 << 1,
	ROCE_FETH = 1 << 2,
	ROCE_RETH = 1 << 3,
	ROCE_ATOMIC_ETH = 1 << 4,
	ROCE_AETH = 1 << 5,
	ROCE_ATOMIC_ACK_ETH = 1 << 6,
	ROCE_IMMDT = 1 << 7,
	ROCE_IETH = 1 << 8,
	ROCE_CNP_RESERVED = 1 << 9,

	ROCE_PAYLOAD = 1 << 10,
	ROCE_FIRST = 1 << 11, /* of its message; the only one is both first and last */
	ROCE_LAST = 1 << 12,
	ROCE_REQUEST = 1 << 13,
	ROCE_RESPONSE = 1 << 14,
};

/* An AETH's syndrome is one of these, with a credit count, an RNR timer or a reason below it. */
enum roce_syndrome {
	ROCE_ACK = 0x00,
	ROCE_RNR_NAK = 0x20,
	ROCE_NAK = 0x60,
};

#define ROCE_SYNDROME_MASK 0xe0
#define ROCE_NO_CREDITS 0x1f

enum roce_nak {
	ROCE_NAK_SEQUENCE,
	ROCE_NAK_INVALID,
	ROCE_NAK_ACCESS,
	ROCE_NAK_OPERATION,
};

/* In host order, but for imm. Only the fields of the headers that the opcode has count. */
struct roce_packet {
	uint8_t opcode;
	bool solicited;
	bool ack_request;
	uint32_t dest_qpn;
	uint32_t psn;

	uint32_t qkey; /* DETH */
	uint32_t src_qpn;
	uint32_t srqn; /* XRCETH */
	uint32_t flush; /* FETH: selectivity << 4 | placement types */
	uint64_t va; /* RETH and AtomicETH */
	uint32_t rkey;
	uint32_t dma_length; /* RETH */
	uint64_t swap_add; /* AtomicETH */
	uint64_t compare;
	uint8_t syndrome; /* AETH */
	uint32_t msn;
	uint64_t original; /* AtomicAckETH */
	uint32_t imm; /* ImmDt as in a work request, in network order; or the IETH's key */

	const uint8_t *payload;
	uint32_t length; /* of the payload, without its padding */
};

/* enum roce_traits, or zero for an opcode that the device does not know. */
unsigned int roce_traits(uint8_t opcode);

enum roce_service roce_service_of(uint32_t qp_type);

/* The opcode's operation in words, as in "RDMA WRITE First". */
const char *roce_operation_name(uint8_t opcode);

/* The operation of one packet of a work request, whose @wr_opcode must be one that is sent. */
enum roce_operation roce_operation_of(unsigned int wr_opcode, bool first, bool last);
enum roce_operation roce_read_response(bool first, bool last);

/* The work request that a request packet is part of, as far as that packet tells. */
unsigned int roce_wr_opcode(uint8_t opcode);

size_t roce_headers_size(uint8_t opcode);

/* From the BTH to the ICRC: the length of the UDP payload. */
size_t roce_packet_size(const struct roce_packet *packet);

/* Writes the headers alone, and returns their size. */
size_t roce_build_headers(const struct roce_packet *packet, uint8_t *to);

/*
 * Writes all roce_packet_size() bytes but for the ICRC, which is roce_seal()'s, and returns that
 * size. With a NULL payload, the caller puts the payload behind the headers.
 */
size_t roce_build(const struct roce_packet *packet, uint8_t *to);

/* Puts a packet that has been built, and not yet sealed, in another partition than the default. */
void roce_set_pkey(uint8_t *packet, uint16_t pkey);

/*
 * Takes @size untrusted bytes apart; the payload stays where it is. Returns EBADMSG, with a
 * constant text in @why, unless every length suits the opcode; and EACCES for a sound packet of
 * another partition. The ICRC is roce_is_intact()'s.
 */
int roce_parse(const uint8_t *from, size_t size, struct roce_packet *packet, const char **why);

#endif
