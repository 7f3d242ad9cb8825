/* SPDX-License-Identifier: MIT */
/* The objects that `rdma resource` lists. The daemon describes them as RDMA netlink does. */
#ifndef UMBRA_PROTO_RESOURCES_H
#define UMBRA_PROTO_RESOURCES_H

#include <assert.h>
#include <rdma/rdma_netlink.h>
#include <stdbool.h>
#include <stdint.h>

/* In the order of Linux's summary. */
enum resource_kind {
	RESOURCE_PD,
	RESOURCE_CQ,
	RESOURCE_QP,
	RESOURCE_CM_ID,
	RESOURCE_MR,
	RESOURCE_CTX,
	RESOURCE_SRQ,
	RESOURCE_SUMMARY, /* has an entry for each of the others, with their number */
	RESOURCE_KINDS,
};

/* The answer is a file of nested attributes, one for each entry. */
struct umbra_tool_resources {
	uint32_t kind;
	uint32_t port; /* that they must have, or zero */
	uint32_t id;
	uint8_t only_id; /* asks for the one with that id */
	uint8_t with_keys;
	uint16_t reserved;
	uint16_t host;
	uint16_t device; /* on that host */
};
static_assert(sizeof(struct umbra_tool_resources) == 20, "resources request");

struct resource_format {
	const char *name;
	uint16_t command;
	uint16_t table, entry, id; /* types of attributes */
	bool per_port;
};

static inline const struct resource_format *resource_format(enum resource_kind kind)
{
#define FORMAT(kind, name, id, per_port)            \
	[RESOURCE_##kind] = {                       \
		name,                               \
		RDMA_NLDEV_CMD_RES_##kind##_GET,    \
		RDMA_NLDEV_ATTR_RES_##kind,         \
		RDMA_NLDEV_ATTR_RES_##kind##_ENTRY, \
		RDMA_NLDEV_ATTR_RES_##id,           \
		per_port                            \
	}
	static const struct resource_format formats[RESOURCE_KINDS] = {
		FORMAT(PD, "pd", PDN, false),
		FORMAT(CQ, "cq", CQN, false),
		FORMAT(QP, "qp", LQPN, true),
		FORMAT(CM_ID, "cm_id", CM_IDN, true),
		FORMAT(MR, "mr", MRN, false),
		FORMAT(CTX, "ctx", CTXN, false),
		FORMAT(SRQ, "srq", SRQN, false),
		[RESOURCE_SUMMARY] = { .command = RDMA_NLDEV_CMD_RES_GET,
				       .table = RDMA_NLDEV_ATTR_RES_SUMMARY,
				       .entry = RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY },
	};
#undef FORMAT

	return &formats[kind];
}

#endif
