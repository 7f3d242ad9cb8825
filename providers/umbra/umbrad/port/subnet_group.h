/* SPDX-License-Identifier: MIT */
/* The multicast groups that an InfiniBand subnet's administrator knows, each with its LID. */
#ifndef UMBRA_DAEMON_PORT_SUBNET_GROUP_H
#define UMBRA_DAEMON_PORT_SUBNET_GROUP_H

#include <bsd/sys/tree.h>
#include <netinet/in.h>
#include <stdint.h>

/* The second 16 bits of an MGID that the subnet has chosen (IBA, 15.2.5.17). */
#define MGID_SIGNATURE_ASSIGNED 0xa01b

/* The first 16: transient, and of link-local scope. */
#define MGID_LINK_LOCAL 0xff12

/* What a group's first member has chosen for all. */
struct subnet_group_attr {
	uint32_t qkey;
	uint32_t flow_label;
	uint16_t pkey;
	uint8_t sl;
	uint8_t traffic_class;
	uint8_t hop_limit;
	uint8_t mtu; /* an enum ibv_mtu */
	uint8_t rate; /* an enum ibv_rate */
};

struct subnet_group {
	RB_ENTRY(subnet_group) by_mgid;
	struct in6_addr mgid;
	struct subnet_group_attr attr;
	uint16_t mlid;
	unsigned int members;
};

/* Returns NULL if there is no such group. */
struct subnet_group *subnet_group_find(const struct in6_addr *mgid);

/* The first group if @group is NULL. Returns NULL after the last. */
struct subnet_group *subnet_group_next(struct subnet_group *group);

/*
 * Adds a member to the group with @mgid. A new group gets @attr and the lowest free LID, and an
 * unspecified @mgid asks for one with a new MGID too. Returns NULL and sets errno: EINVAL if @mgid
 * is not a multicast GID, ENOMEM if there is no room.
 */
struct subnet_group *subnet_group_join(const struct in6_addr *mgid,
				       const struct subnet_group_attr *attr);

/* The last member takes the group along. @group may be NULL. */
void subnet_group_leave(struct subnet_group *group);

#endif
