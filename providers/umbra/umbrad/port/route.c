// SPDX-License-Identifier: MIT
#include "umbrad/port/route.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/neighbour.h>
#include <netinet/ip.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "umbrad/port/machine.h"

#define NO_ANSWER (-1)

union reply {
	struct nlmsghdr header;
	char bytes[1024];
};

static int family_of(const struct in6_addr *ip)
{
	return IN6_IS_ADDR_V4MAPPED(ip) ? AF_INET : AF_INET6;
}

static int put_address(struct nl_msg *msg, int type, const struct in6_addr *ip)
{
	if (family_of(ip) == AF_INET)
		return nla_put_u32(msg, type, ip->s6_addr32[3]);
	return nla_put(msg, type, sizeof(*ip), ip);
}

/*
 * Returns 0, the kernel's errno, which libnl's own receiving would lose, or NO_ANSWER. The kernel
 * has answered by the time that it has taken a request.
 */
static int ask(struct nl_msg *msg, union reply *reply)
{
	struct nl_sock *sock = machine_netlink();
	static uint32_t sequence;
	ssize_t len;

	nlmsg_hdr(msg)->nlmsg_seq = ++sequence;
	if (!sock || nl_send(sock, msg) < 0)
		return NO_ANSWER;
	do {
		len = recv(nl_socket_get_fd(sock), reply, sizeof(*reply), MSG_DONTWAIT);
		if (len < 0)
			return NO_ANSWER;
	} while (!nlmsg_ok(&reply->header, (int)len) || reply->header.nlmsg_seq != sequence);
	if (reply->header.nlmsg_type != NLMSG_ERROR)
		return 0;
	return -((struct nlmsgerr *)nlmsg_data(&reply->header))->error;
}

static enum neighbour_state find_neighbour(const struct in6_addr *ip, int ifindex)
{
	struct ndmsg header = { .ndm_family = family_of(ip), .ndm_ifindex = ifindex };
	struct nl_msg *msg = nlmsg_alloc_simple(RTM_GETNEIGH, NLM_F_REQUEST);
	int err = NO_ANSWER;
	union reply reply;

	if (msg && !nlmsg_append(msg, &header, sizeof(header), NLMSG_ALIGNTO) &&
	    !put_address(msg, NDA_DST, ip))
		err = ask(msg, &reply);
	nlmsg_free(msg);
	/* Before Linux 5.0, no single entry can be asked for. */
	if (err)
		return err == ENOENT ? NEIGHBOUR_UNKNOWN : NEIGHBOUR_KNOWN;
	switch (((struct ndmsg *)nlmsg_data(&reply.header))->ndm_state) {
	case NUD_INCOMPLETE:
		return NEIGHBOUR_ASKED;
	case NUD_NONE:
	case NUD_FAILED:
		return NEIGHBOUR_UNKNOWN;
	default:
		return NEIGHBOUR_KNOWN;
	}
}

uint8_t route_default_hop_limit(int family, int ifindex)
{
	char path[64] = "/proc/sys/net/ipv4/ip_default_ttl", text[8] = "";
	char name[IF_NAMESIZE];
	uint8_t limit = 0;
	int fd;

	if (family == AF_INET6)
		snprintf(path, sizeof(path), "/proc/sys/net/ipv6/conf/%s/hop_limit",
			 machine_interface_name(ifindex, name) ? name : "default");
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return IPDEFTTL;
	if (read(fd, text, sizeof(text) - 1) > 0)
		limit = strtoul(text, NULL, 10);
	close(fd);
	return limit ? limit : IPDEFTTL;
}

static int ask_for_route(const struct in6_addr *src, const struct in6_addr *dst, int scope,
			 union reply *reply)
{
	uint8_t bits = family_of(dst) == AF_INET ? 32 : 128;
	struct rtmsg header = { .rtm_family = family_of(dst),
				.rtm_dst_len = bits,
				.rtm_src_len = src ? bits : 0 };
	struct nl_msg *msg = nlmsg_alloc_simple(RTM_GETROUTE, NLM_F_REQUEST);
	int err = NO_ANSWER;

	if (msg && !nlmsg_append(msg, &header, sizeof(header), NLMSG_ALIGNTO) &&
	    !put_address(msg, RTA_DST, dst) && !(src && put_address(msg, RTA_SRC, src)) &&
	    !(IN6_IS_ADDR_LINKLOCAL(dst) && nla_put_u32(msg, RTA_OIF, scope)))
		err = ask(msg, reply);
	nlmsg_free(msg);
	return err;
}

int route_find(const struct in6_addr *src, const struct in6_addr *dst, int scope,
	       struct host_route *route)
{
	struct nlattr *attrs[RTA_MAX + 1], *hop_limit = NULL;
	const struct rtmsg *header;
	union reply reply;
	int ifindex, err = ask_for_route(src, dst, scope, &reply);

	*route = (struct host_route){ IPDEFTTL, NEIGHBOUR_KNOWN };
	if (err)
		return err == NO_ANSWER || err == EOPNOTSUPP ? 0 : err;
	if (nlmsg_parse(&reply.header, sizeof(*header), attrs, RTA_MAX, NULL) || !attrs[RTA_OIF])
		return 0;
	header = nlmsg_data(&reply.header);
	ifindex = (int)nla_get_u32(attrs[RTA_OIF]);

	if (attrs[RTA_METRICS])
		hop_limit = nla_find(nla_data(attrs[RTA_METRICS]), nla_len(attrs[RTA_METRICS]),
				     RTAX_HOPLIMIT);
	route->hop_limit = hop_limit ? nla_get_u32(hop_limit) :
				       route_default_hop_limit(family_of(dst), ifindex);
	if (header->rtm_type == RTN_UNICAST && !attrs[RTA_GATEWAY] && !attrs[RTA_VIA] &&
	    machine_has_neighbours(ifindex))
		route->neighbour = find_neighbour(dst, ifindex);
	return 0;
}
