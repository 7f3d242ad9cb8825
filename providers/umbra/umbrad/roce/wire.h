/* SPDX-License-Identifier: MIT */
/* The transport between hosts, as the rest of the daemon sees them. */
#ifndef UMBRA_DAEMON_ROCE_WIRE_H
#define UMBRA_DAEMON_ROCE_WIRE_H

#include "packet/route.h"
#include "umbrad/objects/listing.h"
#include "umbrad/roce/uplink.h"

struct request_msg;
struct step;

extern const struct transport_ops wire_transport;

/* Serves CMD_RESOLVE. */
int wire_resolve(struct request *req);

/* The tap for capture_start(): records the packets that a step within this host stands for. */
void capture_step(const struct step *step, const struct request_msg *msg, int outcome);

/*
 * Sends a management datagram from QP 1 to QP 1, in this turn of the loop or the next. Of @route,
 * the GIDs, the traffic class and the hop limit count; a zero hop limit is the system's. Returns
 * EADDRNOTAVAIL if the source is not on the wire or of another IP version than the destination.
 */
int wire_send_mad(const struct roce_route *route, const void *mad, size_t len);

/* @route->sgid is the sender, which is never this host. The bytes are untrusted. */
typedef void wire_mad_handler(const struct roce_route *route, const uint8_t *mad, size_t len);
void wire_on_mad(wire_mad_handler *handler);

/* Appends a row for each address to the array @rows. */
void wire_show(struct json_object *rows);

#endif
