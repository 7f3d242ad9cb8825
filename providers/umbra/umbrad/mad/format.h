/* SPDX-License-Identifier: MIT */
/* What all management datagrams have in common, from chapter 13 of the InfiniBand specification. */
#ifndef UMBRA_DAEMON_MAD_FORMAT_H
#define UMBRA_DAEMON_MAD_FORMAT_H

#include <endian.h>
#include <stdbool.h>

#include "proto/umad.h"

#define MAD_BASE_VERSION 1
#define PERMISSIVE_LID 0xffff

/* An agent of ours answers within 4.096 us * 2^n, about a second. */
#define MAD_RESPONSE_TIME 18

enum mad_class {
	MAD_CLASS_SUBNET = 0x01,
	MAD_CLASS_SA = 0x03,
	MAD_CLASS_PERFORMANCE = 0x04,
	MAD_CLASS_BASEBOARD = 0x05,
	MAD_CLASS_DEVICE = 0x06,
	MAD_CLASS_DEVICE_ADMIN = 0x10,
	MAD_CLASS_BOOT = 0x12,
	MAD_CLASS_FIRST_OUI = 0x30, /* vendors' classes that name the vendor */
	MAD_CLASS_LAST_OUI = 0x4f,
	MAD_CLASS_SUBNET_DIRECTED = 0x81,
};

enum mad_method {
	MAD_METHOD_GET = 0x01,
	MAD_METHOD_SET = 0x02,
	MAD_METHOD_TRAP_REPRESS = 0x07,
	MAD_METHOD_GET_TABLE = 0x12,
	MAD_METHOD_DELETE = 0x15,
	MAD_METHOD_RESPONSE = 0x80,
};

enum mad_status {
	MAD_STATUS_BUSY = 0x01,
	MAD_STATUS_BAD_VERSION = 0x04,
	MAD_STATUS_BAD_METHOD = 0x08,
	MAD_STATUS_BAD_ATTRIBUTE = 0x0c, /* for this method */
	MAD_STATUS_BAD_VALUE = 0x1c, /* in the attribute or its modifier */
	MAD_STATUS_RETURNING = 0x8000, /* the direction of a directed route */
};

#define MAD_ATTR_CLASS_PORT_INFO 0x01

struct mad_header {
	uint8_t base_version;
	uint8_t class;
	uint8_t class_version;
	uint8_t method;
	__be16 status;
	uint8_t hop_pointer; /* these two belong to a directed route */
	uint8_t hop_count;
	__be64 tid;
	__be16 attr_id;
	__be16 reserved;
	__be32 attr_mod;
};

#define RMPP_VERSION 1
#define RMPP_TYPE_DATA 1

enum rmpp_flags {
	RMPP_ACTIVE = 1,
	RMPP_FIRST = 2,
	RMPP_LAST = 4,
};

struct rmpp_header {
	uint8_t version;
	uint8_t type;
	uint8_t flags;
	uint8_t status;
	__be32 segment;
	__be32 payload_len;
};

#define SMP_DATA_SIZE 64
#define SMP_MAX_HOPS 63
#define SA_DATA_SIZE 200

/* In an RMPP message the data goes on beyond the structure. */
struct mad {
	struct mad_header hdr;
	union {
		struct {
			__be64 m_key;
			__be16 dr_slid;
			__be16 dr_dlid;
			uint8_t reserved[28];
			uint8_t data[SMP_DATA_SIZE];
			uint8_t initial_path[SMP_MAX_HOPS + 1];
			uint8_t return_path[SMP_MAX_HOPS + 1];
		} smp;
		struct {
			uint8_t reserved[40];
			uint8_t data[192];
		} perf;
		struct rmpp_header rmpp;
		struct {
			struct rmpp_header rmpp;
			uint8_t sm_key[8];
			__be16 record_words; /* of 8 bytes, from one record to the next */
			__be16 reserved;
			__be64 component_mask;
			uint8_t data[SA_DATA_SIZE];
		} sa;
		struct {
			struct rmpp_header rmpp;
			uint8_t reserved;
			uint8_t oui[3];
		} vendor;
	};
};
static_assert(sizeof(struct mad) == MAD_SIZE, "management datagram");

/* The rest of the attribute is about redirection and traps, and zero. */
struct class_port_info {
	uint8_t base_version;
	uint8_t class_version;
	__be16 capabilities;
	__be32 response_time;
};

static inline bool mad_class_is_subnet(uint8_t class)
{
	return class == MAD_CLASS_SUBNET || class == MAD_CLASS_SUBNET_DIRECTED;
}

static inline bool mad_class_has_oui(uint8_t class)
{
	return class >= MAD_CLASS_FIRST_OUI && class <= MAD_CLASS_LAST_OUI;
}

/* The size of the headers that each segment repeats, or 0 for a class that has no RMPP. */
static inline size_t rmpp_data_offset(uint8_t class)
{
	if (class == MAD_CLASS_SA)
		return offsetof(struct mad, sa.data);
	if (class == MAD_CLASS_DEVICE || class == MAD_CLASS_DEVICE_ADMIN || class == MAD_CLASS_BOOT)
		return 64;
	return mad_class_has_oui(class) ? 40 : 0;
}

static inline bool mad_uses_rmpp(const struct mad *mad)
{
	return rmpp_data_offset(mad->hdr.class) && (mad->rmpp.flags & RMPP_ACTIVE);
}

/* Makes @mad's RMPP header that of the first segment of a message of @len bytes. */
static inline void rmpp_begin(struct mad *mad, size_t len)
{
	const size_t offset = rmpp_data_offset(mad->hdr.class);
	const size_t class_header = offset - sizeof(mad->hdr) - sizeof(mad->rmpp);
	const size_t segments = len > MAD_SIZE ? (len - offset - 1) / (MAD_SIZE - offset) + 1 : 1;

	mad->rmpp = (struct rmpp_header){
		.version = RMPP_VERSION,
		.type = RMPP_TYPE_DATA,
		.flags = RMPP_ACTIVE | RMPP_FIRST | (segments == 1 ? RMPP_LAST : 0),
		.segment = htobe32(1),
		.payload_len = htobe32(len - offset + segments * class_header),
	};
}

static inline bool mad_is_response(const struct mad_header *hdr)
{
	return (hdr->method & MAD_METHOD_RESPONSE) || hdr->method == MAD_METHOD_TRAP_REPRESS ||
	       (hdr->class == MAD_CLASS_BASEBOARD && (be32toh(hdr->attr_mod) & 1));
}

static inline bool mad_is_get_or_set(const struct mad_header *hdr)
{
	return hdr->method == MAD_METHOD_GET || hdr->method == MAD_METHOD_SET;
}

/* Turns a request's header into that of its response. A Set is answered by a GetResp. */
static inline void mad_turn_round(struct mad_header *hdr, uint16_t status)
{
	hdr->method = MAD_METHOD_RESPONSE | (mad_is_get_or_set(hdr) ? MAD_METHOD_GET : hdr->method);
	hdr->status = htobe16(status);
}

#endif
