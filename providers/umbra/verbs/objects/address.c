// SPDX-License-Identifier: MIT
/* What Linux does with an address vector before an adapter sees it, and what the device keeps. */
#include <errno.h>

#include "shm/ip.h"
#include "shm/port.h"
#include "verbs/objects/hint.h"
#include "verbs/objects/objects.h"

/* As long as Linux waits for a neighbour. */
#define PATIENCE_NS NSEC_PER_SEC
#define FIRST_PAUSE_NS 100000
#define LONGEST_PAUSE_NS 20000000

#define SL_MASK 0xf
#define PATH_BITS_MASK 0x7f

/* The waiting is done here, since the context's other calls would queue behind a late reply. */
static int resolve_remote(struct umbra_context *ctx, const char *verb, union ibv_gid sgid,
			  struct ibv_global_route *grh)
{
	uint64_t deadline = umbra_now() + PATIENCE_NS;
	struct cmd_resolve cmd;

	memcpy(cmd.sgid, sgid.raw, sizeof(cmd.sgid));
	memcpy(cmd.dgid, grh->dgid.raw, sizeof(cmd.dgid));
	for (long pause = FIRST_PAUSE_NS;; pause = (long)min_u64(2 * pause, LONGEST_PAUSE_NS)) {
		bool is_last = umbra_now() >= deadline;
		int64_t hop_limit;
		int err = umbra_ask(ctx, verb, CMD_RESOLVE, &cmd, sizeof(cmd), &hop_limit);

		grh->hop_limit = hop_limit;
		if (err || hop_limit)
			return err;
		if (is_last)
			return umbra_refuse(ETIMEDOUT, "%s: no host on the link answers for %s",
					    verb, gid_address_text(grh->dgid).text);
		sys_sleep(pause);
	}
}

int umbra_resolve_address(struct umbra_context *ctx, const char *verb, struct ibv_ah_attr *attr)
{
	struct shm_port *port = umbra_port(ctx, attr->port_num);
	union ibv_gid sgid, dgid = attr->grh.dgid;

	if (port_lid(ctx->view->fabric, port) || gid_is_multicast(dgid))
		return 0;
	attr->grh.sgid_index =
		port_source_index(ctx->view->fabric, port, attr->grh.sgid_index, dgid);
	sgid = port_gid(port, attr->grh.sgid_index);
	umbra_hint_wire(ctx, verb, attr);
	if (gid_is_ipv4(sgid) != gid_is_ipv4(dgid))
		return umbra_refuse(EINVAL,
				    "%s: our GID, %s (ah_attr.grh.sgid_index %u), and the peer's, "
				    "%s, are of different IP versions",
				    verb, gid_address_text(sgid).text, attr->grh.sgid_index,
				    gid_address_text(dgid).text);
	if (port_resolve(ctx->view->fabric, port, dgid, NULL) != DEST_LOCAL)
		return resolve_remote(ctx, verb, sgid, &attr->grh);
	attr->grh.hop_limit = gid_is_ipv4(dgid) ? port->ipv4_hop_limit : port->ipv6_hop_limit;
	return 0;
}

void umbra_fit_address(struct umbra_context *ctx, struct ibv_ah_attr *attr)
{
	const struct ibv_ah_attr given = *attr;

	*attr = (struct ibv_ah_attr){
		.static_rate = given.static_rate,
		.is_global = !!given.is_global,
		.port_num = given.port_num,
	};
	if (given.is_global)
		attr->grh = given.grh;
	attr->grh.flow_label &= FLOW_LABEL_MASK;
	if (!adapter_is_infiniband(&ctx->view->fabric->settings.adapter))
		return;
	attr->dlid = given.dlid;
	attr->sl = given.sl & SL_MASK;
	attr->src_path_bits = given.src_path_bits & PATH_BITS_MASK;
}

struct wqe_path umbra_path_of(struct umbra_context *ctx, const struct ibv_ah_attr *attr,
			      union ibv_gid *dgid)
{
	struct shm_fabric *fabric = ctx->view->fabric;
	struct shm_port *to = attr->is_global ? NULL : port_with_lid(fabric, attr->dlid);

	*dgid = to ? port_gid(to, 0) : attr->grh.dgid;
	return (struct wqe_path){
		.flow_label = attr->grh.flow_label,
		.sl = attr->sl,
		.sgid_index = attr->grh.sgid_index,
		.framing = attr->is_global ? gid_framing(fabric, attr->grh.sgid_index) :
					     FRAMING_IB_LOCAL,
		.hop_limit = attr->grh.hop_limit,
		.traffic_class = attr->grh.traffic_class,
		.dlid = attr->dlid,
	};
}
