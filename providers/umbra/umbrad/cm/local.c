// SPDX-License-Identifier: MIT
/* The transport between two ids of this daemon: a queue, emptied at the end of the loop's turn. */
#include <bsd/sys/queue.h>
#include <errno.h>
#include <stdlib.h>

#include "shm/port.h"
#include "umbrad/cm/addr.h"
#include "umbrad/cm/locate.h"
#include "umbrad/cm/mad.h"
#include "umbrad/inject/capture.h"
#include "umbrad/inject/faults.h"

#define PARCELS_PER_TURN 256

struct parcel {
	STAILQ_ENTRY(parcel) in_queue;
	struct cm_path way_back;
	struct cm_msg msg;
};

static STAILQ_HEAD(, parcel) parcels = STAILQ_HEAD_INITIALIZER(parcels);

static void deliver(struct loop_timer *timer)
{
	for (int i = 0; i < PARCELS_PER_TURN && !STAILQ_EMPTY(&parcels); i++) {
		struct parcel *parcel = STAILQ_FIRST(&parcels);

		STAILQ_REMOVE_HEAD(&parcels, in_queue);
		cm_receive(&parcel->way_back, &parcel->msg);
		free(parcel);
	}
	if (!STAILQ_EMPTY(&parcels))
		loop_timer_set(timer, 0);
}

/* Records the datagram that would have carried @msg. */
static void capture_message(const struct cm_path *path, const struct cm_msg *msg)
{
	struct frame frame = {
		.framing = FRAMING_ROCE_V2,
		.route = {
			.sgid = gid_of_ip(&path->sgid),
			.dgid = gid_of_ip(&path->dgid),
			.flow_label = path->flow_label,
			.source_port = capture_source_port(GSI_QPN, GSI_QPN),
			.traffic_class = path->traffic_class,
			.hop_limit = path->hop_limit,
		},
		.slid = path->slid,
		.dlid = path->dlid,
		.sl = path->sl,
		.pkey = path_pkey(path),
	};
	uint8_t mad[MAD_SIZE];
	static uint32_t psn;

	if (!capture_is_on())
		return;
	if (port_is_infiniband(path->sport))
		frame.framing = path_is_global(path) ? FRAMING_IB_GLOBAL : FRAMING_IB_LOCAL;
	mad_encode(mad, path, msg, path->sport->device->shm->node_guid, frame.pkey);
	capture_framed(&frame, &(struct roce_packet){ .opcode = ROCE_UD | ROCE_SEND_ONLY,
						      .dest_qpn = GSI_QPN,
						      .psn = psn++,
						      .qkey = GSI_QKEY,
						      .src_qpn = GSI_QPN,
						      .payload = mad,
						      .length = sizeof(mad) });
}

static void local_send(const struct cm_path *path, const struct cm_msg *msg)
{
	static struct loop_timer timer = { .expired = deliver };
	struct parcel *parcel = path->dport ? malloc(sizeof(*parcel)) : NULL;

	capture_message(path, msg);
	if (!parcel)
		return;
	parcel->way_back = *path;
	parcel->way_back.sport = path->dport;
	parcel->way_back.dport = path->sport;
	parcel->way_back.slid = path->dlid;
	parcel->way_back.dlid = path->slid;
	parcel->way_back.sgid = path->dgid;
	parcel->way_back.dgid = path->sgid;
	parcel->msg = *msg;
	if (STAILQ_EMPTY(&parcels))
		loop_timer_set(&timer, 0);
	STAILQ_INSERT_TAIL(&parcels, parcel, in_queue);
}

/*
 * As routing would, takes the device of @host that is on the network of @to, which is NULL for a
 * group. An InfiniBand GID or an IPv6 address can be reached only from a link-local one.
 */
static struct in6_addr choose_source(unsigned int host, const struct in6_addr *dst,
				     const struct port *to)
{
	const struct port *port = device_find(host, to ? to->device->num : 0)->ports;
	const uint64_t link_local[2] = { htobe64(LINK_LOCAL_PREFIX), htobe64(port->shm->guid) };
	struct in6_addr src;

	if (to && port_host(to) == host)
		return *dst;
	if (IN6_IS_ADDR_V4MAPPED(dst))
		return port_ip(port);
	if (!to && !port_is_infiniband(port))
		return in6addr_loopback;
	memcpy(&src, link_local, sizeof(src));
	return src;
}

static void set_ends(struct cm_path *path, const struct netdev_address *from,
		     const struct netdev_address *to, const struct in6_addr *dst)
{
	const struct shm_fabric *fabric = from->port->device->view->fabric;

	path->dport = to->port;
	path->sgid = from->gid;
	path->dgid = to->gid;
	path->mtu = from->port->shm->link_mtu;
	if (port_is_infiniband(from->port)) {
		path->slid = port_lid(fabric, from->port->shm);
		path->dlid = to->port ? port_lid(fabric, to->port->shm) : 0;
		path->rate = port_rate(from->port);
		return;
	}
	/* One end has borrowed its port's GID, and a QP's two must be of one IP version. */
	if (to->port && IN6_IS_ADDR_V4MAPPED(&from->gid) != IN6_IS_ADDR_V4MAPPED(&to->gid)) {
		path->sgid = port_own_gid(from->port);
		path->dgid = port_own_gid(to->port);
	}
	path->hop_limit = IN6_IS_ADDR_V4MAPPED(dst) ? from->port->shm->ipv4_hop_limit :
						      from->port->shm->ipv6_hop_limit;
}

static int local_route(unsigned int host, struct in6_addr *src, const struct in6_addr *dst,
		       struct cm_path *path)
{
	struct netdev_address from, to = { .gid = *dst };
	bool bound = !IN6_IS_ADDR_UNSPECIFIED(src);

	if (!ip_is_multicast(dst) && !locate(host, dst, &to))
		return ip_is_loopback(dst) && host_find(1) ? ENXIO : ENOENT;
	if (!bound)
		*src = choose_source(host, dst, to.port);
	if (!locate_own(host, src, &from))
		return bound || !to.port ? EADDRNOTAVAIL : ENETUNREACH;
	path->sport = from.port;
	/* Linux routes nothing from loopback to another host, where it would name that host. */
	if (to.port && port_host(to.port) != host && ip_is_host_local(src))
		return EINVAL;
	/* A port that cannot be reached does not answer ARP either. */
	if (to.port && to.port != from.port &&
	    faults_cut((struct fault_end){ .port = from.port },
		       (struct fault_end){ .port = to.port }))
		return EINPROGRESS;
	set_ends(path, &from, &to, dst);
	return 0;
}

/* As patient as Linux, 69 s in all, but sooner to retry a request that met a full backlog. */
const struct cm_transport cm_local_transport = {
	.response_timeout = 16,
	.retries = 255,
	.route = local_route,
	.send = local_send,
};
