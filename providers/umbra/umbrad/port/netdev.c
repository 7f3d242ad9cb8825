// SPDX-License-Identifier: MIT
#include "umbrad/port/netdev.h"

#include "shm/port.h"
#include "umbrad/port/gid_table.h"
#include "umbrad/port/route.h"
#include "umbrad/port/sysfs.h"

/* The port that has @gid in its table, or as the address of its own; or NULL. */
static struct port *find_port(union ibv_gid gid)
{
	struct shm_fabric *fabric = device_default()->view->fabric;
	struct shm_port *port = port_with_own_address(fabric, gid) ?: port_with_gid(fabric, gid);

	return port ? port_of_index(port_index(fabric, port)) : NULL;
}

bool netdev_find(const struct in6_addr *ip, struct netdev_address *found)
{
	const union ibv_gid gid = gid_of_ip(ip);
	struct port *port = find_port(gid);

	found->port = port ? port : device_default()->ports;
	if (gid_is_ipv4(gid) && gid_is_loopback(gid))
		found->ifindex = LOOPBACK_IFINDEX;
	else
		found->ifindex = machine_interface_of(ip) ?: (port ? LOOPBACK_IFINDEX : 0);
	found->gid_index = gid_table_index(found->port, ip);
	found->gid = found->port->gids.entry[found->gid_index].gid;
	return found->ifindex;
}

static void update_hop_limits(void)
{
	uint8_t ipv4 = route_default_hop_limit(AF_INET, LOOPBACK_IFINDEX);
	uint8_t ipv6 = route_default_hop_limit(AF_INET6, LOOPBACK_IFINDEX);
	struct port *port = device_default()->ports;

	if (port->shm->ipv4_hop_limit == ipv4 && port->shm->ipv6_hop_limit == ipv6)
		return;
	TAILQ_FOREACH(port, &all_ports, link) {
		port->shm->ipv4_hop_limit = ipv4;
		port->shm->ipv6_hop_limit = ipv6;
	}
}

static void tell_first_host(enum port_event_type type, int ifindex)
{
	struct device *device;

	for (unsigned int i = 0; (device = device_find(0, i)); i++)
		port_dispatch_event(
			&(struct port_event){ type, device->ports, .ifindex = ifindex });
}

static int update_tables(const struct host *host)
{
	int err = 0;

	for (unsigned int i = 0; i < host->num_devices; i++)
		err = gid_table_update(host->devices[i].ports) ?: err;
	return err;
}

int netdev_update(void)
{
	update_hop_limits();
	tell_first_host(PORT_EVENT_NETDEV_CHANGE, EVERY_INTERFACE);
	return update_tables(host_find(0));
}

static void machine_changed(void)
{
	netdev_update();
}

static void hardware_address_changed(int ifindex)
{
	tell_first_host(PORT_EVENT_ADDR_CHANGE, ifindex);
}

int netdev_init(void)
{
	static const struct machine_ops ops = { machine_changed, hardware_address_changed };
	int err = machine_init(&ops);
	struct host *host;

	if (!err)
		err = sysfs_init();
	for (unsigned int i = 0; !err && (host = host_find(i)); i++) {
		err = i ? update_tables(host) : netdev_update();
		if (!err && host->has_tree)
			err = sysfs_write_host(host);
	}
	return err;
}
