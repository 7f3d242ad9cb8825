// SPDX-License-Identifier: MIT
/* An address vector's way to another host, as Linux finds it for every RoCE adapter. */
#include "proto/commands.h"
#include "shm/gid.h"
#include "umbrad/port/netdev.h"
#include "umbrad/port/route.h"
#include "umbrad/roce/socket.h"

int wire_resolve(struct request *req)
{
	const struct cmd_resolve *cmd = req->in;
	struct cmd_value *reply = req->out;
	struct netdev_address local;
	struct in6_addr src, dst;
	struct wire_socket *sock;
	struct host_route route;
	union ibv_gid sgid, dgid;
	bool has_routes;
	int err;

	memcpy(sgid.raw, cmd->sgid, sizeof(sgid.raw));
	memcpy(dgid.raw, cmd->dgid, sizeof(dgid.raw));
	memcpy(&src, cmd->sgid, sizeof(src));
	memcpy(&dst, cmd->dgid, sizeof(dst));
	sock = wire_socket_between(sgid, dgid);
	netdev_find(&src, &local);

	/* The GIDs that Umbra makes up stand for an adapter's own, and have no routes themselves. */
	has_routes = machine_interface_of(&src) && !(gid_is_ipv4(sgid) && gid_is_loopback(sgid));
	err = route_find(has_routes ? &src : NULL, &dst, local.ifindex, &route);
	/* For want of an IPv4 route Linux looks on the adapter's link, and waits in vain. */
	if (err)
		return request_refuse(req, gid_is_ipv4(dgid) ? ETIMEDOUT : err,
				      "there is no route from our GID, %s, to %s: %s",
				      gid_address_text(sgid).text, gid_address_text(dgid).text,
				      strerror(err));
	if (route.neighbour == NEIGHBOUR_KNOWN) {
		reply->value = route.hop_limit;
		return 0;
	}
	if (!sock)
		return request_refuse(
			req, ETIMEDOUT,
			"%s is not on this host, and our GID, %s, was not given to --wire",
			gid_address_text(dgid).text, gid_address_text(sgid).text);
	if (route.neighbour == NEIGHBOUR_UNKNOWN)
		wire_solicit(sock, dgid);
	return 0;
}
