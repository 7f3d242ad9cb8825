// SPDX-License-Identifier: MIT
#include "verbs/cq.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "verbs/flush.h"
#include "verbs/verbs.h"

static int describe_channel(struct ibv_comp_channel *channel, struct cmd_create_cq *cmd)
{
	struct stat st;

	if (!channel)
		return 0;
	if (fstat(channel->fd, &st))
		return umbra_refuse(EBADF, "ibv_create_cq: the channel's descriptor %d is closed",
				    channel->fd);
	cmd->channel_inode = st.st_ino;
	return 0;
}

struct ibv_cq *umbra_create_cq(struct ibv_context *context, int cqe,
			       struct ibv_comp_channel *channel, int comp_vector)
{
	struct umbra_context *ctx = to_umbra_context(context);
	struct cmd_create_cq cmd = { .entries = cqe };
	struct umbra_cq *cq;
	uint32_t id;
	int err;

	if (comp_vector < 0 || comp_vector >= UMBRA_COMP_VECTORS) {
		umbra_refuse(EINVAL, "ibv_create_cq: comp_vector is %d, and must be below %d",
			     comp_vector, UMBRA_COMP_VECTORS);
		return NULL;
	}
	if (describe_channel(channel, &cmd))
		return NULL;
	cq = calloc(1, sizeof(*cq));
	if (!cq)
		return NULL;

	cmd.cookie = (uintptr_t)&cq->ibv;
	err = umbra_create_object(ctx, "ibv_create_cq", CMD_CREATE_CQ, &cmd, sizeof(cmd), &id);
	if (err)
		goto free_cq;
	if (!cq_open(ctx->node, id, &cq->target)) {
		err = umbra_refuse(ENOMEM, "ibv_create_cq: cannot map a ring of %d entries", cqe);
		goto destroy;
	}

	cq->ctx = ctx;
	cq->ibv.handle = id;
	cq->ibv.cqe = (int)cq->target.ring.shm->limit;
	cq_reader_init(&cq->reader, &cq->target.ring, ctx->node->fabric);
	LIST_INIT(&cq->queues);
	TAILQ_INIT(&cq->flushing);
	pthread_mutex_lock(&ctx->lock);
	LIST_INSERT_HEAD(&ctx->cqs, cq, link);
	pthread_mutex_unlock(&ctx->lock);
	umbra_log(UMBRA_LOG_INFO, "created CQ %#x with %d entries", id, cq->ibv.cqe);
	return &cq->ibv;

destroy:
	umbra_destroy_object(ctx, "ibv_create_cq", SHM_CQ, id, NULL, NULL);
free_cq:
	free(cq);
	errno = err;
	return NULL;
}

static int destroy_shared(struct umbra_cq *cq)
{
	struct umbra_context *ctx = cq->ctx;
	struct ibv_cq *ibcq = &cq->ibv;
	struct cmd_destroyed events = { 0 };
	int err;

	/* Under the lock, so that no deregistration goes through a ring that is being freed. */
	pthread_mutex_lock(&ctx->lock);
	if (!LIST_EMPTY(&cq->queues))
		err = umbra_refuse(EBUSY, "ibv_destroy_cq: a QP still uses CQ %#x", cq->target.id);
	else
		err = umbra_destroy_object(ctx, "ibv_destroy_cq", SHM_CQ, cq->target.id,
					   ibcq->channel, &events);
	if (!err)
		LIST_REMOVE(cq, link);
	pthread_mutex_unlock(&ctx->lock);
	if (err)
		return err;

	umbra_await_acks(&ibcq->mutex, &ibcq->cond, &ibcq->comp_events_completed,
			 events.comp_events);
	umbra_await_acks(&ibcq->mutex, &ibcq->cond, &ibcq->async_events_completed,
			 events.async_events);
	return 0;
}

int umbra_destroy_cq(struct ibv_cq *ibcq)
{
	struct umbra_cq *cq = to_umbra_cq(ibcq);
	int err = umbra_check_handle("ibv_destroy_cq", "CQ", ibcq->handle, cq->target.id, ENOENT);

	if (!err && !umbra_is_inherited(cq->ctx))
		err = destroy_shared(cq);
	if (!err)
		free(cq);
	return err;
}

int umbra_req_notify_cq(struct ibv_cq *ibcq, int solicited_only)
{
	struct umbra_cq *cq = to_umbra_cq(ibcq);
	bool flushing;

	if (umbra_is_inherited(cq->ctx))
		return umbra_refuse_inherited("ibv_req_notify_cq");
	if (!ibcq->channel)
		return 0;

	spin_lock(&cq->lock);
	cq_arm(cq->target.shm, cq->reader.head, solicited_only ? CQ_ARMED_SOLICITED : CQ_ARMED_ANY);
	flushing = umbra_flush_pending(cq) || cq->reader.ring.shm->markers;
	spin_unlock(&cq->lock);

	/* An adapter would still be writing those flush completions. */
	if (flushing)
		cq_wake(cq->ctx->node, &cq->target);
	return 0;
}

static bool is_of_another_qp(struct shm_cqe *slot, uint32_t pos, void *qpn)
{
	return slot->body.qpn != *(uint32_t *)qpn;
}

void umbra_cq_purge(struct umbra_cq *cq, uint32_t qpn)
{
	cq_reader_sweep(&cq->reader, is_of_another_qp, &qpn);
}
