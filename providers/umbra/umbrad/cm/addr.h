/* SPDX-License-Identifier: MIT */
/* The three families of addresses. Here an "ip" is an IPv6 address, a mapped IPv4 one or a GID. */
#ifndef UMBRA_DAEMON_CM_ADDR_H
#define UMBRA_DAEMON_CM_ADDR_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

/* A service ID of the IP addressing annex is a port space and a port. */
#define SERVICE_PORT_BITS 16

/* librdmacm's struct sockaddr_ib. */
struct addr_ib {
	sa_family_t family;
	uint16_t pkey;
	uint32_t flowinfo;
	struct in6_addr gid;
	uint64_t sid; /* big-endian, as is the mask */
	uint64_t sid_mask;
	uint64_t scope_id;
};

union cm_addr {
	struct addr_ib ib; /* first, as the largest, for initializers */
	sa_family_t family;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

/* 0 for an unknown family. */
size_t addr_size(const union cm_addr *addr);

/* Copies an address that has @room bytes. Returns false unless its family is known and fits. */
bool addr_load(union cm_addr *addr, const void *from, size_t room);

/* A wildcard of any family is the unspecified address. */
struct in6_addr addr_ip(const union cm_addr *addr);
void addr_set_ip(union cm_addr *addr, const struct in6_addr *ip);
bool addr_is_any(const union cm_addr *addr);

/* In host order. */
uint16_t addr_port(const union cm_addr *addr);
void addr_set_port(union cm_addr *addr, uint16_t port);
uint64_t addr_service_id(const union cm_addr *addr, uint16_t port_space);

union cm_addr addr_of_gid(uint16_t pkey, const struct in6_addr *gid, uint64_t service_id);

struct addr_text {
	char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

/* With the port; "-" without a family. For use as an argument, as gid_text() is. */
struct addr_text addr_text(const union cm_addr *addr);

bool ip_is_multicast(const struct in6_addr *ip);

/* ::1, or any of 127/8. */
bool ip_is_loopback(const struct in6_addr *ip);

/* The loopback address of @ip's family. */
struct in6_addr ip_loopback(const struct in6_addr *ip);

#endif
