/* SPDX-License-Identifier: MIT */
/* The daemon's side of completion queues and queue pairs. */
#ifndef UMBRA_DAEMON_QUEUES_H
#define UMBRA_DAEMON_QUEUES_H

#include "daemon/events.h"
#include "daemon/object.h"
#include "device/cq.h"
#include "device/qp.h"

struct cq {
	struct object object;
	struct events *channel; /* or NULL */
	uint32_t times_fired; /* the count in shm_cq.arm that the channel has had */
	uint32_t comp_events;
	bool overflowed;
};

struct qp {
	struct object object;
	struct object *uses[3]; /* its PD and CQs */
	struct loop_timer timer;
	uint32_t seen_done; /* when the timer was set */
};

int cq_create(struct request *req);

/* Writes the events that the CQ owes its channel. */
void cq_deliver_events(struct cq *cq);
void cq_report_overflow(struct cq *cq);

int qp_create(struct request *req);

/* Retries the send queue from timers, until it has nothing left to do. */
void qp_watch(struct qp *qp);

/* Finishes what a client that died in a step may have left half done to its peer @qpn. */
void qp_repair(uint32_t qpn);

static inline struct cq *cq_find(uint32_t id)
{
	return (struct cq *)object_find(SHM_CQ, id);
}

static inline struct qp *qp_find(uint32_t id)
{
	return (struct qp *)object_find(SHM_QP, id);
}

#endif
