// SPDX-License-Identifier: MIT
#include "umbrad/roce/wire.h"

#include "proto/tool.h"
#include "umbrad/inject/capture.h"
#include "umbrad/inject/faults.h"
#include "umbrad/port/counters.h"
#include "umbrad/port/netdev.h"
#include "umbrad/roce/resp.h"

static struct wire_socket sockets[UMBRA_GID_TABLE_LEN];
static unsigned int num_sockets;
static wire_mad_handler *mad_handler;

static enum destination resolve(const struct port *from, union ibv_gid gid)
{
	return port_resolve(from->device->view->fabric, from->shm, gid, NULL);
}

static struct wire_socket *socket_of(union ibv_gid gid)
{
	for (unsigned int i = 0; i < num_sockets; i++)
		if (gid_equal(sockets[i].address.gid, gid))
			return &sockets[i];
	return NULL;
}

struct wire_socket *wire_socket_between(union ibv_gid sgid, union ibv_gid dgid)
{
	if (gid_is_ipv4(sgid) != gid_is_ipv4(dgid) || gid_is_zero(dgid) || gid_is_multicast(dgid))
		return NULL;
	return socket_of(sgid);
}

const struct wire_address *wire_address_at(unsigned int index)
{
	return index < num_sockets ? &sockets[index].address : NULL;
}

const struct wire_address *wire_address_of(union ibv_gid gid)
{
	struct wire_socket *sock = socket_of(gid);

	return sock ? &sock->address : NULL;
}

/* Returns false, and changes nothing, unless the host has the address. */
static bool look_up(struct wire_address *address, struct netdev_address *found)
{
	struct in6_addr ip;
	unsigned int room;

	memcpy(&ip, address->gid.raw, sizeof(ip));
	if (!netdev_find(&ip, found))
		return false;
	address->port = found->port;
	address->ifindex = found->ifindex;
	room = netdev_mtu(found->ifindex);
	for (address->mtu = IBV_MTU_4096; address->mtu > IBV_MTU_256; address->mtu--)
		if (ROCE_MAX_IP_HEADERS + ROCE_MAX_HEADERS + mtu_bytes(address->mtu) +
			    ROCE_ICRC_BYTES <=
		    room)
			break;
	return true;
}

/* The port's MTU is the least of those of its addresses on the wire, if it has any. */
static void follow_host(struct port *port)
{
	struct netdev_address found;
	uint32_t mtu = 0;

	for (struct wire_socket *sock = sockets; sock < sockets + num_sockets; sock++) {
		look_up(&sock->address, &found);
		if (sock->address.port == port && (!mtu || sock->address.mtu < mtu))
			mtu = sock->address.mtu;
	}
	port->shm->wire_mtu = mtu;
	port->shm->revision++;
}

static bool handle_port_event(struct port_event *event)
{
	if (event->type == PORT_EVENT_NETDEV_CHANGE)
		follow_host(event->port);
	return false;
}

void wire_init(void)
{
	static struct port_event_handler handler = { .handle = handle_port_event };

	port_register_event_handler(&handler);
}

int wire_open(struct request *req)
{
	const struct umbra_tool_wire *wire = req->in;
	struct wire_socket sock = { 0 };
	struct netdev_address found;
	struct gid_text name;
	int err;

	memcpy(sock.address.gid.raw, wire->gid, sizeof(wire->gid));
	name = gid_address_text(sock.address.gid);
	if (!look_up(&sock.address, &found) || resolve(found.port, sock.address.gid) != DEST_LOCAL)
		return request_refuse(
			req, EADDRNOTAVAIL,
			"%s is not an address of this host's interfaces%s: `umbra run ibv_devinfo -v` lists those that have a GID",
			name.text, gid_is_ipv4(sock.address.gid) ? "" : ", or is still tentative");
	if (wire->ifindex && wire->ifindex != (uint32_t)sock.address.ifindex)
		return request_refuse(req, EADDRNOTAVAIL, "the GID of %s is another interface's",
				      name.text);
	*(uint32_t *)req->out = found.gid_index;
	if (socket_of(sock.address.gid))
		return 0;
	if (num_sockets == ARRAY_SIZE(sockets))
		return request_refuse(req, ENOSPC,
				      "the fabric has its limit of %u addresses on the wire",
				      num_sockets);

	sockets[num_sockets] = sock;
	err = wire_socket_open(&sockets[num_sockets]);
	if (err == EADDRINUSE)
		return request_refuse(
			req, err,
			"UDP port %u of %s is already taken, perhaps by another fabric or by Soft-RoCE: see `ss -ulpn sport = %u`",
			ROCE_UDP_PORT, name.text, ROCE_UDP_PORT);
	if (err)
		return request_refuse(req, err, "cannot open UDP port %u of %s: %s", ROCE_UDP_PORT,
				      name.text, strerror(err));
	num_sockets++;
	follow_host(found.port);
	return 0;
}

int wire_send_mad(const struct roce_route *route, const void *mad, size_t len)
{
	struct wire_socket *sock = wire_socket_between(route->sgid, route->dgid);
	static uint32_t psn;
	const struct roce_packet packet = {
		.opcode = ROCE_UD | ROCE_SEND_ONLY,
		.dest_qpn = GSI_QPN,
		.psn = psn++,
		.qkey = GSI_QKEY,
		.src_qpn = GSI_QPN,
		.payload = mad,
		.length = len,
	};

	assert(len <= UMBRA_MTU);
	if (!sock)
		return EADDRNOTAVAIL;
	resp_send_acks();
	wire_send(sock, route, GSI_QPN, &packet);
	return 0;
}

void wire_on_mad(wire_mad_handler *handler)
{
	mad_handler = handler;
}

static void drop(struct wire_socket *sock, const struct roce_route *route,
		 enum wire_counter counter, const char *why)
{
	sock->counters[counter]++;
	counters_add(sock->address.port, COUNTER_RCV_ERRORS, counter != WIRE_STRAY);
	umbra_log(UMBRA_LOG_DEBUG, "dropped a packet from %s: %s",
		  gid_address_text(route->sgid).text, why);
}

void wire_receive(struct wire_socket *sock, struct roce_route *route, const uint8_t *bytes,
		  size_t size)
{
	struct port *port = sock->address.port;
	struct roce_packet packet = { 0 };
	const char *why;
	int err = roce_parse(bytes, size, &packet, &why);
	bool intact = !err && roce_is_intact(route, bytes, size);

	if (intact && faults_lose_packet(port, packet.dest_qpn, &route->sgid))
		return;
	capture_packet(route, bytes, size, size);
	sock->counters[WIRE_RECEIVED]++;
	if (err)
		drop(sock, route, err == EACCES ? WIRE_STRAY : WIRE_MALFORMED, why);
	else if (!intact)
		drop(sock, route, WIRE_BAD_ICRC, "its ICRC is wrong");
	else if (resolve(port, route->sgid) == DEST_LOCAL ||
		 !wire_socket_between(route->dgid, route->sgid))
		drop(sock, route, WIRE_STRAY, "its source is not another host");
	else if (packet.dest_qpn != GSI_QPN || packet.opcode == ROCE_CNP)
		pkt_batch_add(sock, route, &packet);
	else if (packet.opcode == (ROCE_UD | ROCE_SEND_ONLY) && packet.qkey == GSI_QKEY &&
		 mad_handler)
		mad_handler(route, packet.payload, packet.length);
	else
		drop(sock, route, WIRE_STRAY, "it is for QP 1, but no management datagram");
	counters_add(port, COUNTER_ECN_MARKED, intact && roce_is_marked(route));
	counters_add(port, COUNTER_RCV_PACKETS, 1);
	counters_add(port, COUNTER_RCV_DATA, min_u64(packet.length, size));
}

void wire_end_burst(void)
{
	pkt_batch_finish();
	wire_qp_serve_queue();
}

void wire_show(struct json_object *rows)
{
	static const char *const names[WIRE_COUNTERS] = {
		[WIRE_SENT] = "sent",
		[WIRE_RECEIVED] = "received",
		[WIRE_RESENT] = "resent",
		[WIRE_UNSENT] = "unsent",
		[WIRE_MALFORMED] = "malformed",
		[WIRE_BAD_ICRC] = "bad_icrc",
		[WIRE_STRAY] = "stray",
		[WIRE_DUPLICATE] = "duplicate",
		[WIRE_OUT_OF_ORDER] = "out_of_order",
		[WIRE_RNR_NAKS] = "rnr_naks",
	};

	for (struct wire_socket *sock = sockets; sock < sockets + num_sockets; sock++) {
		struct json_object *row = json_object_new_object();

		if (!row)
			return;
		row_put_text(row, "address", gid_address_text(sock->address.gid).text);
		row_put_number(row, "mtu", mtu_bytes(sock->address.mtu));
		for (unsigned int i = 0; i < WIRE_COUNTERS; i++)
			row_put_number(row, names[i], sock->counters[i]);
		row_append(rows, row);
	}
}
