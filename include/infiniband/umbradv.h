/* SPDX-License-Identifier: MIT */
/* Direct verbs of Umbra: what the device offers beyond libibverbs. Link with -lumbra. */
#ifndef INFINIBAND_UMBRADV_H
#define INFINIBAND_UMBRADV_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Zeroed, page-aligned memory which, once registered, peers reach with no system call. It suits any
 * device. Returns NULL with errno set on failure.
 */
void *umbradv_alloc_buf(size_t length);
void umbradv_free_buf(void *buf);

/* On any other device, the functions below fail with EOPNOTSUPP. */
bool umbradv_is_supported(struct ibv_device *device);

#define UMBRADV_MAX_ENTRIES 64

/* The opcode in the work completion of a fast registration. */
#define UMBRADV_WC_REG_MR IBV_WC_DRIVER1

/* A fast-registration region. Its fields are for reading. */
struct umbradv_mr {
	struct ibv_pd *pd;
	uint32_t lkey;
	uint32_t rkey;
	uint32_t max_entries; /* at least what was asked for */
};

struct umbradv_reg_wr {
	uint64_t comp_mask; /* must be 0 */
	uint64_t wr_id;
	struct umbradv_mr *mr;
	const struct ibv_sge *sg_list; /* registered memory of the same PD */
	uint32_t num_sge;
	uint32_t send_flags; /* enum ibv_send_flags */
	uint32_t access; /* enum ibv_access_flags */
	uint64_t iova; /* the address of the list's first byte under the new keys */
};

/* Returns a region that is not valid yet, or NULL with errno set. */
struct umbradv_mr *umbradv_alloc_mr(struct ibv_pd *pd, uint32_t max_entries);

/* Frees a region, valid or not. Returns 0 or an errno. */
int umbradv_dealloc_mr(struct umbradv_mr *mr);

/*
 * Posts a request that points wr->mr at a list of buffers, and gives it new keys at once. They are
 * valid for the requests that follow, until an IBV_WR_LOCAL_INV or a peer's IBV_WR_SEND_WITH_INV.
 * Returns 0 or an errno.
 */
int umbradv_post_reg_mr(struct ibv_qp *qp, const struct umbradv_reg_wr *wr);

#ifdef __cplusplus
}
#endif

#endif
