// SPDX-License-Identifier: MIT
#include <errno.h>

#include "daemon/client.h"
#include "daemon/queues.h"
#include "device/engine.h"
#include "device/lane.h"
#include "device/names.h"

/* A waiting request is retried after a quarter of the time that it has waited, within these. */
#define SHORTEST_RETRY_NS 250000
#define LONGEST_RETRY_NS 50000000
/* While its own process keeps a queue moving, the daemon only looks in now and then. */
#define LOOK_IN_NS 2000000
#define STEPS_PER_TURN 16

enum {
	USES_PD,
	USES_SEND_CQ,
	USES_RECV_CQ
};

static uint64_t next_retry(struct shm_qp *shm, uint64_t now)
{
	uint64_t start = shm->sq.wait_start;
	uint64_t pause = start < now ? (now - start) / 4 : 0;

	pause = min_u64(max_u64(pause, SHORTEST_RETRY_NS), LONGEST_RETRY_NS);
	return max_u64(min_u64(now + pause, shm->sq.wait_deadline), now + SHORTEST_RETRY_NS / 4);
}

static void look_again(struct qp *qp, uint64_t when)
{
	struct shm_qp *shm = qp->object.shm;

	qp->seen_done = shm->sq.done;
	loop_timer_set(&qp->timer, when);
}

static void retry(struct loop_timer *timer)
{
	struct qp *qp = container_of(timer, struct qp, timer);
	struct shm_qp *shm = qp->object.shm;
	enum engine_result result = ENGINE_BUSY;

	if (shm->sq.done == qp->seen_done || !engine_has_work(shm))
		result = engine_run(device_node, shm, NULL, STEPS_PER_TURN);

	switch (result) {
	case ENGINE_IDLE:
		/* A poster makes its request wait and then reads this; here it is the reverse. */
		shm->sq.watched = 0;
		if (engine_has_work(shm) && !atomic_exchange(&shm->sq.watched, 1))
			look_again(qp, umbra_now() + LOOK_IN_NS);
		break;
	case ENGINE_BUSY:
		look_again(qp, umbra_now() + LOOK_IN_NS);
		break;
	case ENGINE_WAITING:
		look_again(qp, next_retry(shm, umbra_now()));
		break;
	case ENGINE_MORE:
		look_again(qp, 0);
		break;
	}
}

void qp_watch(struct qp *qp)
{
	look_again(qp, umbra_now() + SHORTEST_RETRY_NS);
}

void qp_repair(uint32_t qpn)
{
	struct qp *qp = qp_find(qpn);
	struct shm_lane *lane;
	struct cq_target cq;

	if (!qp)
		return;
	lane = lane_enter(device_node);
	qp_mark_flush(device_node, qp->object.shm);
	/* It may have published a completion and not fired the CQ. */
	if (cq_open(device_node, qp->uses[USES_RECV_CQ]->id, &cq)) {
		uint32_t head = cq.ring.shm->head;

		if (slot_pos(*cq_ring_word(&cq.ring, head)) == head)
			cq_wake(device_node, &cq);
		cq_deliver_events(cq_find(cq.id));
	}
	lane_leave(lane);
}

static void teardown(struct object *object)
{
	struct qp *qp = container_of(object, struct qp, object);

	loop_timer_cancel(&qp->timer);
	for (unsigned int i = 0; i < ARRAY_SIZE(qp->uses); i++)
		if (qp->uses[i])
			qp->uses[i]->users--;
}

static int check_caps(struct request *req, const struct cmd_create_qp *cmd)
{
	const struct {
		const char *name;
		uint32_t value;
		uint32_t limit;
	} caps[] = {
		{ "max_send_wr", cmd->send_wr, UMBRA_MAX_WR },
		{ "max_recv_wr", cmd->recv_wr, UMBRA_MAX_WR },
		{ "max_send_sge", cmd->send_sge, UMBRA_MAX_SGE },
		{ "max_recv_sge", cmd->recv_sge, UMBRA_MAX_SGE },
		{ "max_inline_data", cmd->inline_data, UMBRA_MAX_INLINE },
	};

	if (cmd->type != IBV_QPT_RC)
		return request_refuse(req, EOPNOTSUPP, "the device has no QPs of type %s (%u)",
				      qp_type_name(cmd->type), cmd->type);
	for (unsigned int i = 0; i < ARRAY_SIZE(caps); i++)
		if (caps[i].value > caps[i].limit)
			return request_refuse(req, EINVAL, "%s is %u, and the limit is %u",
					      caps[i].name, caps[i].value, caps[i].limit);
	return 0;
}

static bool use(struct request *req, struct qp *qp, unsigned int role, enum shm_table table,
		uint32_t id)
{
	qp->uses[role] = object_of(req, table, id);
	if (qp->uses[role])
		qp->uses[role]->users++;
	return qp->uses[role];
}

static bool make_wq(struct shm_wq *wq, struct heap_block **block, uint32_t size, uint32_t stride)
{
	if (!size)
		return true;
	*block = heap_alloc((size_t)size * stride);
	wq->entries = heap_ref(*block);
	wq->size = size;
	wq->stride = stride;
	return *block;
}

static int build(struct request *req, struct qp *qp, const struct cmd_create_qp *cmd)
{
	struct shm_qp *shm = qp->object.shm;
	static uint32_t epoch;

	if (!use(req, qp, USES_PD, SHM_PD, cmd->pd) ||
	    !use(req, qp, USES_SEND_CQ, SHM_CQ, cmd->send_cq) ||
	    !use(req, qp, USES_RECV_CQ, SHM_CQ, cmd->recv_cq))
		return EINVAL;
	if (!make_wq(&shm->send_wq, &qp->object.blocks[0], send_wq_size(cmd->send_wr),
		     send_wqe_stride(cmd->send_sge, cmd->inline_data)) ||
	    !make_wq(&shm->recv_wq, &qp->object.blocks[1], recv_wq_size(cmd->recv_wr),
		     recv_wqe_stride(cmd->recv_sge)))
		return request_refuse(req, ENOMEM, "there is no memory for its queues");

	shm->type = cmd->type;
	shm->client = qp->object.owner->id;
	shm->pd = cmd->pd;
	shm->send_cq = cmd->send_cq;
	shm->recv_cq = cmd->recv_cq;
	/* So that no state word comes back with a QP number. */
	epoch += 0x10001;
	qp_clear_queues(shm, epoch);
	shm->state = qp_word(qp->object.id, epoch, IBV_QPS_RESET);
	return 0;
}

int qp_create(struct request *req)
{
	const struct cmd_create_qp *cmd = req->in;
	struct cmd_id *reply = req->out;
	struct qp *qp;
	int err;

	err = check_caps(req, cmd);
	if (err)
		return err;
	qp = object_create(req, SHM_QP, sizeof(*qp));
	if (!qp)
		return errno;
	qp->object.cookie = cmd->cookie;
	qp->object.teardown = teardown;
	qp->timer.expired = retry;
	reply->id = qp->object.id;

	err = build(req, qp, cmd);
	if (err)
		object_destroy(&qp->object);
	return err;
}
