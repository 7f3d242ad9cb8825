/* SPDX-License-Identifier: MIT */
/* Why an address cannot lead to the peer that a program means, in words that name the cure. */
#ifndef UMBRA_SHM_REACH_H
#define UMBRA_SHM_REACH_H

#include "shm/port.h"
#include "shm/view.h"

struct reach_text {
	char text[232];
};

/* The RoCEv2 entry of @port's table that serves most peers: on the wire, if any is. */
uint32_t reach_best_index(struct shm_fabric *fabric, struct shm_port *port);

/* Returns true and says @why if @dgid is outside the fabric, and @sgid of @port is not on the wire. */
bool reach_lacks_wire(struct shm_fabric *fabric, struct shm_port *port, union ibv_gid sgid,
		      union ibv_gid dgid, struct reach_text *why);

/*
 * The same if @dgid is a loopback address, and this fabric has never given out a number like @qpn.
 * Each daemon scrambles its own, so both have probably come from another machine.
 */
bool reach_is_foreign_loopback(struct fabric_view *view, union ibv_gid dgid, uint32_t qpn,
			       struct reach_text *why);

#endif
