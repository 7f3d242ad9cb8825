/* SPDX-License-Identifier: MIT */
/* The machine's network interfaces and their addresses, as route netlink last listed them. */
#ifndef UMBRA_DAEMON_PORT_MACHINE_H
#define UMBRA_DAEMON_PORT_MACHINE_H

#include <net/if.h>
#include <netinet/in.h>
#include <stdbool.h>

#define LOOPBACK_IFINDEX 1

struct machine_address {
	struct in6_addr ip; /* an IPv4 address is mapped */
	int ifindex;
};

struct machine_ops {
	void (*changed)(void); /* anything may have, and the functions below tell the new state */
	void (*has_new_hardware_address)(int ifindex);
};

/*
 * Takes the first listing, and from then on calls @ops. Where the system allows no route netlink,
 * the machine has no interfaces. Returns a positive errno.
 */
int machine_init(const struct machine_ops *ops);

/* The usable addresses from index 0 on, IPv4 first; then NULL. They last until the next change. */
const struct machine_address *machine_address_at(unsigned int index);

/* The index of the first interface that has @ip, or 0. */
int machine_interface_of(const struct in6_addr *ip);

/* These four return zero or false if there is no such interface. */
bool machine_interface_name(int ifindex, char name[IF_NAMESIZE]);
unsigned int machine_mtu(int ifindex);
bool machine_has_carrier(int ifindex);
/* Whether it needs ARP or neighbour discovery to reach a host on its link. */
bool machine_has_neighbours(int ifindex);

/* For requests by route netlink; NULL if the system does not allow them. */
struct nl_sock *machine_netlink(void);

/* @addr is a struct in_addr. */
struct in6_addr netdev_map_ipv4(const void *addr);

#endif
