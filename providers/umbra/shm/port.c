// SPDX-License-Identifier: MIT
#include "shm/port.h"

#include <string.h>

#include "base/util.h"

struct shm_port *port_with_lid(struct shm_fabric *fabric, uint16_t lid)
{
	struct shm_port *port = port_at(fabric, lid - FIRST_PORT_LID);

	return lid && port_lid(fabric, port) == lid && port->num ? port : NULL;
}

static bool has_gid(struct shm_port *port, union ibv_gid gid)
{
	for (unsigned int i = 0; i < UMBRA_GID_TABLE_LEN; i++)
		if (gid_equal(port_gid(port, i), gid))
			return true;
	return false;
}

struct shm_port *port_with_own_address(struct shm_fabric *fabric, union ibv_gid gid)
{
	unsigned int host, device;
	struct in_addr address;

	memcpy(&address, &gid.raw[12], sizeof(address));
	if (!gid_is_ipv4(gid) || !host_find_address(&fabric->settings, address, &host, &device))
		return NULL;
	return port_at(fabric, host * fabric->settings.num_devices + device);
}

static bool stands_in(struct shm_fabric *fabric, union ibv_gid gid, union ibv_gid own)
{
	struct shm_port *port = port_with_own_address(fabric, own);

	return port && gid_equal(port_gid(port, port_first_address_index(fabric)), gid);
}

bool port_gids_are_aliases(struct shm_fabric *fabric, union ibv_gid a, union ibv_gid b)
{
	return stands_in(fabric, a, b) || stands_in(fabric, b, a);
}

uint32_t port_source_index(struct shm_fabric *fabric, struct shm_port *port, uint32_t index,
			   union ibv_gid dgid)
{
	union ibv_gid sgid = port_gid(port, index);

	if (index != port_first_address_index(fabric) || gid_is_ipv4(sgid) ||
	    !stands_in(fabric, sgid, dgid))
		return index;
	for (uint32_t i = 0; i < UMBRA_GID_TABLE_LEN; i++)
		if (gid_equal(port_gid(port, i), dgid))
			return i;
	return index;
}

/* The port whose place in the fabric would give it @gid. For any other GID, some port. */
static struct shm_port *guess_port(struct shm_fabric *fabric, union ibv_gid gid)
{
	if (gid_is_ipv4(gid))
		return port_with_own_address(fabric, gid) ?: fabric->ports;
	return port_at(fabric,
		       (be64toh(gid.global.interface_id) - fabric->ports[0].guid) / GUID_STEP);
}

/* The machine's addresses are all the first host's, so no search goes through the others. */
struct shm_port *port_with_gid(struct shm_fabric *fabric, union ibv_gid gid)
{
	uint32_t count = min_u64(fabric->settings.num_devices, UMBRA_MAX_HOST_DEVICES);
	struct shm_port *port = guess_port(fabric, gid);

	if (gid_is_zero(gid))
		return NULL;
	if (has_gid(port, gid))
		return port;
	for (port = fabric->ports; port < fabric->ports + count; port++)
		if (has_gid(port, gid))
			return port;
	return NULL;
}

enum destination port_resolve(struct shm_fabric *fabric, struct shm_port *from, union ibv_gid dgid,
			      struct shm_port **to)
{
	struct shm_port *port = port_with_gid(fabric, dgid);

	if (to)
		*to = port;
	if (port)
		return DEST_LOCAL;
	return load_relaxed(&from->wire_mtu) && !gid_is_multicast(dgid) ? DEST_WIRE : DEST_NOWHERE;
}

struct shm_mcg *mcg_find(struct shm_fabric *fabric, union ibv_gid mgid)
{
	for (unsigned int i = 0; i < UMBRA_MAX_MCG; i++)
		if (gid_equal(gid_load(&fabric->mcgs[i].mgid), mgid))
			return &fabric->mcgs[i];
	return NULL;
}
