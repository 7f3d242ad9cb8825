// SPDX-License-Identifier: MIT
#include "shm/reach.h"

#include "runtime/log.h"

/* QPs 0 and 1 are the same on every machine. */
#define FIRST_ORDINARY_QPN 2

/* Yields true. */
#define say(why, ...) umbra_explain((why)->text, sizeof((why)->text), true, __VA_ARGS__)

static bool is_usable_on_wire(struct shm_fabric *fabric, struct shm_port *port, uint32_t index)
{
	return load_relaxed(&port->wire_gids) >> index & 1 &&
	       gid_framing(fabric, index) == FRAMING_ROCE_V2;
}

uint32_t reach_best_index(struct shm_fabric *fabric, struct shm_port *port)
{
	uint32_t first = port_first_address_index(fabric);

	for (uint32_t i = first; i < UMBRA_GID_TABLE_LEN; i++)
		if (is_usable_on_wire(fabric, port, i))
			return i;
	return first + (gid_framing(fabric, first) == FRAMING_ROCE_V1);
}

static bool is_on_wire(struct shm_fabric *fabric, struct shm_port *port, union ibv_gid gid)
{
	for (uint32_t i = 0; i < UMBRA_GID_TABLE_LEN; i++)
		if (is_usable_on_wire(fabric, port, i) && gid_equal(port_gid(port, i), gid))
			return true;
	return false;
}

static struct reach_text cure(struct shm_fabric *fabric, struct shm_port *port, union ibv_gid sgid)
{
	uint32_t best = reach_best_index(fabric, port);
	struct reach_text out;

	if (port_index(fabric, port) >= fabric->settings.num_devices)
		say(&out, "only host 1 of a fabric can be on the wire");
	else if (!is_usable_on_wire(fabric, port, best))
		say(&out, "use `umbra run --wire ADDRESS` on both hosts%s",
		    fabric->settings.num_devices > 1 ? ", and the device that has ADDRESS" : "");
	else
		say(&out, "%suse GID index %u, which is %s",
		    gid_is_loopback(sgid) ? "a loopback GID reaches no other host, so " : "", best,
		    gid_address_text(port_gid(port, best)).text);
	return out;
}

bool reach_lacks_wire(struct shm_fabric *fabric, struct shm_port *port, union ibv_gid sgid,
		      union ibv_gid dgid, struct reach_text *why)
{
	if (port_lid(fabric, port) || gid_is_zero(dgid) || gid_is_multicast(dgid) ||
	    port_with_gid(fabric, dgid) || is_on_wire(fabric, port, sgid))
		return false;
	return say(why, "%s is not on this host, and our GID, %s, was not given to --wire: %s",
		   gid_address_text(dgid).text, gid_address_text(sgid).text,
		   cure(fabric, port, sgid).text);
}

bool reach_is_foreign_loopback(struct fabric_view *view, union ibv_gid dgid, uint32_t qpn,
			       struct reach_text *why)
{
	uint32_t chunk = shm_slot_of(qpn, view->seed) / SHM_CHUNK_ENTRIES;

	if (!gid_is_loopback(dgid) || qpn < FIRST_ORDINARY_QPN ||
	    view->fabric->chunks[SHM_QP][chunk])
		return false;
	return say(why,
		   "the peer's GID, %s, is a loopback address, and this host has never had a QP "
		   "%#x: a peer on another host must run with --wire and give that address's GID; "
		   "otherwise the number is wrong",
		   gid_address_text(dgid).text, qpn);
}
