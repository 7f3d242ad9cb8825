/* SPDX-License-Identifier: MIT */
/*
 * The fabric's addresses on the wire, and the ports that they belong to. Each interface gets the
 * first host's next device, and the last device takes all that are left. A port follows the MTU and
 * the carrier of its interfaces.
 */
#ifndef UMBRA_DAEMON_ROCE_UPLINK_H
#define UMBRA_DAEMON_ROCE_UPLINK_H

#include "umbrad/port/gid_table.h"

struct request;
struct wire_socket;

/* Called once, before netdev_init(). The addresses of @settings go on the wire when they can. */
void wire_init(const struct wire_settings *settings);

/* Serves UMBRA_TOOL_WIRE, with all of its addresses or none. They stay for the daemon's life. */
int wire_open(struct request *req);

/* Each returns NULL if there is no such address on the wire. */
struct wire_socket *wire_socket_at(unsigned int index);
struct wire_socket *wire_socket_of(union ibv_gid gid);
const struct wire_address *wire_address_at(unsigned int index);
const struct wire_address *wire_address_of(union ibv_gid gid);

#endif
