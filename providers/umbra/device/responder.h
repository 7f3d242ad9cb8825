/* SPDX-License-Identifier: MIT */
/* Shared by the parts of the responder half. */
#ifndef UMBRA_DEVICE_RESPONDER_H
#define UMBRA_DEVICE_RESPONDER_H

#include "device/cq.h"
#include "device/request.h"

struct responder {
	struct step *step;
	struct request_msg *msg;
	struct shm_qp *qp;
	uint64_t state;
	uint64_t word; /* qp->responder when the step began */

	/* The receive that the request consumes. */
	uint32_t pos;
	const struct wqe_sge *sges;
	uint32_t num_sges;
};

/* How the responder refuses a request, and what each end then sees. */
enum nak {
	NAK_ACCESS, /* a key, a range or a right */
	NAK_INVALID, /* an operation that the QP does not allow */
	NAK_ATOMIC, /* a misaligned atomic, or no resources for reads and atomics */
	NAK_RECV_LENGTH,
	NAK_RECV_KEY,
	NAK_RECV_INVALIDATE,
	NAK_FATAL, /* its CQ has overflowed */
};

/* The cause is in step->why. */
enum outcome responder_refuse(struct responder *r, enum nak nak) __attribute__((cold));
enum outcome responder_refuse_for(struct responder *r, enum nak nak, const char *fmt, ...)
	UMBRA_PRINTF(3, 4) __attribute__((cold));

/* Finds the next posted receive. */
enum outcome receive_find(struct responder *r);

/* Places this step's part of a send, and completes the receive if that is all. */
enum outcome receive_send(struct responder *r);

/* Completes the receive, whose data, if any, is in place. */
enum outcome receive_complete(struct responder *r);

#endif
