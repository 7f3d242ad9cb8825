/* SPDX-License-Identifier: MIT */
/*
 * Which port a QP's traffic reaches, at no cost to the fast path. That has one peer at a time, so
 * all that the SQ counts goes to one port, the flow's, until it is settled: added to that port's
 * own counts in shared memory. The slow path settles at once what it takes to any other port.
 *
 * The holder of the SQ lock writes, and the daemon reads: first the ports, and then the QPs. Traffic
 * leaves the flow before it joins a port, so a sum may miss some for a moment, but has none twice.
 */
#ifndef UMBRA_SHM_FLOW_H
#define UMBRA_SHM_FLOW_H

#include "shm/qp.h"

struct traffic {
	uint64_t bytes;
	uint64_t packets;
};

/* For the counts that have one writer. */
static inline void traffic_add(struct shm_traffic *to, struct traffic more)
{
	store_relaxed(&to->bytes, load_relaxed(&to->bytes) + more.bytes);
	store_relaxed(&to->packets, load_relaxed(&to->packets) + more.packets);
}

static inline struct traffic traffic_load(const struct shm_traffic *from)
{
	return (struct traffic){ from->bytes, from->packets };
}

/* A read from the flow's port. Other requests to that port need no call. */
static inline void flow_count_read(struct shm_qp *qp, struct traffic read)
{
	traffic_add(&qp->flow.fetched, read);
}

/* Adds to the counts of @port what it has received, or has sent for a read. */
void flow_credit(struct shm_fabric *fabric, const struct shm_port *port, struct traffic traffic,
		 bool is_read);

/* For a request that the SQ counts, and that has reached no port of the fabric. */
static inline void flow_leave_out(struct shm_qp *qp, struct traffic request)
{
	traffic_add(&qp->flow.settled, request);
}

/* Before the SQ counts a request, which has reached @port. That may be NULL. */
static inline void flow_count(struct shm_fabric *fabric, struct shm_qp *qp,
			      const struct shm_port *port, struct traffic request, bool is_read)
{
	if (port && is_read)
		flow_count_read(qp, request);
	if (likely(port == port_at(fabric, load_relaxed(&qp->flow.port))))
		return;
	flow_leave_out(qp, request);
	if (port && is_read)
		traffic_add(&qp->flow.settled_fetched, request);
	if (port)
		flow_credit(fabric, port, request, is_read);
}

/* Between two requests: makes port @index the flow's. */
void flow_turn_to(struct shm_fabric *fabric, struct shm_qp *qp, uint32_t index);

/* All that a QP has moved, as its own port sees it; and what the flow's port has yet to be given. */
struct flow_sums {
	struct traffic sent, received;
	struct traffic far_sent, far_received;
	uint32_t far_port; /* unchecked */
};

struct flow_sums flow_read(const struct shm_qp *qp);

#endif
