/* SPDX-License-Identifier: MIT */
/* An adapter profile: the kind of adapter that all devices of a fabric imitate. */
#ifndef UMBRA_BASE_ADAPTER_H
#define UMBRA_BASE_ADAPTER_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

/* The kernel's capability flags, which libibverbs has no names for. */
#define DEVICE_FLUSH_GLOBAL (UINT64_C(1) << 38)
#define DEVICE_ATOMIC_WRITE (UINT64_C(1) << 40)

/* Older headers lack these. */
#define ODP_SUPPORT_FLUSH (1u << 6)
#define ODP_SUPPORT_ATOMIC_WRITE (1u << 7)

#define MELLANOX_OUI 0x0002c9

enum gid_layout {
	GIDS_ADDRESSES, /* a RoCEv2 entry for each IP address */
	GIDS_ROCE_V2, /* the same, after one for the port's link-local address */
	GIDS_ROCE_V1_AND_V2, /* as that, with a RoCEv1 entry before each */
	GIDS_INFINIBAND, /* the subnet's prefix and the port's GUID */
};

/* What an adapter may lack. */
enum adapter_feature {
	/* No query tells of these, so a profile lists those that it lacks. */
	FEATURE_UC,
	FEATURE_WR_API,
	FEATURE_REREG_MR,
	FEATURE_NULL_MR,
	FEATURE_ZERO_BASED_MR,
	FEATURE_HUGETLB_MR,
	FEATURE_DMABUF,
	FEATURE_DMA_HANDLES,
	FEATURE_PARENT_DOMAINS,
	FEATURE_IMPORT,
	FEATURE_ECE,
	NUM_LISTED_FEATURES,

	/* These follow from its attributes. */
	FEATURE_SRQ = NUM_LISTED_FEATURES,
	FEATURE_SRQ_RESIZE,
	FEATURE_XRC,
	FEATURE_ATOMICS,
	FEATURE_ATOMIC_WRITE,
	FEATURE_FLUSH,
	FEATURE_MW,
	FEATURE_MW_TYPE_2,
	FEATURE_ODP,
	FEATURE_IMPLICIT_ODP,
	FEATURE_DEVICE_MEMORY,
	FEATURE_MULTICAST,
	FEATURE_TIMESTAMPS,
	FEATURE_CQ_MODERATION,
	NUM_FEATURES,
};

/*
 * It has no pointers and no padding, so it can be stored, shared and compared as bytes. Members
 * with the names of libibverbs' attributes mean the same. No limit is above default_adapter's.
 */
struct adapter {
	char name[32];
	char device_prefix[16]; /* before the device's number */
	char fw_ver[64];
	char board_id[32]; /* these two are empty if sysfs has no such file */
	char hca_type[16];

	uint64_t max_mr_size;
	uint64_t page_size_cap;
	uint64_t device_cap_flags; /* with the extended ones */
	uint64_t timestamp_mask;

	uint32_t vendor_id;
	uint32_t vendor_part_id;
	uint32_t hw_ver;
	uint32_t max_qp;
	uint32_t max_qp_wr;
	uint32_t max_sge;
	uint32_t max_sge_rd;
	uint32_t max_inline_data;
	uint32_t max_cq;
	uint32_t max_cqe;
	uint32_t max_mr;
	uint32_t max_mw;
	uint32_t max_pd;
	uint32_t max_qp_rd_atom;
	uint32_t max_qp_init_rd_atom;
	uint32_t atomic_cap;
	uint32_t max_mcast_grp;
	uint32_t max_mcast_qp_attach;
	uint32_t max_ah;
	uint32_t max_srq;
	uint32_t max_srq_wr;
	uint32_t max_srq_sge;
	uint32_t general_odp_caps;
	uint32_t rc_odp_caps;
	uint32_t uc_odp_caps;
	uint32_t ud_odp_caps;
	uint32_t xrc_odp_caps;
	uint32_t max_cq_count;
	uint32_t max_cq_period;
	uint32_t max_dm_size;
	uint32_t num_comp_vectors;

	uint32_t gid_layout; /* enum gid_layout */
	uint32_t gid_tbl_len;
	uint32_t max_mtu;
	uint32_t active_mtu; /* an interface on the wire can lower it */
	uint32_t max_msg_sz;
	uint32_t max_vl_num;
	uint32_t active_width;
	uint32_t active_speed;

	uint32_t lacks; /* a bit for each of the listed features */
	uint32_t separate_keys; /* an MR's lkey and rkey differ */
	uint32_t is_strict; /* it refuses all that Linux does, as all but the default one do */
};

extern const struct adapter default_adapter;

static inline bool adapter_is_infiniband(const struct adapter *adapter)
{
	return adapter->gid_layout == GIDS_INFINIBAND;
}

bool adapter_has(const struct adapter *adapter, enum adapter_feature feature);

struct feature_info {
	const char *word; /* in a profile, and in listings */
	const char *phrase; /* after "has no" */
};

extern const struct feature_info adapter_features[NUM_FEATURES];

/* The codes of active_width and active_speed. Each table ends with a code of zero. */
struct link_width {
	uint32_t code;
	uint32_t lanes;
};

struct link_speed {
	uint32_t code;
	uint32_t lane_rate; /* in 100 Mb/s */
	const char *name;
};

extern const struct link_width link_widths[];
extern const struct link_speed link_speeds[];

/* The code of the first speed that InfiniBand calls extended. */
#define SPEED_FDR 16

/* A port's capability mask. */
uint32_t adapter_port_caps(const struct adapter *adapter);

/* The rate of a port, in 100 Mb/s. */
uint32_t adapter_rate(const struct adapter *adapter);

/* The rate that an enum ibv_rate stands for, likewise; or zero. */
uint32_t rate_of_code(uint32_t code);

/* The highest such code that a port's rate reaches. */
enum ibv_rate adapter_rate_code(const struct adapter *adapter);

struct adapter_text {
	char text[64];
};

/* A port's rate as sysfs gives it, such as "100 Gb/sec (4X EDR)". */
struct adapter_text adapter_rate_text(const struct adapter *adapter);

/* What follows a limit in a refusal: " in the adapter profile NAME", or nothing by default. */
struct adapter_text adapter_blame(const struct adapter *adapter);

#endif
