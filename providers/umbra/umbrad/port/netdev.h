/* SPDX-License-Identifier: MIT */
/* The ports' GID tables, which follow the addresses of the host's network interfaces. */
#ifndef UMBRA_DAEMON_PORT_NETDEV_H
#define UMBRA_DAEMON_PORT_NETDEV_H

#include "umbrad/objects/device.h"

struct netdev_address {
	struct port *port; /* that has the GID, or else the default device's first */
	int ifindex;
	unsigned int gid_index;
	struct in6_addr gid; /* the address itself, or the port's own if the table lacks it */
};

/*
 * Writes the sysfs tree and fills the GID tables, there and in shared memory, now and at
 * every change. A table begins as the adapter's layout says, with the port's own address; the
 * fabric's first port has the machine's addresses after that. An address keeps its index while it exists,
 * across restarts too; new ones take the lowest free indices, IPv4 before IPv6.
 *
 * Called once, after the devices' registration. Returns a positive errno.
 */
int netdev_init(void);

/* Returns false unless @ip is an address of this host, as all of 127/8 are. It always sets @found. */
bool netdev_find(const struct in6_addr *ip, struct netdev_address *found);

/* Zero if there is no such interface. */
unsigned int netdev_mtu(int ifindex);

/* Returns false if there is no such interface. */
bool netdev_name(int ifindex, char name[IF_NAMESIZE]);

/* Whether the interface needs ARP or neighbour discovery to reach a host on its link. */
bool netdev_has_neighbours(int ifindex);

/* For requests by route netlink; NULL if the system does not allow them. */
struct nl_sock *netdev_socket(void);

/* @addr is a struct in_addr. */
struct in6_addr netdev_map_ipv4(const void *addr);

/* What every port has at index 0. */
struct in6_addr netdev_first_gid(void);

#endif
