// SPDX-License-Identifier: MIT
/* The wrappers for completion queues, and the check of their size. */
#include <stdlib.h>

#include "check/queues.h"

/* Of a CQ's receive queues, which take turns. */
#define QUEUES_PER_POLL 4

static int (*real_start_poll)(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr);
static int (*real_next_poll)(struct ibv_cq_ex *cq);

struct feed *cq_add_feed(struct check_cq *cq, struct recv_queue *queue)
{
	struct feed *feed = queue->owner->kind == KIND_SRQ ? TAILQ_FIRST(&cq->feeds) : NULL;

	while (feed && feed->queue != queue)
		feed = TAILQ_NEXT(feed, link);
	if (!feed) {
		feed = check_must(calloc(1, sizeof(*feed)));
		feed->queue = queue;
		TAILQ_INSERT_HEAD(&cq->feeds, feed, link);
	}
	feed->users++;
	return feed;
}

void cq_remove_feed(struct check_cq *cq, struct feed *feed)
{
	if (--feed->users)
		return;
	cq->demand -= feed->demand;
	TAILQ_REMOVE(&cq->feeds, feed, link);
	free(feed);
}

static void check_size(struct check_cq *cq, struct place place, const char *cause)
{
	const struct ibv_cq *ibcq = cq->tracked.object;

	if (cq->demand > (uint64_t)ibcq->cqe)
		check_report(
			CHECK_CQ_SIZE, place, CREATED(&cq->tracked),
			"%s: CQ %#x has %d entries, and the queues that use it can make %" PRIu64
			" completions; it overflows if polling falls behind",
			cause, cq->tracked.id, ibcq->cqe, cq->demand);
}

void cq_add_demand(struct check_cq *cq, uint32_t *share, uint32_t depth, struct place place,
		   const char *cause)
{
	if (!cq)
		return;
	cq->demand += depth - *share;
	*share = depth;
	check_size(cq, place, cause);
}

void cq_add_feed_demand(struct check_cq *cq, struct feed *feed)
{
	struct check_wr *request = feed ? TAILQ_FIRST(&feed->queue->requests) : NULL;
	struct tracked *owner;

	if (!request || feed->demand)
		return;
	owner = feed->queue->owner;
	cq_add_demand(cq, &feed->demand,
		      owner->kind == KIND_SRQ ? to_umbra_srq(owner->object)->max_wr :
						to_umbra_qp(owner->object)->attr.cap.max_recv_wr,
		      POSTED(request), request_text(owner, request).text);
}

/* Whether a message may yet take one of its receives. */
static bool is_live(struct feed *feed)
{
	struct tracked *each = feed->queue->owner;

	if (each->kind == KIND_QP)
		return qp_is_live((struct check_qp *)each);
	/* An XRC target can be another process's. */
	if (((struct check_srq *)each)->cq)
		return true;
	TAILQ_FOREACH(each, &all_tracked, link) {
		struct check_qp *qp = (struct check_qp *)each;

		if (each->kind == KIND_QP && qp->feed == feed && qp_is_live(qp))
			return true;
	}
	return false;
}

/* Returns false if the poll is to find nothing. */
static bool before_poll(struct ibv_cq *ibcq, int count)
{
	struct feed *feed, *first = NULL;
	struct check_cq *cq;
	bool blind;

	check_lock();
	cq = tracked_find(ibcq, KIND_CQ);
	blind = delay_poll(cq);
	/* A poll copies small messages to their buffers, and so would crash before any report. */
	for (int i = 0; cq && !blind && check_is_on(CHECK_MEMORY) && i < QUEUES_PER_POLL; i++) {
		feed = TAILQ_FIRST(&cq->feeds);
		if (feed == first)
			break;
		first = first ? first : feed;
		if (is_live(feed))
			receives_check_next(feed->queue, count);
		TAILQ_REMOVE(&cq->feeds, feed, link);
		TAILQ_INSERT_TAIL(&cq->feeds, feed, link);
	}
	check_unlock();
	return !blind;
}

static void note_receive(struct check_cq *cq, struct check_qp *qp, const struct ibv_wc *wc)
{
	struct feed *feed;

	if (qp && qp->feed) {
		/* An SRQ may have got its first receive after the QP was connected. */
		cq_add_feed_demand(cq, qp->feed);
		receives_complete(qp->feed->queue, wc,
				  ((struct ibv_qp *)qp->tracked.object)->qp_type == IBV_QPT_UD);
		if (!wc->status)
			sends_note_answer(qp);
		return;
	}
	/* With XRC the completion does not name its queue. */
	TAILQ_FOREACH(feed, &cq->feeds, link)
		if (feed->queue->owner->kind == KIND_SRQ &&
		    receives_complete(feed->queue, wc, false))
			return;
}

static void after_poll(struct ibv_cq *ibcq, const struct ibv_wc *wc, int count)
{
	struct check_cq *cq;

	if (count <= 0)
		return;
	check_lock();
	cq = tracked_find(ibcq, KIND_CQ);
	for (int i = 0; cq && i < count; i++) {
		struct check_qp *qp = qp_by_number(wc[i].qp_num);

		if (wc[i].opcode & IBV_WC_RECV && wc[i].opcode <= IBV_WC_RECV_RDMA_WITH_IMM)
			note_receive(cq, qp, &wc[i]);
		else if (qp)
			sends_retire(qp);
	}
	delay_completions(cq);
	check_unlock();
}

static int poll_cq(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc)
{
	int count = before_poll(cq, num_entries) ? real_ops.poll_cq(cq, num_entries, wc) : 0;

	after_poll(cq, wc, count);
	return count;
}

static int after_poll_ex(struct ibv_cq *cq, int err)
{
	after_poll(cq, &to_umbra_cq_ex(cq)->current.wc, !err);
	return err;
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	struct ibv_cq *cq = ibv_cq_ex_to_cq(ex);

	return before_poll(cq, 1) ? after_poll_ex(cq, real_start_poll(ex, attr)) : ENOENT;
}

static int next_poll(struct ibv_cq_ex *ex)
{
	struct ibv_cq *cq = ibv_cq_ex_to_cq(ex);

	return before_poll(cq, 1) ? after_poll_ex(cq, real_next_poll(ex)) : ENOENT;
}

static int req_notify_cq(struct ibv_cq *ibcq, int solicited_only)
{
	check_lock();
	never_delay_completions(tracked_find(ibcq, KIND_CQ));
	check_unlock();
	return real_ops.req_notify_cq(ibcq, solicited_only);
}

static void note(struct ibv_context *context, struct ibv_cq *ibcq, struct ibv_cq_ex *ex)
{
	struct check_cq *cq;
	struct site site;

	check_lock_at(&site);
	cq = track((struct tracked){ ibcq, context, .kind = KIND_CQ, .id = ibcq->handle }, &site,
		   sizeof(*cq));
	TAILQ_INIT(&cq->feeds);
	if (ex && !real_start_poll) {
		real_start_poll = ex->start_poll;
		real_next_poll = ex->next_poll;
	}
	if (ex) {
		ex->start_poll = start_poll;
		ex->next_poll = next_poll;
	}
	check_unlock();
}

static struct ibv_cq *create_cq(struct ibv_context *context, int cqe,
				struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq *cq = real_ops.create_cq(context, cqe, channel, comp_vector);

	if (cq)
		note(context, cq, NULL);
	return cq;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_ex *ex = real_ops.create_cq_ex(context, attr);

	if (ex)
		note(context, ibv_cq_ex_to_cq(ex), ex);
	return ex;
}

static int resize_cq(struct ibv_cq *ibcq, int cqe)
{
	int before = ibcq->cqe, err = real_ops.resize_cq(ibcq, cqe);
	struct check_cq *cq;
	struct site site;

	check_lock_at(&site);
	cq = tracked_find(ibcq, KIND_CQ);
	if (cq && ibcq->cqe < before)
		check_size(cq, (struct place){ "resized", &site }, "ibv_resize_cq");
	check_unlock();
	return err;
}

static int destroy_cq(struct ibv_cq *ibcq)
{
	struct check_cq *cq;
	struct site site;
	bool goes;

	check_lock_at(&site);
	cq = tracked_find(ibcq, KIND_CQ);
	goes = cq && !cq->users && TAILQ_EMPTY(&cq->feeds) && ibcq->handle == cq->tracked.id;
	if (goes)
		tracked_remove(&cq->tracked);
	check_unlock();
	if (goes) {
		events_await_acks(&cq->tracked, &site);
		free(cq);
	}
	return real_ops.destroy_cq(ibcq);
}

void wrap_cq(struct umbra_ops *ops)
{
	ops->create_cq = create_cq;
	ops->create_cq_ex = create_cq_ex;
	ops->resize_cq = resize_cq;
	ops->destroy_cq = destroy_cq;
	ops->poll_cq = poll_cq;
	ops->req_notify_cq = req_notify_cq;
}
