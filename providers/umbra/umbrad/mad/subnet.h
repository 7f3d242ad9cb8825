/* SPDX-License-Identifier: MIT */
/*
 * The subnet that management sees. A node is an adapter or a switch, and is known by its LID. Up to
 * 254 adapters are on the switch at SM_LID, in the order of their LIDs. More are on leaf switches,
 * whose LIDs follow theirs, and whose last ports lead to that one.
 */
#ifndef UMBRA_DAEMON_MAD_SUBNET_H
#define UMBRA_DAEMON_MAD_SUBNET_H

#include "shm/pkey.h"
#include "shm/port.h"
#include "umbrad/objects/device.h"

#define NO_ROUTE 0xff

/* A switch's port 0 is the switch itself, and has no link. */
struct node_port {
	uint16_t lid;
	uint8_t num;
};

/* Every link is as fast as the adapters, and every node has their P_Keys. */
static inline const struct adapter *subnet_adapter(void)
{
	return device_adapter(device_default());
}

static inline uint16_t subnet_pkey(uint32_t index)
{
	return pkey_at(device_default()->view->fabric, index);
}

/* The index by which a node accepts a packet with @pkey, or IB_PKEY_TABLE_LEN if it has none. */
unsigned int subnet_match_pkey(uint16_t pkey);

/* Every LID from 1 to this one is a node's. */
uint16_t subnet_top_lid(void);

/* The LID of the node whose port has @gid, or 0. */
uint16_t subnet_find_gid(union ibv_gid gid);

/* Takes any LID. Returns NULL unless it is an adapter's. */
struct port *node_adapter(uint16_t lid);

/* The rest take only nodes that exist. GUIDs are in host order. */
unsigned int node_num_ports(uint16_t lid);
uint64_t node_guid(uint16_t lid);
union ibv_gid node_gid(uint16_t lid);
struct sysfs_text node_description(uint16_t lid);

/* The port that has the node's LID. */
struct node_port node_end_port(uint16_t lid);

/* Whether the subnet manager has a way to the node. */
bool node_is_reachable(uint16_t lid);

/* The port by which the node sends to @dlid, which may be any number, or NO_ROUTE. */
uint8_t node_route(uint16_t lid, uint16_t dlid);

/* The other end of a port's link. */
struct node_port link_peer(struct node_port port);

/* Takes any port number. */
bool link_is_up(struct node_port port);

/* Follows the routes from node @from to any @dlid. Returns false if a packet is lost on the way. */
bool subnet_forward(uint16_t from, uint16_t dlid, struct node_port *arrival);

#endif
