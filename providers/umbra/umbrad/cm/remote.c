// SPDX-License-Identifier: MIT
/* The transport to other hosts: management datagrams between the QPs 1 of two addresses. */
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shm/gid.h"
#include "umbrad/cm/addr.h"
#include "umbrad/cm/locate.h"
#include "umbrad/cm/mad.h"
#include "umbrad/port/route.h"
#include "umbrad/roce/socket.h"
#include "umbrad/roce/wire.h"

/* Asks the system for its route to @dst, and so for its choice of a source. It sends nothing. */
static int probe(const struct in6_addr *dst, uint32_t scope, struct in6_addr *src)
{
	union cm_addr addr = { .ib.family = IN6_IS_ADDR_V4MAPPED(dst) ? AF_INET : AF_INET6 };
	int fd = socket(addr.family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct sockaddr *raw = (struct sockaddr *)&addr;
	socklen_t len = addr_size(&addr);
	int err = 0;

	if (fd < 0)
		return errno;
	addr_set_ip(&addr, dst);
	addr_set_port(&addr, ROCE_UDP_PORT);
	if (addr.family == AF_INET6)
		addr.in6.sin6_scope_id = scope;
	if (connect(fd, raw, len) || getsockname(fd, raw, &len))
		err = errno;
	close(fd);
	*src = addr_ip(&addr);
	return err;
}

static bool can_reach(const struct wire_address *from, const struct in6_addr *dst, uint32_t scope)
{
	struct in6_addr src = ip_of_gid(from->gid);

	if (IN6_IS_ADDR_V4MAPPED(&src) != IN6_IS_ADDR_V4MAPPED(dst))
		return false;
	return !IN6_IS_ADDR_LINKLOCAL(dst) || !scope || (int)scope == from->ifindex;
}

/* The system's choice if that is on the wire, or else the first that can leave this host. */
static const struct wire_address *choose_source(const struct in6_addr *dst, uint32_t scope)
{
	const struct wire_address *from = NULL;
	struct in6_addr src;

	if (!probe(dst, scope, &src))
		from = wire_address_of(gid_of_ip(&src));
	if (from)
		return from;
	for (unsigned int i = 0; (from = wire_address_at(i)); i++) {
		struct in6_addr loopback = ip_loopback(dst);

		src = ip_of_gid(from->gid);
		if (can_reach(from, dst, scope) && !IN6_ARE_ADDR_EQUAL(&src, &loopback) &&
		    IN6_IS_ADDR_LINKLOCAL(&src) == IN6_IS_ADDR_LINKLOCAL(dst))
			break;
	}
	return from;
}

static int remote_route(unsigned int host, struct in6_addr *src, const struct in6_addr *dst,
			struct cm_path *path)
{
	bool bound = !IN6_IS_ADDR_UNSPECIFIED(src);
	/* For want of an IPv4 route, Linux looks on the link of a bound id. */
	bool needs_route = !bound || !IN6_IS_ADDR_V4MAPPED(dst);
	const struct wire_address *from = NULL;
	struct host_route route;
	int err;

	if (host || port_is_infiniband(path->sport)) {
		umbra_log(UMBRA_LOG_WARN, "%s is outside the fabric, which %s cannot leave",
			  gid_address_text(gid_of_ip(dst)).text,
			  host ? "hosts other than the first" : "InfiniBand");
		return ENXIO;
	}
	if (bound)
		from = wire_address_of(gid_of_ip(src));
	else if (wire_address_at(0))
		from = choose_source(dst, path->scope);
	if (!from || !can_reach(from, dst, path->scope)) {
		umbra_log(UMBRA_LOG_WARN,
			  "%s is on another host, and needs a source that was given to --wire",
			  gid_address_text(gid_of_ip(dst)).text);
		err = needs_route ? route_find(NULL, dst, (int)path->scope, &route) : 0;
		return err ? err : ENXIO;
	}
	path->sport = from->port;
	path->sgid = ip_of_gid(from->gid);
	err = route_find(&path->sgid, dst, from->ifindex, &route);
	if (err)
		return needs_route ? err : EINPROGRESS;
	if (route.neighbour == NEIGHBOUR_UNKNOWN)
		wire_solicit(wire_socket_between(from->gid, gid_of_ip(dst)), gid_of_ip(dst));
	if (route.neighbour != NEIGHBOUR_KNOWN)
		return EINPROGRESS;
	*src = path->sgid;
	path->dgid = *dst;
	path->mtu = from->mtu;
	path->hop_limit = route.hop_limit;
	return 0;
}

static void remote_send(const struct cm_path *path, const struct cm_msg *msg)
{
	const struct roce_route route = {
		.sgid = gid_of_ip(&path->sgid),
		.dgid = gid_of_ip(&path->dgid),
		.traffic_class = path->traffic_class,
		.hop_limit = path->hop_limit,
	};
	const struct port *port = path->sport;
	uint8_t mad[MAD_SIZE];

	mad_encode(mad, path, msg, port->device->shm->node_guid, port->shm->pkey);
	wire_send_mad(&route, mad, sizeof(mad));
}

static void refuse_mtu(const struct cm_path *path, const struct cm_msg *req)
{
	const struct cm_msg rej = {
		.kind = CM_REJ,
		.transaction = req->transaction,
		.receiver_id = req->sender_id,
		.status = CM_REJ_INVALID_MTU,
		.subject = CM_REQ,
	};

	remote_send(path, &rej);
}

static void receive(const struct roce_route *route, const uint8_t *mad, size_t len)
{
	const struct wire_address *ours = wire_address_of(route->dgid);
	struct cm_path path = {
		.transport = &cm_remote_transport,
		.sport = ours->port,
		.sgid = ip_of_gid(route->dgid),
		.dgid = ip_of_gid(route->sgid),
		.mtu = ours->mtu,
		.hop_limit = CM_HOP_LIMIT,
	};
	struct cm_msg msg;
	const char *fault = mad_decode(mad, len, &path, &msg);

	if (fault)
		umbra_log(UMBRA_LOG_DEBUG, "dropped a management datagram from %s: %s",
			  gid_address_text(route->sgid).text, fault);
	else if (path.mtu > ours->mtu)
		refuse_mtu(&path, &msg);
	else
		cm_receive(&path, &msg);
}

void cm_remote_init(void)
{
	wire_on_mad(receive);
}

/* It repeats after a quarter of a second at first, and gives up after 56 s. */
const struct cm_transport cm_remote_transport = {
	.remote = true,
	.response_timeout = 16,
	.longest_timeout = MAD_RESPONSE_TIMEOUT,
	.retries = MAD_RETRIES,
	.route = remote_route,
	.send = remote_send,
};
