// SPDX-License-Identifier: MIT
#include "shm/flow.h"

/* The counts are not read at one instant, so a part can be ahead of its whole. */
static struct traffic less(struct traffic whole, struct traffic part)
{
	return (struct traffic){ whole.bytes - min_u64(part.bytes, whole.bytes),
				 whole.packets - min_u64(part.packets, whole.packets) };
}

void flow_credit(struct shm_fabric *fabric, const struct shm_port *port, struct traffic traffic,
		 bool is_read)
{
	struct shm_port_traffic *counts = &fabric->traffic[port_index(fabric, port)];
	struct shm_traffic *to = is_read ? &counts->sent : &counts->received;

	if (!traffic.packets)
		return;
	to->bytes += traffic.bytes;
	to->packets += traffic.packets;
}

struct flow_sums flow_read(const struct shm_qp *qp)
{
	const struct shm_flow *flow = &qp->flow;
	struct flow_sums sums = { .far_port = flow->port };
	struct traffic all = { qp->sq.bytes, qp->sq.messages + qp->sq.extra_packets };

	sums.received = traffic_load(&flow->fetched);
	sums.sent = less(all, sums.received);
	sums.far_sent = less(sums.received, traffic_load(&flow->settled_fetched));
	sums.far_received = less(less(all, traffic_load(&flow->settled)), sums.far_sent);
	/* It has turned meanwhile, and what was read may be the new port's. */
	if (flow->port != sums.far_port)
		sums.far_sent = sums.far_received = (struct traffic){ 0 };
	return sums;
}

void flow_turn_to(struct shm_fabric *fabric, struct shm_qp *qp, uint32_t index)
{
	struct shm_flow *flow = &qp->flow;
	struct flow_sums sums;

	if (load_relaxed(&flow->port) == index)
		return;
	sums = flow_read(qp);
	traffic_add(&flow->settled, sums.far_received);
	traffic_add(&flow->settled, sums.far_sent);
	traffic_add(&flow->settled_fetched, sums.far_sent);
	flow->port = index;
	flow_credit(fabric, port_at(fabric, sums.far_port), sums.far_received, false);
	flow_credit(fabric, port_at(fabric, sums.far_port), sums.far_sent, true);
}
