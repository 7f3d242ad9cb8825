/* SPDX-License-Identifier: MIT */
/* A fabric's devices and their ports, and where an address leads from one. */
#ifndef UMBRA_SHM_PORT_H
#define UMBRA_SHM_PORT_H

#include "runtime/hosts.h"
#include "shm/framing.h"
#include "shm/gid.h"
#include "shm/pkey.h"

/* The GUIDs of two neighbouring ports are this far apart: see outage_set_device(). */
#define GUID_STEP 0x100

#define LINK_LOCAL_PREFIX 0xfe80000000000000

/* On InfiniBand. The switch that has the subnet manager comes before the ports. */
#define SM_LID 1
#define FIRST_PORT_LID 2

/* A packet lives for at most 4.096 us * 2^n. This is OpenSM's default. */
#define SUBNET_TIMEOUT 18
#define FIRST_MULTICAST_LID 0xc000
#define PERMISSIVE_LID 0xffff

enum destination {
	DEST_NOWHERE,
	DEST_LOCAL, /* a port of this fabric */
	DEST_WIRE, /* another host */
};

/* @index is a port's place in the fabric, which its QPs record. Any value gives a port. */
static inline struct shm_port *port_at(struct shm_fabric *fabric, uint32_t index)
{
	return &fabric->ports[index % ARRAY_SIZE(fabric->ports)];
}

/* The port that verbs on @device call @port_num, or NULL. */
static inline struct shm_port *port_find(struct shm_fabric *fabric, const struct shm_device *device,
					 uint32_t port_num)
{
	return port_num - 1 < device->num_ports ?
		       port_at(fabric, device->first_port + port_num - 1) :
		       NULL;
}

/* Zero if the entry is empty, or beyond the table. */
static inline union ibv_gid port_gid(struct shm_port *port, uint32_t index)
{
	return index < UMBRA_GID_TABLE_LEN ? gid_load(&port->gids[index]) : (union ibv_gid){ 0 };
}

static inline enum ibv_mtu port_active_mtu(struct shm_port *port)
{
	uint32_t mtu = load_relaxed(&port->wire_mtu);

	return mtu && mtu < port->link_mtu ? mtu : port->link_mtu;
}

static inline uint32_t port_index(const struct shm_fabric *fabric, const struct shm_port *port)
{
	return port - fabric->ports;
}

static inline uint32_t port_count(const struct shm_fabric *fabric)
{
	return fabric->settings.num_hosts * fabric->settings.num_devices;
}

/* Zero unless the fabric is InfiniBand. */
static inline uint16_t port_lid(const struct shm_fabric *fabric, const struct shm_port *port)
{
	if (!adapter_is_infiniband(&fabric->settings.adapter))
		return 0;
	return FIRST_PORT_LID + port_index(fabric, port);
}

static inline bool lid_is_multicast(uint16_t lid)
{
	return lid >= FIRST_MULTICAST_LID && lid != PERMISSIVE_LID;
}

/* Of packets that have entry @index of a port's table as their source GID. */
static inline enum framing gid_framing(const struct shm_fabric *fabric, uint32_t index)
{
	const struct adapter *adapter = &fabric->settings.adapter;

	if (adapter_is_infiniband(adapter))
		return FRAMING_IB_GLOBAL;
	return adapter->gid_layout == GIDS_ROCE_V1_AND_V2 && !(index % 2) ? FRAMING_ROCE_V1 :
									    FRAMING_ROCE_V2;
}

/* On RoCE, where each port's first IP address begins: its own, or one on the wire in its place. */
static inline uint32_t port_first_address_index(const struct shm_fabric *fabric)
{
	switch (fabric->settings.adapter.gid_layout) {
	case GIDS_ROCE_V2:
		return 1;
	case GIDS_ROCE_V1_AND_V2:
		return 2;
	default:
		return 0;
	}
}

/* The port to which host_address() gives @gid, or NULL. */
struct shm_port *port_with_own_address(struct shm_fabric *fabric, union ibv_gid gid);

/*
 * Whether one GID is a port's own address, and the other has taken its index. A program may have
 * read that index before --wire was given, and then means the same by both.
 */
bool port_gids_are_aliases(struct shm_fabric *fabric, union ibv_gid a, union ibv_gid b);

static inline bool port_gids_match(struct shm_fabric *fabric, union ibv_gid a, union ibv_gid b)
{
	return likely(gid_equal(a, b)) || port_gids_are_aliases(fabric, a, b);
}

/*
 * @index, unless an IPv6 address has taken it from @port's own, and @dgid is that own address. It
 * is then the latter's new index, since a path's two GIDs must be of one IP version.
 */
uint32_t port_source_index(struct shm_fabric *fabric, struct shm_port *port, uint32_t index,
			   union ibv_gid dgid);

/* These two return NULL if no port of the fabric has the address. */
struct shm_port *port_with_lid(struct shm_fabric *fabric, uint16_t lid);
struct shm_port *port_with_gid(struct shm_fabric *fabric, union ibv_gid gid);

/*
 * Where a unicast from port @from to @dgid goes. Multicast reaches the fabric's groups instead.
 * Unless @to is NULL, it gets the port of DEST_LOCAL.
 */
enum destination port_resolve(struct shm_fabric *fabric, struct shm_port *from, union ibv_gid dgid,
			      struct shm_port **to);

/* The multicast group with @mgid, or NULL. A zero @mgid finds one that is free. */
struct shm_mcg *mcg_find(struct shm_fabric *fabric, union ibv_gid mgid);

#endif
