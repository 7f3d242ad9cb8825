/* SPDX-License-Identifier: MIT */
/* Which port an address means to a program on one of the hosts, and what a path has from that port. */
#ifndef UMBRA_DAEMON_CM_LOCATE_H
#define UMBRA_DAEMON_CM_LOCATE_H

#include "umbrad/cm/transport.h"
#include "umbrad/port/netdev.h"

static inline unsigned int port_host(const struct port *port)
{
	return port->device->host->index;
}

static inline bool port_is_infiniband(const struct port *port)
{
	return adapter_is_infiniband(device_adapter(port->device));
}

/* The one that serves @host's loopback addresses. */
static inline struct port *host_first_port(unsigned int host)
{
	return device_find(host, 0)->ports;
}

/* The port's own IPv4 address, mapped. */
static inline struct in6_addr port_ip(const struct port *port)
{
	return netdev_map_ipv4(&port->address);
}

/* The GID behind that address, wherever it is in the table. */
struct in6_addr port_own_gid(const struct port *port);

/* As a path record has it. */
static inline enum ibv_rate port_rate(const struct port *port)
{
	return adapter_rate_code(device_adapter(port->device));
}

/* Within an InfiniBand subnet, only multicast needs a GRH. */
bool path_is_global(const struct cm_path *path);

/* That of the default partition while @path has no source port. */
uint16_t path_pkey(const struct cm_path *path);

/* Puts @path, as a full member, in the partition of @pkey. Returns false if its port is in none such. */
bool path_set_pkey(struct cm_path *path, uint16_t pkey);

/* Whether each host has an @ip of its own: ::1, and 127.0/16. */
bool ip_is_host_local(const struct in6_addr *ip);

/* As netdev_find(), for the port on any host that @ip leads to from @host. */
bool locate(unsigned int host, const struct in6_addr *ip, struct netdev_address *found);

/* The same, but returns false unless the port is @host's. */
bool locate_own(unsigned int host, const struct in6_addr *ip, struct netdev_address *found);

#endif
