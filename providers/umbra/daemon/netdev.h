/* SPDX-License-Identifier: MIT */
/* The GID table, which follows the addresses of the host's network interfaces. */
#ifndef UMBRA_DAEMON_NETDEV_H
#define UMBRA_DAEMON_NETDEV_H

/*
 * Writes the sysfs tree and fills the GID table, there and through device_set_gids(), now and at
 * every change. Index 0 is always ::ffff:127.0.0.1. An address keeps its index while it exists,
 * across restarts too; new ones take the lowest free indices, IPv4 before IPv6.
 *
 * Called once, after device_init(). Returns a positive errno.
 */
int netdev_init(void);

#endif
