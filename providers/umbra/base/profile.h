/* SPDX-License-Identifier: MIT */
/* What the device is and how much it holds, unless an adapter profile has less. Every maximum here can be reached. */
#ifndef UMBRA_BASE_PROFILE_H
#define UMBRA_BASE_PROFILE_H

/* A locally administered OUI, and a part that no known program treats specially. */
#define UMBRA_VENDOR_ID 0x02756d
#define UMBRA_PART_ID 0x756d

#define UMBRA_PORT 1
#define UMBRA_MTU 4096
#define UMBRA_GID_TABLE_LEN 32
#define UMBRA_MAX_WIRES 32 /* addresses of --wire, in a fabric */
#define UMBRA_PKEY 0xffff

#define PSN_MASK 0xffffffu
#define MULTICAST_QPN 0xffffffu
/* librdmacm's RDMA_UDP_QKEY: that of all datagrams that the connection manager arranges. */
#define CM_QKEY 0x01234567

#define UMBRA_MAX_HOSTS 256
#define UMBRA_MAX_HOST_DEVICES 8
#define UMBRA_MAX_DEVICES (UMBRA_MAX_HOSTS * UMBRA_MAX_HOST_DEVICES)
#define UMBRA_MAX_PORTS UMBRA_MAX_DEVICES /* of all devices together */
#define UMBRA_MAX_CLIENTS 4095
#define UMBRA_MAX_PD (1u << 16)
#define UMBRA_MAX_CQ (1u << 16)
#define UMBRA_MAX_QP (1u << 17)
#define UMBRA_MAX_MR (1u << 19)
#define UMBRA_MAX_MR_SIZE (~0ull)
#define UMBRA_MAX_MW (1u << 17)
#define UMBRA_MAX_FRMR_ENTRIES 64
#define UMBRA_MAX_DM_BYTES (64u << 20)
#define UMBRA_MAX_FILES 1024 /* on the direct path; further ones are reached by system calls */
#define UMBRA_MAX_EXTENTS 3072 /* of moved pages, beside those */
#define UMBRA_MAX_SRQ 4096
#define UMBRA_MAX_XRCD 4096
#define UMBRA_MAX_AH (1u << 20)
#define UMBRA_MAX_MCG 256
#define UMBRA_MAX_MCG_QPS 60
#define UMBRA_MAX_CQE ((1u << 22) - 1)
#define UMBRA_MAX_CQ_COUNT 0xffff /* of its moderation */
#define UMBRA_MAX_CQ_PERIOD 0xfff /* in microseconds */
#define UMBRA_MAX_WR (1u << 15)
#define UMBRA_MAX_SGE 32
#define UMBRA_MAX_INLINE 1024
#define UMBRA_MAX_RD_ATOMIC 16
#define UMBRA_ACK_DELAY 15 /* local_ca_ack_delay: 4.096 us * 2^n */
#define UMBRA_MAX_MESSAGE (1u << 31)

#endif
