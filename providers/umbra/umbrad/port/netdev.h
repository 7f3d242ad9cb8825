/* SPDX-License-Identifier: MIT */
/* Ports and IP addresses: keeps the ports in step with the machine, and finds an address's port. */
#ifndef UMBRA_DAEMON_PORT_NETDEV_H
#define UMBRA_DAEMON_PORT_NETDEV_H

#include "umbrad/objects/device.h"
#include "umbrad/port/machine.h"

struct netdev_address {
	struct port *port; /* that has the GID, or else the default device's first */
	int ifindex;
	unsigned int gid_index;
	struct in6_addr gid; /* the address itself, or the port's own if the table lacks it */
};

/*
 * Writes the sysfs tree and fills the GID tables, and calls netdev_update() at every change of the
 * machine's interfaces. Called once, after the devices' registration. Returns a positive errno.
 */
int netdev_init(void);

/*
 * Raises PORT_EVENT_NETDEV_CHANGE, and then updates the GID tables. Only the first host has any of
 * the machine's addresses, so the work does not grow with the fabric. Returns a positive errno.
 */
int netdev_update(void);

/* Returns false unless @ip is an address of this host, as all of 127/8 are. It always sets @found. */
bool netdev_find(const struct in6_addr *ip, struct netdev_address *found);

#endif
