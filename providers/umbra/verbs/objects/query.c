// SPDX-License-Identifier: MIT
/* What the device and its port say about themselves. */
#include <endian.h>
#include <errno.h>
#include <string.h>

#include "verbs/context/adapter.h"
#include "verbs/context/context.h"
#include "verbs/context/fault.h"
#include "verbs/objects/verbs.h"

#define PHYS_STATE_DISABLED 3
#define PHYS_STATE_LINK_UP 5
#define SPEED_NDR 128 /* the last that active_speed can hold */

static struct ibv_device_attr device_attr(struct umbra_context *ctx)
{
	const struct adapter *adapter = &ctx->view->fabric->settings.adapter;
	/* By a ConnectX's ids perftest decides to call libmlx5, and gives up when that fails. */
	const struct adapter *identity =
		adapter->vendor_id == MELLANOX_OUI ? &default_adapter : adapter;
	struct ibv_device_attr attr = {
		.node_guid = htobe64(ctx->view->device->node_guid),
		.sys_image_guid = htobe64(ctx->view->device->node_guid),
		.max_mr_size = adapter->max_mr_size,
		.page_size_cap = adapter->page_size_cap,
		.vendor_id = identity->vendor_id,
		.vendor_part_id = identity->vendor_part_id,
		.hw_ver = adapter->hw_ver,
		.max_qp = (int)adapter->max_qp,
		.max_qp_wr = (int)adapter->max_qp_wr,
		.device_cap_flags = (uint32_t)adapter->device_cap_flags,
		.max_sge = (int)adapter->max_sge,
		.max_sge_rd = (int)adapter->max_sge_rd,
		.max_cq = (int)adapter->max_cq,
		.max_cqe = (int)adapter->max_cqe,
		.max_mr = (int)adapter->max_mr,
		.max_mw = (int)adapter->max_mw,
		.max_pd = (int)adapter->max_pd,
		.max_qp_rd_atom = (int)adapter->max_qp_rd_atom,
		.max_res_rd_atom = (int)(adapter->max_qp_rd_atom * adapter->max_qp),
		.max_qp_init_rd_atom = (int)adapter->max_qp_init_rd_atom,
		.atomic_cap = adapter->atomic_cap,
		.max_mcast_grp = (int)adapter->max_mcast_grp,
		.max_mcast_qp_attach = (int)adapter->max_mcast_qp_attach,
		.max_total_mcast_qp_attach =
			(int)(adapter->max_mcast_grp * adapter->max_mcast_qp_attach),
		.max_ah = (int)adapter->max_ah,
		.max_srq = (int)adapter->max_srq,
		.max_srq_wr = (int)adapter->max_srq_wr,
		.max_srq_sge = (int)adapter->max_srq_sge,
		.max_pkeys = pkey_table_len(ctx->view->fabric),
		.local_ca_ack_delay = UMBRA_ACK_DELAY,
		.phys_port_cnt = ctx->view->device->num_ports,
	};

	memcpy(attr.fw_ver, adapter->fw_ver, sizeof(attr.fw_ver) - 1);
	return attr;
}

int umbra_query_device_ex(struct ibv_context *context,
			  const struct ibv_query_device_ex_input *input,
			  struct ibv_device_attr_ex *attr, size_t attr_size)
{
	const struct adapter *adapter = umbra_adapter(context);
	struct ibv_device_attr_ex all = {
		.orig_attr = device_attr(to_umbra_context(context)),
		.odp_caps = {
			.general_caps = adapter->general_odp_caps,
			.per_transport_caps = {
.rc_odp_caps = adapter->rc_odp_caps,
.uc_odp_caps = adapter->uc_odp_caps,
.ud_odp_caps = adapter->ud_odp_caps,
},
		},
		.xrc_odp_caps = adapter->xrc_odp_caps,
		.completion_timestamp_mask = adapter->timestamp_mask,
		/* In kHz: it counts nanoseconds. */
		.hca_core_clock = adapter->timestamp_mask ? NSEC_PER_SEC / 1000 : 0,
		.device_cap_flags_ex = adapter->device_cap_flags,
		.cq_mod_caps = { adapter->max_cq_count, adapter->max_cq_period },
		.max_dm_size = adapter->max_dm_size,
		.phys_port_cnt_ex = to_umbra_context(context)->view->device->num_ports,
	};

	if (umbra_check_present(to_umbra_context(context), "ibv_query_device"))
		return errno;
	if (input && input->comp_mask)
		return umbra_refuse(EINVAL, "ibv_query_device_ex: comp_mask %#x is unknown",
				    input->comp_mask);
	memset(attr, 0, attr_size);
	memcpy(attr, &all, min_u64(attr_size, sizeof(all)));
	return 0;
}

/* What is different on InfiniBand. */
static void describe_subnet(struct shm_fabric *fabric, struct shm_port *port,
			    struct ibv_port_attr *attr)
{
	if (!adapter_is_infiniband(&fabric->settings.adapter))
		return;
	attr->link_layer = IBV_LINK_LAYER_INFINIBAND;
	attr->flags = 0;
	attr->lid = port_lid(fabric, port);
	attr->sm_lid = SM_LID;
	attr->subnet_timeout = SUBNET_TIMEOUT;
	attr->pkey_tbl_len = pkey_table_len(fabric);
	/* PortInfo has 16 bits for each, which stick at their highest value. */
	attr->bad_pkey_cntr = min_u64(port->bad_pkeys, UINT16_MAX);
	attr->qkey_viol_cntr = min_u64(port->bad_qkeys, UINT16_MAX);
}

int umbra_query_port(struct ibv_context *context, uint8_t port_num, struct ibv_port_attr *attr)
{
	struct shm_port *port = umbra_port(to_umbra_context(context), port_num);
	const struct adapter *adapter = umbra_adapter(context);
	bool down = port && port->down;

	if (umbra_check_present(to_umbra_context(context), "ibv_query_port"))
		return errno;
	if (!port)
		return umbra_refuse(EINVAL, "ibv_query_port: there is no port %u, only port %u",
				    port_num, UMBRA_PORT);
	*attr = (struct ibv_port_attr)
	{
		.state = down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE, .max_mtu = adapter->max_mtu,
		.active_mtu = port_active_mtu(port), .gid_tbl_len = (int)adapter->gid_tbl_len,
		.port_cap_flags = adapter_port_caps(adapter), .max_msg_sz = adapter->max_msg_sz,
		.pkey_tbl_len = 1, .max_vl_num = adapter->max_vl_num,
		.active_width = adapter->active_width,
		.active_speed = min_u64(adapter->active_speed, SPEED_NDR),
#if ABI_RELEASE >= 49
		.active_speed_ex = adapter->active_speed,
#endif
		.phys_state = down ? PHYS_STATE_DISABLED : PHYS_STATE_LINK_UP,
		.link_layer = IBV_LINK_LAYER_ETHERNET, .flags = IBV_QPF_GRH_REQUIRED,
	};
	describe_subnet(to_umbra_context(context)->view->fabric, port, attr);
	return 0;
}

int umbra_query_port_speed(struct ibv_context *context, uint32_t port_num, uint64_t *speed)
{
	struct shm_port *port = umbra_port(to_umbra_context(context), port_num);

	if (umbra_check_present(to_umbra_context(context), "ibv_query_port_speed"))
		return errno;
	if (!port)
		return umbra_refuse(EINVAL, "ibv_query_port_speed: there is no port %u", port_num);
	*speed = port->down ? 0 : adapter_rate(umbra_adapter(context));
	return 0;
}

int umbra_query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	if (umbra_require(context, "ibv_query_rt_values_ex", FEATURE_TIMESTAMPS))
		return EOPNOTSUPP;
	if (values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK)
		return umbra_refuse(EINVAL, "ibv_query_rt_values_ex: comp_mask %#x is unknown",
				    values->comp_mask);
	/* As adapters do, it gives the whole count in one field. */
	if (values->comp_mask)
		values->raw_clock = (struct timespec){ .tv_nsec = (long)umbra_now() };
	return 0;
}

/* Only a write's last word is ordered after the rest, and that is less than this call asks. */
int umbra_query_qp_data_in_order(struct ibv_qp *ibqp, enum ibv_wr_opcode opcode, uint32_t flags)
{
	return 0;
}
