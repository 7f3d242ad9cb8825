// SPDX-License-Identifier: MIT
#include "umbrad/cm/addr.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "shm/gid.h"
#include "umbrad/port/machine.h"

size_t addr_size(const union cm_addr *addr)
{
	switch (addr->family) {
	case AF_INET:
		return sizeof(addr->in);
	case AF_INET6:
		return sizeof(addr->in6);
	case AF_IB:
		return sizeof(addr->ib);
	default:
		return 0;
	}
}

bool addr_load(union cm_addr *addr, const void *from, size_t room)
{
	memset(addr, 0, sizeof(*addr));
	memcpy(&addr->family, from, sizeof(addr->family));
	if (!addr_size(addr) || addr_size(addr) > room)
		return false;
	memcpy(addr, from, addr_size(addr));
	return true;
}

struct in6_addr addr_ip(const union cm_addr *addr)
{
	if (addr->family == AF_INET)
		return addr->in.sin_addr.s_addr ? netdev_map_ipv4(&addr->in.sin_addr) : in6addr_any;
	return addr->family == AF_IB ? addr->ib.gid : addr->in6.sin6_addr;
}

void addr_set_ip(union cm_addr *addr, const struct in6_addr *ip)
{
	if (addr->family == AF_INET)
		addr->in.sin_addr.s_addr = ip->s6_addr32[3];
	else if (addr->family == AF_IB)
		addr->ib.gid = *ip;
	else
		addr->in6.sin6_addr = *ip;
}

bool addr_is_any(const union cm_addr *addr)
{
	struct in6_addr ip = addr_ip(addr);

	return IN6_IS_ADDR_UNSPECIFIED(&ip);
}

/* The port of both IP families is at the same place. */
uint16_t addr_port(const union cm_addr *addr)
{
	if (addr->family == AF_IB)
		return (uint16_t)be64toh(addr->ib.sid & addr->ib.sid_mask);
	return ntohs(addr->in.sin_port);
}

void addr_set_port(union cm_addr *addr, uint16_t port)
{
	if (addr->family != AF_IB) {
		addr->in.sin_port = htons(port);
		return;
	}
	addr->ib.sid = (addr->ib.sid & ~htobe64(UINT16_MAX)) | htobe64(port);
	addr->ib.sid_mask = UINT64_MAX;
}

uint64_t addr_service_id(const union cm_addr *addr, uint16_t port_space)
{
	if (addr->family == AF_IB)
		return be64toh(addr->ib.sid);
	return (uint64_t)port_space << SERVICE_PORT_BITS | addr_port(addr);
}

union cm_addr addr_of_gid(uint16_t pkey, const struct in6_addr *gid, uint64_t service_id)
{
	const struct addr_ib ib = {
		.family = AF_IB,
		.pkey = htons(pkey),
		.gid = *gid,
		.sid = htobe64(service_id),
		.sid_mask = UINT64_MAX,
	};

	return (union cm_addr){ .ib = ib };
}

struct addr_text addr_text(const union cm_addr *addr)
{
	struct in6_addr ip = addr_ip(addr);
	struct addr_text out = { "-" };
	char text[INET6_ADDRSTRLEN];

	if (addr->family == AF_INET) {
		inet_ntop(AF_INET, &addr->in.sin_addr, text, sizeof(text));
		snprintf(out.text, sizeof(out.text), "%s:%u", text, addr_port(addr));
	} else if (addr->family) {
		inet_ntop(AF_INET6, &ip, text, sizeof(text));
		snprintf(out.text, sizeof(out.text), "[%s]:%u", text, addr_port(addr));
	}
	return out;
}

bool ip_is_multicast(const struct in6_addr *ip)
{
	if (IN6_IS_ADDR_V4MAPPED(ip))
		return IN_MULTICAST(ntohl(ip->s6_addr32[3]));
	return IN6_IS_ADDR_MULTICAST(ip);
}

bool ip_is_loopback(const struct in6_addr *ip)
{
	return gid_is_loopback(gid_of_ip(ip));
}

struct in6_addr ip_loopback(const struct in6_addr *ip)
{
	const struct in_addr ipv4 = { htonl(INADDR_LOOPBACK) };

	return IN6_IS_ADDR_V4MAPPED(ip) ? netdev_map_ipv4(&ipv4) : in6addr_loopback;
}
