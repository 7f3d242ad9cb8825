// SPDX-License-Identifier: MIT
/*
 * The values are the adapters' own: reading lowers those that Umbra cannot reach. Paths with
 * drivers/ are Linux's, and those with providers/ rdma-core's. In all three drivers a user's MR has
 * one number as lkey and rkey: see set_mr_fields() in drivers/infiniband/hw/mlx5/mr.c,
 * hw/irdma/verbs.c, and rxe_mr_init() in sw/rxe/rxe_mr.c.
 */
#include "adapters/builtin.h"

#include <stddef.h>

/*
 * What published `ibv_devinfo -v` outputs of a ConnectX-6 (firmware 20.37.1700) and of a ConnectX-6
 * Dx (22.36.1010) have in common. The inline size is what mlx5_calc_send_wqe() in
 * providers/mlx5/verbs.c leaves of a WQE of 1,024 bytes on RC.
 */
#define CONNECTX                                               \
	"hca_id: mlx5_0\n"                                     \
	"vendor_id: 0x02c9\n"                                  \
	"hw_ver: 0x0\n"                                        \
	"max_mr_size: 0xffffffffffffffff\n"                    \
	"page_size_cap: 0xfffffffffffff000\n"                  \
	"max_qp: 131072\n"                                     \
	"max_qp_wr: 32768\n"                                   \
	"max_sge: 30\n"                                        \
	"max_sge_rd: 30\n"                                     \
	"max_cq: 16777216\n"                                   \
	"max_cqe: 4194303\n"                                   \
	"max_mr: 16777216\n"                                   \
	"max_pd: 8388608\n"                                    \
	"max_qp_rd_atom: 16\n"                                 \
	"max_qp_init_rd_atom: 16\n"                            \
	"atomic_cap: ATOMIC_HCA\n"                             \
	"max_mw: 16777216\n"                                   \
	"max_mcast_grp: 2097152\n"                             \
	"max_mcast_qp_attach: 240\n"                           \
	"max_ah: 2147483647\n"                                 \
	"max_srq: 8388608\n"                                   \
	"max_srq_wr: 32767\n"                                  \
	"max_srq_sge: 31\n"                                    \
	"local_ca_ack_delay: 16\n"                             \
	"general_odp_caps: ODP_SUPPORT ODP_SUPPORT_IMPLICIT\n" \
	"ud_odp_caps: SUPPORT_SEND\n"                          \
	"timestamp_mask: 0x7fffffffffffffff\n"                 \
	"max_cq_count: 65535\n"                                \
	"max_cq_period: 4095\n"                                \
	"max_dm_size: 131072\n"                                \
	"num_comp_vectors: 63\n"                               \
	"max_mtu: 4096\n"                                      \
	"active_mtu: 4096\n"                                   \
	"max_msg_sz: 0x40000000\n"                             \
	"max_inline_data: 828\n"

static const char connectx_ib[] = CONNECTX
	"fw_ver: 20.37.1700\n"
	"vendor_part_id: 4123\n"
	"board_id: MT_0000000594\n"
	"device_cap_flags: 0x1021361c36\n"
	"rc_odp_caps: SUPPORT_SEND SUPPORT_RECV SUPPORT_WRITE SUPPORT_READ SUPPORT_ATOMIC SUPPORT_SRQ\n"
	"xrc_odp_caps: SUPPORT_SEND SUPPORT_WRITE SUPPORT_READ SUPPORT_ATOMIC SUPPORT_SRQ\n"
	"link_layer: InfiniBand\n"
	"max_vl_num: 4\n"
	"gid_tbl_len: 8\n"
	"active_width: 4X\n"
	"active_speed: 50.0 Gbps\n";

/* That output is MLNX_OFED's, whose extended flags are not Linux's. */
static const char connectx_roce[] =
	CONNECTX "fw_ver: 22.36.1010\n"
		 "vendor_part_id: 4125\n"
		 "board_id: MT_0000000359\n"
		 "device_cap_flags: 0xed721c36\n"
		 "rc_odp_caps: SUPPORT_SEND SUPPORT_RECV SUPPORT_WRITE SUPPORT_READ SUPPORT_SRQ\n"
		 "xrc_odp_caps: SUPPORT_SEND SUPPORT_WRITE SUPPORT_READ SUPPORT_SRQ\n"
		 "link_layer: Ethernet\n"
		 "gid_tbl_len: 255\n"
		 "active_width: 2X\n"
		 "active_speed: 50.0 Gbps\n"
		 "GID: RoCE v1, RoCE v2\n";

/*
 * The device is that of github.com/deepseek-ai/3FS/issues/192. The port is that of
 * irdma_query_port() in drivers/infiniband/hw/irdma/verbs.c at 100 Gb/s and an MTU of 1,500. The
 * sizes of messages and inline data are in user.h there. What it lacks is missing from
 * irdma_uctx_ops in providers/irdma/umain.c, or refused by irdma_ucreate_qp().
 */
static const char e810[] = "hca_id: irdma0\n"
			   "fw_ver: 1.74\n"
			   "vendor_id: 0x8086\n"
			   "vendor_part_id: 5522\n"
			   "hw_ver: 0x2\n"
			   "max_mr_size: 0x200000000000\n"
			   "page_size_cap: 0x40201000\n"
			   "max_qp: 4092\n"
			   "max_qp_wr: 8127\n"
			   "device_cap_flags: 0x01221000\n"
			   "max_sge: 6\n"
			   "max_sge_rd: 6\n"
			   "max_cq: 8189\n"
			   "max_cqe: 1048574\n"
			   "max_mr: 4194301\n"
			   "max_pd: 262141\n"
			   "max_qp_rd_atom: 8\n"
			   "max_qp_init_rd_atom: 8\n"
			   "atomic_cap: ATOMIC_NONE\n"
			   "max_mw: 0\n"
			   "max_mcast_grp: 4096\n"
			   "max_mcast_qp_attach: 8\n"
			   "max_ah: 131072\n"
			   "max_srq: 0\n"
			   "local_ca_ack_delay: 0\n"
			   "link_layer: Ethernet\n"
			   "max_mtu: 4096\n"
			   "active_mtu: 1024\n"
			   "max_msg_sz: 0x7fffffff\n"
			   "gid_tbl_len: 32\n"
			   "active_width: 4X\n"
			   "active_speed: 25.0 Gbps\n"
			   "GID: RoCE v2\n"
			   "max_inline_data: 101\n"
			   "lacks: uc wr_api null_mr dma_handles parent_domains import ece\n";

/*
 * As `ibv_devinfo -v` shows it on Linux 6.12, on an interface with an MTU of 1,500. The inline size
 * is in drivers/infiniband/sw/rxe/rxe_param.h. What it lacks is missing from rxe_ctx_ops in
 * providers/rxe/rxe.c, or refused in tests/system/linux/record.
 */
static const char rxe[] =
	"hca_id: rxe0\n"
	"fw_ver: 0.0.0\n"
	"vendor_id: 0xffffff\n"
	"vendor_part_id: 0\n"
	"hw_ver: 0x0\n"
	"max_mr_size: 0xffffffffffffffff\n"
	"page_size_cap: 0xfffff000\n"
	"max_qp: 1048560\n"
	"max_qp_wr: 1048576\n"
	"device_cap_flags: 0x1c001223c76\n"
	"max_sge: 32\n"
	"max_sge_rd: 32\n"
	"max_cq: 1048576\n"
	"max_cqe: 32767\n"
	"max_mr: 524287\n"
	"max_pd: 1048576\n"
	"max_qp_rd_atom: 128\n"
	"max_qp_init_rd_atom: 128\n"
	"atomic_cap: ATOMIC_HCA\n"
	"max_mw: 524287\n"
	"max_mcast_grp: 8192\n"
	"max_mcast_qp_attach: 56\n"
	"max_ah: 32767\n"
	"max_srq: 917503\n"
	"max_srq_wr: 1048576\n"
	"max_srq_sge: 27\n"
	"local_ca_ack_delay: 15\n"
	"num_comp_vectors: 2\n"
	"link_layer: Ethernet\n"
	"max_mtu: 4096\n"
	"active_mtu: 1024\n"
	"max_msg_sz: 0x80000000\n"
	"gid_tbl_len: 1024\n"
	"active_width: 1X\n"
	"active_speed: 2.5 Gbps\n"
	"GID: RoCE v2\n"
	"max_inline_data: 512\n"
	"lacks: rereg_mr null_mr zero_based_mr hugetlb_mr dmabuf dma_handles parent_domains import ece\n";

const struct builtin_profile builtin_profiles[] = {
	{ "umbra", "Umbra's own, the default", NULL },
	{ "connectx-ib", "NVIDIA ConnectX-6", connectx_ib },
	{ "connectx-roce", "NVIDIA ConnectX-6 Dx", connectx_roce },
	{ "e810", "Intel E810", e810 },
	{ "rxe", "Linux's Soft-RoCE", rxe },
	{ 0 },
};
