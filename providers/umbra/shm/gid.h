/* SPDX-License-Identifier: MIT */
/* GIDs, moved between shared memory and the form that libibverbs uses. */
#ifndef UMBRA_SHM_GID_H
#define UMBRA_SHM_GID_H

#include <arpa/inet.h>
#include <endian.h>
#include <infiniband/verbs.h>
#include <string.h>

#include "shm/shm.h"

static inline union ibv_gid gid_load(struct shm_gid *gid)
{
	return (union ibv_gid){ .global = { gid->half[0], gid->half[1] } };
}

static inline void gid_store(struct shm_gid *gid, union ibv_gid value)
{
	gid->half[0] = value.global.subnet_prefix;
	gid->half[1] = value.global.interface_id;
}

static inline union ibv_gid gid_of_ip(const struct in6_addr *ip)
{
	union ibv_gid gid;

	memcpy(gid.raw, ip, sizeof(gid.raw));
	return gid;
}

static inline struct in6_addr ip_of_gid(union ibv_gid gid)
{
	struct in6_addr ip;

	memcpy(&ip, gid.raw, sizeof(ip));
	return ip;
}

static inline bool gid_equal(union ibv_gid a, union ibv_gid b)
{
	return a.global.subnet_prefix == b.global.subnet_prefix &&
	       a.global.interface_id == b.global.interface_id;
}

static inline bool gid_is_zero(union ibv_gid gid)
{
	return !gid.global.subnet_prefix && !gid.global.interface_id;
}

static inline bool gid_is_ipv4(union ibv_gid gid)
{
	return !gid.global.subnet_prefix && be64toh(gid.global.interface_id) >> 32 == 0xffff;
}

/* 127/8 or ::1. */
static inline bool gid_is_loopback(union ibv_gid gid)
{
	if (gid_is_ipv4(gid))
		return gid.raw[12] == IN_LOOPBACKNET;
	return !gid.global.subnet_prefix && be64toh(gid.global.interface_id) == 1;
}

static inline bool gid_is_multicast(union ibv_gid gid)
{
	return gid.raw[0] == 0xff || (gid_is_ipv4(gid) && gid.raw[12] >> 4 == 0xe);
}

struct gid_text {
	char text[INET6_ADDRSTRLEN];
};

/* For use as an argument: gid_text(gid).text lives until the end of the full expression. */
static inline struct gid_text gid_text(union ibv_gid gid)
{
	struct gid_text out;

	inet_ntop(AF_INET6, gid.raw, out.text, sizeof(out.text));
	return out;
}

/* The same, with an IPv4 address as people write it. */
static inline struct gid_text gid_address_text(union ibv_gid gid)
{
	struct gid_text out;

	if (!gid_is_ipv4(gid))
		return gid_text(gid);
	inet_ntop(AF_INET, &gid.raw[12], out.text, sizeof(out.text));
	return out;
}

#endif
