/* SPDX-License-Identifier: MIT */
/*
 * The ports' GID tables. A table begins as the adapter's layout says, with the port's own address.
 * On the first host the machine's addresses follow: those of an interface that is on the wire go to
 * its port, and the rest to the first. An address keeps its index while it exists, across restarts
 * too; new ones take the lowest free indices, IPv4 before IPv6.
 *
 * Programs take the first address that they find, and the own one reaches no other machine. So an
 * address on the wire stands in its place, while it also keeps its index, and the own address joins
 * the end of the table.
 */
#ifndef UMBRA_DAEMON_PORT_GID_TABLE_H
#define UMBRA_DAEMON_PORT_GID_TABLE_H

#include "umbrad/objects/device.h"

struct wire_address {
	struct port *port; /* that has the GID */
	union ibv_gid gid;
	int ifindex; /* that has the address, or was the last to */
	enum ibv_mtu mtu; /* the largest whose packets fit the interface */
};

/* How many addresses on the wire @port's table can hold. */
unsigned int gid_table_wire_limit(const struct port *port);

/* Makes all later updates heed @address, which must last. There is room for UMBRA_MAX_WIRES. */
void gid_table_add_wire(const struct wire_address *address);

/*
 * Brings @port's table up to date, also in shared memory and in the sysfs tree, and raises
 * PORT_EVENT_GID_CHANGE if that is due. Returns a positive errno if the tree could not be written.
 */
int gid_table_update(struct port *port);

/* The first index of @ip, or else of @port's own address, or else 0. RoCEv2 is preferred. */
unsigned int gid_table_index(const struct port *port, const struct in6_addr *ip);

#endif
