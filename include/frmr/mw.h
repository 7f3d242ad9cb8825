/* SPDX-License-Identifier: MIT */
/*
 * A pool of type 2 memory windows, for programs that grant access to a buffer for one I/O. It uses
 * plain libibverbs, and so serves any adapter that has such windows. Link with libfrmr-mw.
 *
 * The conventions for errors, threads and fork are those of <frmr/frmr.h>.
 */
#ifndef FRMR_MW_H
#define FRMR_MW_H

#include <frmr/frmr.h>
#include <infiniband/verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The windows of one protection domain. */
struct frmr_mw_pool;

/* A window on loan. */
struct frmr_mw;

/*
 * Makes a pool that allocates @batch windows (0 means 1) whenever it has none. The first batch is
 * allocated here, so an adapter without type 2 windows is refused at once. @pd must outlive it.
 * EINVAL: @pd is NULL, or @batch is above FRMR_MAX_COUNT. ENOMEM, or the error of ibv_alloc_mw().
 */
struct frmr_mw_pool *frmr_mw_pool_create(struct ibv_pd *pd, uint32_t batch);

/* Deallocates the windows and frees the pool. None may be on loan. NULL is ignored. */
void frmr_mw_pool_destroy(struct frmr_mw_pool *pool);

/*
 * Lends a window, and overwrites @wr with an unsignalled request that binds it as @info says. The
 * caller may then set wr_id, send_flags and next, and posts it. The key for the peer is
 * wr->bind_mw.rkey: the window has never had it before.
 * ENOMEM, or the error of ibv_alloc_mw(); @wr is then unchanged.
 */
struct frmr_mw *frmr_mw_get(struct frmr_mw_pool *pool, const struct ibv_mw_bind_info *info,
			    struct ibv_send_wr *wr);

/*
 * Takes back a window that was bound, and whose invalidation a completion has reported. One that has
 * used up its keys, after 255 loans, is deallocated.
 */
void frmr_mw_put(struct frmr_mw_pool *pool, struct frmr_mw *mw);

/*
 * Takes back a window in any other state, such as after a failed post or a broken connection, and
 * deallocates it, which revokes its key. Call it before destroying the QP or the memory region.
 * Returns the error of ibv_dealloc_mw(); the loan ends either way.
 */
int frmr_mw_discard(struct frmr_mw_pool *pool, struct frmr_mw *mw);

/* For frmr_pools_age() and frmr_pools_set_aging() only. It is valid as long as @pool. */
struct frmr_pools *frmr_mw_pool_set(struct frmr_mw_pool *pool);

/* For frmr_pool_pin() and frmr_pool_stats() only. It is valid as long as @pool. */
struct frmr_pool *frmr_mw_pool_handles(struct frmr_mw_pool *pool);

#ifdef __cplusplus
}
#endif

#endif
