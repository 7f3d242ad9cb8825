// SPDX-License-Identifier: MIT
#include "packet/packet.h"

#include <errno.h>
#include <string.h>

#include "shm/wqe.h"

#define BTH_SOLICITED 0x80
#define BTH_MIGRATED 0x40 /* the state of a QP without an alternate path */
#define BTH_PAD_SHIFT 4
#define BTH_VERSION_MASK 0x0f
#define BTH_BECN 0x40000000u
#define BTH_ACK_REQUEST 0x80000000u
#define CNP_RESERVED_BYTES 16

#define ONLY (ROCE_FIRST | ROCE_LAST)
#define DATA (ROCE_REQUEST | ROCE_PAYLOAD)
#define READ_DATA (ROCE_RESPONSE | ROCE_PAYLOAD)

static const struct {
	const char *name;
	uint16_t traits;
	uint8_t wr_opcode;
} operations[ROCE_OPERATIONS] = {
	[ROCE_SEND_FIRST] = { "SEND First", DATA | ROCE_FIRST, IBV_WR_SEND },
	[ROCE_SEND_MIDDLE] = { "SEND Middle", DATA, IBV_WR_SEND },
	[ROCE_SEND_LAST] = { "SEND Last", DATA | ROCE_LAST, IBV_WR_SEND },
	[ROCE_SEND_LAST_IMM] = { "SEND Last with Immediate", DATA | ROCE_LAST | ROCE_IMMDT,
				 IBV_WR_SEND_WITH_IMM },
	[ROCE_SEND_ONLY] = { "SEND Only", DATA | ONLY, IBV_WR_SEND },
	[ROCE_SEND_ONLY_IMM] = { "SEND Only with Immediate", DATA | ONLY | ROCE_IMMDT,
				 IBV_WR_SEND_WITH_IMM },
	[ROCE_WRITE_FIRST] = { "RDMA WRITE First", DATA | ROCE_FIRST | ROCE_RETH,
			       IBV_WR_RDMA_WRITE },
	[ROCE_WRITE_MIDDLE] = { "RDMA WRITE Middle", DATA, IBV_WR_RDMA_WRITE },
	[ROCE_WRITE_LAST] = { "RDMA WRITE Last", DATA | ROCE_LAST, IBV_WR_RDMA_WRITE },
	[ROCE_WRITE_LAST_IMM] = { "RDMA WRITE Last with Immediate", DATA | ROCE_LAST | ROCE_IMMDT,
				  IBV_WR_RDMA_WRITE_WITH_IMM },
	[ROCE_WRITE_ONLY] = { "RDMA WRITE Only", DATA | ONLY | ROCE_RETH, IBV_WR_RDMA_WRITE },
	[ROCE_WRITE_ONLY_IMM] = { "RDMA WRITE Only with Immediate",
				  DATA | ONLY | ROCE_RETH | ROCE_IMMDT,
				  IBV_WR_RDMA_WRITE_WITH_IMM },
	[ROCE_READ_REQUEST] = { "RDMA READ Request", ROCE_REQUEST | ONLY | ROCE_RETH,
				IBV_WR_RDMA_READ },
	[ROCE_READ_RESPONSE_FIRST] = { .name = "RDMA READ Response First",
				       .traits = READ_DATA | ROCE_FIRST | ROCE_AETH },
	[ROCE_READ_RESPONSE_MIDDLE] = { .name = "RDMA READ Response Middle", .traits = READ_DATA },
	[ROCE_READ_RESPONSE_LAST] = { .name = "RDMA READ Response Last",
				      .traits = READ_DATA | ROCE_LAST | ROCE_AETH },
	[ROCE_READ_RESPONSE_ONLY] = { .name = "RDMA READ Response Only",
				      .traits = READ_DATA | ONLY | ROCE_AETH },
	[ROCE_ACKNOWLEDGE] = { .name = "Acknowledge", .traits = ROCE_RESPONSE | ONLY | ROCE_AETH },
	[ROCE_ATOMIC_ACKNOWLEDGE] = { .name = "ATOMIC Acknowledge",
				      .traits = ROCE_RESPONSE | ONLY | ROCE_AETH |
						ROCE_ATOMIC_ACK_ETH },
	[ROCE_COMPARE_SWAP] = { "CmpSwap", ROCE_REQUEST | ONLY | ROCE_ATOMIC_ETH,
				IBV_WR_ATOMIC_CMP_AND_SWP },
	[ROCE_FETCH_ADD] = { "FetchAdd", ROCE_REQUEST | ONLY | ROCE_ATOMIC_ETH,
			     IBV_WR_ATOMIC_FETCH_AND_ADD },
	[ROCE_SEND_LAST_INV] = { "SEND Last with Invalidate", DATA | ROCE_LAST | ROCE_IETH,
				 IBV_WR_SEND_WITH_INV },
	[ROCE_SEND_ONLY_INV] = { "SEND Only with Invalidate", DATA | ONLY | ROCE_IETH,
				 IBV_WR_SEND_WITH_INV },
	[ROCE_FLUSH] = { "FLUSH", ROCE_REQUEST | ONLY | ROCE_FETH | ROCE_RETH, WR_FLUSH },
	[ROCE_ATOMIC_WRITE] = { "ATOMIC WRITE", DATA | ONLY | ROCE_RETH, WR_ATOMIC_WRITE },
};

unsigned int roce_traits(uint8_t opcode)
{
	unsigned int operation = opcode % ROCE_OPERATIONS;
	unsigned int traits = operations[operation].traits;

	switch (opcode & ROCE_SERVICE_MASK) {
	case ROCE_RC:
		return traits;
	case ROCE_XRC:
		return traits & ROCE_REQUEST ? traits | ROCE_XRCETH : traits;
	case ROCE_UC:
		return operation <= ROCE_WRITE_ONLY_IMM ? traits : 0;
	case ROCE_UD:
		if (operation == ROCE_SEND_ONLY || operation == ROCE_SEND_ONLY_IMM)
			return traits | ROCE_DETH;
		return 0;
	default:
		return opcode == ROCE_CNP ? ONLY | ROCE_CNP_RESERVED : 0;
	}
}

enum roce_service roce_service_of(uint32_t qp_type)
{
	switch (qp_type) {
	case IBV_QPT_RC:
		return ROCE_RC;
	case IBV_QPT_UC:
		return ROCE_UC;
	case IBV_QPT_UD:
		return ROCE_UD;
	default:
		return ROCE_XRC;
	}
}

const char *roce_operation_name(uint8_t opcode)
{
	if (opcode == ROCE_CNP)
		return "CNP";
	return roce_traits(opcode) ? operations[opcode % ROCE_OPERATIONS].name : "unknown";
}

unsigned int roce_wr_opcode(uint8_t opcode)
{
	return operations[opcode % ROCE_OPERATIONS].wr_opcode;
}

enum roce_operation roce_operation_of(unsigned int wr_opcode, bool first, bool last)
{
	/* In the middle, first, last and alone. */
	static const uint8_t table[NUM_OPCODES][4] = {
		[IBV_WR_SEND] = { ROCE_SEND_MIDDLE, ROCE_SEND_FIRST, ROCE_SEND_LAST,
				  ROCE_SEND_ONLY },
		[IBV_WR_SEND_WITH_IMM] = { ROCE_SEND_MIDDLE, ROCE_SEND_FIRST, ROCE_SEND_LAST_IMM,
					   ROCE_SEND_ONLY_IMM },
		[IBV_WR_SEND_WITH_INV] = { ROCE_SEND_MIDDLE, ROCE_SEND_FIRST, ROCE_SEND_LAST_INV,
					   ROCE_SEND_ONLY_INV },
		[IBV_WR_RDMA_WRITE] = { ROCE_WRITE_MIDDLE, ROCE_WRITE_FIRST, ROCE_WRITE_LAST,
					ROCE_WRITE_ONLY },
		[IBV_WR_RDMA_WRITE_WITH_IMM] = { ROCE_WRITE_MIDDLE, ROCE_WRITE_FIRST,
						 ROCE_WRITE_LAST_IMM, ROCE_WRITE_ONLY_IMM },
		[IBV_WR_RDMA_READ] = { [3] = ROCE_READ_REQUEST },
		[IBV_WR_ATOMIC_CMP_AND_SWP] = { [3] = ROCE_COMPARE_SWAP },
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = { [3] = ROCE_FETCH_ADD },
		[WR_FLUSH] = { [3] = ROCE_FLUSH },
		[WR_ATOMIC_WRITE] = { [3] = ROCE_ATOMIC_WRITE },
	};

	return table[wr_opcode % NUM_OPCODES][first + 2 * last];
}

enum roce_operation roce_read_response(bool first, bool last)
{
	if (first)
		return last ? ROCE_READ_RESPONSE_ONLY : ROCE_READ_RESPONSE_FIRST;
	return last ? ROCE_READ_RESPONSE_LAST : ROCE_READ_RESPONSE_MIDDLE;
}

static size_t headers_size(unsigned int traits)
{
	/* In the order of enum roce_traits. */
	static const uint8_t sizes[] = { 8, 4, 4, 16, 28, 4, 8, 4, 4, CNP_RESERVED_BYTES };
	size_t size = ROCE_BTH_BYTES;

	for (traits &= ROCE_PAYLOAD - 1; traits; traits &= traits - 1)
		size += sizes[__builtin_ctz(traits)];
	return size;
}

size_t roce_headers_size(uint8_t opcode)
{
	return headers_size(roce_traits(opcode));
}

size_t roce_packet_size(const struct roce_packet *packet)
{
	return roce_headers_size(packet->opcode) + align_up(packet->length, 4) + ROCE_ICRC_BYTES;
}

static void put32(uint8_t **at, uint32_t value)
{
	value = htobe32(value);
	memcpy(*at, &value, sizeof(value));
	*at += sizeof(value);
}

static void put64(uint8_t **at, uint64_t value)
{
	put32(at, value >> 32);
	put32(at, value);
}

static uint32_t get32(const uint8_t **at)
{
	uint32_t value;

	memcpy(&value, *at, sizeof(value));
	*at += sizeof(value);
	return be32toh(value);
}

static uint64_t get64(const uint8_t **at)
{
	uint64_t high = get32(at);

	return high << 32 | get32(at);
}

size_t roce_build_headers(const struct roce_packet *packet, uint8_t *to)
{
	unsigned int traits = roce_traits(packet->opcode);
	bool is_cnp = packet->opcode == ROCE_CNP;
	uint32_t flags = (packet->solicited ? BTH_SOLICITED : 0) | (is_cnp ? 0 : BTH_MIGRATED) |
			 (-packet->length % 4) << BTH_PAD_SHIFT;
	uint8_t *at = to;

	put32(&at, (uint32_t)packet->opcode << 24 | flags << 16 | UMBRA_PKEY);
	put32(&at, (is_cnp ? BTH_BECN : 0) | (packet->dest_qpn & SHM_ID_MASK));
	put32(&at, (packet->ack_request ? BTH_ACK_REQUEST : 0) | (packet->psn & PSN_MASK));
	if (traits & ROCE_DETH) {
		put32(&at, packet->qkey);
		put32(&at, packet->src_qpn & SHM_ID_MASK);
	}
	if (traits & ROCE_XRCETH)
		put32(&at, packet->srqn & SHM_ID_MASK);
	if (traits & ROCE_FETH)
		put32(&at, packet->flush);
	if (traits & (ROCE_RETH | ROCE_ATOMIC_ETH)) {
		put64(&at, packet->va);
		put32(&at, packet->rkey);
	}
	if (traits & ROCE_RETH)
		put32(&at, packet->dma_length);
	if (traits & ROCE_ATOMIC_ETH) {
		put64(&at, packet->swap_add);
		put64(&at, packet->compare);
	}
	if (traits & ROCE_AETH)
		put32(&at, (uint32_t)packet->syndrome << 24 | (packet->msn & PSN_MASK));
	if (traits & ROCE_ATOMIC_ACK_ETH)
		put64(&at, packet->original);
	if (traits & (ROCE_IMMDT | ROCE_IETH))
		put32(&at, traits & ROCE_IMMDT ? be32toh(packet->imm) : packet->imm);
	if (is_cnp) {
		memset(at, 0, CNP_RESERVED_BYTES);
		at += CNP_RESERVED_BYTES;
	}
	return at - to;
}

size_t roce_build(const struct roce_packet *packet, uint8_t *to)
{
	size_t size = roce_build_headers(packet, to);

	if (packet->payload)
		memcpy(to + size, packet->payload, packet->length);
	for (size += packet->length; size % 4; size++)
		to[size] = 0;
	return size + ROCE_ICRC_BYTES;
}

void roce_set_pkey(uint8_t *packet, uint16_t pkey)
{
	packet[2] = pkey >> 8;
	packet[3] = pkey;
}

static void parse_extensions(const uint8_t *at, unsigned int traits, struct roce_packet *packet)
{
	if (traits & ROCE_DETH) {
		packet->qkey = get32(&at);
		packet->src_qpn = get32(&at) & SHM_ID_MASK;
	}
	if (traits & ROCE_XRCETH)
		packet->srqn = get32(&at) & SHM_ID_MASK;
	if (traits & ROCE_FETH)
		packet->flush = get32(&at);
	if (traits & (ROCE_RETH | ROCE_ATOMIC_ETH)) {
		packet->va = get64(&at);
		packet->rkey = get32(&at);
	}
	if (traits & ROCE_RETH)
		packet->dma_length = get32(&at);
	if (traits & ROCE_ATOMIC_ETH) {
		packet->swap_add = get64(&at);
		packet->compare = get64(&at);
	}
	if (traits & ROCE_AETH) {
		packet->syndrome = *at;
		packet->msn = get32(&at) & PSN_MASK;
	}
	if (traits & ROCE_ATOMIC_ACK_ETH)
		packet->original = get64(&at);
	if (traits & (ROCE_IMMDT | ROCE_IETH))
		packet->imm = traits & ROCE_IMMDT ? htobe32(get32(&at)) : get32(&at);
	packet->payload = at;
}

static int malformed(const char **why, const char *text)
{
	*why = text;
	return EBADMSG;
}

int roce_parse(const uint8_t *from, size_t size, struct roce_packet *packet, const char **why)
{
	const uint8_t *at = from;
	unsigned int traits, pad;
	size_t overhead;
	uint32_t word;

	if (size < ROCE_BTH_BYTES + ROCE_ICRC_BYTES)
		return malformed(why, "it is too short for a transport header");
	if (size % 4)
		return malformed(why, "its length is not a multiple of 4");
	traits = roce_traits(from[0]);
	if (!traits)
		return malformed(why, "its opcode is unknown");
	if (from[1] & BTH_VERSION_MASK)
		return malformed(why, "its transport version is not 0");

	pad = from[1] >> BTH_PAD_SHIFT & 3;
	overhead = headers_size(traits) + pad + ROCE_ICRC_BYTES;
	if (size < overhead)
		return malformed(why, "it is too short for its opcode's headers");
	if (size - overhead > UMBRA_MTU)
		return malformed(why, "its payload is longer than any MTU");
	if (!(traits & ROCE_PAYLOAD) && (size > overhead || pad))
		return malformed(why, "it has a payload, and its opcode has none");
	if (!pkey_is_default(get32(&at))) {
		*why = "its P_Key is not the default one";
		return EACCES;
	}

	*packet = (struct roce_packet){
		.opcode = from[0],
		.solicited = from[1] & BTH_SOLICITED,
		.length = size - overhead,
	};
	packet->dest_qpn = get32(&at) & SHM_ID_MASK;
	word = get32(&at);
	packet->ack_request = word & BTH_ACK_REQUEST;
	packet->psn = word & PSN_MASK;
	parse_extensions(at, traits, packet);
	return 0;
}
