/* SPDX-License-Identifier: MIT */
/*
 * Whether the way between two ports is open. Requests, connection messages and packets all ask here.
 * A NULL port is an end outside the fabric's ports, such as a host on the wire.
 */
#ifndef UMBRA_SHM_WAY_H
#define UMBRA_SHM_WAY_H

#include "shm/port.h"

/* Which injected faults concern @port. */
static inline struct shm_fault_port *fault_port(struct shm_fabric *fabric,
						const struct shm_port *port)
{
	return port ? &fabric->faults.ports[port_index(fabric, port)] : &fabric->faults.outside;
}

/* Nothing leaves or reaches it: it is down, or its device or host is gone. */
static inline bool port_is_cut_off(struct shm_fabric *fabric, const struct shm_port *port)
{
	return port && (port->down || fault_port(fabric, port)->silenced_by);
}

/* For the daemon, after it has cut off a port: makes the fast path ask again. */
static inline void way_announce_cut(struct shm_fabric *fabric)
{
	fabric->slowpath_reasons += SLOWPATH_ONE_CUT;
}

/* A bit for the slot of each rule whose hosts and device take in traffic between @a and @b. */
static inline uint64_t way_rules(struct shm_fabric *fabric, const struct shm_port *a,
				 const struct shm_port *b)
{
	const struct shm_fault_port *one = fault_port(fabric, a), *other = fault_port(fabric, b);

	return (one->near_end_of & other->far_end_of) | (other->near_end_of & one->far_end_of);
}

/* The one of @a and @b that is cut off, or NULL. */
static inline struct shm_port *way_dead_end(struct shm_fabric *fabric, struct shm_port *a,
					    struct shm_port *b)
{
	if (port_is_cut_off(fabric, a))
		return a;
	return port_is_cut_off(fabric, b) ? b : NULL;
}

#endif
