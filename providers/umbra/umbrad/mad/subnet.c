// SPDX-License-Identifier: MIT
#include "umbrad/mad/subnet.h"

#include <stdio.h>

#include "umbrad/port/sysfs.h"

#define MAX_SWITCH_PORTS 254
#define LEAF_ADAPTERS 128

/* Clear in the GUID of every adapter: see sysfs_node_guid(). */
#define SWITCH_GUID_BIT (UINT64_C(1) << 39)

static unsigned int num_adapters(void)
{
	return TAILQ_LAST(&all_ports, port_list)->index + 1;
}

static unsigned int num_leaves(void)
{
	return num_adapters() > MAX_SWITCH_PORTS ? (num_adapters() - 1) / LEAF_ADAPTERS + 1 : 0;
}

static unsigned int first_leaf_lid(void)
{
	return FIRST_PORT_LID + num_adapters();
}

uint16_t subnet_top_lid(void)
{
	return first_leaf_lid() + num_leaves() - 1;
}

unsigned int subnet_match_pkey(uint16_t pkey)
{
	unsigned int index = 0;

	while (index < IB_PKEY_TABLE_LEN && !pkeys_match(pkey, subnet_pkey(index)))
		index++;
	return index;
}

struct port *node_adapter(uint16_t lid)
{
	return lid < FIRST_PORT_LID ? NULL : port_of_index(lid - FIRST_PORT_LID);
}

unsigned int node_num_ports(uint16_t lid)
{
	if (node_adapter(lid))
		return 1;
	if (lid == SM_LID)
		return num_leaves() ? num_leaves() : num_adapters();
	return min_u64(num_adapters() - (lid - first_leaf_lid()) * LEAF_ADAPTERS, LEAF_ADAPTERS) +
	       1;
}

struct node_port node_end_port(uint16_t lid)
{
	return (struct node_port){ lid, node_adapter(lid) ? UMBRA_PORT : 0 };
}

static uint64_t port_guid(uint16_t lid)
{
	const struct port *port = node_adapter(lid);

	return port ? port->shm->guid :
		      (TAILQ_FIRST(&all_ports)->shm->guid ^ SWITCH_GUID_BIT) + lid;
}

uint64_t node_guid(uint16_t lid)
{
	const struct port *port = node_adapter(lid);

	return port ? port->device->shm->node_guid : port_guid(lid);
}

union ibv_gid node_gid(uint16_t lid)
{
	return (union ibv_gid){ .global = { htobe64(LINK_LOCAL_PREFIX), htobe64(port_guid(lid)) } };
}

uint16_t subnet_find_gid(union ibv_gid gid)
{
	uint16_t lid = subnet_top_lid();

	while (lid && !gid_equal(node_gid(lid), gid))
		lid--;
	return lid;
}

struct sysfs_text node_description(uint16_t lid)
{
	struct sysfs_text leaf;

	if (node_adapter(lid))
		return sysfs_node_description(node_adapter(lid)->device);
	if (lid == SM_LID)
		return num_leaves() ? (struct sysfs_text){ "Umbra spine" } :
				      (struct sysfs_text){ "Umbra switch" };
	snprintf(leaf.text, sizeof(leaf.text), "Umbra leaf %u", lid - first_leaf_lid() + 1);
	return leaf;
}

/* The subnet is a tree. This is the port above a node, which must not be the root. */
static struct node_port parent_of(uint16_t lid)
{
	const struct port *port = node_adapter(lid);

	if (!port)
		return (struct node_port){ SM_LID, lid - first_leaf_lid() + 1 };
	if (!num_leaves())
		return (struct node_port){ SM_LID, port->index + 1 };
	return (struct node_port){ first_leaf_lid() + port->index / LEAF_ADAPTERS,
				   port->index % LEAF_ADAPTERS + 1 };
}

struct node_port link_peer(struct node_port port)
{
	unsigned int first_child = FIRST_PORT_LID;
	uint16_t child;

	if (port.lid != SM_LID && port.num == node_num_ports(port.lid))
		return parent_of(port.lid);
	if (port.lid != SM_LID)
		first_child += (port.lid - first_leaf_lid()) * LEAF_ADAPTERS;
	else if (num_leaves())
		first_child = first_leaf_lid();
	child = first_child + port.num - 1;
	return (struct node_port){ child, node_num_ports(child) };
}

bool node_is_reachable(uint16_t lid)
{
	const struct port *port = node_adapter(lid);

	return !port || (!port->outages && !port->device->removals);
}

bool link_is_up(struct node_port port)
{
	return port.num && port.num <= node_num_ports(port.lid) && node_is_reachable(port.lid) &&
	       node_is_reachable(link_peer(port).lid);
}

uint8_t node_route(uint16_t lid, uint16_t dlid)
{
	if (!dlid || dlid > subnet_top_lid() || !node_is_reachable(dlid))
		return NO_ROUTE;
	if (dlid == lid)
		return node_end_port(lid).num;
	for (uint16_t below = dlid; below != SM_LID; below = parent_of(below).lid)
		if (parent_of(below).lid == lid)
			return parent_of(below).num;
	return node_num_ports(lid);
}

bool subnet_forward(uint16_t from, uint16_t dlid, struct node_port *arrival)
{
	*arrival = node_end_port(from);
	while (arrival->lid != dlid) {
		const struct node_port out = { arrival->lid, node_route(arrival->lid, dlid) };

		if (!link_is_up(out))
			return false;
		*arrival = link_peer(out);
	}
	return node_is_reachable(dlid);
}
