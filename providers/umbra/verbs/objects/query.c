// SPDX-License-Identifier: MIT
/* What the device and its port say about themselves. */
#include <endian.h>
#include <errno.h>
#include <string.h>

#include "verbs/context/context.h"
#include "verbs/context/fault.h"
#include "verbs/objects/verbs.h"

#define PHYS_STATE_DISABLED 3
#define PHYS_STATE_LINK_UP 5
#define SUBNET_TIMEOUT 18 /* OpenSM's default */

#define ODP_DATAGRAM (IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV)
#define ODP_FLUSH (1u << 6) /* older headers lack these two */
#define ODP_ATOMIC_WRITE (1u << 7)
#define ODP_RELIABLE                                                                            \
	(ODP_DATAGRAM | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC | \
	 ODP_FLUSH | ODP_ATOMIC_WRITE)

static struct ibv_device_attr device_attr(struct umbra_context *ctx)
{
	return (struct ibv_device_attr){
		.fw_ver = UMBRA_VERSION,
		.node_guid = htobe64(ctx->view->device->node_guid),
		.sys_image_guid = htobe64(ctx->view->device->node_guid),
		.max_mr_size = UMBRA_MAX_MR_SIZE,
		.page_size_cap = ~(uint64_t)0xfff,
		.vendor_id = UMBRA_VENDOR_ID,
		.vendor_part_id = UMBRA_PART_ID,
		.max_qp = UMBRA_MAX_QP,
		.max_qp_wr = UMBRA_MAX_WR,
		.device_cap_flags = UMBRA_DEVICE_CAPS,
		.max_sge = UMBRA_MAX_SGE,
		.max_sge_rd = UMBRA_MAX_SGE,
		.max_cq = UMBRA_MAX_CQ,
		.max_cqe = UMBRA_MAX_CQE,
		.max_mr = UMBRA_MAX_MR,
		.max_mw = UMBRA_MAX_MW,
		.max_pd = UMBRA_MAX_PD,
		.max_qp_rd_atom = UMBRA_MAX_RD_ATOMIC,
		.max_res_rd_atom = UMBRA_MAX_RD_ATOMIC * UMBRA_MAX_QP,
		.max_qp_init_rd_atom = UMBRA_MAX_RD_ATOMIC,
		.atomic_cap = IBV_ATOMIC_HCA,
		.max_mcast_grp = UMBRA_MAX_MCG,
		.max_mcast_qp_attach = UMBRA_MAX_MCG_QPS,
		.max_total_mcast_qp_attach = UMBRA_MAX_MCG * UMBRA_MAX_MCG_QPS,
		.max_ah = UMBRA_MAX_AH,
		.max_srq = UMBRA_MAX_SRQ,
		.max_srq_wr = UMBRA_MAX_WR,
		.max_srq_sge = UMBRA_MAX_SGE,
		.max_pkeys = pkey_table_len(ctx->view->fabric),
		.local_ca_ack_delay = UMBRA_ACK_DELAY,
		.phys_port_cnt = ctx->view->device->num_ports,
	};
}

int umbra_query_device_ex(struct ibv_context *context,
			  const struct ibv_query_device_ex_input *input,
			  struct ibv_device_attr_ex *attr, size_t attr_size)
{
	struct ibv_device_attr_ex all = {
		.orig_attr = device_attr(to_umbra_context(context)),
		.odp_caps = {
			.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
			.per_transport_caps = {
.rc_odp_caps = ODP_RELIABLE,
.uc_odp_caps = ODP_DATAGRAM | IBV_ODP_SUPPORT_WRITE,
.ud_odp_caps = ODP_DATAGRAM,
},
		},
		.xrc_odp_caps = ODP_RELIABLE,
		.completion_timestamp_mask = UINT64_MAX,
		.hca_core_clock = NSEC_PER_SEC / 1000, /* in kHz: it counts nanoseconds */
		.device_cap_flags_ex = UMBRA_DEVICE_CAPS_EX,
		.cq_mod_caps = { UMBRA_MAX_CQ_COUNT, UMBRA_MAX_CQ_PERIOD },
		.max_dm_size = UMBRA_MAX_DM_BYTES,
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
	attr->port_cap_flags &= ~IBV_PORT_IP_BASED_GIDS;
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
	bool down = port && port->down;

	if (umbra_check_present(to_umbra_context(context), "ibv_query_port"))
		return errno;
	if (!port)
		return umbra_refuse(EINVAL, "ibv_query_port: there is no port %u, only port %u",
				    port_num, UMBRA_PORT);
	*attr = (struct ibv_port_attr)
	{
		.state = down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE, .max_mtu = IBV_MTU_4096,
		.active_mtu = port_active_mtu(port), .gid_tbl_len = UMBRA_GID_TABLE_LEN,
		.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
		.max_msg_sz = UMBRA_MAX_MESSAGE, .pkey_tbl_len = 1, .max_vl_num = 1,
		.active_width = UMBRA_PORT_WIDTH, .active_speed = UMBRA_PORT_SPEED,
#if ABI_RELEASE >= 49
		.active_speed_ex = UMBRA_PORT_SPEED,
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

	static_assert(UMBRA_PORT_WIDTH == 2 && UMBRA_PORT_SPEED == 32, "four lanes of 25 Gb/s");

	if (umbra_check_present(to_umbra_context(context), "ibv_query_port_speed"))
		return errno;
	if (!port)
		return umbra_refuse(EINVAL, "ibv_query_port_speed: there is no port %u", port_num);
	*speed = port->down ? 0 : 1000; /* in 100 Mb/s */
	return 0;
}

int umbra_query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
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
