// SPDX-License-Identifier: MIT
#include "base/adapter.h"

#include <assert.h>
#include <stddef.h>
#include <stdio.h>

#include "base/profile.h"
#include "base/util.h"

#define ODP_DATAGRAM (IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV)
#define ODP_RELIABLE                                                                            \
	(ODP_DATAGRAM | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC | \
	 ODP_SUPPORT_FLUSH | ODP_SUPPORT_ATOMIC_WRITE)

static_assert(sizeof(struct adapter) == offsetof(struct adapter, is_strict) + sizeof(uint32_t),
	      "an adapter has no padding");

const struct adapter default_adapter = {
	.name = "umbra",
	.device_prefix = "umbra",
	.fw_ver = UMBRA_VERSION,
	.board_id = "UMBRA_0000000001",
	.hca_type = "Umbra",
	.max_mr_size = UMBRA_MAX_MR_SIZE,
	.page_size_cap = ~(uint64_t)0xfff,
	.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID |
			    IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_MEM_WINDOW |
			    IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS |
			    IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_XRC | IBV_DEVICE_PORT_ACTIVE_EVENT |
			    DEVICE_FLUSH_GLOBAL | DEVICE_ATOMIC_WRITE,
	.timestamp_mask = UINT64_MAX,
	.vendor_id = UMBRA_VENDOR_ID,
	.vendor_part_id = UMBRA_PART_ID,
	.max_qp = UMBRA_MAX_QP,
	.max_qp_wr = UMBRA_MAX_WR,
	.max_sge = UMBRA_MAX_SGE,
	.max_sge_rd = UMBRA_MAX_SGE,
	.max_inline_data = UMBRA_MAX_INLINE,
	.max_cq = UMBRA_MAX_CQ,
	.max_cqe = UMBRA_MAX_CQE,
	.max_mr = UMBRA_MAX_MR,
	.max_mw = UMBRA_MAX_MW,
	.max_pd = UMBRA_MAX_PD,
	.max_qp_rd_atom = UMBRA_MAX_RD_ATOMIC,
	.max_qp_init_rd_atom = UMBRA_MAX_RD_ATOMIC,
	.atomic_cap = IBV_ATOMIC_HCA,
	.max_mcast_grp = UMBRA_MAX_MCG,
	.max_mcast_qp_attach = UMBRA_MAX_MCG_QPS,
	.max_ah = UMBRA_MAX_AH,
	.max_srq = UMBRA_MAX_SRQ,
	.max_srq_wr = UMBRA_MAX_WR,
	.max_srq_sge = UMBRA_MAX_SGE,
	.general_odp_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
	.rc_odp_caps = ODP_RELIABLE,
	.uc_odp_caps = ODP_DATAGRAM | IBV_ODP_SUPPORT_WRITE,
	.ud_odp_caps = ODP_DATAGRAM,
	.xrc_odp_caps = ODP_RELIABLE,
	.max_cq_count = UMBRA_MAX_CQ_COUNT,
	.max_cq_period = UMBRA_MAX_CQ_PERIOD,
	.max_dm_size = UMBRA_MAX_DM_BYTES,
	.num_comp_vectors = 4,
	.gid_layout = GIDS_ADDRESSES,
	.gid_tbl_len = UMBRA_GID_TABLE_LEN,
	.max_mtu = IBV_MTU_4096,
	.active_mtu = IBV_MTU_4096,
	.max_msg_sz = UMBRA_MAX_MESSAGE,
	.max_vl_num = 1,
	.active_width = 2, /* 4X */
	.active_speed = 32, /* EDR */
};

const struct feature_info adapter_features[NUM_FEATURES] = {
	[FEATURE_UC] = { "uc", "UC QPs" },
	[FEATURE_WR_API] = { "wr_api", "ibv_wr_*() calls, and so no send_ops_flags" },
	[FEATURE_REREG_MR] = { "rereg_mr", "reregistration" },
	[FEATURE_NULL_MR] = { "null_mr", "null MRs" },
	[FEATURE_ZERO_BASED_MR] = { "zero_based_mr", "ZERO_BASED MRs" },
	[FEATURE_HUGETLB_MR] = { "hugetlb_mr", "access flag HUGETLB" },
	[FEATURE_DMABUF] = { "dmabuf", "MRs of a dma-buf" },
	[FEATURE_DMA_HANDLES] = { "dma_handles", "DMA handles" },
	[FEATURE_PARENT_DOMAINS] = { "parent_domains", "thread or parent domains" },
	[FEATURE_IMPORT] = { "import", "import of objects" },
	[FEATURE_ECE] = { "ece", "ECE" },
	[FEATURE_SRQ] = { "srq", "SRQs" },
	[FEATURE_SRQ_RESIZE] = { "srq_resize", "resizing of SRQs" },
	[FEATURE_XRC] = { "xrc", "XRC" },
	[FEATURE_ATOMICS] = { "atomics", "atomics" },
	[FEATURE_ATOMIC_WRITE] = { "atomic_write", "atomic writes" },
	[FEATURE_FLUSH] = { "flush", "flush operation" },
	[FEATURE_MW] = { "mw", "memory windows" },
	[FEATURE_MW_TYPE_2] = { "mw_type_2", "memory windows of type 2" },
	[FEATURE_ODP] = { "odp", "on-demand paging" },
	[FEATURE_IMPLICIT_ODP] = { "implicit_odp", "implicit on-demand paging" },
	[FEATURE_DEVICE_MEMORY] = { "device_memory", "device memory" },
	[FEATURE_MULTICAST] = { "multicast", "multicast" },
	[FEATURE_TIMESTAMPS] = { "timestamps", "clock for timestamps" },
	[FEATURE_CQ_MODERATION] = { "cq_moderation", "CQ moderation" },
};

bool adapter_has(const struct adapter *adapter, enum adapter_feature feature)
{
	const uint64_t caps = adapter->device_cap_flags;

	switch (feature) {
	case FEATURE_SRQ:
		return adapter->max_srq;
	case FEATURE_SRQ_RESIZE:
		return caps & IBV_DEVICE_SRQ_RESIZE;
	case FEATURE_XRC:
		return caps & IBV_DEVICE_XRC;
	case FEATURE_ATOMICS:
		return adapter->atomic_cap != IBV_ATOMIC_NONE;
	case FEATURE_ATOMIC_WRITE:
		return caps & DEVICE_ATOMIC_WRITE;
	case FEATURE_FLUSH:
		return caps & DEVICE_FLUSH_GLOBAL;
	case FEATURE_MW:
		return caps & IBV_DEVICE_MEM_WINDOW;
	case FEATURE_MW_TYPE_2:
		return caps & IBV_DEVICE_MEM_WINDOW_TYPE_2B;
	case FEATURE_ODP:
		return adapter->general_odp_caps & IBV_ODP_SUPPORT;
	case FEATURE_IMPLICIT_ODP:
		return adapter->general_odp_caps & IBV_ODP_SUPPORT_IMPLICIT;
	case FEATURE_DEVICE_MEMORY:
		return adapter->max_dm_size;
	case FEATURE_MULTICAST:
		return adapter->max_mcast_grp;
	case FEATURE_TIMESTAMPS:
		return adapter->timestamp_mask;
	case FEATURE_CQ_MODERATION:
		return adapter->max_cq_count && adapter->max_cq_period;
	default:
		return !(adapter->lacks & 1u << feature);
	}
}

const struct link_width link_widths[] = {
	{ 1, 1 }, { 16, 2 }, { 2, 4 }, { 4, 8 }, { 8, 12 }, { 0 }
};

const struct link_speed link_speeds[] = {
	{ 1, 25, "SDR" },     { 2, 50, "DDR" },	   { 4, 100, "QDR" },  { 8, 100, "FDR10" },
	{ 16, 140, "FDR" },   { 32, 250, "EDR" },  { 64, 500, "HDR" }, { 128, 1000, "NDR" },
	{ 256, 2000, "XDR" }, { 0, 0, "unknown" },
};

static uint32_t lanes_of(const struct adapter *adapter)
{
	const struct link_width *width = link_widths;

	while (width->code && width->code != adapter->active_width)
		width++;
	return width->lanes;
}

static const struct link_speed *speed_of(const struct adapter *adapter)
{
	const struct link_speed *speed = link_speeds;

	while (speed->code && speed->code != adapter->active_speed)
		speed++;
	return speed;
}

uint32_t adapter_port_caps(const struct adapter *adapter)
{
	if (!adapter_is_infiniband(adapter))
		return IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS;
	return IBV_PORT_CM_SUP |
	       (adapter->active_speed >= SPEED_FDR ? IBV_PORT_EXTENDED_SPEEDS_SUP : 0);
}

uint32_t adapter_rate(const struct adapter *adapter)
{
	return lanes_of(adapter) * speed_of(adapter)->lane_rate;
}

/* By enum ibv_rate, whose codes are in the order in which the rates were added. */
static const uint16_t rates[] = { 0,	0,    25,  100,	 300,  50,   200,  400,	 600,
				  800,	1200, 140, 560,	 1120, 1680, 250,  1000, 2000,
				  3000, 280,  500, 4000, 6000, 8000, 12000 };

uint32_t rate_of_code(uint32_t code)
{
	return code < ARRAY_SIZE(rates) ? rates[code] : 0;
}

enum ibv_rate adapter_rate_code(const struct adapter *adapter)
{
	enum ibv_rate best = IBV_RATE_2_5_GBPS;

	for (uint32_t code = 0; code < ARRAY_SIZE(rates); code++)
		if (rates[code] <= adapter_rate(adapter) && rates[code] > rates[best])
			best = code;
	return best;
}

struct adapter_text adapter_rate_text(const struct adapter *adapter)
{
	const uint32_t rate = adapter_rate(adapter);
	struct adapter_text out;

	snprintf(out.text, sizeof(out.text), "%u%s Gb/sec (%uX %s)", rate / 10,
		 rate % 10 ? ".5" : "", lanes_of(adapter), speed_of(adapter)->name);
	return out;
}

struct adapter_text adapter_blame(const struct adapter *adapter)
{
	struct adapter_text out = { "" };

	if (adapter->is_strict)
		snprintf(out.text, sizeof(out.text), " in the adapter profile %.31s",
			 adapter->name);
	return out;
}
