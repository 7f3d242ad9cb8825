// SPDX-License-Identifier: MIT
/* An address vector's way to another host, as Linux finds it for every RoCE adapter. */
#include "proto/commands.h"
#include "shm/reach.h"
#include "umbrad/port/netdev.h"
#include "umbrad/port/route.h"
#include "umbrad/roce/socket.h"

/* The GIDs that Umbra makes up stand for an adapter's own, and have no routes themselves. */
static bool has_routes(union ibv_gid gid)
{
	const struct in6_addr ip = ip_of_gid(gid);

	return machine_interface_of(&ip) && !(gid_is_ipv4(gid) && gid_is_loopback(gid));
}

int wire_resolve(struct request *req)
{
	const struct cmd_resolve *cmd = req->in;
	struct cmd_value *reply = req->out;
	struct netdev_address local;
	struct in6_addr src, dst;
	struct wire_socket *sock;
	struct host_route route;
	union ibv_gid sgid, dgid;
	struct reach_text why;
	int err, status;

	memcpy(&src, cmd->sgid, sizeof(src));
	memcpy(&dst, cmd->dgid, sizeof(dst));
	sgid = gid_of_ip(&src);
	dgid = gid_of_ip(&dst);
	netdev_find(&src, &local);
	err = route_find(has_routes(sgid) ? &src : NULL, &dst, local.ifindex, &route);
	if (!err && route.neighbour == NEIGHBOUR_KNOWN) {
		reply->value = route.hop_limit;
		return 0;
	}

	/* For want of an IPv4 route Linux looks on the adapter's link, and waits in vain. */
	status = err && !gid_is_ipv4(dgid) ? err : ETIMEDOUT;
	if (reach_lacks_wire(req->conn->view->fabric, local.port->shm, sgid, dgid, &why))
		return request_refuse(req, status, "%s", why.text);
	sock = wire_socket_between(sgid, dgid);
	if (err || !sock)
		return request_refuse(req, status, "there is no route from our GID, %s, to %s: %s",
				      gid_address_text(sgid).text, gid_address_text(dgid).text,
				      strerror(err ?: EADDRNOTAVAIL));
	if (route.neighbour == NEIGHBOUR_UNKNOWN)
		wire_solicit(sock, dgid);
	return 0;
}
