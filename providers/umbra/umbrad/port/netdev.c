// SPDX-License-Identifier: MIT
#include <netlink/netlink.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <sys/epoll.h>

#include "runtime/log.h"
#include "shm/port.h"
#include "umbrad/core/loop.h"
#include "umbrad/port/netdev.h"
#include "umbrad/port/route.h"
#include "umbrad/port/sysfs.h"

#define LOOPBACK_IFINDEX 1

/* Notifications read in one turn of the loop, so that a storm of them starves nobody. */
#define NOTIFICATION_BATCH 256

/* The machine's interfaces and addresses at one moment. */
struct machine {
	struct nl_cache *links;
	struct nl_cache *addrs;
};

static struct machine last_seen;
static struct nl_sock *queries, *notifications;

struct in6_addr netdev_map_ipv4(const void *addr)
{
	struct in6_addr gid = { .s6_addr = { [10] = 0xff, [11] = 0xff } };

	memcpy(&gid.s6_addr[12], addr, sizeof(struct in_addr));
	return gid;
}

/* Returns the index of @gid, or -1. The unspecified address finds the first free entry. */
static int find_gid(const struct gid_table *table, const struct in6_addr *gid)
{
	for (int i = 0; i < UMBRA_GID_TABLE_LEN; i++)
		if (IN6_ARE_ADDR_EQUAL(&table->entry[i].gid, gid))
			return i;
	return -1;
}

/* Returns false unless @addr is a usable address of @family. */
static bool to_entry(const struct machine *machine, struct rtnl_addr *addr, int family,
		     struct gid_entry *entry)
{
	size_t len = family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
	struct nl_addr *local = rtnl_addr_get_local(addr);

	if (rtnl_addr_get_family(addr) != family || !local || nl_addr_get_len(local) != len)
		return false;
	if (rtnl_addr_get_flags(addr) & (IFA_F_TENTATIVE | IFA_F_DADFAILED))
		return false;

	memset(entry, 0, sizeof(*entry));
	if (family == AF_INET)
		entry->gid = netdev_map_ipv4(nl_addr_get_binary_addr(local));
	else
		memcpy(&entry->gid, nl_addr_get_binary_addr(local), len);
	return rtnl_link_i2name(machine->links, rtnl_addr_get_ifindex(addr), entry->netdev,
				sizeof(entry->netdev)) != NULL;
}

/* Gives an address its entry at @index, and the next one too if @port has both versions of RoCE. */
static void put_address(const struct port *port, struct gid_table *table, int index,
			struct gid_entry entry)
{
	if (device_adapter(port->device)->gid_layout == GIDS_ROCE_V1_AND_V2)
		table->entry[index++] = entry;
	entry.is_v2 = true;
	table->entry[index] = entry;
}

/*
 * Adds the machine's addresses of @family that @table lacks: only those in the @known table
 * and at the same index; or with NULL, wherever there is room. Returns how many found no index.
 */
static unsigned int add_addresses(const struct port *port, struct gid_table *table,
				  const struct machine *machine, int family,
				  const struct gid_table *known)
{
	unsigned int left_out = 0;
	struct gid_entry entry;
	struct nl_object *obj;
	int index;

	for (obj = nl_cache_get_first(machine->addrs); obj; obj = nl_cache_get_next(obj)) {
		if (!to_entry(machine, (struct rtnl_addr *)obj, family, &entry) ||
		    find_gid(table, &entry.gid) >= 0)
			continue;
		index = known ? find_gid(known, &entry.gid) : find_gid(table, &in6addr_any);
		if (index > 0 && IN6_IS_ADDR_UNSPECIFIED(&table->entry[index].gid))
			put_address(port, table, index, entry);
		else
			left_out++;
	}
	return left_out;
}

static void add_machine(const struct port *port, struct gid_table *table)
{
	unsigned int left_out;

	add_addresses(port, table, &last_seen, AF_INET, &port->gids);
	add_addresses(port, table, &last_seen, AF_INET6, &port->gids);
	left_out = add_addresses(port, table, &last_seen, AF_INET, NULL);
	left_out += add_addresses(port, table, &last_seen, AF_INET6, NULL);
	if (left_out)
		umbra_log(UMBRA_LOG_WARN, "the GID table holds %d addresses; %u more get no GID",
			  UMBRA_GID_TABLE_LEN, left_out);
}

static void fill_table(const struct port *port, struct gid_table *table)
{
	const uint64_t link_local[2] = { htobe64(LINK_LOCAL_PREFIX), htobe64(port->shm->guid) };
	enum gid_layout layout = device_adapter(port->device)->gid_layout;
	struct gid_entry entry = { .netdev = "lo" };

	memcpy(&entry.gid, link_local, sizeof(entry.gid));
	if (layout == GIDS_INFINIBAND) {
		table->entry[0].gid = entry.gid;
		return;
	}
	netdev_name(LOOPBACK_IFINDEX, entry.netdev);
	if (layout != GIDS_ADDRESSES)
		put_address(port, table, 0, entry);
	entry.gid = netdev_map_ipv4(&port->address);
	put_address(port, table, find_gid(table, &in6addr_any), entry);
	if (!port->index && last_seen.addrs)
		add_machine(port, table);
}

struct in6_addr netdev_first_gid(void)
{
	const struct in_addr loopback = { htonl(INADDR_LOOPBACK) };

	return netdev_map_ipv4(&loopback);
}

/* Returns the index of the interface that has @ip, or 0. */
static int find_interface(const struct in6_addr *ip)
{
	int family = IN6_IS_ADDR_V4MAPPED(ip) ? AF_INET : AF_INET6;
	struct nl_object *obj = last_seen.addrs ? nl_cache_get_first(last_seen.addrs) : NULL;
	struct gid_entry entry;

	if (family == AF_INET && ip->s6_addr[12] == IN_LOOPBACKNET)
		return LOOPBACK_IFINDEX;
	for (; obj; obj = nl_cache_get_next(obj))
		if (to_entry(&last_seen, (struct rtnl_addr *)obj, family, &entry) &&
		    IN6_ARE_ADDR_EQUAL(&entry.gid, ip))
			return rtnl_addr_get_ifindex((struct rtnl_addr *)obj);
	return 0;
}

/* The port that has @ip as a GID, or as the address of its own; or NULL. */
static struct port *find_port(const struct in6_addr *ip)
{
	struct shm_fabric *fabric = device_default()->view->fabric;
	const struct in_addr ipv4 = { ip->s6_addr32[3] };
	unsigned int host, device;
	struct shm_port *port;
	union ibv_gid gid;

	memcpy(gid.raw, ip, sizeof(gid.raw));
	port = port_with_gid(fabric, gid);
	if (port)
		return port_of_index(port_index(fabric, port));
	if (IN6_IS_ADDR_V4MAPPED(ip) && host_find_address(&fabric->settings, ipv4, &host, &device))
		return device_find(host, device)->ports;
	return NULL;
}

/* The index of @ip, or else of @port's own address, or else 0. RoCEv2 is preferred. */
static unsigned int choose_index(const struct port *port, const struct in6_addr *ip)
{
	const struct in6_addr own = netdev_map_ipv4(&port->address);
	int index = IN6_IS_ADDR_UNSPECIFIED(ip) ? -1 : find_gid(&port->gids, ip);

	if (index < 0)
		index = find_gid(&port->gids, &own);
	if (index < 0)
		return 0;
	return index + (device_adapter(port->device)->gid_layout == GIDS_ROCE_V1_AND_V2);
}

bool netdev_find(const struct in6_addr *ip, struct netdev_address *found)
{
	struct port *port = find_port(ip);

	found->port = port ? port : device_default()->ports;
	found->ifindex = find_interface(ip) ?: (port ? LOOPBACK_IFINDEX : 0);
	found->gid_index = choose_index(found->port, ip);
	found->gid = found->port->gids.entry[found->gid_index].gid;
	return found->ifindex;
}

unsigned int netdev_mtu(int ifindex)
{
	struct rtnl_link *link = last_seen.links ? rtnl_link_get(last_seen.links, ifindex) : NULL;
	unsigned int mtu = link ? rtnl_link_get_mtu(link) : 0;

	rtnl_link_put(link);
	return mtu;
}

bool netdev_name(int ifindex, char name[IF_NAMESIZE])
{
	return last_seen.links && rtnl_link_i2name(last_seen.links, ifindex, name, IF_NAMESIZE);
}

bool netdev_has_neighbours(int ifindex)
{
	struct rtnl_link *link = last_seen.links ? rtnl_link_get(last_seen.links, ifindex) : NULL;
	bool has = link && !(rtnl_link_get_flags(link) & (IFF_LOOPBACK | IFF_NOARP));

	rtnl_link_put(link);
	return has;
}

struct nl_sock *netdev_socket(void)
{
	return queries;
}

static void tell_all_ports(enum port_event_type type, int ifindex)
{
	struct port *port;

	TAILQ_FOREACH(port, &all_ports, link)
		port_dispatch_event(&(struct port_event){ type, port, .ifindex = ifindex });
}

static void report_new_hardware_addresses(const struct machine *machine)
{
	struct nl_object *obj = last_seen.links ? nl_cache_get_first(last_seen.links) : NULL;

	for (; obj; obj = nl_cache_get_next(obj)) {
		struct rtnl_link *before = (struct rtnl_link *)obj;
		int ifindex = rtnl_link_get_ifindex(before);
		struct rtnl_link *now = rtnl_link_get(machine->links, ifindex);

		if (!now)
			continue;
		if (rtnl_link_get_addr(before) && rtnl_link_get_addr(now) &&
		    nl_addr_cmp(rtnl_link_get_addr(before), rtnl_link_get_addr(now)))
			tell_all_ports(PORT_EVENT_ADDR_CHANGE, ifindex);
		rtnl_link_put(now);
	}
}

static void free_machine(struct machine *machine)
{
	nl_cache_free(machine->addrs);
	nl_cache_free(machine->links);
}

/* Renews last_seen, unless it returns false. */
static bool read_machine(void)
{
	struct machine machine = { 0 };
	int err;

	err = rtnl_link_alloc_cache(queries, AF_UNSPEC, &machine.links);
	if (!err)
		err = rtnl_addr_alloc_cache(queries, &machine.addrs);
	if (err) {
		umbra_log(UMBRA_LOG_WARN, "cannot list the host's addresses: %s", nl_geterror(err));
		free_machine(&machine);
		return false;
	}
	report_new_hardware_addresses(&machine);
	free_machine(&last_seen);
	last_seen = machine;
	return true;
}

/*
 * A program can use any GID that it finds in the tree, and finds there any that it hears of. After
 * a failure to write the tree, the next call writes it even if nothing has changed.
 */
static int update_gids(struct port *port)
{
	struct gid_table table = { 0 };
	bool changed = false;
	int err;

	fill_table(port, &table);
	if ((port->sysfs.has_gids || !port->device->host->has_tree) &&
	    !memcmp(&table, &port->gids, sizeof(table)))
		return 0;
	port->gids = table;
	for (int i = 0; i < UMBRA_GID_TABLE_LEN; i++) {
		union ibv_gid gid;

		memcpy(gid.raw, &table.entry[i].gid, sizeof(gid.raw));
		changed |= !gid_equal(gid, gid_load(&port->shm->gids[i]));
		gid_store(&port->shm->gids[i], gid);
	}
	port->shm->revision++;
	err = sysfs_write_gids(port);
	if (changed)
		port_dispatch_event(&(struct port_event){ PORT_EVENT_GID_CHANGE, .port = port });
	return err;
}

static int update_ports(void)
{
	uint8_t ipv4_hop_limit = route_default_hop_limit(AF_INET, LOOPBACK_IFINDEX);
	uint8_t ipv6_hop_limit = route_default_hop_limit(AF_INET6, LOOPBACK_IFINDEX);
	struct port *port;
	int err = 0;

	TAILQ_FOREACH(port, &all_ports, link) {
		port->shm->ipv4_hop_limit = ipv4_hop_limit;
		port->shm->ipv6_hop_limit = ipv6_hop_limit;
		err = update_gids(port) ?: err;
	}
	return err;
}

/* A notification only prompts a fresh listing, so one that an overflow has lost does no harm. */
static void machine_changed(struct loop_watch *watch, uint32_t events)
{
	for (int i = 0; i < NOTIFICATION_BATCH; i++)
		if (recv(watch->fd, NULL, 0, MSG_DONTWAIT | MSG_TRUNC) < 0 && errno != ENOBUFS)
			break;
	if (!read_machine())
		return;
	update_ports();
	tell_all_ports(PORT_EVENT_NETDEV_CHANGE, EVERY_INTERFACE);
}

/* Returns one of libnl's errors. */
static int connect_route(struct nl_sock **sock)
{
	*sock = nl_socket_alloc();
	return *sock ? nl_connect(*sock, NETLINK_ROUTE) : -NLE_NOMEM;
}

static bool subscribe(void)
{
	int err = connect_route(&queries);

	if (!err)
		err = connect_route(&notifications);
	if (!err)
		err = nl_socket_add_memberships(notifications, RTNLGRP_LINK, RTNLGRP_IPV4_IFADDR,
						RTNLGRP_IPV6_IFADDR, 0);
	if (!err)
		return true;

	umbra_log(UMBRA_LOG_WARN, "cannot use route netlink (%s): only 127.0.0.1 gets a GID",
		  nl_geterror(err));
	nl_socket_free(notifications);
	nl_socket_free(queries);
	notifications = queries = NULL;
	return false;
}

int netdev_init(void)
{
	static struct loop_watch watch = { .ready = machine_changed };
	int err = 0;

	/* Subscribing comes before listing, so that no change falls between the two. */
	if (subscribe()) {
		watch.fd = nl_socket_get_fd(notifications);
		err = loop_add(&watch, EPOLLIN);
		read_machine();
	}
	if (!err)
		err = sysfs_init();
	if (!err)
		err = update_ports();
	for (unsigned int i = 0; !err && host_find(i); i++)
		if (host_find(i)->has_tree)
			err = sysfs_create(host_find(i));
	return err;
}
