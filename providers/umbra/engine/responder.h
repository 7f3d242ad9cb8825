/* SPDX-License-Identifier: MIT */
/* Shared by the parts of the responder half. All of it runs in a step, under the sender's SQ lock. */
#ifndef UMBRA_ENGINE_RESPONDER_H
#define UMBRA_ENGINE_RESPONDER_H

#include "engine/request.h"
#include "shm/cq.h"
#include "shm/srq.h"

struct responder {
	struct step *step;
	struct request_msg *msg;
	uint32_t shortages; /* the view's, as the request arrived */
	struct shm_qp *qp;
	uint64_t state;
	uint64_t word; /* qp->responder when the step began */

	/* The QP's own, or with XRC those of the SRQ that the request names. */
	uint32_t pd;
	uint32_t cq;
	uint32_t client;
	struct srq_map srq; /* its id is zero if the QP has a ring of receives */

	/* The receive that the request consumes. */
	bool has_srq_wqe; /* of the SRQ */
	uint32_t pos;
	const struct wqe_sge *sges;
	uint32_t num_sges;
};

/* How the responder refuses a request, and what each end then sees. */
enum nak {
	NAK_ACCESS, /* a key, a range or a right */
	NAK_RECV_ACCESS, /* the same, for a write that has taken a receive */
	NAK_INVALID, /* an operation that the QP does not allow */
	NAK_RECV_INVALID, /* the same, once it has taken a receive */
	NAK_ATOMIC, /* a misaligned atomic, or no resources for reads and atomics */
	NAK_RECV_LENGTH, /* from here on, they put an unreliable QP in error too */
	NAK_RECV_KEY,
	NAK_RECV_INVALIDATE,
	NAK_FATAL, /* its CQ has overflowed */
};

/*
 * Refuses the request, for the cause in step->why or in @fmt, and puts the QP in error if @nak calls
 * for it. Returns what the requester sees; or STEP_AGAIN if the QP has changed meanwhile.
 */
enum outcome responder_refuse(struct responder *r, enum nak nak) __attribute__((cold));
enum outcome responder_refuse_for(struct responder *r, enum nak nak, const char *fmt, ...)
	UMBRA_PRINTF(3, 4) __attribute__((cold));

/* Fills in all of a receive's CQE but its data, as for a QP with no SRQ and a message with no GRH. */
static always_inline void receive_describe(struct cqe *cqe, const struct opcode_info *op,
					   uint32_t to_qpn, uint32_t source, uint32_t pos,
					   uint32_t length, uint32_t imm, enum cqe_place place)
{
	cqe->qpn = to_qpn;
	cqe->pos = pos;
	cqe->byte_len = length;
	cqe->imm = imm;
	cqe->source = source;
	cqe->srq = 0;
	cqe->kind = op->class == OP_SEND ? CQE_RECV : CQE_RECV_WRITE;
	cqe->place = place;
	cqe->wc_flags = op->recv_flags;
	cqe->status = IBV_WC_SUCCESS;
}

/* Gives back entry @index of @qp's SRQ, which was taken under @claim and has not completed. */
void receive_return(struct fabric_view *view, const struct srq_map *srq, struct shm_qp *qp,
		    uint32_t index, uint64_t claim) __attribute__((cold, noinline));

/* Sets r->pos and r->sges to the next receive WQE, or yields STEP_NO_RECEIVE. */
enum outcome receive_find(struct responder *r);

/* Places this step's part of a send, and completes the receive if that is all. */
enum outcome receive_send(struct responder *r);

/* Completes the receive, whose data, if any, is in place. */
enum outcome receive_complete(struct responder *r);

/* Completes an entry of the SRQ with an error, and puts the QP in error. */
void receive_fail(struct responder *r, enum ibv_wc_status status);

/* Keeps an entry of the SRQ that was not completed for the next step, or returns it. */
void receive_settle(struct responder *r, enum outcome outcome);

#endif
