/* SPDX-License-Identifier: MIT */
/*
 * The tree that libibverbs reads in place of /sys. It outlives the daemon, and programs read it at
 * any time: a file is replaced in one step, and only if its text changes.
 */
#ifndef UMBRA_DAEMON_PORT_SYSFS_H
#define UMBRA_DAEMON_PORT_SYSFS_H

#include "umbrad/objects/device.h"

/*
 * In host order, and never 0. It is the same for every daemon of one fabric directory in one
 * network namespace until the host reboots, and differs when any of these does.
 */
uint64_t sysfs_node_guid(void);

/*
 * Fills the first host's GID tables with what an earlier daemon has left in the tree, and sets
 * has_tree for that host and for any that had one. These three return a positive errno.
 */
int sysfs_init(void);

/* These write what their part of the tree lacks. The host must have has_tree, or no GID is written. */
int sysfs_write_device(struct device *device);
int sysfs_write_host(struct host *host);
int sysfs_write_gids(struct port *port);

/* Under a profile, the names of the host and the device, as rdma-ndd would have set it. */
struct sysfs_text sysfs_node_description(const struct device *device);

/* From the fabric's directory, where @host's /sys and /dev are. */
struct sysfs_text sysfs_root(const struct host *host);

/* Writes whatever is missing from the first host's tree. Returns a positive errno. */
int sysfs_restore(void);

/* Hide the device, and show what libibverbs takes for a new one. */
void sysfs_withdraw(struct device *device);
int sysfs_publish_another(struct device *device);

int sysfs_write_port_state(const struct port *port);

#endif
