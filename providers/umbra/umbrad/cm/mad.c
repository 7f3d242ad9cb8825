// SPDX-License-Identifier: MIT
/* The layouts are those of IBA, 12.6 and 12.11. Reserved bits are sent as 0, and ignored. */
#include "umbrad/cm/mad.h"

#include "base/util.h"
#include "packet/packet.h"

#define HEADER_SIZE 24
#define BASE_VERSION 1
#define CLASS_CM 7
#define CLASS_VERSION 2
#define METHOD_SEND 3

#define PERMISSIVE_LID 0xffff
#define REQ_SENDER_GID (HEADER_SIZE + 56)
#define REQ_RECEIVER_GID (HEADER_SIZE + 72)
#define MAX_INFO_LEN 72

enum {
	SERVICE_RC,
	SERVICE_UC,
	SERVICE_RD,
	SERVICE_EXTENDED
};
enum {
	EXTENDED_XRC = 1
};
enum {
	SUBJECT_REQ,
	SUBJECT_REP,
	SUBJECT_OTHER
};

/* Every field that is not an array, in host order. */
struct values {
	struct cm_msg msg;
	struct cm_path path;
	uint64_t guid;
	uint32_t eecn; /* where a REP has the number of an XRC target */
	uint16_t attribute, pkey, slid, dlid;
	uint8_t rate, sl, subnet_local; /* as the LIDs, they mean nothing on the wire */
	uint8_t vendor[3]; /* a REP scatters these bytes, the highest first */
	uint8_t base_version, class, class_version, method;
	uint8_t response_timeout, retries, service, extended_service, subject, info_len;
};

/* Bits count from the most significant one of the datagram. A list ends with width 0. */
struct field {
	uint16_t first_bit, width;
	uint16_t offset, size; /* in struct values */
};

#define HEAD(byte, bit, width, member)                                      \
	{                                                                   \
		(byte) * 8 + (bit), width, offsetof(struct values, member), \
			sizeof(((struct values *)NULL)->member)             \
	}
#define BODY(byte, bit, width, member) HEAD(HEADER_SIZE + (byte), bit, width, member)
#define ECE_OPTIONS HEAD(20, 0, 32, msg.offer.ece_options)
#define BOTH_IDS BODY(0, 0, 32, msg.sender_id), BODY(4, 0, 32, msg.receiver_id)

static const struct field header_fields[] = {
	HEAD(0, 0, 8, base_version),
	HEAD(1, 0, 8, class),
	HEAD(2, 0, 8, class_version),
	HEAD(3, 0, 8, method),
	HEAD(8, 0, 64, msg.transaction),
	HEAD(16, 0, 16, attribute),
	{ 0 },
};

static const struct field req_fields[] = {
	ECE_OPTIONS,
	BODY(0, 0, 32, msg.sender_id),
	BODY(5, 0, 24, msg.offer.ece_vendor),
	BODY(8, 0, 64, msg.service_id),
	BODY(16, 0, 64, guid),
	BODY(32, 0, 24, msg.offer.qpn),
	BODY(35, 0, 8, msg.offer.responder_resources),
	BODY(39, 0, 8, msg.offer.initiator_depth),
	BODY(43, 0, 5, response_timeout),
	BODY(43, 5, 2, service),
	BODY(43, 7, 1, msg.offer.flow_control),
	BODY(44, 0, 24, msg.offer.psn),
	BODY(47, 0, 5, response_timeout),
	BODY(47, 5, 3, msg.offer.retry_count),
	BODY(48, 0, 16, pkey),
	BODY(50, 0, 4, path.mtu),
	BODY(50, 5, 3, msg.offer.rnr_retry_count),
	BODY(51, 0, 4, retries),
	BODY(51, 4, 1, msg.offer.srq),
	BODY(51, 5, 3, extended_service),
	BODY(52, 0, 16, slid),
	BODY(54, 0, 16, dlid),
	BODY(88, 0, 20, path.flow_label),
	BODY(91, 2, 6, rate),
	BODY(92, 0, 8, path.traffic_class),
	BODY(93, 0, 8, path.hop_limit),
	BODY(94, 0, 4, sl),
	BODY(94, 4, 1, subnet_local),
	BODY(95, 0, 5, path.ack_timeout),
	{ 0 },
};

static const struct field rep_fields[] = {
	ECE_OPTIONS,
	BOTH_IDS,
	BODY(12, 0, 24, msg.offer.qpn),
	BODY(15, 0, 8, vendor[0]),
	BODY(16, 0, 24, eecn),
	BODY(19, 0, 8, vendor[1]),
	BODY(20, 0, 24, msg.offer.psn),
	BODY(23, 0, 8, vendor[2]),
	BODY(24, 0, 8, msg.offer.responder_resources),
	BODY(25, 0, 8, msg.offer.initiator_depth),
	BODY(26, 0, 5, msg.offer.ack_delay),
	BODY(26, 7, 1, msg.offer.flow_control),
	BODY(27, 0, 3, msg.offer.rnr_retry_count),
	BODY(27, 3, 1, msg.offer.srq),
	BODY(28, 0, 64, guid),
	{ 0 },
};

static const struct field rej_fields[] = {
	BOTH_IDS,
	BODY(8, 0, 2, subject),
	BODY(9, 0, 7, info_len),
	BODY(10, 0, 16, msg.status),
	BODY(12, 0, 64, guid),
	{ 0 },
};

static const struct field mra_fields[] = {
	BOTH_IDS,
	BODY(8, 0, 2, subject),
	BODY(9, 0, 5, msg.service_timeout),
	{ 0 },
};

static const struct field dreq_fields[] = { BOTH_IDS, BODY(8, 0, 24, msg.offer.qpn), { 0 } };
static const struct field id_fields[] = { BOTH_IDS, { 0 } };

static const struct field sidr_req_fields[] = {
	BODY(0, 0, 32, msg.sender_id),
	BODY(4, 0, 16, pkey),
	BODY(8, 0, 64, msg.service_id),
	{ 0 },
};

static const struct field sidr_rep_fields[] = {
	BODY(0, 0, 32, msg.receiver_id),
	BODY(4, 0, 8, msg.status),
	BODY(5, 0, 8, info_len),
	BODY(8, 0, 24, msg.offer.qpn),
	BODY(12, 0, 64, msg.service_id),
	BODY(20, 0, 32, msg.qkey),
	{ 0 },
};

/* Private data ends the datagram. */
static const struct {
	uint16_t attribute;
	uint8_t private_data_len;
	const struct field *fields;
} layouts[CM_KINDS] = {
	[CM_REQ] = { 0x10, 92, req_fields },
	[CM_MRA] = { 0x11, 222, mra_fields },
	[CM_REJ] = { 0x12, 148, rej_fields },
	[CM_REP] = { 0x13, 196, rep_fields },
	[CM_RTU] = { 0x14, 224, id_fields },
	[CM_DREQ] = { 0x15, 220, dreq_fields },
	[CM_DREP] = { 0x16, 224, id_fields },
	[CM_SIDR_REQ] = { 0x17, 216, sidr_req_fields },
	[CM_SIDR_REP] = { 0x18, 136, sidr_rep_fields },
};

uint8_t cm_private_data_len(enum cm_kind kind)
{
	return layouts[kind].private_data_len;
}

static uint64_t load(const void *member, size_t size)
{
	switch (size) {
	case sizeof(uint8_t):
		return *(const uint8_t *)member;
	case sizeof(uint16_t):
		return *(const uint16_t *)member;
	case sizeof(uint32_t):
		return *(const uint32_t *)member;
	default:
		return *(const uint64_t *)member;
	}
}

static void store(void *member, size_t size, uint64_t value)
{
	switch (size) {
	case sizeof(uint8_t):
		*(uint8_t *)member = value;
		break;
	case sizeof(uint16_t):
		*(uint16_t *)member = value;
		break;
	case sizeof(uint32_t):
		*(uint32_t *)member = value;
		break;
	default:
		*(uint64_t *)member = value;
		break;
	}
}

static void pack(uint8_t *mad, const struct field *field, const struct values *values)
{
	for (; field->width; field++) {
		uint64_t value = load((const char *)values + field->offset, field->size);

		for (unsigned int at = field->first_bit + field->width; at-- > field->first_bit;) {
			mad[at / 8] |= (value & 1) << (7 - at % 8);
			value >>= 1;
		}
	}
}

static void unpack(const uint8_t *mad, const struct field *field, struct values *values)
{
	for (; field->width; field++) {
		unsigned int end = field->first_bit + field->width;
		uint64_t value = 0;

		for (unsigned int at = field->first_bit; at < end; at++)
			value = value << 1 | (mad[at / 8] >> (7 - at % 8) & 1);
		store((char *)values + field->offset, field->size, value);
	}
}

void mad_encode(uint8_t mad[MAD_SIZE], const struct cm_path *path, const struct cm_msg *msg,
		uint64_t guid, uint16_t pkey)
{
	size_t len = cm_private_data_len(msg->kind);
	bool subnet_local = path->slid && path->hop_limit <= 1;
	uint32_t vendor = msg->offer.ece_vendor;
	struct values values = {
		.msg = *msg,
		.path = *path,
		.guid = guid,
		.attribute = layouts[msg->kind].attribute,
		.pkey = pkey,
		.slid = subnet_local ? path->slid : PERMISSIVE_LID,
		.dlid = subnet_local ? path->dlid : PERMISSIVE_LID,
		.rate = path->rate,
		.sl = path->sl,
		.subnet_local = subnet_local,
		.vendor = { vendor >> 16, vendor >> 8, vendor },
		.base_version = BASE_VERSION,
		.class = CLASS_CM,
		.class_version = CLASS_VERSION,
		.method = METHOD_SEND,
		.response_timeout = MAD_RESPONSE_TIMEOUT,
		.retries = MAD_RETRIES,
		.service = msg->qp_type == IBV_QPT_UC ? SERVICE_UC : SERVICE_RC,
		.subject = SUBJECT_OTHER,
	};

	if (msg->subject == CM_REQ || msg->subject == CM_REP)
		values.subject = msg->subject == CM_REQ ? SUBJECT_REQ : SUBJECT_REP;
	if (msg->kind == CM_REQ && msg->qp_type == IBV_QPT_XRC_RECV) {
		values.service = SERVICE_EXTENDED;
		values.extended_service = EXTENDED_XRC;
	} else if (msg->kind == CM_REP && msg->qp_type == IBV_QPT_XRC_RECV) {
		values.eecn = msg->offer.qpn;
		values.msg.offer.qpn = 0;
	} else if (msg->kind == CM_REJ && msg->status == CM_REJ_TIMEOUT) {
		/* Its sender may never have learnt the other's ID, and is known by its GUID. */
		values.info_len = sizeof(guid);
	} else if (msg->kind == CM_REJ) {
		values.guid = 0;
	}

	memset(mad, 0, MAD_SIZE);
	pack(mad, header_fields, &values);
	pack(mad, layouts[msg->kind].fields, &values);
	memcpy(mad + MAD_SIZE - len, msg->private_data, len);
	if (msg->kind == CM_REQ) {
		memcpy(mad + REQ_SENDER_GID, &path->sgid, sizeof(path->sgid));
		memcpy(mad + REQ_RECEIVER_GID, &path->dgid, sizeof(path->dgid));
	}
}

static const char *read_header(const uint8_t *mad, struct values *values)
{
	unpack(mad, header_fields, values);
	if (values->base_version != BASE_VERSION || values->class != CLASS_CM)
		return "it is not for the connection manager";
	if (values->class_version != CLASS_VERSION || values->method != METHOD_SEND)
		return "its version or method is unknown";
	for (enum cm_kind kind = 0; kind < CM_KINDS; kind++) {
		values->msg.kind = kind;
		if (layouts[kind].attribute == values->attribute)
			return NULL;
	}
	return "its kind is not supported";
}

static const char *check_pkey(uint16_t pkey)
{
	return pkey_is_default(pkey) ? NULL : "its partition is not the default";
}

static const char *finish_req(const uint8_t *mad, struct values *values)
{
	const struct cm_path *path = &values->path;

	if (memcmp(mad + REQ_SENDER_GID, &path->dgid, sizeof(path->dgid)) != 0 ||
	    memcmp(mad + REQ_RECEIVER_GID, &path->sgid, sizeof(path->sgid)) != 0)
		return "its GIDs are not the addresses of its packet";
	if (path->mtu < IBV_MTU_256 || path->mtu > IBV_MTU_4096)
		return "its MTU is unknown";
	if (values->service == SERVICE_RC)
		values->msg.qp_type = IBV_QPT_RC;
	else if (values->service == SERVICE_UC)
		values->msg.qp_type = IBV_QPT_UC;
	else if (values->service == SERVICE_EXTENDED && values->extended_service == EXTENDED_XRC)
		values->msg.qp_type = IBV_QPT_XRC_RECV;
	else
		return "its transport service is not supported";
	return check_pkey(values->pkey);
}

static const char *finish_subject(struct values *values)
{
	static const uint8_t kinds[] = {
		[SUBJECT_REQ] = CM_REQ,
		[SUBJECT_REP] = CM_REP,
		[SUBJECT_OTHER] = CM_KINDS,
	};

	if (values->subject >= ARRAY_SIZE(kinds))
		return "it answers an unknown kind of message";
	values->msg.subject = kinds[values->subject];
	return NULL;
}

static const char *finish(const uint8_t *mad, struct values *values)
{
	struct cm_msg *msg = &values->msg;

	if (values->info_len > MAX_INFO_LEN)
		return "its additional information is too long";
	switch (msg->kind) {
	case CM_REQ:
		return finish_req(mad, values);
	case CM_REP:
		msg->offer.ece_vendor =
			values->vendor[0] << 16 | values->vendor[1] << 8 | values->vendor[2];
		if (values->eecn && !msg->offer.qpn) {
			msg->qp_type = IBV_QPT_XRC_RECV;
			msg->offer.qpn = values->eecn;
		}
		return NULL;
	case CM_REJ:
		return msg->status ? finish_subject(values) : "it gives no reason";
	case CM_MRA:
		return finish_subject(values);
	case CM_SIDR_REQ:
		msg->qp_type = IBV_QPT_UD;
		return check_pkey(values->pkey);
	default:
		return NULL;
	}
}

const char *mad_decode(const uint8_t *mad, size_t len, struct cm_path *path, struct cm_msg *msg)
{
	struct values values = { .path = *path };
	const char *fault;

	if (len != MAD_SIZE)
		return "it is not 256 bytes long";
	fault = read_header(mad, &values);
	if (fault)
		return fault;
	unpack(mad, layouts[values.msg.kind].fields, &values);
	fault = finish(mad, &values);
	if (fault)
		return fault;
	len = cm_private_data_len(values.msg.kind);
	memcpy(values.msg.private_data, mad + MAD_SIZE - len, len);
	*path = values.path;
	*msg = values.msg;
	return NULL;
}
