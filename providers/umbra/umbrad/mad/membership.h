/* SPDX-License-Identifier: MIT */
/*
 * The multicast groups that ports have joined by MAD. As on a real subnet, a membership is the
 * port's: it outlasts the program that asked for it, and ends when the port goes down. But joins are
 * counted, since programs that would each have a machine, and so a port, share one here.
 */
#ifndef UMBRA_DAEMON_MAD_MEMBERSHIP_H
#define UMBRA_DAEMON_MAD_MEMBERSHIP_H

#include "umbrad/objects/device.h"
#include "umbrad/port/subnet_group.h"

#define JOIN_STATE_BITS 4

struct membership {
	RB_ENTRY(membership) by_port;
	const struct port *port;
	struct subnet_group *group;
	uint64_t joins[JOIN_STATE_BITS]; /* for each way of being a member */
};

/* From then on a port that goes down or is removed loses its memberships. */
void membership_init(void);

/* Returns NULL unless @port is in @group. */
struct membership *membership_find(const struct port *port, struct subnet_group *group);

/* A bit for each way in which the port is a member. */
uint8_t membership_state(const struct membership *membership);

/*
 * Adds @join_state to the port's membership of the group. The other arguments, and errno if the
 * result is NULL, are those of subnet_group_join().
 */
struct membership *membership_join(const struct port *port, const struct in6_addr *mgid,
				   const struct subnet_group_attr *attr, uint8_t join_state);

/* Undoes a join in each way of @join_state. @membership is freed with the last. */
void membership_leave(struct membership *membership, uint8_t join_state);

#endif
