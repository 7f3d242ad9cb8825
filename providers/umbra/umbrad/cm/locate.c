// SPDX-License-Identifier: MIT
#include "umbrad/cm/locate.h"

#include "umbrad/cm/addr.h"

struct in6_addr port_own_gid(const struct port *port)
{
	const struct in6_addr ip = port_ip(port);
	struct netdev_address found;

	netdev_find(&ip, &found);
	return found.gid;
}

enum ibv_rate port_rate(const struct port *port)
{
	return adapter_rate_code(device_adapter(port->device));
}

bool ip_is_host_local(const struct in6_addr *ip)
{
	return ip_is_loopback(ip) && !ip->s6_addr[13];
}

bool locate(unsigned int host, const struct in6_addr *ip, struct netdev_address *found)
{
	bool has_one_host = !host_find(1);
	struct in6_addr own;

	if (!netdev_find(ip, found))
		return false;
	if (has_one_host || !ip_is_loopback(ip))
		return true;
	/* The rest of 127/8 is the network between the hosts, where a wrong address finds nobody. */
	if (!ip_is_host_local(ip)) {
		own = port_ip(found->port);
		return IN6_ARE_ADDR_EQUAL(ip, &own);
	}
	own = port_ip(host_first_port(host));
	return port_host(found->port) == host || netdev_find(&own, found);
}

bool locate_own(unsigned int host, const struct in6_addr *ip, struct netdev_address *found)
{
	return locate(host, ip, found) && port_host(found->port) == host;
}
