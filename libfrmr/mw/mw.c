// SPDX-License-Identifier: MIT
#include <errno.h>
#include <frmr/mw.h>
#include <stdlib.h>

struct frmr_mw_pool {
	struct frmr_pools *set;
	struct frmr_pool *handles; /* kept, so that no loan searches the set */
};

/* A handle is the address of one of these. */
struct frmr_mw {
	struct ibv_mw *window;
	uint32_t first_rkey;
	uint32_t lent_rkey;
};

static struct frmr_mw *to_mw(uint64_t handle)
{
	return (struct frmr_mw *)(uintptr_t)handle;
}

static int create_windows(void *pd, const struct frmr_key *key, uint64_t *handles, size_t count,
			  size_t *made)
{
	for (; *made < count; ++*made) {
		struct frmr_mw *mw = malloc(sizeof(*mw));

		if (!mw)
			return ENOMEM;
		errno = 0;
		mw->window = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
		if (!mw->window) {
			/* Not every provider sets errno. */
			int err = errno ? errno : ENOMEM;

			free(mw);
			return err;
		}
		mw->first_rkey = mw->window->rkey;
		handles[*made] = (uintptr_t)mw;
	}
	return 0;
}

static int destroy_window(struct frmr_mw *mw)
{
	int err = ibv_dealloc_mw(mw->window);

	free(mw);
	return err;
}

static void destroy_windows(void *pd, const struct frmr_key *key, const uint64_t *handles,
			    size_t count)
{
	for (size_t i = 0; i < count; i++)
		destroy_window(to_mw(handles[i]));
}

static int fill_pool(struct frmr_mw_pool *pool, struct ibv_pd *pd, uint32_t batch)
{
	const struct frmr_pools_attr attr = {
		.create = create_windows,
		.destroy = destroy_windows,
		.user = pd,
		.batch = batch,
	};
	/* A window gets its size and rights when it is bound, so one key covers them all. */
	const struct frmr_key key = { 0 };
	int err;

	pool->set = frmr_pools_create(&attr);
	pool->handles = pool->set ? frmr_pool_get(pool->set, &key) : NULL;
	if (!pool->handles)
		return errno;
	err = frmr_pool_pin(pool->handles, batch ? batch : 1);
	return err ? err : frmr_pool_pin(pool->handles, 0);
}

struct frmr_mw_pool *frmr_mw_pool_create(struct ibv_pd *pd, uint32_t batch)
{
	struct frmr_mw_pool *pool;
	int err;

	if (!pd) {
		errno = EINVAL;
		return NULL;
	}
	pool = malloc(sizeof(*pool));
	if (!pool)
		return NULL;
	err = fill_pool(pool, pd, batch);
	if (err) {
		frmr_mw_pool_destroy(pool);
		errno = err;
		return NULL;
	}
	return pool;
}

void frmr_mw_pool_destroy(struct frmr_mw_pool *pool)
{
	if (pool)
		frmr_pools_destroy(pool->set);
	free(pool);
}

struct frmr_mw *frmr_mw_get(struct frmr_mw_pool *pool, const struct ibv_mw_bind_info *info,
			    struct ibv_send_wr *wr)
{
	struct frmr_mw *mw;
	uint64_t handle;
	int err = frmr_pool_pop(pool->handles, &handle);

	if (err) {
		errno = err;
		return NULL;
	}
	mw = to_mw(handle);
	mw->lent_rkey = ibv_inc_rkey(mw->window->rkey);
	*wr = (struct ibv_send_wr){
		.opcode = IBV_WR_BIND_MW,
		.bind_mw = { .mw = mw->window, .rkey = mw->lent_rkey, .bind_info = *info },
	};
	return mw;
}

void frmr_mw_put(struct frmr_mw_pool *pool, struct frmr_mw *mw)
{
	/* Not earlier: a bind names the window by the key that it had before. */
	mw->window->rkey = mw->lent_rkey;

	if (ibv_inc_rkey(mw->lent_rkey) == mw->first_rkey)
		frmr_mw_discard(pool, mw);
	else
		frmr_pool_push(pool->handles, (uintptr_t)mw);
}

int frmr_mw_discard(struct frmr_mw_pool *pool, struct frmr_mw *mw)
{
	int err = destroy_window(mw);

	frmr_pool_drop(pool->handles);
	return err;
}

struct frmr_pools *frmr_mw_pool_set(struct frmr_mw_pool *pool)
{
	return pool->set;
}

struct frmr_pool *frmr_mw_pool_handles(struct frmr_mw_pool *pool)
{
	return pool->handles;
}
