/* SPDX-License-Identifier: MIT */
/* Work queues and their entries, in the device's format. */
#ifndef UMBRA_SHM_WQE_H
#define UMBRA_SHM_WQE_H

#include <infiniband/verbs.h>

#include "shm/framing.h"
#include "shm/view.h"

/* Indices run free. They start just short of wrapping, so that every program crosses that point. */
#define WQ_FIRST_POS ((uint32_t)-8)

/* The layout of struct ibv_sge. */
struct wqe_sge {
	uint64_t addr;
	uint32_t length;
	uint32_t lkey;
};
static_assert(sizeof(struct wqe_sge) == 16, "scatter/gather entry");

static inline struct wqe_sge wqe_sge_of(const struct ibv_sge *sge)
{
	return (struct wqe_sge){ sge->addr, sge->length, sge->lkey };
}

/* Reads an SGE that another process can change, once. */
static inline struct wqe_sge wqe_fetch_sge(const void *entry)
{
	const volatile struct wqe_sge *sge = entry;

	return (struct wqe_sge){ sge->addr, sge->length, sge->lkey };
}

/* An address vector, but for its DGID. */
struct wqe_path {
	uint32_t flow_label : 20;
	uint32_t sl : 4;
	uint32_t sgid_index : 6;
	uint32_t framing : 2; /* enum framing */
	uint8_t hop_limit;
	uint8_t traffic_class;
	uint16_t dlid;
};
static_assert(sizeof(struct wqe_path) == 8 && UMBRA_GID_TABLE_LEN <= 1 << 6, "path");

/* Followed by scatter/gather entries, or by inline data. */
struct send_wqe {
	uint8_t opcode; /* enum ibv_wr_opcode */
	uint8_t flags; /* enum ibv_send_flags */
	uint16_t count; /* of entries, or with IBV_SEND_INLINE of bytes */
	union {
		uint32_t imm;
		uint32_t invalidate_rkey;
		uint32_t access; /* that a bind or a registration gives, or a flush needs */
	};
	union {
		uint32_t rkey;
		uint32_t remote_qpn;
	};
	union {
		uint32_t srqn;
		uint32_t qkey;
	};
	union {
		uint64_t remote_addr;
		struct wqe_path path;
	};
	union {
		uint64_t dgid[2];
		uint64_t flush_length;
		struct {
			uint64_t compare_add;
			uint64_t swap;
		};
		struct {
			uint64_t length;
			uint32_t lkey;
			uint32_t role; /* enum mkey_role */
		} bind;
	};
	uint64_t fault; /* not the poster's: see fault.c */
};
static_assert(sizeof(struct send_wqe) == 48, "send entry");

/* Followed by scatter/gather entries. */
struct recv_wqe {
	_Atomic uint64_t claim; /* in a pool: see srq.h */
	_Atomic uint32_t count;
	uint32_t pad1;
};
static_assert(sizeof(struct recv_wqe) == 16, "receive entry");

/* Where a queue's entries are. Set when it is created. */
struct shm_wq {
	_Atomic uint64_t entries; /* ref */
	_Atomic uint32_t size; /* a power of two, or zero */
	_Atomic uint32_t stride;
};
static_assert(sizeof(struct shm_wq) == 16, "work queue");

static inline uint32_t send_wqe_stride(uint32_t sges, uint32_t inline_data)
{
	uint32_t data = sges * sizeof(struct wqe_sge);

	return align_up(sizeof(struct send_wqe) + (data > inline_data ? data : inline_data),
			SHM_LINE);
}

static inline uint32_t send_wq_size(uint32_t max_wr)
{
	return max_wr ? 1u << order_of(max_wr) : 0;
}

/* With spare entries, a full queue is not refilled in the cache line that the sender reads next. */
static inline uint32_t recv_wq_size(uint32_t max_wr)
{
	return max_wr ? 1u << order_of(max_wr + 16) : 0;
}

static inline uint32_t recv_wqe_stride(uint32_t sges)
{
	return align_up(sizeof(struct recv_wqe) + sges * sizeof(struct wqe_sge), SHM_LINE / 2);
}

/* A process's checked view of a work queue. */
struct wq_map {
	char *entries;
	uint32_t mask;
	uint32_t stride;
};

/* Returns false if the queue is empty, out of reach, or has entries shorter than @least. */
static inline bool wq_open(struct fabric_view *view, struct shm_wq *wq, uint32_t least,
			   struct wq_map *map)
{
	uint32_t size = wq->size;

	map->stride = wq->stride;
	map->mask = size - 1;
	if (unlikely(!size || map->stride < least || map->stride % 8))
		return false;
	map->entries = view_at(view, wq->entries, (uint64_t)size * map->stride);
	return map->entries;
}

static inline void *wq_at(const struct wq_map *map, uint32_t pos)
{
	return map->entries + (size_t)(pos & map->mask) * map->stride;
}

/* How many of @count scatter/gather entries can follow a header of @header bytes. */
static inline uint32_t wq_clamp_sges(const struct wq_map *map, uint32_t header, uint32_t count)
{
	return min_u64(min_u64(count, UMBRA_MAX_SGE),
		       (map->stride - header) / sizeof(struct wqe_sge));
}

enum opcode_class {
	OP_INVALID,
	OP_SEND,
	OP_WRITE,
	OP_READ,
	OP_ATOMIC,
	OP_FLUSH,
	OP_LOCAL, /* changes a key, and sends nothing */
};

/* By number, since older headers lack them. */
#define WR_FLUSH 14
#define WR_ATOMIC_WRITE 15
#define WC_FLUSH 8
#define WC_ATOMIC_WRITE 9
#define ACCESS_FLUSH_GLOBAL (1u << 8)
#define ACCESS_FLUSH_PERSISTENT (1u << 9)

/* Fast registration: see umbradv_post_reg_mr(). */
#define WR_REGISTER_LIST IBV_WR_DRIVER1

/* What a send opcode does. */
struct opcode_info {
	const char *name;
	uint8_t class; /* enum opcode_class */
	uint8_t wc_opcode;
	uint8_t recv_flags; /* enum ibv_wc_flags of the receive that it completes */
	bool takes_recv;
	uint16_t qp_types; /* a bit for each enum ibv_qp_type that has it */
	uint16_t local_access;
	uint16_t remote_access;
};

#define NUM_OPCODES 16

extern const struct opcode_info opcode_table[NUM_OPCODES + 1];

/* An opcode that the device lacks has class OP_INVALID and no QP types. */
static inline const struct opcode_info *opcode_info(uint32_t opcode)
{
	return &opcode_table[opcode < NUM_OPCODES ? opcode : NUM_OPCODES];
}

static inline const char *opcode_name(uint32_t opcode)
{
	return opcode_info(opcode)->name ? opcode_info(opcode)->name : "unknown";
}

static inline bool opcode_suits(const struct opcode_info *op, uint32_t qp_type)
{
	return qp_type < 16 && op->qp_types & 1u << qp_type;
}

#endif
