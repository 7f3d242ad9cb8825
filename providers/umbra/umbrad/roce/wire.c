// SPDX-License-Identifier: MIT
#include "umbrad/roce/wire.h"

#include "umbrad/inject/capture.h"
#include "umbrad/inject/faults.h"
#include "umbrad/port/counters.h"
#include "umbrad/roce/resp.h"

static wire_mad_handler *mad_handler;

static enum destination resolve(const struct port *from, union ibv_gid gid)
{
	return port_resolve(from->device->view->fabric, from->shm, gid, NULL);
}

struct wire_socket *wire_socket_between(union ibv_gid sgid, union ibv_gid dgid)
{
	if (gid_is_ipv4(sgid) != gid_is_ipv4(dgid) || gid_is_zero(dgid) || gid_is_multicast(dgid))
		return NULL;
	return wire_socket_of(sgid);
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
	capture_packet(route, bytes, size);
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
	const struct wire_socket *sock;

	for (unsigned int index = 0; (sock = wire_socket_at(index)); index++) {
		struct json_object *row = json_object_new_object();

		if (!row)
			return;
		row_put_text(row, "address", gid_address_text(sock->address.gid).text);
		row_put_number(row, "mtu", mtu_bytes(sock->address.mtu));
		for (unsigned int i = 0; i < WIRE_COUNTERS; i++)
			row_put_number(row, names[i], sock->counters[i]);
		row_put_device(row, sock->address.port->device);
		row_append(rows, row);
	}
}
