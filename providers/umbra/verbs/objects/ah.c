// SPDX-License-Identifier: MIT
/* Address handles. */
#include "verbs/datapath/ah.h"

#include <errno.h>

#include "shm/gid.h"
#include "verbs/context/adapter.h"
#include "verbs/objects/hint.h"
#include "verbs/objects/objects.h"
#include "verbs/objects/verbs.h"

int umbra_check_address(struct umbra_context *ctx, const char *verb, const struct ibv_ah_attr *attr)
{
	struct shm_port *port = umbra_port(ctx, attr->port_num);
	bool is_infiniband = port && port_lid(ctx->view->fabric, port);

	if (!port)
		return umbra_refuse(EINVAL, "%s: ah_attr.port_num is %u, and the only port is %u",
				    verb, attr->port_num, UMBRA_PORT);
	if (!attr->is_global && is_infiniband)
		return 0;
	if (!attr->is_global)
		return umbra_refuse_lid(ctx, verb, attr);
	if (gid_is_zero(port_gid(port, attr->grh.sgid_index)))
		return umbra_refuse_sgid(ctx, verb, attr);
	if (gid_is_zero(attr->grh.dgid) && !is_infiniband)
		return umbra_refuse_zero_dgid(verb);
	return 0;
}

/*
 * RoCE has no LIDs, yet a datagram rsocket addresses itself by its port's, which is 0. Where that
 * can be what is meant, the address is the port's first GID.
 */
static struct ibv_ah_attr with_gid(struct ibv_pd *ibpd, struct ibv_ah_attr attr)
{
	struct shm_port *port = umbra_port(to_umbra_context(ibpd->context), attr.port_num);

	if (port && !attr.is_global && !attr.dlid && to_umbra_pd(ibpd)->serves_udp) {
		attr.is_global = 1;
		attr.grh = (struct ibv_global_route){ .dgid = port_gid(port, 0) };
	}
	return attr;
}

struct ibv_ah *umbra_create_ah(struct ibv_pd *ibpd, struct ibv_ah_attr *given)
{
	struct umbra_context *ctx = to_umbra_context(ibpd->context);
	const struct adapter *adapter = umbra_adapter(ibpd->context);
	struct ibv_ah_attr attr;
	struct umbra_ah *ah;

	/* Linux looks at the port before the PD. */
	if (umbra_port(ctx, given->port_num) &&
	    umbra_check_pd("ibv_create_ah", ibpd->context, ibpd))
		return NULL;
	attr = with_gid(ibpd, *given);
	if (umbra_check_address(ctx, "ibv_create_ah", &attr) ||
	    umbra_resolve_address(ctx, "ibv_create_ah", &attr))
		return NULL;
	ah = ctx->client.num_ahs++ < adapter->max_ah ? calloc(1, sizeof(*ah)) : NULL;
	if (!ah) {
		ctx->client.num_ahs--;
		return umbra_refuse_null(ENOMEM,
					 "ibv_create_ah: there is no room; the limit is %u%s",
					 adapter->max_ah, adapter_blame(adapter).text);
	}

	ah->forks = umbra_forks;
	ah->id = ++ctx->client.last_ah;
	ah->ibv.handle = ah->id;
	umbra_fit_address(ctx, &attr);
	ah->path = umbra_path_of(ctx, &attr, &ah->dgid);
	umbra_pd_get(to_umbra_pd(ibpd));
	return &ah->ibv;
}

int umbra_destroy_ah(struct ibv_ah *ibah)
{
	struct umbra_context *ctx = to_umbra_context(ibah->context);
	struct umbra_ah *ah = to_umbra_ah(ibah);
	int err = umbra_check_handle("ibv_destroy_ah", "AH", ibah->handle, ah->id);

	if (err)
		return err;
	if (!umbra_is_inherited(ah->forks)) {
		umbra_pd_put(to_umbra_pd(ibah->pd));
		ctx->client.num_ahs--;
	}
	free(ah);
	return 0;
}
