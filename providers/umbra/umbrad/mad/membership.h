/* SPDX-License-Identifier: MIT */
/*
 * The multicast groups that ports have joined by MAD. As on a real subnet, a membership is the
 * port's: it outlasts the program that asked for it, and ends when the port goes down.
 */
#ifndef UMBRA_DAEMON_MAD_MEMBERSHIP_H
#define UMBRA_DAEMON_MAD_MEMBERSHIP_H

#include "umbrad/objects/device.h"
#include "umbrad/port/subnet_group.h"

struct membership {
	RB_ENTRY(membership) by_port;
	const struct port *port;
	struct subnet_group *group;
	uint8_t join_state; /* a bit for each way in which the port has joined */
};

/* From then on a port that goes down or is removed loses its memberships. */
void membership_init(void);

/* Returns NULL unless @port is in @group. */
struct membership *membership_find(const struct port *port, struct subnet_group *group);

/*
 * Adds @join_state to the port's membership of the group. The other arguments, and errno if the
 * result is NULL, are those of subnet_group_join().
 */
struct membership *membership_join(const struct port *port, const struct in6_addr *mgid,
				   const struct subnet_group_attr *attr, uint8_t join_state);

/* Takes @join_state from @membership, which is freed with its last bit. */
void membership_leave(struct membership *membership, uint8_t join_state);

#endif
