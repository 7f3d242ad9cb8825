// SPDX-License-Identifier: MIT
#include "preload/host/network.h"

#include <asm/byteorder.h>
#include <net/if.h>
#include <string.h>

#include "base/sys.h"
#include "preload/core/real.h"

union inet_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* One of the entries that getifaddrs() gains. */
struct interface {
	struct ifaddrs entry;
	struct sockaddr_in address;
	char name[IF_NAMESIZE];
};

/* Only our entries point to it, which tells them from libc's. */
static struct sockaddr_in netmask = { .sin_family = AF_INET,
				      .sin_addr = { __constant_htonl(IN_CLASSB_NET) } };

/* Returns false unless @from is a whole address of IPv4 or IPv6. */
static bool copy_address(union inet_address *to, const struct sockaddr *from, socklen_t len)
{
	if (!from || len < sizeof(to->v4))
		return false;
	*to = (union inet_address){ 0 };
	memcpy(to, from, len < sizeof(*to) ? len : sizeof(*to));
	return to->any.sa_family == AF_INET ||
	       (to->any.sa_family == AF_INET6 && len >= sizeof(to->v6));
}

/* The port is at the same place in both families. */
static bool has_port(const union inet_address *address)
{
	return address->v4.sin_port;
}

static bool is_wildcard(const union inet_address *address)
{
	return address->any.sa_family == AF_INET ? !address->v4.sin_addr.s_addr :
						   IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}

/* Binds @fd to @address, in whose family it first puts the address of this host's @device. */
static int bind_to_device(const struct self *self, int fd, union inet_address *address,
			  unsigned int device)
{
	struct in_addr ip = host_address(&self->settings, self->host, device);

	if (address->any.sa_family == AF_INET) {
		address->v4.sin_addr = ip;
		return REAL(bind)(fd, &address->any, sizeof(address->v4));
	}
	address->v6.sin6_addr =
		(struct in6_addr){ .s6_addr32 = { 0, 0, htonl(0xffff), ip.s_addr } };
	return REAL(bind)(fd, &address->any, sizeof(address->v6));
}

bool network_find_device(const struct self *self, const struct sockaddr *address, socklen_t len,
			 unsigned int *host, unsigned int *device)
{
	union inet_address copy;
	struct in_addr ip;

	if (!copy_address(&copy, address, len))
		return false;
	if (copy.any.sa_family == AF_INET)
		ip = copy.v4.sin_addr;
	else if (IN6_IS_ADDR_V4MAPPED(&copy.v6.sin6_addr))
		ip.s_addr = copy.v6.sin6_addr.s6_addr32[3];
	else
		return false;
	return host_find_address(&self->settings, ip, host, device);
}

/*
 * The names are aliases of lo, which the kernel accepts wherever it takes an interface's name. They
 * lack IFF_LOOPBACK, as programs pass over such interfaces when they look for a way to other hosts.
 */
int network_getifaddrs(const struct self *self, struct ifaddrs **list)
{
	unsigned int count = self->settings.num_devices;
	struct interface *added = calloc(count, sizeof(*added));

	if (!added || REAL(getifaddrs)(list)) {
		free(added);
		return -1;
	}
	while (count--) {
		struct interface *each = &added[count];

		snprintf(each->name, sizeof(each->name), "lo:%u", count);
		each->address.sin_family = AF_INET;
		each->address.sin_addr = host_address(&self->settings, self->host, count);
		each->entry = (struct ifaddrs){ .ifa_next = *list,
						.ifa_name = each->name,
						.ifa_flags = IFF_UP | IFF_RUNNING,
						.ifa_addr = (struct sockaddr *)&each->address,
						.ifa_netmask = (struct sockaddr *)&netmask };
		*list = &each->entry;
	}
	return 0;
}

static bool is_added(const struct ifaddrs *entry)
{
	return entry && entry->ifa_netmask == (struct sockaddr *)&netmask;
}

struct ifaddrs *network_free_added(struct ifaddrs *list)
{
	struct ifaddrs *rest = list;

	while (is_added(rest))
		rest = rest->ifa_next;
	if (rest != list)
		free(list);
	return rest;
}

void network_before_connect(const struct self *self, int fd, const struct sockaddr *to,
			    socklen_t len)
{
	union inet_address from = { 0 };
	socklen_t from_len = sizeof(from);
	int old_errno = errno, on = 1;
	unsigned int host, device;

	if (network_find_device(self, to, len, &host, &device) &&
	    !syscall(SYS_getsockname, fd, &from, &from_len) &&
	    from.any.sa_family == to->sa_family && is_wildcard(&from) && !has_port(&from)) {
		/* connect() still chooses the port, and so can use one for many peers. */
		syscall(SYS_setsockopt, fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof(on));
		bind_to_device(self, fd, &from, device);
	}
	errno = old_errno;
}

static bool is_ipv6_only(int fd)
{
	socklen_t len = sizeof(int);
	int only = 0;

	syscall(SYS_getsockopt, fd, IPPROTO_IPV6, IPV6_V6ONLY, &only, &len);
	return only;
}

/*
 * It is not the default because hosts share the machine's interfaces. A program that tries ports
 * until one is free, and then tells its peers an interface's address, would not be found there.
 * Open MPI's TCP transport does that.
 */
int network_bind(const struct self *self, int fd, const struct sockaddr *address, socklen_t len)
{
	union inet_address own;

	if (!self->own_ports || !copy_address(&own, address, len) || !is_wildcard(&own) ||
	    !has_port(&own) || (own.any.sa_family == AF_INET6 && is_ipv6_only(fd)))
		return REAL(bind)(fd, address, len);
	return bind_to_device(self, fd, &own, 0);
}
