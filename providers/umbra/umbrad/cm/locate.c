// SPDX-License-Identifier: MIT
#include "umbrad/cm/locate.h"

#include "shm/pkey.h"
#include "umbrad/cm/addr.h"

struct in6_addr port_own_gid(const struct port *port)
{
	const struct in6_addr ip = port_ip(port);
	struct netdev_address found;

	netdev_find(&ip, &found);
	return found.gid;
}

bool path_is_global(const struct cm_path *path)
{
	return !port_is_infiniband(path->sport) || path->hop_limit || ip_is_multicast(&path->dgid);
}

uint16_t path_pkey(const struct cm_path *path)
{
	return path->sport ? pkey_at(path->sport->device->view->fabric, path->pkey_index) :
			     UMBRA_PKEY;
}

bool path_set_pkey(struct cm_path *path, uint16_t pkey)
{
	const struct shm_fabric *fabric = path->sport->device->view->fabric;

	for (uint32_t i = 0; i < pkey_table_len(fabric); i++) {
		if (pkey_at(fabric, i) == (pkey | PKEY_FULL_MEMBER)) {
			path->pkey_index = i;
			return true;
		}
	}
	return false;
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
