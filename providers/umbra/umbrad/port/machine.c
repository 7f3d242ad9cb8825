// SPDX-License-Identifier: MIT
#include "umbrad/port/machine.h"

#include <errno.h>
#include <netlink/netlink.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <sys/epoll.h>

#include "runtime/log.h"
#include "umbrad/core/loop.h"

/* From <linux/if.h>, which clashes with libc's header. */
#ifndef IFF_LOWER_UP
#define IFF_LOWER_UP 0x10000
#endif

/* Notifications read in one turn of the loop, so that a storm of them starves nobody. */
#define NOTIFICATION_BATCH 256

struct snapshot {
	struct nl_cache *links;
	struct machine_address *addresses;
	unsigned int num_addresses;
};

static struct snapshot last_seen;
static struct nl_sock *queries, *notifications;
static const struct machine_ops *listener;

struct in6_addr netdev_map_ipv4(const void *addr)
{
	struct in6_addr ip = { .s6_addr = { [10] = 0xff, [11] = 0xff } };

	memcpy(&ip.s6_addr[12], addr, sizeof(struct in_addr));
	return ip;
}

const struct machine_address *machine_address_at(unsigned int index)
{
	return index < last_seen.num_addresses ? &last_seen.addresses[index] : NULL;
}

int machine_interface_of(const struct in6_addr *ip)
{
	const struct machine_address *address;

	for (unsigned int i = 0; (address = machine_address_at(i)); i++)
		if (IN6_ARE_ADDR_EQUAL(&address->ip, ip))
			return address->ifindex;
	return 0;
}

bool machine_interface_name(int ifindex, char name[IF_NAMESIZE])
{
	return last_seen.links && rtnl_link_i2name(last_seen.links, ifindex, name, IF_NAMESIZE);
}

static unsigned int link_value(int ifindex, unsigned int (*get)(struct rtnl_link *link))
{
	struct rtnl_link *link = last_seen.links ? rtnl_link_get(last_seen.links, ifindex) : NULL;
	unsigned int value = link ? get(link) : 0;

	rtnl_link_put(link);
	return value;
}

unsigned int machine_mtu(int ifindex)
{
	return link_value(ifindex, rtnl_link_get_mtu);
}

bool machine_has_carrier(int ifindex)
{
	return link_value(ifindex, rtnl_link_get_flags) & IFF_LOWER_UP;
}

bool machine_has_neighbours(int ifindex)
{
	unsigned int flags = link_value(ifindex, rtnl_link_get_flags);

	return flags && !(flags & (IFF_LOOPBACK | IFF_NOARP));
}

struct nl_sock *machine_netlink(void)
{
	return queries;
}

static void add_addresses(struct snapshot *now, struct nl_cache *addrs, int family)
{
	size_t len = family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);

	for (struct nl_object *obj = nl_cache_get_first(addrs); obj; obj = nl_cache_get_next(obj)) {
		struct machine_address *address = &now->addresses[now->num_addresses];
		struct rtnl_addr *addr = (struct rtnl_addr *)obj;
		struct nl_addr *local = rtnl_addr_get_local(addr);

		if (rtnl_addr_get_family(addr) != family || !local ||
		    nl_addr_get_len(local) != len ||
		    rtnl_addr_get_flags(addr) & (IFA_F_TENTATIVE | IFA_F_DADFAILED))
			continue;
		if (family == AF_INET)
			address->ip = netdev_map_ipv4(nl_addr_get_binary_addr(local));
		else
			memcpy(&address->ip, nl_addr_get_binary_addr(local), len);
		address->ifindex = rtnl_addr_get_ifindex(addr);
		now->num_addresses++;
	}
}

/* Returns one of libnl's errors. */
static int list_addresses(struct snapshot *now)
{
	struct nl_cache *addrs;
	int err = rtnl_addr_alloc_cache(queries, &addrs);

	if (err)
		return err;
	now->addresses = calloc(nl_cache_nitems(addrs) + 1, sizeof(*now->addresses));
	if (now->addresses) {
		add_addresses(now, addrs, AF_INET);
		add_addresses(now, addrs, AF_INET6);
	}
	nl_cache_free(addrs);
	return now->addresses ? 0 : -NLE_NOMEM;
}

static void report_new_hardware_addresses(struct nl_cache *links)
{
	struct nl_object *obj = last_seen.links ? nl_cache_get_first(last_seen.links) : NULL;

	for (; obj; obj = nl_cache_get_next(obj)) {
		struct rtnl_link *before = (struct rtnl_link *)obj;
		int ifindex = rtnl_link_get_ifindex(before);
		struct rtnl_link *now = rtnl_link_get(links, ifindex);

		if (!now)
			continue;
		if (rtnl_link_get_addr(before) && rtnl_link_get_addr(now) &&
		    nl_addr_cmp(rtnl_link_get_addr(before), rtnl_link_get_addr(now)))
			listener->has_new_hardware_address(ifindex);
		rtnl_link_put(now);
	}
}

/* Renews last_seen, unless it returns false. */
static bool take_snapshot(void)
{
	struct snapshot now = { 0 };
	int err = rtnl_link_alloc_cache(queries, AF_UNSPEC, &now.links);

	if (!err)
		err = list_addresses(&now);
	if (err) {
		umbra_log(UMBRA_LOG_WARN, "cannot list the host's addresses: %s", nl_geterror(err));
		nl_cache_free(now.links);
		return false;
	}
	report_new_hardware_addresses(now.links);
	nl_cache_free(last_seen.links);
	free(last_seen.addresses);
	last_seen = now;
	return true;
}

/* A notification only prompts a fresh listing, so one that an overflow has lost does no harm. */
static void notified(struct loop_watch *watch, uint32_t events)
{
	for (int i = 0; i < NOTIFICATION_BATCH; i++)
		if (recv(watch->fd, NULL, 0, MSG_DONTWAIT | MSG_TRUNC) < 0 && errno != ENOBUFS)
			break;
	if (take_snapshot())
		listener->changed();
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

int machine_init(const struct machine_ops *ops)
{
	static struct loop_watch watch = { .ready = notified };

	listener = ops;
	/* Subscribing comes before listing, so that no change falls between the two. */
	if (!subscribe())
		return 0;
	take_snapshot();
	watch.fd = nl_socket_get_fd(notifications);
	return loop_add(&watch, EPOLLIN);
}
