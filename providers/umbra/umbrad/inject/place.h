/* SPDX-License-Identifier: MIT */
/* Which ports a fault rule names by its hosts and its device. */
#ifndef UMBRA_DAEMON_INJECT_PLACE_H
#define UMBRA_DAEMON_INJECT_PLACE_H

#include "umbrad/core/conn.h"
#include "umbrad/objects/device.h"

/* Refuses @req if the fabric lacks one of these hosts, or the device. Returns as a handler does. */
int place_check(struct request *req, const struct fault_place *place, struct host_range peers);

bool place_has(const struct fault_place *place, const struct port *port);

/* Its first port from index *@cursor on, which is moved past that. NULL if there is none. */
struct port *place_next(const struct fault_place *place, unsigned int *cursor);

/* How many of its ports lie in @other too. */
unsigned int place_overlap(const struct fault_place *place, const struct fault_place *other);

static inline unsigned int place_size(const struct fault_place *place)
{
	return place_overlap(place, place);
}

/* Enters in shared memory, for way_rules(), which ports are the ends of the rule that has @bit. */
void place_publish(struct shm_fabric *fabric, const struct fault_spec *spec, uint64_t bit);

#endif
